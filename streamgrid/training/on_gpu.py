"""What `clouds.Batch` and `neighbors` do on the host, on the points' own device."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from streamgrid.checks import positive, whole
from streamgrid.cloud.approximation import Approximation, pinned
from streamgrid.dataflow.operators.rounding import WEIGHT_FRACTION, closeness, share
from streamgrid.geometry.approximate import with_chunk_for
from streamgrid.geometry.arguments import MOST_FRAMES
from streamgrid.gpu import sampling, search
from streamgrid.gpu.frames import Frames
from streamgrid.gpu.launch import inverted, require
from streamgrid.gpu.splits import waits_for_values
from streamgrid.training import neighbors
from streamgrid.training.clouds import CloudTensors, bad_batch, check_paired
from streamgrid.training.neighbors import Found
from streamgrid.training.network.description import BLENDED


@dataclass(frozen=True, eq=False)
class Batch:
    """The `frames` of `given`. With a `batch` vector, `order` has the caller's row behind each."""

    given: CloudTensors
    frames: Frames
    order: Tensor | None = None

    @classmethod
    def of(cls, given: CloudTensors, name: str) -> Batch:
        if given.batch is None:
            return cls(given, Frames.of(given.points, given.offsets).checked(name))
        if len(given.batch) != len(given.points):
            raise bad_batch(given.batch, name)
        numbers, order = given.batch.to(given.points.device, torch.int64).sort(stable=True)
        require((numbers >= 0) & (numbers < MOST_FRAMES), str(bad_batch(given.batch, name)))
        return cls(given, Frames(given.points.detach()[order], numbers, None).checked(name), order)

    @classmethod
    def pair(cls, points: CloudTensors, queries: CloudTensors) -> tuple[Batch, Batch]:
        searched, asking = cls.of(points, "points"), cls.of(queries, "queries")
        counts = searched.frames.count, asking.frames.count
        if counts[0] is not None and counts[1] is not None:
            check_paired(counts[0], counts[1])
        elif (known := counts[0] or counts[1]) is not None:
            message = f"a batch vector has more frames than the other cloud's {known}."
            require(searched.frames.frame[-1].maximum(asking.frames.frame[-1]) < known, message)
            searched, asking = (each.with_count(known) for each in (searched, asking))
        return searched, asking

    def with_count(self, count: int) -> Batch:
        return replace(self, frames=replace(self.frames, count=count))

    def first_rows(self, queries: Batch | None = None) -> Tensor:
        """The first row of each frame, or of each query's frame; -1 if that is empty."""
        if queries is None:
            offsets = counted(self)[0].offsets
            starts, stops = offsets[:-1], offsets[1:]
        else:
            starts, stops = self.frames.rows_of(queries.frames.frame)
        return starts.where(starts < stops, -1)

    def tensor(self, values: Tensor) -> Tensor:
        return values.contiguous()

    def as_given(self, values: Tensor) -> Tensor:
        values = values if self.order is None else values[inverted(self.order)]
        return self.given.shaped(self.tensor(values))

    def indices(self, rows: Tensor) -> Tensor:
        if self.given.is_dense():
            return rows.where(rows < 0, rows % self.given.points.shape[1])
        return rows if self.order is None else rows.where(rows < 0, self.order[rows])


def sampled(points: Batch, count: int, approximation: Approximation | None) -> Tensor:
    count, (frames,) = whole("count", count), counted(points)
    return sampling.sampled(frames, count, approximation and _settled(approximation, frames))


def searched(
    points: Batch,
    queries: Batch,
    k: int,
    approximation: Approximation | None,
    radius: float | None = None,
) -> Found:
    k, radius = whole("k", k), None if radius is None else positive("radius", radius)
    if approximation is None:
        return Found(*search.exact(points.frames, queries.frames, k, radius), 1.0)
    same = queries is points
    clouds = counted(points) if same else counted(points, queries)
    chosen = _settled(approximation, *sorted(clouds, key=lambda each: -len(each.points)))
    # The graph refuses what the hardware cannot have. A joined chunk's size is not known yet.
    neighbors.search_graph(chosen, chosen.chunk, chosen.chunk if same else 1, same, k, radius)
    if same:
        found = search.among_themselves(clouds[0], k, radius, chosen)
    else:
        found = search.joined(clouds[0], clouds[1], k, radius, chosen)
    return Found(*found, float(chosen.resolution) ** 2)


def first_in_ball(
    points: Batch, queries: Batch, k: int, approximation: Approximation | None, radius: float
) -> Tensor:
    k, radius = whole("k", k), positive("radius", radius)
    if approximation is None:
        return search.first_in_ball(points.frames, queries.frames, k, radius)
    listed, may_overflow = neighbors.whole_ball(approximation)
    rows = searched(points, queries, listed, approximation, radius).rows
    if may_overflow:
        require(rows[:, -1] < 0, neighbors.CROWDED_BALL)
    xyz, beyond = points.frames.points, len(points.frames.points)
    x, y, z = (xyz[rows] - queries.frames.points[:, None]).square().unbind(2)
    bound = np.square(np.float32(radius) if xyz.dtype == torch.float32 else radius)
    kept = rows.where((rows >= 0) & (x + y + z < float(bound)), beyond)
    first = (
        torch.nn.functional.pad(kept, (0, max(k - listed, 0)), value=beyond).sort().values[:, :k]
    )
    return first.where(first < beyond, -1)


def blended(
    points: Batch, queries: Batch, approximation: Approximation | None
) -> tuple[Tensor, Tensor]:
    rows, distances2, _ = searched(points, queries, BLENDED, approximation)
    distances2 = distances2.where(rows >= 0, 0)
    if approximation is None:
        shares = distances2 / (distances2.amax(1, keepdim=True) + 1e-300)
        distances2 = (shares * 2**neighbors.EXACT_DISTANCE_BITS).long()
    parts = closeness(distances2, distances2[:, :1], WEIGHT_FRACTION) * (rows >= 0)
    return rows, share(parts, parts.sum(1, keepdim=True).clamp(min=1), WEIGHT_FRACTION)


def counted(*batches: Batch) -> list[Frames]:
    """Their frames, with their count. That of a `batch` vector is read from the device."""
    count = batches[0].frames.count or max(int(each.frames.frame[-1]) + 1 for each in batches)
    return [each.frames if each.frames.count else each.with_count(count).frames for each in batches]


def _settled(approximation: Approximation, *sources: Frames) -> Approximation:
    if waits_for_values(approximation, sources[0]):
        return neighbors.settled(approximation, *(each.on_host() for each in sources))
    length = sources[0].length
    return pinned(with_chunk_for(approximation, length) if length else approximation)
