"""Differentiable sums over groups of packed rows, for numpy and torch alike."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from streamgrid.cloud.arrays import Array, beside, is_tensor, library, like, to_numpy
from streamgrid.cloud.pointcloud import PointCloud


def widen(values: Array) -> Array:
    """`values` in float64, so that long sums and far origins cost no precision."""
    if not is_tensor(values):
        return np.asarray(values, np.float64)
    return values if values.device.type == "mps" else values.double()  # mps has no float64


def host_float64(values: Array) -> np.ndarray:
    return np.asarray(to_numpy(values), np.float64)


def magnitude(values: Array) -> float:
    """The greatest absolute value, or 0 if there is none."""
    return float(to_numpy(abs(values).max())) if len(values) else 0.0


def frame_slices(cloud: PointCloud) -> list[slice]:
    return [slice(start, stop) for start, stop in pairwise(cloud.offsets.tolist())]


def frame_points(cloud: PointCloud) -> list[np.ndarray]:
    """Each frame's points, on the host."""
    return [to_numpy(cloud.points[rows]) for rows in frame_slices(cloud)]


def segment_of_rows(offsets: Array) -> np.ndarray:
    """For offsets 0, 2, 2, 5, the segment numbers 0, 0, 2, 2, 2."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(to_numpy(offsets)))


def running_total(lengths: np.ndarray) -> np.ndarray:
    """For lengths 2, 0, 3, the offsets 0, 2, 2, 5."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def segment_sum(values: Array, segment: Array, count: int) -> Array:
    """The sum of the rows in each of `count` segments, widened."""
    values = widen(values)
    shape = (count, *values.shape[1:])
    if is_tensor(values):
        return values.new_zeros(shape).index_add(0, beside(segment, values), values)
    sums = np.zeros(shape)
    np.add.at(sums, segment, values)
    return sums


def segment_mean(values: Array, segment: Array, count: int) -> Array:
    """The mean of the rows in each segment, in their own dtype. No segment may be empty."""
    sums = segment_sum(values, segment, count)
    sizes = (
        library(segment).bincount(segment, minlength=count).reshape(-1, *[1] * (values.ndim - 1))
    )
    return like(sums / like(sizes, sums), values)
