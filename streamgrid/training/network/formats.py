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


class Integers(NamedTuple):
    """One layer, as `streamgrid.dense` takes it."""

    weights: np.ndarray
    bias: np.ndarray
    multiplier: np.ndarray
    shift: np.ndarray


def offset_step(radius: float) -> float:
    """The finest power of two at which an offset of `radius` fits in a signed byte."""
    return 2.0 ** math.ceil(math.log2(radius / CODES[1]))


def coded(steps: Whole, resolution: float, step: float) -> Whole:
    """Whole `steps` of `resolution`, rounded to a signed byte that counts in `step`."""
    shift = round(math.log2(step / resolution))
    return (rounded_shift(steps, shift) if shift > 0 else steps << -shift).clip(*CODES)
