"""Frames of points that stay on their device."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from streamgrid.cloud.arrays import to_numpy
from streamgrid.gpu.launch import counting, launch, offsets_of, require


@dataclass(frozen=True, eq=False)
class Frames:
    """(P, 3) `points`, and the ascending number of each one's `frame`.

    `count` is that of the frames, and `length` that of each, where the host knows them.
    """

    points: Tensor
    frame: Tensor
    count: int | None
    length: int | None = None

    @classmethod
    def of(cls, points: Tensor, offsets: Tensor | None = None) -> Frames:
        """From (B, N, 3) points, or from (P, 3) with the `offsets` of their frames or as one."""
        packed = points.detach().reshape(-1, 3).contiguous()
        rows = counting(len(packed), packed)
        if offsets is None:
            return cls(
                packed, rows // points.shape[-2], math.prod(points.shape[:-2]), points.shape[-2]
            )
        ends = offsets.to(packed.device)[1:-1].contiguous()
        return cls(packed, torch.searchsorted(ends, rows, right=True), len(offsets) - 1)

    def checked(self, name: str) -> Frames:
        """These frames, once their points are known to be finite."""
        largest = math.sqrt(torch.finfo(self.points.dtype).max) / 4
        require(self.points.abs() < largest, f"{name} must be finite, and small enough to square.")
        return self

    @cached_property
    def offsets(self) -> Tensor:
        assert self.count is not None
        return offsets_of(self.frame, self.count)

    def rows_of(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """The first row of each of `frames`, and the row after its last."""
        starts, stops = (torch.searchsorted(self.frame, frames, right=end) for end in (False, True))
        return starts, stops

    def on_host(self) -> list[np.ndarray]:
        points = to_numpy(self.points)
        return [points[start:stop] for start, stop in pairwise(self.offsets.tolist())]

    def bounds(self, usable: Tensor | None) -> tuple[Tensor, Tensor]:
        """The low and the high corner of each frame's `usable` points: infinite if it has none."""
        corners = self.points.new_empty(2, len(self.offsets) - 1, 3, dtype=torch.float64)
        arguments = (self.points, usable, self.offsets, *corners)
        launch(_bound, corners.shape[1], *arguments, warps=4, BLOCK=512)
        return corners[0], corners[1]


@triton.jit
def _bound(points, usable, offsets, lows, highs, BLOCK: tl.constexpr):
    frame, axes = tl.program_id(0), tl.arange(0, 4)
    stop = tl.load(offsets + frame + 1)
    low = tl.full((BLOCK, 4), float("inf"), points.dtype.element_ty)
    high = tl.full((BLOCK, 4), float("-inf"), points.dtype.element_ty)
    for first in range(tl.load(offsets + frame), stop, BLOCK):
        rows = first + tl.arange(0, BLOCK)[:, None]
        kept = rows < stop
        if usable is not None:
            kept &= tl.load(usable + rows, kept, 0) != 0
        read = kept & (axes[None, :] < 3)
        values = tl.load(points + rows * 3 + axes[None, :], read, 0)
        low = tl.where(read, tl.minimum(low, values), low)
        high = tl.where(read, tl.maximum(high, values), high)
    tl.store(lows + frame * 3 + axes, tl.min(low, 0), axes < 3)
    tl.store(highs + frame * 3 + axes, tl.max(high, 0), axes < 3)
