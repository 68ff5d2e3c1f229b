"""Sampling, search and sorting on batches of any shape, by the hardware's kernels or exactly."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from streamgrid.checks import positive, whole
from streamgrid.cloud.approximation import Approximation, pinned, split_of
from streamgrid.cloud.arrays import Array
from streamgrid.cloud.grids import slots_by_chunk
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.cloud.splits import slots_of
from streamgrid.dataflow.graph import Graph
from streamgrid.dataflow.operators.inputs import source
from streamgrid.dataflow.operators.rounding import inverse_distance_weights
from streamgrid.dataflow.operators.sample import sample
from streamgrid.dataflow.operators.search import MAX_K, knn, range_search
from streamgrid.dataflow.operators.sort import sort
from streamgrid.dataflow.types import fixed
from streamgrid.driver.encoding import Placed
from streamgrid.errors import InputError
from streamgrid.geometry.approximate import resolved_for
from streamgrid.geometry.sampling import farthest_point_sample
from streamgrid.geometry.search import nearest_rows
from streamgrid.training.batched import evaluate_batch, looked_up
from streamgrid.training.clouds import Batch
from streamgrid.training.network.description import BLENDED
from streamgrid.training.network.searches import with_common_leaf

# An exact search's distances become integers of this many bits, for the hardware's weights.
EXACT_DISTANCE_BITS = 46
_MOST_TIES = 32
CROWDED_BALL = (
    f"select='first' needs every point in the ball, but one holds {MAX_K} or more, the longest "
    f"list. Use a smaller radius, or a deadline of at most {MAX_K}."
)


class Found(NamedTuple):
    """For each query: packed `rows` or -1, and their squared distances in units of `area`."""

    rows: Array
    distances2: Array
    area: float


def sampled(points: Batch, count: int, approximation: Approximation | None) -> np.ndarray:
    """(frames, count) packed rows, chunk by chunk, and then -1 where a frame has too few."""
    count, frames = whole("count", count), points.frames()
    if approximation is None:
        return farthest_point_sample(points.cloud, count)
    result = np.full((len(frames), count), -1)
    for chosen, numbers, slots in by_chunks(frames, settled(approximation, frames)):
        chunks = chosen.chunks or 1
        share = min(math.ceil(count / chunks), chosen.chunk)
        placed = [Placed(frames[n], own) for n, own in zip(numbers, slots, strict=True)]
        picks = evaluate_batch(_sampling(chosen, share), placed)["picks"]
        rows = looked_up(packed_slots(points, numbers, slots), picks).reshape(len(numbers), -1)
        turns = np.tile(np.arange(share), chunks)
        for number, own in zip(numbers, rows, strict=True):
            # Where the shares come to more than `count`, the latest picks go.
            kept = np.argsort(np.where(own < 0, share, turns), kind="stable")[:count]
            kept = own[np.sort(kept[own[kept] >= 0])]
            result[number, : len(kept)] = kept
    return result


def searched(
    points: Batch,
    queries: Batch,
    k: int,
    approximation: Approximation | None,
    radius: float | None = None,
) -> Found:
    """The larger cloud is split; each point of the other joins its nearest point's chunk."""
    k, radius = whole("k", k), None if radius is None else positive("radius", radius)
    if approximation is None:
        return Found(*nearest_rows(points.cloud, queries.cloud, k, radius or np.inf), 1.0)
    references, asking = points.frames(), queries.frames()
    queries_lead, same = len(queries.cloud.points) > len(points.cloud.points), queries is points
    leads, others = (asking, references) if queries_lead else (references, asking)
    approximation = settled(approximation, leads, others)
    groups: dict[Graph, list[tuple[int, np.ndarray, np.ndarray]]] = defaultdict(list)
    for chosen, numbers, slots in by_chunks(leads, approximation):
        for n, own in zip(numbers, slots, strict=True):
            joined = own if same else _joining(others[n], leads[n], own, chosen)
            pair = (joined, own) if queries_lead else (own, joined)
            chunks = (len(each) // (chosen.chunks or 1) for each in pair)
            groups[search_graph(chosen, *chunks, same, k, radius)].append((n, pair[0], pair[1]))
    rows, distances2 = np.full((2, len(queries.cloud.points), k), -1)
    for graph, members in groups.items():
        frames = [
            {"points": Placed(references[n], searched), "queries": Placed(asking[n], searching)}
            for n, searched, searching in members
        ]
        found = evaluate_batch(graph, frames)
        group, reference_slots, query_slots = map(np.array, zip(*members, strict=True))
        asked = packed_slots(queries, group, query_slots)
        hits = looked_up(packed_slots(points, group, reference_slots), found["index"])
        rows[asked[asked >= 0]] = hits[asked >= 0]
        distances2[asked[asked >= 0]] = found["distance2"][asked >= 0]
    return Found(rows, distances2, float(approximation.resolution) ** 2)


def first_in_ball(
    points: Batch, queries: Batch, k: int, approximation: Approximation | None, radius: float
) -> np.ndarray:
    """The `k` lowest rows nearer than `radius`, of those that the search reaches."""
    k, radius = whole("k", k), positive("radius", radius)
    if approximation is None:
        rows = nearest_rows(points.cloud, queries.cloud, None, radius)[0]
    else:
        listed, may_overflow = whole_ball(approximation)
        rows = searched(points, queries, listed, approximation, radius).rows
        if may_overflow and (rows[:, -1] >= 0).any():
            raise InputError(CROWDED_BALL)
    # In the points' own dtype, as pointnet2_ops compares: float32's 0.7 is not inside 0.7.
    xyz, (query, slot) = points.cloud.points, np.nonzero(rows >= 0)
    squares = np.square(xyz[rows[query, slot]] - queries.cloud.points[query]).sum(1)
    inside = squares < np.square(xyz.dtype.type(radius))
    beyond = len(xyz)
    kept = np.full((len(rows), rows.shape[1] + k), beyond)
    kept[query[inside], slot[inside]] = rows[query, slot][inside]
    first = np.sort(kept, axis=1)[:, :k]
    return np.where(first == beyond, -1, first)


def whole_ball(approximation: Approximation) -> tuple[int, bool]:
    """The length of a list for all that a search reaches, and whether it may still be too short."""
    deadline, leaf = approximation.deadline, approximation.leaf
    reach = deadline // leaf * leaf if approximation.engine == "tiles" and deadline else deadline
    listed = max(min(int(reach or MAX_K), MAX_K), 1)
    return listed, listed != reach


def blended(
    points: Batch, queries: Batch, approximation: Approximation | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each query's three nearest rows, and the hardware's integer weights for them."""
    rows, distances2, _ = searched(points, queries, BLENDED, approximation)
    if approximation is None:
        distances2 = np.where(rows >= 0, distances2, 0)
        distances2 = (
            distances2 / (distances2.max(1, keepdims=True) + 1e-300) * 2**EXACT_DISTANCE_BITS
        )
    return rows, inverse_distance_weights(distances2, rows >= 0)


def places_after_sort(given: Batch, ranks: np.ndarray, approximation: Approximation) -> np.ndarray:
    """Where the hardware's sort by `ranks` puts each row. A skipped row goes beyond all others."""
    frames, places = given.frames(), np.full(len(ranks), np.iinfo(np.int64).max)
    keyed = list(PointCloud(given.cloud.points, given.cloud.offsets, {"key": ranks}).frames())
    for chosen, numbers, slots in by_chunks(frames, settled(approximation, frames)):
        placed = [Placed(keyed[n], own) for n, own in zip(numbers, slots, strict=True)]
        origins = evaluate_batch(_sorting(chosen), placed)["origin"]
        rows = looked_up(packed_slots(given, numbers, slots), origins)
        places[rows[rows >= 0]] = np.flatnonzero(rows >= 0)
    return places


def settled(approximation: Approximation, *sources: list[np.ndarray]) -> Approximation:
    """Chooses the `auto` settings from this batch. The first of `sources` is the one split."""
    chosen = resolved_for(approximation, sources[0])
    if chosen.resolution != approximation.resolution and len(sources) > 1:
        both = [PointCloud(np.concatenate(pair)) for pair in zip(*sources, strict=True)]
        chosen = replace(chosen, resolution=approximation.resolution).resolved(both)
    return pinned(chosen)


def by_chunks(
    frames: list[np.ndarray], approximation: Approximation
) -> Iterator[tuple[Approximation, list[int], np.ndarray]]:
    """Groups the frames by their count of chunks, since a graph runs frames of one count.

    A group is the approximation with that count, its frames' numbers, and the row in each slot.
    """
    groups: dict[int, dict[int, np.ndarray]] = defaultdict(dict)
    split, chunk = split_of(approximation), approximation.chunk
    for number, frame in enumerate(frames):
        usable = np.flatnonzero(approximation.usable(frame))
        rows = looked_up(usable, slots_of(split, frame[usable], chunk))
        needed = math.ceil(len(rows) / chunk)
        chunks = approximation.chunks or needed
        if needed > chunks:
            raise InputError(
                f"frame {number} has {len(rows):,} points, but {chunks} chunks of {chunk} hold "
                f"{chunks * chunk:,}. Use chunks={needed}, or a larger chunk."
            )
        if needed:
            groups[chunks][number] = np.append(rows, np.full(chunks * chunk - len(rows), -1))
    for chunks, slots in groups.items():
        yield replace(approximation, chunks=chunks), list(slots), np.stack(list(slots.values()))


def packed_slots(batch: Batch, numbers: list[int] | np.ndarray, slots: np.ndarray) -> np.ndarray:
    return np.where(slots < 0, -1, slots + batch.cloud.offsets[numbers, None]).ravel()


def _joining(
    points: np.ndarray, lead: np.ndarray, slots: np.ndarray, approximation: Approximation
) -> np.ndarray:
    """Gives each of `points` a slot in the chunk that holds the nearest point of `lead`."""
    chunks, filled = approximation.chunks or 1, np.flatnonzero(slots >= 0)
    usable = np.flatnonzero(approximation.usable(points))
    homes = filled[_first_nearest(lead[slots[filled]], points[usable])] // approximation.chunk
    counts = np.bincount(homes, minlength=chunks)
    held = np.bincount(filled // approximation.chunk, minlength=chunks)
    size = max(int(counts.max()), 1)
    # A sample keeps the chunk that it has in hardware; anything else gets whole leaves and groups.
    if (counts != np.minimum(held, size)).any():
        granule = math.lcm(approximation.leaf, approximation.group)
        size = math.ceil(size / granule) * granule
    return looked_up(usable, slots_by_chunk(homes, chunks, size))


def _first_nearest(points: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """The lowest of the rows that are nearest to each query. A tree alone gives any of them."""
    tree = KDTree(points, balanced_tree=False, compact_nodes=False)
    rows, tied, k = np.empty(len(queries), np.int64), np.arange(len(queries)), 2
    while len(tied):
        if k > _MOST_TIES:
            # Only duplicates tie in such numbers.
            firsts = np.sort(np.unique(points, axis=0, return_index=True)[1])
            if len(firsts) < len(points):
                rows[tied] = firsts[_first_nearest(points[firsts], queries[tied])]
                break
        found = tree.query(queries[tied], min(k, tree.n))[1].reshape(len(tied), -1)
        squares = np.square(tree.data[found] - queries[tied, None]).sum(2)
        is_nearest = squares == squares.min(1, keepdims=True)
        rows[tied] = np.where(is_nearest, found, tree.n).min(1)
        tied, k = tied[is_nearest[:, -1] & (k < tree.n)], 4 * k
    return rows


@lru_cache(64)
def _sampling(approximation: Approximation, count: int) -> Graph:
    return Graph(picks=sample(source("points", approximation), count).index)


@lru_cache(64)
def _sorting(approximation: Approximation) -> Graph:
    points = source("points", approximation, attributes={"key": fixed(32)})
    return Graph(origin=sort(points, "key", index="origin").origin)


@lru_cache(64)
def search_graph(
    approximation: Approximation,
    reference_chunk: int,
    query_chunk: int,
    same: bool,
    k: int,
    radius: float | None,
) -> Graph:
    points = source("points", approximation, chunk=reference_chunk)
    queries = points if same else source("queries", approximation, chunk=query_chunk)
    chosen = with_common_leaf(approximation, query_chunk, reference_chunk)
    if radius is None:
        found = knn(queries, points, k=k, approximation=chosen)
    else:
        found = range_search(queries, points, radius=radius, k=k, approximation=chosen)
    return Graph(index=found.index, distance2=found.distance2)
