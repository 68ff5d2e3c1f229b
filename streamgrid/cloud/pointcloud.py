"""Frames of points, packed end to end."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from streamgrid.cloud.arrays import (
    Array,
    as_array_beside,
    as_array_like,
    as_coordinates,
    beside,
    dtype_name,
    is_tensor,
    is_tracing,
    library,
    to_numpy,
)
from streamgrid.cloud.header import Header
from streamgrid.errors import InputError

if TYPE_CHECKING:
    import torch


class PointCloud:
    """Frame `b` is `points[offsets[b]:offsets[b + 1]]`; each attribute has one row per point.

    `points` is a (P, 3) numpy array or torch tensor of float32 or float64, and is not copied.
    `offsets` is int64 and defaults to a single frame. Offsets and attributes live where the points
    do. Frames may be empty and rows non-finite, as they are in files.
    """

    def __init__(
        self,
        points: Array,
        offsets: ArrayLike | None = None,
        attributes: Mapping[str, ArrayLike] | None = None,
        headers: Iterable[Header] | None = None,
    ) -> None:
        self.points: Array = as_coordinates(points, "points")
        if self.points.ndim != 2:
            raise InputError(
                f"points has shape {tuple(self.points.shape)}, but needs (P, 3). "
                "For a (B, N, 3) batch, use PointCloud.from_dense or PointCloud.from_padded."
            )
        count = self.points.shape[0]
        self.offsets: Array = _checked_offsets(
            [0, count] if offsets is None else offsets, self.points
        )
        self.attributes: dict[str, Array] = _checked_attributes(attributes, self.points)
        self._headers = None if headers is None else tuple(headers)
        if self._headers is not None and len(self._headers) != self.frame_count:
            raise InputError(
                f"headers has {len(self.headers)} entries, but needs one for each of the "
                f"{self.frame_count} frames."
            )

    @property
    def headers(self) -> tuple[Header, ...]:
        """For each frame, what its file said beyond the points, such as the reference system."""
        return self._headers or (Header(),) * self.frame_count

    @property
    def lengths(self) -> Array:
        """The number of points in each frame."""
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def frame_count(self) -> int:
        """The number of frames, empty ones included."""
        return len(self.offsets) - 1

    def __getitem__(self, name: str) -> Array:
        """The attribute called `name`."""
        if name not in self.attributes:
            known = ", ".join(self.attributes) or "none"
            raise InputError(f"The cloud has no attribute {name!r}. Its attributes: {known}.")
        return self.attributes[name]

    # Python would otherwise iterate by asking for the attributes 0, 1, ... Use `frames()`.
    __iter__ = None

    def __contains__(self, name: str) -> bool:
        return name in self.attributes

    def __repr__(self) -> str:
        return (
            f"PointCloud(points={len(self.points)}, frames={self.frame_count}, "
            f"dtype={dtype_name(self.points)}, attributes={list(self.attributes)})"
        )

    def frames(self) -> Iterator[PointCloud]:
        """Each frame as a cloud of its own, sharing this one's memory."""
        bounds = pairwise(self.offsets.tolist())
        for (start, stop), header in zip(bounds, self.headers, strict=True):
            rows = {name: values[start:stop] for name, values in self.attributes.items()}
            yield PointCloud(self.points[start:stop], attributes=rows, headers=[header])

    def select(self, keep: ArrayLike) -> PointCloud:
        """The rows where the mask `keep` is true, with their attributes and in their frames."""
        keep = as_array_beside(keep, "keep", self.points, bool)
        if dtype_name(keep) != "bool" or tuple(keep.shape) != (len(self.points),):
            raise InputError(
                f"keep needs {len(self.points)} booleans, one for each point, "
                f"but has shape {tuple(keep.shape)} and dtype {dtype_name(keep)}."
            )
        offsets = np.searchsorted(np.flatnonzero(to_numpy(keep)), to_numpy(self.offsets))
        rows = {name: values[keep] for name, values in self.attributes.items()}
        intact = np.diff(offsets) == to_numpy(self.lengths)
        headers = [
            header if is_intact else replace(header, image_shape=None)
            for header, is_intact in zip(self.headers, intact, strict=True)
        ]
        return PointCloud(self.points[keep], offsets.tolist(), rows, headers)

    def astype(self, dtype: DTypeLike | torch.dtype) -> PointCloud:
        """The same cloud with its points, and only those, converted to `dtype`."""
        points = self.points.to(dtype) if is_tensor(self.points) else self.points.astype(dtype)
        return PointCloud(points, self.offsets, self.attributes, self._headers)

    @classmethod
    def concatenate(cls, clouds: Iterable[PointCloud]) -> PointCloud:
        """The frames of all `clouds`, with the attributes that they all have."""
        clouds = list(clouds)
        if not clouds:
            raise InputError("clouds is empty. Give at least one cloud to concatenate.")
        lengths = np.concatenate([to_numpy(cloud.lengths) for cloud in clouds])
        shared = [name for name in clouds[0].attributes if all(name in c for c in clouds)]
        return cls(
            _join([cloud.points for cloud in clouds], ".points"),
            _offsets_of(lengths),
            {name: _join([cloud[name] for cloud in clouds], f"[{name!r}]") for name in shared},
            [header for cloud in clouds for header in cloud.headers],
        )

    @classmethod
    def from_dense(
        cls, points: Array, attributes: Mapping[str, ArrayLike] | None = None
    ) -> PointCloud:
        """B frames from (B, N, 3) points and (B, N, ...) attributes; views, if strides allow."""
        points = as_coordinates(points, "points")
        if points.ndim != 3:
            raise InputError(f"points has shape {tuple(points.shape)}, but needs (B, N, 3).")
        frames, width = points.shape[:2]
        return cls(
            points.reshape(frames * width, 3),
            _offsets_of(np.full(frames, width)),
            {
                name: values.reshape(frames * width, *values.shape[2:])
                for name, values in _checked_attributes(attributes, points).items()
            },
        )

    @classmethod
    def from_padded(
        cls, points: Array, lengths: ArrayLike, attributes: Mapping[str, ArrayLike] | None = None
    ) -> PointCloud:
        """The first `lengths[b]` rows of each of the B frames in (B, N, 3) `points`."""
        dense = cls.from_dense(points, attributes)
        widths = to_numpy(dense.lengths)
        lengths = to_numpy(lengths)
        if lengths.shape != widths.shape or (lengths.size and lengths.dtype.kind not in "iu"):
            raise InputError(
                f"lengths needs {len(widths)} integers, one for each frame, "
                f"but has shape {lengths.shape} and dtype {lengths.dtype}."
            )
        if (wrong := (lengths < 0) | (lengths > widths)).any():
            frame = wrong.argmax()
            raise InputError(
                f"lengths[{frame}] is {lengths[frame]}, but must be from 0 to {widths[frame]}."
            )
        if (lengths == widths).all():
            return dense
        return dense.select(beside((np.arange(widths[0]) < lengths[:, None]).ravel(), dense.points))

    def to_dense(self, attribute: str | None = None) -> Array:
        """The points, or one attribute, as a (B, N, ...) view. Frames must be equally long."""
        lengths = to_numpy(self.lengths)
        if len(np.unique(lengths)) > 1:
            raise InputError(
                f"The frames have from {lengths.min()} to {lengths.max()} points, "
                "so they have no dense form. Use to_padded."
            )
        return self.to_padded(attribute=attribute)[0]

    def to_padded(self, pad_value: float = 0, attribute: str | None = None) -> tuple[Array, Array]:
        """The points, or one attribute, padded to the longest frame; and the frames' lengths.

        The result is a view when no frame needs padding.
        """
        values = self.points if attribute is None else self[attribute]
        lengths = to_numpy(self.lengths)
        width = int(lengths.max(initial=0))
        shape = (len(lengths), width, *values.shape[1:])
        if (lengths == width).all():
            return values.reshape(shape), self.lengths
        padded = library(values).full(shape, pad_value, dtype=values.dtype, device=values.device)
        padded[beside(np.arange(width) < lengths[:, None], values)] = values
        return padded, self.lengths


