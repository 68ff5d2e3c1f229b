"""Traced arithmetic for numbers that span many orders of magnitude, in words of about 18 bits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

import streamgrid as sg

Traced = TypeVar("Traced", sg.Value, sg.Vector)

# The bits of a mantissa, and those after the point in what `tabulated` gives.
MANTISSA_BITS = 17
_INDEX_BITS = 8


def raw(number: Traced, fraction: int) -> Traced:
    """`number` in units of `2**-fraction`, floored."""
    return (number << fraction).floor()


def with_point(whole: Traced, fraction: int) -> Traced:
    """The inverse of `raw`. Like that, it is wiring alone."""
    return whole * 2.0**-fraction


def saturated(number: Traced, limit: int, fraction: int, *, signed: bool = True) -> Traced:
    """`number` floored to `fraction` bits after the point, and kept below `limit` in size."""
    most = limit << fraction
    return with_point(
        raw(number.floor(fraction), fraction).clip(-most * signed, most - 1), fraction
    )


def halved(number: Traced, times: sg.Value, bits: int) -> Traced:
    """`number >> times`, where `times` has so many `bits`."""
    for bit in reversed(range(bits)):
        number = sg.where(times.bits(bit, 1) > 0, number >> 2**bit, number)
    return number


def doubled(number: Traced, times: sg.Value, bits: int) -> Traced:
    """`number << times`, where `times` has so many `bits`."""
    for bit in range(bits):
        number = sg.where(times.bits(bit, 1) > 0, number << 2**bit, number)
    return number


def normalised(
    sizes: Sequence[sg.Value], least: int, most: int, stride: int = 1
) -> tuple[sg.Vector, sg.Value]:
    """Mantissas of whole `sizes`, the largest of which is in `2**least` to `2**most`; and a count.

    They are halved `stride` times for each of the count, from where `2**least` would be the least
    mantissa, until the largest has `MANTISSA_BITS`.
    """
    largest = sizes[0]
    for size in sizes[1:]:
        largest = largest | size
    numbers = sg.Vector([*sizes, largest] if len(sizes) > 1 else sizes)
    numbers, flags = numbers << MANTISSA_BITS - stride - least, []
    for bit in reversed(range(((most - least - 1) // stride).bit_length())):
        step = stride << bit
        kept = MANTISSA_BITS - stride + step
        is_large = numbers[-1].bits(kept, step) > 0
        numbers = sg.where(is_large, numbers >> step, numbers).bits(0, kept)
        flags.append(is_large << bit)
    return numbers[: len(sizes)], sg.Vector(flags).sum()


def tabulated(
    falling: Callable[[np.ndarray], np.ndarray], mantissa: sg.Value, stride: int
) -> sg.Value:
    """A function that falls from 1, by its chords. The mantissa stands for 1 to `2**stride`."""
    below, one = MANTISSA_BITS - _INDEX_BITS, 2**MANTISSA_BITS
    ends = np.maximum(np.arange(2**_INDEX_BITS + 1) / 2 ** (_INDEX_BITS - stride), 1)
    values = np.minimum(np.rint(falling(ends) * one), one - 1).astype(np.int64)
    start, fall = sg.Vector(np.c_[values[:-1], -np.diff(values)].tolist())[mantissa >> below]
    value = start - (fall * mantissa.bits(0, below) >> below)
    return with_point(value.bits(0, MANTISSA_BITS), MANTISSA_BITS)


def roots(square: sg.Value) -> tuple[sg.Value, sg.Value]:
    """The root of a number in 2⁻⁶ to 2²⁰, with 8 bits after the point, and its inverse with 15."""
    (mantissa,), fours = normalised([raw(square.floor(14), 14)], 8, 34, stride=2)
    inverse = tabulated(lambda x: x**-0.5, mantissa, stride=2)
    root = (with_point(mantissa, MANTISSA_BITS - 2) * inverse).floor(14) * 0.125
    inverse = halved(inverse.floor(MANTISSA_BITS + 3) << 3, fours, 4)
    return doubled(root, fours, 4).round(8), saturated(inverse.round(15), 8, 15, signed=False)
