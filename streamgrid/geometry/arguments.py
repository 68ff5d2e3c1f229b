"""Checks that the operations share. Every error names the argument at fault."""

from __future__ import annotations

from collections.abc import Collection
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from streamgrid.checks import positive
from streamgrid.cloud.arrays import Array, as_array_like, as_coordinates, to_numpy
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.errors import InputError

Points: TypeAlias = PointCloud | Array
"""A packed cloud, one frame of shape (N, 3), or a dense batch of shape (B, N, 3)."""


def as_frames(points: ArrayLike, name: str) -> Array:
    """The coordinates of one frame, or of a dense batch. Their values are not looked at."""
    xyz = as_coordinates(points, name)
    if xyz.ndim > 3:
        raise InputError(f"{name} has shape {tuple(xyz.shape)}, but needs (N, 3) or (B, N, 3).")
    return xyz


def as_cloud(points: Points, name: str) -> PointCloud:
    """`points` as a packed cloud, all of whose rows are finite."""
    if isinstance(points, PointCloud):
        cloud = points
    else:
        xyz = as_frames(points, name)
        cloud = PointCloud(xyz) if xyz.ndim == 2 else PointCloud.from_dense(xyz)
    values = to_numpy(cloud.points)
    usable = np.abs(values) < np.sqrt(np.finfo(values.dtype).max) / 4
    if not usable.all():
        row = usable.all(1).argmin()
        raise InputError(
            f"{name} must be finite, and small enough to square, but row {row} is "
            f"{values[row].tolist()}. Leave such rows out, for example with PointCloud.select."
        )
    return cloud


def as_pair(first: Points, second: Points, names: tuple[str, str]) -> tuple[PointCloud, PointCloud]:
    """Two clouds whose frames go together by position."""
    one, other = as_cloud(first, names[0]), as_cloud(second, names[1])
    as_array_like(other.points, names[1], one.points)
    if one.frame_count != other.frame_count:
        raise InputError(
            f"{names[0]} has {one.frame_count} frames and {names[1]} has {other.frame_count}. "
            "Frames are paired by position, so give as many of each."
        )
    return one, other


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
    return tuple(np.shape(points.points if isinstance(points, PointCloud) else points)[:-1])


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
