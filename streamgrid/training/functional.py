"""The hardware's sampling, searches and sort, as functions that drop into a torch model.

Points are dense (B, N, 3), a `PointCloud`, or (P, 3) with an optional `batch` vector. Indices
count within the frame for dense points, and among all rows otherwise. They are int64, in the
caller's order and on its device. With no `approximation` the work is exact.

With `pad="first"` an empty slot repeats its list's first entry, as pointnet2_ops does; with
`pad="empty"` it is -1, which `group` turns into zeros.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from streamgrid.cloud.approximation import Approximation
from streamgrid.cloud.arrays import to_numpy
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.dataflow.graph import Graph
from streamgrid.dataflow.operators import sort as hardware
from streamgrid.dataflow.operators.source import source
from streamgrid.dataflow.types import fixed
from streamgrid.driver.encoding import Placed
from streamgrid.errors import InputError
from streamgrid.geometry.arguments import one_of
from streamgrid.training import neighbors
from streamgrid.training.batched import evaluate_batch, looked_up
from streamgrid.training.clouds import Batch, Points
from streamgrid.training.gathering import taken
from streamgrid.training.network.searches import BLENDED


def farthest_point_sample(
    points: Points,
    count: int,
    *,
    batch: Tensor | None = None,
    approximation: Approximation | None = None,
    pad: str = "first",
) -> Tensor:
    """(frames, count) indices. Under an approximation each chunk gives an equal share, in turn."""
    given = Batch.of(points, batch, "points")
    picks = neighbors.sampled(given, count, approximation)
    return given.indices(_padded(picks, pad, given, np.arange(len(picks))))


def knn(
    points: Points,
    k: int,
    *,
    queries: Points | None = None,
    batch: Tensor | None = None,
    query_batch: Tensor | None = None,
    approximation: Approximation | None = None,
    pad: str = "first",
) -> Tensor:
    """Each query's `k` nearest points, nearest first. The queries default to the points."""
    given, asking = _pair(points, batch, queries, query_batch)
    return _lists(neighbors.searched(given, asking, k, approximation).rows, pad, given, asking)


def ball_query(
    radius: float,
    k: int,
    points: Points,
    queries: Points | None = None,
    *,
    batch: Tensor | None = None,
    query_batch: Tensor | None = None,
    approximation: Approximation | None = None,
    select: str = "nearest",
    pad: str = "first",
) -> Tensor:
    """`k` points within `radius` of each query, the bound included.

    `select="nearest"` is the hardware's choice. `select="first"` is pointnet2_ops's: the lowest
    indices, of those in the ball that the search reaches.
    """
    one_of(select, "select", ("nearest", "first"))
    given, asking = _pair(points, batch, queries, query_batch)
    if select == "first":
        rows = neighbors.first_in_ball(given, asking, k, approximation, radius)
    else:
        rows = neighbors.searched(given, asking, k, approximation, radius).rows
    return _lists(rows, pad, given, asking)


def three_nn(
    queries: Points,
    points: Points,
    *,
    batch: Tensor | None = None,
    query_batch: Tensor | None = None,
    approximation: Approximation | None = None,
    pad: str = "first",
) -> tuple[Tensor, Tensor]:
    """Distances and indices of each query's three nearest points. An empty slot is at inf."""
    given, asking = _pair(points, batch, queries, query_batch)
    rows, distances2, area = neighbors.searched(given, asking, BLENDED, approximation)
    distances = asking.tensor(np.sqrt(np.where(rows < 0, np.inf, distances2 * area)))
    return asking.as_given(distances.to(asking.points.dtype)), _lists(rows, pad, given, asking)


def sort(
    points: Points,
    keys: Tensor,
    *,
    batch: Tensor | None = None,
    approximation: Approximation | None = None,
    descending: bool = False,
) -> Tensor:
    """The indices that put each frame's points in order of their `keys`; ties keep their order.

    Under an approximation a point moves no farther than its window. Skipped points come last.
    """
    given = Batch.of(points, batch, "points")
    values = to_numpy(given.per_point(torch.as_tensor(keys)[..., None], "keys")[:, 0].double())
    if np.isnan(values).any():
        raise InputError("keys holds NaN, which has no place in an order.")
    ranks = np.unique(-values if descending else values, return_inverse=True)[1]
    if approximation is not None:
        ranks = _places_after_sort(given, ranks, approximation)
    order = given.indices(np.lexsort((ranks, given.frame_of_rows())))
    return given.as_given(order) if given.dense else order


def group(values: Tensor, indices: Tensor) -> Tensor:
    """`values` at `indices`: from (B, N, C) within each frame, or from packed (P, C).

    An index of -1 gives zeros, and no gradient.
    """
    if values.ndim not in (2, 3) or (values.ndim == 3 and len(values) != len(indices)):
        raise InputError(
            f"values has shape {tuple(values.shape)}, but needs (P, C), or (B, N, C) with the B "
            f"of indices, {len(indices)}."
        )
    count, rows = values.shape[-2], indices.long().clamp(min=0)
    if indices.numel() and not -1 <= indices.min() <= indices.max() < count:
        raise InputError(f"indices must be from -1 to {count - 1}, the last row of values.")
    if values.ndim == 3:
        firsts = torch.arange(len(values), device=values.device) * count
        rows = rows + firsts.view(-1, *[1] * (rows.ndim - 1))
    return taken(values.flatten(0, -2), rows).masked_fill((indices < 0)[..., None], 0)


def _pair(
    points: Points, batch: Tensor | None, queries: Points | None, query_batch: Tensor | None
) -> tuple[Batch, Batch]:
    if queries is None and query_batch is not None:
        raise InputError("query_batch goes with queries. For the points' own frames, use batch.")
    given = Batch.of(points, batch, "points")
    return given, given if queries is None else Batch.of(queries, query_batch, "queries")


def _lists(rows: np.ndarray, pad: str, points: Batch, queries: Batch) -> Tensor:
    return queries.as_given(points.indices(_padded(rows, pad, points, queries.frame_of_rows())))


def _padded(rows: np.ndarray, pad: str, points: Batch, frames: np.ndarray) -> np.ndarray:
    """A list with no entry at all takes its frame's first point."""
    one_of(pad, "pad", ("first", "empty"))
    if pad == "empty":
        return rows
    if (bare := np.diff(points.offsets)[frames] == 0).any():
        raise InputError(f"frame {frames[bare][0]} has no point to pad with. Use pad='empty'.")
    first = np.where(rows[:, 0] < 0, points.offsets[frames], rows[:, 0])
    return np.where(rows < 0, first[:, None], rows)


def _places_after_sort(given: Batch, ranks: np.ndarray, approximation: Approximation) -> np.ndarray:
    frames, places = given.frames(), np.full(len(ranks), np.iinfo(np.int64).max)
    keyed = list(PointCloud(np.concatenate(frames), given.offsets, {"key": ranks}).frames())
    for chosen, numbers, slots in neighbors.by_chunks(
        frames, neighbors.settled(approximation, frames)
    ):
        placed = [Placed(keyed[n], own) for n, own in zip(numbers, slots, strict=True)]
        origins = evaluate_batch(_sorting(chosen), placed)["origin"]
        rows = looked_up(neighbors.packed_slots(given, numbers, slots), origins)
        places[rows[rows >= 0]] = np.flatnonzero(rows >= 0)
    return places


@lru_cache(64)
def _sorting(approximation: Approximation) -> Graph:
    points = source("points", approximation, attributes={"key": fixed(32)})
    return Graph(origin=hardware.sort(points, "key", index="origin").origin)
