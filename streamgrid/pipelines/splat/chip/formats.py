"""A Gaussian as it lies in memory, and a tile's camera as its parameters. All are whole numbers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeVar

import streamgrid as sg
from streamgrid.extend import Field

Number = TypeVar("Number", float, sg.Value)

# An alpha of exp(-d² / 2) is one of 2 ** -(d / DEVIATION)², which is how `blend` counts.
DEVIATION = math.sqrt(2 * math.log(2))
# A centre has this many bits below the step, and the eye's range this many more bits than it.
FINE_BITS, EYE_BITS = 6, 8
# The three sizes are mantissas under one exponent, which is biased.
SIZE_BITS, EXPONENT_BITS, EXPONENT_BIAS = 14, 6, 16
# Bits after the point.
ROTATION_FRACTION, AXES_FRACTION, GUARD_FRACTION, FAINTNESS_FRACTION = 15, 17, 15, 7
BASE_FRACTION, SHEEN_FRACTION = 1, -1
# The faintness of an opacity of 1/255.
FAINTEST = 2 ** (FAINTNESS_FRACTION + 3) - 1
# A depth is a float: (1 + its low bits' fraction) × 2 ** (its high bits − the bias) fine steps.
DEPTH_FRACTION, DEPTH_BIAS = 15, 6
# The camera's rows are divided by a power of two of pixels, whose exponent has this many bits.
FOCUS_BITS = 4


def gaussian_fields(bits: int, degree: int) -> dict[str, Field]:
    """`base` is the colour from all sides, and `sheen` has the other harmonics; 255 is full."""
    fields = {
        "center": sg.fixed(bits + FINE_BITS, count=3),
        "sizes": sg.fixed(3 * SIZE_BITS + EXPONENT_BITS),
        "rotation": sg.fixed(ROTATION_FRACTION + 1, signed=True, count=4),
        "faintness": sg.fixed(FAINTEST.bit_length()),
        "base": sg.fixed(12, signed=True, count=3),
    }
    if degree:
        fields["sheen"] = sg.fixed(8, signed=True, count=3 * degree * (degree + 2))
    return fields


def parameter_fields(bits: int) -> dict[str, Field]:
    """`axes` give the depth, and the depth times the pixels from the tile's first, over the focus.

    `guard` has the least and the greatest of each of those two ratios at which the projection is
    linearised, and `corner` the tile's last column and row within the image.
    """
    return {
        "eye": sg.fixed(bits + FINE_BITS + EYE_BITS, signed=True, count=3),
        "axes": sg.fixed(AXES_FRACTION + 1, signed=True, count=9),
        "focus": sg.fixed(FOCUS_BITS),
        "guard": sg.fixed(GUARD_FRACTION + 2, signed=True, count=4),
        "near": sg.fixed(DEPTH_FRACTION + 7),
        "corner": sg.fixed(8, count=2),
    }


def harmonics(x: Number, y: Number, z: Number, trim: Callable[[Number], Number]) -> list[Number]:
    """The spherical harmonics of degrees 1 to 3, each scaled to reach about 1 with no multiplier.

    `trim` drops the low bits of a product.
    """
    xx, yy, zz, xy = trim(x * x), trim(y * y), trim(z * z), trim(x * y)
    twice_zz, twice_xy, waist = zz + zz, xy + xy, xx - yy
    lobes = (twice_zz + twice_zz) + (zz - 1)
    return [
        y,
        z,
        x,
        twice_xy,
        trim(y * (z + z)),
        (twice_zz + (zz - 1)) * 0.5,
        trim(x * (z + z)),
        waist,
        trim(y * (waist + (xx + xx))),
        trim(twice_xy * (z + z)),
        trim(y * lobes),
        trim(z * (lobes - 2) * 0.5),
        trim(x * lobes),
        trim(waist * (z + z)),
        trim(x * (waist - (yy + yy))),
    ]
