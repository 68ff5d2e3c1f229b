"""Checks that the operations share. Every error names the argument at fault."""

from __future__ import annotations

from collections.abc import Collection
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from streamgrid.checks import positive
from streamgrid.cloud.arrays import (
    Array,
    as_array,
    as_array_like,
    as_coordinates,
    dtype_name,
    to_numpy,
)
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.errors import InputError

Points: TypeAlias = PointCloud | Array
"""A packed cloud, one frame of shape (N, 3), or a dense batch of shape (B, N, 3)."""

MOST_FRAMES = 2**24


def as_frames(points: ArrayLike, name: str) -> Array:
    """The coordinates of one frame, or of a dense batch. Their values are not looked at."""
    xyz = as_coordinates(points, name)
    if xyz.ndim > 3:
        raise InputError(f"{name} has shape {tuple(xyz.shape)}, but needs (N, 3) or (B, N, 3).")
    return xyz


def coordinates_of(points: Points) -> Array:
    return points.points if isinstance(points, PointCloud) else points


def as_point_cloud(points: Points, batch_idx: ArrayLike | None = None) -> PointCloud:
    """`points` as a packed cloud, which shares their memory where their strides allow.

    `batch_idx` gives the frame of each of (P, 3) points, and must not fall.
    """
    return packed(points, "points", batch_idx)


def packed(
    points: Points, name: str, batch_idx: ArrayLike | None = None, frames: int = 0
) -> PointCloud:
    """A `batch_idx` cannot show empty frames at its end, so it is filled up to `frames`."""
    if batch_idx is None and isinstance(points, PointCloud):
        return points
    xyz = as_frames(coordinates_of(points), name)
    if batch_idx is None:
        return PointCloud(xyz) if xyz.ndim == 2 else PointCloud.from_dense(xyz)
    if isinstance(points, PointCloud) or xyz.ndim != 2:
        raise InputError(f"batch_idx goes with {name} of shape (P, 3). These have their frames.")
    numbers = to_numpy(as_array(batch_idx, "batch_idx"))
    if numbers.shape != (len(xyz),) or (numbers.size and numbers.dtype.kind not in "iu"):
        raise InputError(
            f"batch_idx needs {len(xyz)} integers, one for each row of {name}, but has shape "
            f"{numbers.shape} and dtype {numbers.dtype}."
        )
    if (falls := numbers[1:] < numbers[:-1]).any():
        raise InputError(
            f"batch_idx must never fall, but does after row {falls.argmax()}. Sort the rows by it."
        )
    if numbers.size and not 0 <= numbers[0] <= numbers[-1] < MOST_FRAMES:
        raise InputError(
            f"batch_idx must be from 0 to {MOST_FRAMES - 1:,}. Number the frames from 0."
        )
    lengths = np.bincount(numbers.astype(np.int64), minlength=frames)
    return PointCloud(xyz, [0, *np.cumsum(lengths).tolist()])


def as_cloud(points: Points, name: str) -> PointCloud:
    """`points` as a packed cloud, all of whose rows are finite. They stay on their device."""
    cloud = packed(points, name)
    usable = abs(cloud.points) < float(np.sqrt(np.finfo(dtype_name(cloud.points)).max) / 4)
    if not usable.all():
        values, row = to_numpy(cloud.points), to_numpy(usable).all(1).argmin()
        raise InputError(
            f"{name} must be finite, and small enough to square, but row {row} is "
            f"{values[row].tolist()}. Leave such rows out, for example with PointCloud.select."
        )
    return cloud


def as_pair(first: Points, second: Points, names: tuple[str, str]) -> tuple[PointCloud, PointCloud]:
    """Two clouds whose frames go together by position."""
    one, other = as_cloud(first, names[0]), as_cloud(second, names[1])
    as_array_like(other.points, names[1], one.points)
    check_frame_counts(names, one.frame_count, other.frame_count)
    return one, other


def check_frame_counts(names: tuple[str, str], first: int, second: int) -> None:
    if first != second:
        raise InputError(
            f"{names[0]} has {first} frames and {names[1]} has {second}. "
            "Frames are paired by position, so give as many of each."
        )


def as_filled_pair(source: Points, target: Points) -> tuple[PointCloud, PointCloud]:
    """Like `as_pair`, but refuses an empty frame, which cannot be measured or registered."""
    pair = as_pair(source, target, ("source", "target"))
    for name, cloud in zip(("source", "target"), pair, strict=True):
        if cloud.frame_count == 0:
            raise InputError(f"{name} has no frames. Give at least one.")
        if (empty := to_numpy(cloud.lengths) == 0).any():
            raise InputError(f"Frame {empty.argmax()} of {name} is empty. Leave that pair out.")
    return pair


def row_shape(points: Points) -> tuple[int, ...]:
    """The leading axes of a per-point array: (B, N) for a dense batch, otherwise (P,)."""
    return tuple(np.shape(coordinates_of(points))[:-1])


def per_point(values: ArrayLike, name: str, points: Points, like: Array, *tail: int) -> Array:
    """An argument with a finite value of shape `tail` for each of `points`, packed."""
    given = as_array_like(values, name, like)
    if tuple(given.shape) != (shape := (*row_shape(points), *tail)):
        raise InputError(f"{name} has shape {tuple(given.shape)}, but needs {shape}.")
    return _finite(given, name).reshape(-1, *tail)


def per_frame(values: ArrayLike, name: str, cloud: PointCloud, *shape: int) -> Array:
    """An argument with a finite value of `shape` for each frame, or one that they all share."""
    given = as_array_like(values, name, cloud.points)
    full = (cloud.frame_count, *shape)
    if tuple(given.shape) not in (shape, (1, *shape), full):
        raise InputError(f"{name} has shape {tuple(given.shape)}, but needs {shape} or {full}.")
    _finite(given, name)
    return np.broadcast_to(given, full) if isinstance(given, np.ndarray) else given.expand(full)


def _finite(values: Array, name: str) -> Array:
    if not np.isfinite(to_numpy(values)).all():
        raise InputError(f"{name} must be finite, but holds NaN or infinity.")
    return values


def length(name: str, value: object, *, or_zero: bool = False) -> float:
    """Checks a positive number, or an array of only one, whose square float64 can hold."""
    plain = to_numpy(value).item() if getattr(value, "ndim", 1) == 0 else value
    number = positive(name, plain, or_zero=or_zero)
    if number and not 1e-150 <= number <= 1e150:
        raise InputError(f"{name}={value} cannot be squared. Use a number from 1e-150 to 1e150.")
    return number


def one_of(value: str, name: str, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
