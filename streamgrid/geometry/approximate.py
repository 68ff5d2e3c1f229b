"""Search as the hardware does it: the same graph, run by the kernels."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np

from streamgrid.cloud.approximation import Approximation, split_of
from streamgrid.cloud.grids import Grid
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.cloud.splits import slots_of
from streamgrid.dataflow.graph import Graph
from streamgrid.dataflow.operators.inputs import source
from streamgrid.dataflow.operators.search import knn, range_search
from streamgrid.driver.encoding import Frame, Placed
from streamgrid.errors import InputError
from streamgrid.geometry.segments import frame_points, frame_slices
from streamgrid.sim.backend import Arrays, Backend
from streamgrid.sim.profiling import with_profiled_deadline


def approximate_rows(
    searched: PointCloud,
    asking: PointCloud | None,
    k: int | None,
    radius: float,
    approximation: Approximation,
) -> tuple[np.ndarray, np.ndarray]:
    """Packed indices, and the squared distances between the quantised points."""
    if not isinstance(approximation, Approximation):
        raise InputError(f"approximation={approximation!r} is not a streamgrid.Approximation.")
    if k is None:
        raise InputError("k is needed with an approximation: the hardware's lists have one length.")
    clouds = [frame_points(each) for each in (searched, asking) if each is not None]
    if not clouds[0]:
        return np.empty((0, k), np.int64), np.empty((0, k))
    chosen, frames = settled_frames(approximation, clouds, k, radius)
    results = Backend().run(search_graph(chosen, asking is not None, k, radius), frames)
    indices = [
        np.where(result["indices"] < 0, -1, result["indices"] + rows.start)
        for result, rows in zip(results, frame_slices(searched), strict=True)
    ]
    return np.concatenate(indices), np.concatenate([result["distances2"] for result in results])


def settled_frames(
    approximation: Approximation, clouds: list[list[np.ndarray]], k: int, radius: float
) -> tuple[Approximation, list[Frame]]:
    """The settings with nothing left to choose, and the frames of the points and any queries."""
    frames: list[Frame]
    if len(clouds) == 1:
        chosen, frames = resolved_for(approximation, clouds[0]), list(clouds[0])
    else:
        merged = [_merged(*pair) for pair in zip(*clouds, strict=True)]
        chosen = resolved_for(approximation, [points for points, _ in merged])
        frames = [_split_together(points, is_query, chosen) for points, is_query in merged]

    def run(settings: Approximation, backend: Backend) -> list[Arrays]:
        return backend.run(search_graph(settings, len(clouds) > 1, k, radius), frames)

    return with_profiled_deadline(chosen, run), frames


@lru_cache(64)
def search_graph(settings: Approximation, has_queries: bool, k: int, radius: float) -> Graph:
    points = source("points", settings)
    streams = (source("queries", settings), points) if has_queries else (points,)
    found = range_search(*streams, k=k, radius=radius) if radius < np.inf else knn(*streams, k=k)
    return Graph(indices=found.index, distances2=found.distance2)


def with_chunk_for(approximation: Approximation, points: int) -> Approximation:
    """Resizes a default `chunk` that would not cut `points` into the `chunks` that were asked for.

    Otherwise a small frame would lie whole in the first chunk. A grid makes its own cuts.
    """
    chunk, chunks = approximation.chunk, approximation.chunks
    if chunk != Approximation.chunk or chunks is None or chunks == math.ceil(points / chunk):
        return approximation
    if isinstance(split_of(approximation), Grid):
        return approximation
    granule = approximation.leaf if approximation.engine != "kdtree" else approximation.group
    return replace(approximation, chunk=math.ceil(max(points, 1) / chunks / granule) * granule)


def resolved_for(approximation: Approximation, frames: list[np.ndarray]) -> Approximation:
    """Sizes the chunk and chooses the `auto` settings, once for all `frames`."""
    if approximation.chunks is not None:
        longest = max((int(approximation.usable(frame).sum()) for frame in frames), default=0)
        approximation = with_chunk_for(approximation, longest)
    return approximation.resolved([PointCloud(frame) for frame in frames])


def _merged(references: np.ndarray, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Interleaves the two clouds evenly, and gives the result with a flag for each query's row."""
    progress = [np.linspace(0, 1, len(each), endpoint=False) for each in (references, queries)]
    order = np.argsort(np.concatenate(progress), kind="stable")
    return np.concatenate([references, queries])[order], order >= len(references)


def _split_together(points: np.ndarray, is_query: np.ndarray, chosen: Approximation) -> Frame:
    """Both streams get the chunks of the merged cloud, each with the other's slots left empty."""
    usable = np.flatnonzero(chosen.usable(points))
    slots = slots_of(split_of(chosen), points[usable], chosen.chunk)
    rows = np.where(slots >= 0, usable[slots], -1)

    def placed(own: np.ndarray) -> Placed:
        own_rows = np.append(np.where(own, np.cumsum(own) - 1, -1), -1)
        return Placed(points[own], own_rows[rows])

    return {"points": placed(~is_query), "queries": placed(is_query)}
