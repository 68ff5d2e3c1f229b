"""Nearest-neighbour and radius search: exact, or as the hardware would do it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
from scipy.spatial import KDTree

from streamgrid.checks import whole
from streamgrid.cloud.approximation import Approximation
from streamgrid.cloud.arrays import Array, beside, is_tensor, like
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.geometry.arguments import (
    Points,
    as_cloud,
    as_pair,
    coordinates_of,
    length,
    row_shape,
)
from streamgrid.geometry.segments import frame_slices, host_float64
from streamgrid.gpu import has_kernels, on_gpu
from streamgrid.threads import in_pieces


@dataclass(frozen=True, eq=False)
class Neighbors:
    """One row for each query, nearest first. An empty slot has index -1 and distance inf."""

    indices: Array
    """Packed rows of the searched points, as int64."""
    distances2: Array
    """Squared distances, differentiable in the points and the queries."""

    @property
    def valid(self) -> Array:
        """Which slots are filled."""
        return self.indices >= 0

    @property
    def counts(self) -> Array:
        """The filled slots of each query."""
        return self.valid.sum(-1)


def knn(
    points: Points,
    k: int,
    *,
    queries: Points | None = None,
    approximation: Approximation | None = None,
) -> Neighbors:
    """The `k` points nearest to each query, within the query's own frame.

    The queries default to the points, each of which then finds itself or a duplicate of itself.
    The order of points at equal distances is unspecified. With an `approximation`, the result is
    bit for bit what hardware with those settings gives.
    """
    return _search(points, queries, whole("k", k), np.inf, approximation)


def radius_search(
    points: Points,
    radius: float,
    k: int | None = None,
    *,
    queries: Points | None = None,
    approximation: Approximation | None = None,
) -> Neighbors:
    """The points at most `radius` from each query: the nearest `k`, or by default all of them."""
    radius = length("radius", radius)
    return _search(points, queries, None if k is None else whole("k", k), radius, approximation)


def _search(
    points: Points,
    queries: Points | None,
    k: int | None,
    radius: float,
    approximation: Approximation | None,
) -> Neighbors:
    given = [coordinates_of(each) for each in (points, queries) if each is not None]
    if on_gpu(*given) and has_kernels(approximation) and (k or approximation is None):
        from streamgrid.geometry.on_gpu import nearest

        indices, distances2 = nearest(points, queries, k, radius, approximation)
    else:
        indices, distances2 = _on_host(points, queries, k, radius, approximation)
    shape = (*row_shape(points if queries is None else queries), indices.shape[1])
    return Neighbors(indices.reshape(shape), distances2.reshape(shape))


def _on_host(
    points: Points,
    queries: Points | None,
    k: int | None,
    radius: float,
    approximation: Approximation | None,
) -> tuple[Array, Array]:
    if queries is None:
        searched = asking = as_cloud(points, "points")
    else:
        searched, asking = as_pair(points, queries, ("points", "queries"))
    if approximation is None:
        indices, squares = nearest_rows(searched, asking, k, radius)
    else:
        # Exact search need not wait for the graph compiler to load.
        from streamgrid.geometry.approximate import approximate_rows

        others = None if queries is None else asking
        indices, squares = approximate_rows(searched, others, k, radius, approximation)
    distances2 = like(squares, searched.points)
    if is_tensor(distances2):
        distances2 = _with_gradient(distances2, indices, searched.points, asking.points)
    return beside(indices, distances2), distances2


def nearest_rows(
    searched: PointCloud, asking: PointCloud, k: int | None, radius: float = np.inf
) -> tuple[np.ndarray, np.ndarray]:
    """Searches exactly on the host, and gives packed indices and float64 squared distances."""
    points = host_float64(searched.points)
    queries = host_float64(asking.points)
    # scipy's bound leaves out the radius itself, so ask for a little more and trim afterwards.
    bound = radius * (1 + 1e-12)
    frames = [
        (rows, asks)
        for rows, asks in zip(frame_slices(searched), frame_slices(asking), strict=True)
        if rows.stop > rows.start and asks.stop > asks.start
    ]

    def build(start: int, stop: int) -> list[KDTree]:
        return [KDTree(points[rows]) for rows, _ in frames[start:stop]]

    trees = [*chain(*in_pieces(build, len(frames), 200 * len(points) / max(len(frames), 1)))]

    def parts(start: int, stop: int) -> Iterator[tuple[KDTree, int, slice]]:
        """Each frame's tree, its first row, and those of its queries that lie in this range."""
        for tree, (rows, asks) in zip(trees, frames, strict=True):
            if asks.start < stop and start < asks.stop:
                yield tree, rows.start, slice(max(asks.start, start), min(asks.stop, stop))

    def fullest(start: int, stop: int) -> int:
        balls = ((tree, queries[asks]) for tree, _, asks in parts(start, stop))
        counts = (tree.query_ball_point(own, bound, return_length=True) for tree, own in balls)
        return max((each.max() for each in counts), default=0)

    width = k or max(in_pieces(fullest, len(queries), 1000))
    indices = np.full((len(queries), width), -1, np.int64)
    distances2 = np.full((len(queries), width), np.inf)

    def fill(start: int, stop: int) -> None:
        for part in parts(start, stop):
            fill_part(*part)

    def fill_part(tree: KDTree, first_row: int, asks: slice) -> None:
        slots = min(width, tree.n)
        found = tree.query(queries[asks], slots, distance_upper_bound=bound)[1].reshape(-1, slots)
        # Squaring scipy's roots would not give the squared distances exactly.
        squares = sum(
            (tree.data[:, axis].take(found, mode="clip") - queries[asks, axis, None]) ** 2
            for axis in range(3)
        )
        inside = (found < tree.n) & (squares <= radius * radius)
        indices[asks, :slots] = np.where(inside, found + first_row, -1)
        distances2[asks, :slots] = np.where(inside, squares, np.inf)

    if width:
        in_pieces(fill, len(queries), 1000)
    used = k or (indices >= 0).sum(1).max(initial=0)
    return indices[:, :used], distances2[:, :used]


def _with_gradient(distances2: Array, indices: np.ndarray, points: Array, queries: Array) -> Array:
    """Gives `distances2` gradients. Computing them anew in float32 could put a row out of order."""
    rows, slots = (beside(axis, points) for axis in np.nonzero(indices >= 0))
    squares = (points[beside(indices, points)[rows, slots]] - queries[rows]).square().sum(-1)
    return distances2.index_put((rows, slots), squares - squares.detach(), accumulate=True)
