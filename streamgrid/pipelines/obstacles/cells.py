"""A voxel's three numbers in one field, so that with its count it fits a beat of 8 bytes."""

from __future__ import annotations

import math

import numpy as np

import streamgrid as sg
from streamgrid.pipelines.voxelize.sizes import Voxel


def packed(voxels: sg.Stream, voxel: Voxel, approximation: sg.Approximation) -> sg.Stream:
    """`cell` has floor(x / voxel) in its lowest bits, then y and z, each in two's complement."""
    sizes, bits = _layout(voxel, approximation)

    def in_one(centre: sg.Record) -> dict[str, sg.Value]:
        # A LiDAR's origin lies half of all steps below zero.
        from_sensor = centre.xyz.steps().floor() - 2 ** (approximation.bits - 1)
        x, y, z = (from_sensor // sizes).bits(0, bits)
        return {"cell": x | y << bits | z << 2 * bits, "count": centre["count"]}

    return voxels.map(in_one, name="packed")


def centers_of(cells: np.ndarray, voxel: Voxel, approximation: sg.Approximation) -> np.ndarray:
    _, bits = _layout(voxel, approximation)
    numbers = cells[:, None] << 64 - bits * np.array([1, 2, 3]) >> 64 - bits
    return (numbers + 0.5) * voxel


def _layout(voxel: Voxel, approximation: sg.Approximation) -> tuple[list[int], int]:
    """A voxel's steps along each axis, and the bits of each of its numbers."""
    sizes = [round(size / float(approximation.resolution)) for size in np.broadcast_to(voxel, 3)]
    return sizes, 1 + (math.ceil(2 ** (approximation.bits - 1) / min(sizes)) - 1).bit_length()
