"""The numbers of `blend`, for its kernel and its hardware alike.

Opacities are kept as powers: a fragment of power p has an alpha of 2**-p. The powers that a pixel
has absorbed add up to its depth, so its only feedback is an adder, and no fragment need wait.
"""

from __future__ import annotations

import numpy as np

from streamgrid.dataflow.types import Field, Unit, fixed

# Bits after the point.
OFFSET_FRACTION, SLOPE_FRACTION, SPREAD_FRACTION = 9, 14, 8
POWER_FRACTION, DEPTH_FRACTION, WEIGHT_FRACTION, COLOR_FRACTION = 7, 11, 16, 4
# An alpha of this power is 1/255, and is ignored.
FAINTEST = 2 ** (POWER_FRACTION + 3) - 1
# A pixel of this depth passes 1/256 of its light, and is finished.
FINISHED = 2 ** (DEPTH_FRACTION + 3)
DEPTH_BITS, CHANNEL_BITS = FINISHED.bit_length(), 9 + COLOR_FRACTION
# The pixels of a column whose finished bits share a word.
SEGMENT = 16
# `ROOTS` leaves out this many low bits of a power, and `WEIGHTS` of a weight.
ROOT_SKIPS, WEIGHT_SKIPS = 3, 4

_MOST_ALPHA = 0.99
_ONE = 2**POWER_FRACTION


def _rounded(values: np.ndarray) -> np.ndarray:
    return np.rint(values).astype(np.int64)


_powers = np.arange(FAINTEST + 1) / _ONE
# The square of an offset, from its floor or, if it is negative, its complement's.
SQUARES = np.minimum(_rounded((np.arange(4 * _ONE) + 0.5) ** 2 / _ONE), FAINTEST)
# The offset that makes a power faintest.
ROOTS = _rounded(np.sqrt(_powers[-1] - _powers[2**ROOT_SKIPS // 2 :: 2**ROOT_SKIPS]) * _ONE)
# What a fragment of each power adds to its pixel's depth.
ABSORBED = _rounded(-np.log2(1 - np.minimum(2**-_powers, _MOST_ALPHA)) * 2**DEPTH_FRACTION)
# 2**-p for the fraction of a power. Half a step makes up for the depth's bits that are dropped.
WEIGHTS = _rounded(2 ** (WEIGHT_FRACTION - WEIGHT_SKIPS - _powers[:_ONE] - 0.5 / _ONE))
TABLES = {"squares": SQUARES, "roots": ROOTS, "absorbed": ABSORBED, "weights": WEIGHTS}


def table_width(name: str) -> int:
    return int(TABLES[name].max()).bit_length()


def ellipse_fields(width: int, height: int) -> dict[str, Field]:
    """The formats in which a tile of this size takes an ellipse."""
    offset = fixed(max(width, height).bit_length() + 1 + OFFSET_FRACTION, signed=True)
    offset = Field(offset.low, offset.high, Unit(OFFSET_FRACTION))
    slope = fixed(SLOPE_FRACTION + 1, SLOPE_FRACTION)
    return {
        "left": Field(0, width - 1),
        "right": Field(0, width - 1),
        "row": Field(0, height - 1),
        "u": offset,
        "v": offset,
        "u_by_x": slope,
        "v_by_x": fixed(SLOPE_FRACTION + 2, SLOPE_FRACTION, signed=True),
        "v_by_y": slope,
        "spread": fixed(17, SPREAD_FRACTION),
        "faintness": Field(0, FAINTEST, Unit(POWER_FRACTION)),
        "color": fixed(10, count=3),
    }
