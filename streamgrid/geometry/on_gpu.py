"""Search and sampling on the points' own device."""

from __future__ import annotations

import math

from torch import Tensor

from streamgrid.cloud.approximation import Approximation
from streamgrid.cloud.arrays import as_array_like
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.geometry.approximate import search_graph, settled_frames, with_chunk_for
from streamgrid.geometry.arguments import Points, as_frames, check_frame_counts, coordinates_of
from streamgrid.gpu import sampling, search
from streamgrid.gpu.frames import Frames
from streamgrid.gpu.splits import waits_for_values


def frames_of(points: Points, name: str) -> Frames:
    offsets = points.offsets if isinstance(points, PointCloud) else None
    return Frames.of(as_frames(coordinates_of(points), name), offsets).checked(name)


def farthest_rows(points: Points, count: int) -> Tensor:
    return sampling.sampled(frames_of(points, "points"), count, None)


def nearest(
    points: Points,
    queries: Points | None,
    k: int | None,
    radius: float,
    approximation: Approximation | None,
) -> tuple[Tensor, Tensor]:
    """Packed indices, and squared distances in the points' dtype and with their gradients."""
    searched = frames_of(points, "points")
    asking = searched if queries is None else frames_of(queries, "queries")
    as_array_like(asking.points, "queries", searched.points)
    check_frame_counts(("points", "queries"), searched.count or 0, asking.count or 0)
    ball = None if math.isinf(radius) else radius
    if approximation is None or k is None:
        rows, squares = search.exact(searched, asking, k, ball)
    else:
        clouds = [searched] if queries is None else [searched, asking]
        is_share = isinstance(approximation.deadline, float)
        if is_share or any(waits_for_values(approximation, each) for each in clouds):
            on_host = [each.on_host() for each in clouds]
            chosen, _ = settled_frames(approximation, on_host, k, radius)
        else:
            chosen = with_chunk_for(approximation, sum(each.length or 0 for each in clouds))
        # The graph refuses what the hardware cannot have.
        search_graph(chosen, queries is not None, k, radius)
        if queries is None:
            rows, steps = search.among_themselves(searched, k, ball, chosen)
        else:
            rows, steps = search.split_together(searched, asking, k, ball, chosen)
        squares = (steps.double() * float(chosen.resolution) ** 2).where(rows >= 0, math.inf)
    squares = squares.to(searched.points.dtype)
    xyz, own = (
        coordinates_of(each).reshape(-1, 3)
        for each in (points, points if queries is None else queries)
    )
    if xyz.requires_grad or own.requires_grad:
        moving = (xyz[rows] - own[:, None]).where(rows[..., None] >= 0, 0).square().sum(-1)
        squares = squares + (moving - moving.detach())
    return rows, squares
