"""Dense, packed and `batch`-vector input as one thing, and results back in the caller's terms."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from streamgrid.cloud.arrays import to_numpy
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.errors import InputError
from streamgrid.geometry.arguments import as_cloud
from streamgrid.geometry.segments import segment_of_rows

Points: TypeAlias = PointCloud | Tensor | np.ndarray


@dataclass(frozen=True, eq=False)
class Batch:
    """Frames end to end. If a `batch` was unsorted, `order` has the caller's row behind each."""

    points: Tensor
    offsets: np.ndarray
    dense: bool = False
    order: np.ndarray | None = None

    @classmethod
    def of(cls, points: Points, batch: Tensor | None, name: str) -> Batch:
        if isinstance(points, Tensor) and points.dtype in (torch.float16, torch.bfloat16):
            points = points.float()
        cloud = as_cloud(points, name)
        values = torch.as_tensor(cloud.points)
        dense = not isinstance(points, PointCloud) and np.ndim(points) == 3
        if not len(values):
            raise InputError(f"{name} has no points.")
        if batch is None:
            return cls(values, to_numpy(cloud.offsets), dense)
        frames = to_numpy(batch)
        whole = frames.dtype.kind in "iu" and frames.shape == (len(values),) and frames.min() >= 0
        if dense or isinstance(points, PointCloud) or not whole or frames.max() >= 2**24:
            raise InputError(
                f"a batch vector goes with {name} of shape (P, 3), and has P frame numbers from 0. "
                f"This one is {frames.dtype} of shape {frames.shape}."
            )
        offsets = np.cumsum([0, *np.bincount(frames.astype(np.int64))])
        if (frames[1:] >= frames[:-1]).all():
            return cls(values, offsets)
        order = np.argsort(frames, kind="stable")
        return cls(values[torch.as_tensor(order, device=values.device)], offsets, order=order)

    def frames(self) -> list[np.ndarray]:
        points = to_numpy(self.points)
        return [points[start:stop] for start, stop in pairwise(self.offsets)]

    def frame_of_rows(self) -> np.ndarray:
        return segment_of_rows(self.offsets)

    def tensor(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values, device=self.points.device)

    def subset(self, rows: np.ndarray) -> Batch:
        """The points in each frame's list of `rows`, where -1 is none."""
        offsets = np.cumsum([0, *(rows >= 0).sum(1)])
        return Batch(self.points[self.tensor(rows[rows >= 0])], offsets)

    def per_point(self, values: Tensor, name: str) -> Tensor:
        """The caller's channels for each point, as rows of this batch."""
        frames = len(self.offsets) - 1
        rows = (frames, len(self.points) // frames) if self.dense else (len(self.points),)
        if tuple(values.shape[:-1]) != rows:
            raise InputError(
                f"{name} has shape {tuple(values.shape)}, but needs {rows} and then the channels."
            )
        values = values.flatten(0, -2)
        return values if self.order is None else values[self.tensor(self.order)]

    def as_given(self, values: Tensor) -> Tensor:
        """A row for each point, in the caller's order and shape."""
        if self.dense:
            return values.unflatten(0, (len(self.offsets) - 1, -1))
        return values if self.order is None else values[self.tensor(np.argsort(self.order))]

    def indices(self, rows: np.ndarray) -> Tensor:
        """`rows` as the caller counts: within the frame if dense, and otherwise among all."""
        if self.dense:
            own = rows % self.offsets[1]
        else:
            own = rows if self.order is None else self.order[rows]
        return self.tensor(np.where(rows < 0, -1, own))