def changed_headers(cloud: PointCloud, change: Callable[[Header], Header]) -> list[Header] | None:
    """The headers for a cloud made from `cloud`; None, at no cost, if it was given none."""
    return [change(header) for header in cloud._headers or ()] or None


def _offsets_of(lengths: np.ndarray) -> list[int]:
    return [0, *np.cumsum(lengths).tolist()]


def _checked_offsets(offsets: ArrayLike, points: Array) -> Array:
    if is_tensor(offsets) and is_tracing():
        return offsets  # They have no values yet. The operator that reads them checks them.
    offsets = as_array_beside(offsets, "offsets", points)
    if offsets.ndim != 1 or len(offsets) == 0 or dtype_name(offsets) != "int64":
        raise InputError(
            "offsets must be a row of int64 with one more value than there are frames, "
            f"but has shape {tuple(offsets.shape)} and dtype {dtype_name(offsets)}."
        )
    values = to_numpy(offsets)
    if values[0] != 0 or values[-1] != len(points):
        raise InputError(
            f"offsets must run from 0 to the number of points, {len(points)}, "
            f"but runs from {values[0]} to {values[-1]}."
        )
    if (falls := values[1:] < values[:-1]).any():
        at = falls.argmax()
        raise InputError(
            f"offsets must never fall, but goes from {values[at]} to {values[at + 1]}. "
            "Give the running total of the frames' lengths."
        )
    return offsets


def _checked_attributes(
    attributes: Mapping[str, ArrayLike] | None, points: Array
) -> dict[str, Array]:
    rows = tuple(points.shape[:-1])
    checked = {}
    for name, given in (attributes or {}).items():
        checked[name] = values = as_array_beside(given, f"attributes[{name!r}]", points)
        if tuple(values.shape[: len(rows)]) != rows:
            raise InputError(
                f"attributes[{name!r}] has shape {tuple(values.shape)}, "
                f"but needs one row for each point: its shape must start with {rows}."
            )
    return checked


def _join(parts: list[Array], field: str) -> Array:
    for index, part in enumerate(parts):
        as_array_like(part, f"clouds[{index}]{field}", parts[0])
        if part.shape[1:] != parts[0].shape[1:]:
            raise InputError(
                f"clouds[{index}]{field} has rows of shape {tuple(part.shape[1:])}, but "
                f"clouds[0]{field} has {tuple(parts[0].shape[1:])}. Rename or remove one of them."
            )
    return library(parts[0]).concatenate(parts)
