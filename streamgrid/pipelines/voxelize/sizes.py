"""A voxel's size: one number, or one for each axis."""

import math
from fractions import Fraction

import numpy as np

from streamgrid import InputError
from streamgrid.host import positive

Voxel = float | tuple[float, ...]


def checked_voxel(voxel: Voxel) -> Voxel:
    if not isinstance(voxel, list | tuple | np.ndarray):
        return positive("voxel", voxel)
    if len(voxel) != 3:
        raise InputError(f"voxel={voxel} is impossible. Give one size, or one for x, y and z.")
    return tuple(positive("voxel", size) for size in voxel)


def common_step(voxel: Voxel) -> float:
    """The longest step of which each size, as its decimal digits give it, is a whole number."""
    if not isinstance(voxel, tuple):
        return voxel
    sizes = [Fraction(str(size)) for size in voxel]
    return math.gcd(*(s.numerator for s in sizes)) / math.lcm(*(s.denominator for s in sizes))
