"""Brings dense, packed and `batch`-vector points to one form, and results back to the caller's."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree

from streamgrid.cloud.arrays import to_numpy
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.errors import InputError
from streamgrid.geometry.arguments import MOST_FRAMES, Points, as_cloud, as_frames
from streamgrid.geometry.segments import frame_points, running_total, segment_of_rows


class CloudTensors(NamedTuple):
    """Points as the operators take them: (B, N, 3), or (P, 3) with `batch`, `offsets` or neither.

    Only shapes are looked at here, so torch can trace it.
    """

    points: Tensor
    batch: Tensor | None = None
    offsets: Tensor | None = None

    @classmethod
    def of(cls, points: Points, batch: Tensor | None, name: str) -> CloudTensors:
        offsets = None
        if isinstance(points, PointCloud):
            points, offsets = points.points, torch.as_tensor(points.offsets)
        if isinstance(points, Tensor) and points.dtype in (torch.float16, torch.bfloat16):
            points = points.float()
        points = as_frames(points, name)
        if batch is not None:
            batch = batch if isinstance(batch, Tensor) else torch.as_tensor(batch)
            whole = not batch.is_floating_point() and batch.dtype != torch.bool
            if offsets is not None or not whole or batch.ndim != 1 or points.ndim != 2:
                raise bad_batch(batch, name)
        return cls(points if isinstance(points, Tensor) else torch.tensor(points), batch, offsets)

    def is_dense(self) -> bool:
        return self.points.ndim == 3

    def detached(self) -> CloudTensors:
        return CloudTensors(self.points.detach(), self.batch, self.offsets)

    def packed(self) -> CloudTensors:
        """The same frames as (P, 3), so that indices count among all rows."""
        if not self.is_dense():
            return self
        offsets = torch.arange(self.points.shape[0] + 1, device=self.points.device)
        return CloudTensors(self.points.flatten(0, 1), None, offsets * self.points.shape[1])

    def per_point(self, values: Tensor, name: str) -> Tensor:
        """The caller's channels for each point, checked and packed."""
        if values.shape[:-1] != self.points.shape[:-1]:
            raise InputError(
                f"{name} has shape {tuple(values.shape)}, but needs "
                f"{tuple(self.points.shape[:-1])} and then the channels."
            )
        return values.flatten(0, -2)

    def shaped(self, values: Tensor) -> Tensor:
        """A packed row for each point, as (B, N, ...) if the points are dense."""
        return values.unflatten(0, self.points.shape[:2]) if self.is_dense() else values


@dataclass(frozen=True, eq=False)
class Batch:
    """The frames of `given`, end to end on the host, as an operator works on them.

    If its `batch` vector is unsorted, `order` has the caller's row behind each row of `cloud`.
    """

    given: CloudTensors
    cloud: PointCloud
    order: np.ndarray | None = None

    @classmethod
    def of(cls, given: CloudTensors, name: str, frames: int = 0) -> Batch:
        """A `batch` vector cannot show empty frames at its end, so it is filled up to `frames`."""
        cloud = as_cloud(to_numpy(given.points), name)
        if given.offsets is not None:
            return cls(given, PointCloud(cloud.points, to_numpy(given.offsets)))
        if given.batch is None:
            return cls(given, cloud)
        numbers = to_numpy(given.batch).astype(np.int64)
        if len(numbers) != len(cloud.points) or ((numbers < 0) | (numbers >= MOST_FRAMES)).any():
            raise bad_batch(given.batch, name)
        offsets = running_total(np.bincount(numbers, minlength=frames))
        if (numbers[1:] >= numbers[:-1]).all():
            return cls(given, PointCloud(cloud.points, offsets))
        order = np.argsort(numbers, kind="stable")
        return cls(given, PointCloud(cloud.points[order], offsets), order)

    @classmethod
    def pair(cls, points: CloudTensors, queries: CloudTensors) -> tuple[Batch, Batch]:
        """Points and queries with as many frames each."""
        searched = cls.of(points, "points")
        asking = cls.of(queries, "queries", searched.cloud.frame_count)
        if searched.cloud.frame_count < asking.cloud.frame_count:
            searched = cls.of(points, "points", asking.cloud.frame_count)
        check_paired(searched.cloud.frame_count, asking.cloud.frame_count)
        return searched, asking

    def frames(self) -> list[np.ndarray]:
        return frame_points(self.cloud)

    def frame_of_rows(self) -> np.ndarray:
        return segment_of_rows(self.cloud.offsets)

    def first_rows(self, queries: Batch | None = None) -> np.ndarray:
        """The first row of each frame, or of each query's frame; -1 if that is empty."""
        starts = np.where(self.cloud.lengths > 0, self.cloud.offsets[:-1], -1)
        return starts if queries is None else starts[queries.frame_of_rows()]

    def tensor(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values, device=self.given.points.device).contiguous()

    def as_given(self, values: np.ndarray) -> Tensor:
        """A row for each point, in the caller's order and shape."""
        values = values if self.order is None else values[np.argsort(self.order)]
        return self.given.shaped(self.tensor(values))

    def indices(self, rows: np.ndarray) -> np.ndarray:
        """`rows` as the caller counts: within the frame if dense, and otherwise among all."""
        if self.given.is_dense():
            own = rows % max(self.given.points.shape[1], 1)
        else:
            own = rows if self.order is None else self.order[rows]
        return np.where(rows < 0, -1, own)


def check_paired(points: int, queries: int) -> None:
    if points != queries:
        raise InputError(
            f"the points have {points} frames and the queries have {queries}. Frames are paired by "
            "position, so give as many of each."
        )


def bad_batch(batch: Tensor, name: str) -> InputError:
    return InputError(
        f"a batch vector goes with {name} of shape (P, 3), and has P frame numbers from 0. "
        f"This one is {batch.dtype} of shape {tuple(batch.shape)}."
    )


_PARTS = ("points", "offsets", "attributes")


def _cloud_of_parts(parts: Iterable[object], _: None) -> PointCloud:
    # torch rebuilds a cloud around shapes and other stand-ins, which the constructor would refuse.
    cloud = object.__new__(PointCloud)
    vars(cloud).update(zip(_PARTS, parts, strict=True), _headers=None)
    return cloud


# An exported module can then take and give a PointCloud.
_pytree.register_pytree_node(
    PointCloud,
    lambda cloud: ([getattr(cloud, name) for name in _PARTS], None),
    _cloud_of_parts,
    serialized_type_name="streamgrid.PointCloud",
    flatten_with_keys_fn=lambda cloud: (
        [(_pytree.GetAttrKey(name), getattr(cloud, name)) for name in _PARTS],
        None,
    ),
)
