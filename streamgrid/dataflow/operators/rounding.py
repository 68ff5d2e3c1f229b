"""The integer rules of `dense` and `interpolate`, for kernels, RTL and torch alike.

They use operators alone, so they take int64 numpy arrays and int64 tensors on any device.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from streamgrid.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

    from streamgrid.dataflow.tracing.values import Value

WEIGHT_BITS = 8
BIAS_BITS = 32
MULTIPLIER_BITS = 16
MAX_SHIFT = 47
WEIGHT_FRACTION = 12

Integers = TypeVar("Integers", np.ndarray, "Tensor", "Value")
Divide = Callable[[Integers, Integers], Integers]


def rounded_shift(value: Integers, shift: Integers | int) -> Integers:
    """`value / 2**shift` to the nearest integer; a half goes up."""
    return (((value << 1) >> shift) + 1) >> 1


def output_range(bits: int, relu: bool) -> tuple[int, int]:
    """What a layer saturates to. After ReLU nothing is negative, so no bit is spent on a sign."""
    return (0, 2**bits - 1) if relu else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def requantise(
    sums: Integers,
    multiplier: Integers | int,
    shift: Integers | int,
    bits: int = 8,
    relu: bool = True,
    leak: Integers | None = None,
) -> Integers:
    """A layer's outputs from its accumulators, which include the bias."""
    if leak is not None:
        multiplier = multiplier + (leak - multiplier) * (sums < 0)
    return rounded_shift(sums * multiplier, shift).clip(*output_range(bits, relu))


def multiplier_and_shift(scale: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """For each real `scale`, the integers that bring `multiplier / 2**shift` nearest to it."""
    scale = np.asarray(scale, np.float64)
    most = 2**MULTIPLIER_BITS - 1
    fits = (scale >= 0) & (scale <= most)
    if not fits.all():
        raise InputError(f"a scale of {scale[~fits].flat[0]:g} is impossible. Use 0 to {most:,}.")
    shift = np.minimum(MULTIPLIER_BITS - np.frexp(scale)[1], MAX_SHIFT)
    multiplier = np.minimum(np.rint(np.ldexp(scale, shift)), most)
    return multiplier.astype(np.int64), shift.astype(np.int64)


def closeness(
    distance2: Integers,
    nearest: Integers,
    fraction: int,
    divide: Divide[Integers] = operator.floordiv,
) -> Integers:
    """`nearest / distance2`, floored to `fraction` bits; 0 / 0 is 1."""
    coincides = distance2 == 0
    return divide((nearest + coincides) << fraction, distance2 + coincides)


def share(
    part: Integers, total: Integers, fraction: int, divide: Divide[Integers] = operator.floordiv
) -> Integers:
    """`part / total`, floored to `fraction` bits."""
    return divide(part << fraction, total)


def inverse_distance_weights(
    distance2: np.ndarray, filled: np.ndarray, fraction: int = WEIGHT_FRACTION
) -> np.ndarray:
    """The weights that `interpolate` gives the `filled` slots of lists along the last axis.

    Its result is `rounded_shift((weights * values).sum(-1), fraction)`.
    """
    distance2 = np.where(filled, distance2, 0).astype(np.int64)
    nearest = distance2.min(-1, keepdims=True, where=filled, initial=distance2.max(initial=0))
    parts = closeness(distance2, nearest, fraction) * filled
    return share(parts, np.maximum(parts.sum(-1, keepdims=True), 1), fraction)
