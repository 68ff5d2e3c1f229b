"""A network's number formats, for the float, integer and hardware passes alike."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from streamgrid.dataflow.operators.rounding import output_range, rounded_shift
from streamgrid.dataflow.tracing.values import Value

if TYPE_CHECKING:
    from torch import Tensor

Whole = TypeVar("Whole", Value, "Tensor")

BITS = 8
LOGIT_BITS = 16
LOGIT_STEP = 2.0**-8
POSITION_STEP = 2.0**-7
CODES = output_range(BITS, relu=False)
# A mean multiplies by 1 / count in this many bits, and may keep some more than its input has.
MEAN_FRACTION = 24
MOST_FINER = 8


class LayerIntegers(NamedTuple):
    """One layer, as `streamgrid.dense` takes it."""

    weights: np.ndarray
    bias: np.ndarray
    multiplier: np.ndarray
    shift: np.ndarray
    leak: np.ndarray | None = None


def output_format(slope: float, logits: bool) -> tuple[int, bool]:
    """The bits of a layer's outputs, and whether a plain ReLU leaves them unsigned."""
    return LOGIT_BITS if logits else BITS, slope == 0


def offset_step(radius: float) -> float:
    """The finest power of two at which an offset of `radius` fits in a signed byte."""
    return 2.0 ** math.ceil(math.log2(radius / CODES[1]))


def coded(steps: Whole, resolution: float, step: float) -> Whole:
    """Whole `steps` of `resolution`, rounded to a signed byte that counts in `step`."""
    shift = round(math.log2(step / resolution))
    return (rounded_shift(steps, shift) if shift > 0 else steps << -shift).clip(*CODES)


def coded_attributes(values: np.ndarray, steps: tuple[float, ...]) -> np.ndarray:
    """Each channel of `values`, rounded to a signed byte that counts in its step."""
    return np.floor(np.divide(values, steps, dtype=np.float64) + 0.5).clip(*CODES).astype(np.int64)
