"""Checks that the operations share. Every error names the argument at fault."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, TypeAlias

import numpy as np

from streamgrid.checks import positive
from streamgrid.cloud.arrays import Array, as_array_like, as_coordinates, to_numpy
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.errors import InputError

Points: TypeAlias = PointCloud | Array
"""A packed cloud, one frame of shape (N, 3), or a dense batch of shape (B, N, 3)."""


def as_cloud(points: Points, name: str) -> PointCloud:
    """`points` as a packed cloud, all of whose rows are finite."""
    if isinstance(points, PointCloud):
        cloud = points
    else:
        points = as_coordinates(points, name)
        if points.ndim > 3:
            raise InputError(
                f"{name} has shape {tuple(points.shape)}, but needs (N, 3) or (B, N, 3)."
            )
        cloud = PointCloud(points) if points.ndim == 2 else PointCloud.from_dense(points)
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
    """A pair to measure or register, which has no meaning for an empty frame."""
    pair = as_pair(source, target, ("source", "target"))
    for name, cloud in zip(("source", "target"), pair, strict=True):
        if cloud.frame_count == 0:
            raise InputError(f"{name} has no frames. Give at least one.")
        if (empty := to_numpy(cloud.lengths) == 0).any():
            raise InputError(f"Frame {empty.argmax()} of {name} is empty. Leave that pair out.")
    return pair


def row_shape(points: Points) -> tuple[int, ...]:
    """How the shape of a per-point array starts: (B, N) for a dense batch, otherwise (P,)."""
    return tuple(np.shape(points.points if isinstance(points, PointCloud) else points)[:-1])


def per_point(values: Any, name: str, points: Points, like: Array, *tail: int) -> Array:
    """An argument with a finite value of shape `tail` for each of `points`, packed."""
    values = as_array_like(values, name, like)
    if tuple(values.shape) != (shape := (*row_shape(points), *tail)):
        raise InputError(f"{name} has shape {tuple(values.shape)}, but needs {shape}.")
    return _finite(values, name).reshape(-1, *tail)


def per_frame(values: Any, name: str, cloud: PointCloud, *shape: int) -> Array:
    """An argument with a finite value of `shape` for each frame, or one that they all share."""
    values = as_array_like(values, name, cloud.points)
    full = (cloud.frame_count, *shape)
    if tuple(values.shape) not in (shape, (1, *shape), full):
        raise InputError(f"{name} has shape {tuple(values.shape)}, but needs {shape} or {full}.")
    _finite(values, name)
    return np.broadcast_to(values, full) if isinstance(values, np.ndarray) else values.expand(full)


def _finite(values: Array, name: str) -> Array:
    if not np.isfinite(to_numpy(values)).all():
        raise InputError(f"{name} must be finite, but holds NaN or infinity.")
    return values


def length(name: str, value: Any, *, or_zero: bool = False) -> float:
    """A positive number, or an array of only one, whose square float64 can hold."""
    number = positive(
        name, value.item() if getattr(value, "ndim", 1) == 0 else value, or_zero=or_zero
    )
    if number and not 1e-150 <= number <= 1e150:
        raise InputError(f"{name}={value} cannot be squared. Use a number from 1e-150 to 1e150.")
    return number


def one_of(value: Any, name: str, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
