"""The `tiles` engine: sorts each chunk into leaves, ranks the leaves, and scans the nearest."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from streamgrid.cloud.approximation import Approximation, window_of
from streamgrid.cloud.fixed_point import NUDGE
from streamgrid.dataflow.operators.tiles import LEAVES_IN_SLAB
from streamgrid.gpu.launch import launch_lanes, running_total
from streamgrid.gpu.lists import (
    FAR_STEPS,
    ROWS,
    Runs,
    admit,
    empty_lists,
    is_beyond,
    load_point,
    nearest,
    next_entry,
    squared,
)
from streamgrid.gpu.splits import Stream

# The leaves that one pass over a window finds.
_RANKED_AT_ONCE = 16


class Quantised(NamedTuple):
    """A `stream` with its points as (P, 4): x, y and z in steps, and the place in the stream.

    `size` is the slots in one of the hardware's chunks, for all chunks or for each.
    """

    stream: Stream
    points: Tensor
    size: int | Tensor

    @classmethod
    def of(cls, stream: Stream, steps: Tensor, size: int | Tensor) -> Quantised:
        """`steps` are in the order of the rows."""
        places = torch.arange(len(stream.rows), dtype=torch.int32, device=steps.device)
        return cls(stream, torch.column_stack([steps[stream.rows], places]), size)


class _Leaves(NamedTuple):
    """Sorted `points` with the leaf of each, and each chunk's first leaf.

    A row of `boxes` is a leaf's low corner, its high corner and its chunk.
    """

    points: Tensor
    leaf_of: Tensor
    offsets: Tensor
    boxes: Tensor
    starts: Tensor
    stops: Tensor


def raw_area(radius: float | None, chosen: Approximation) -> float:
    """The greatest squared distance in steps within `radius`, as the driver rounds a parameter."""
    if radius is None:
        return math.inf
    return math.floor(min(radius * radius * NUDGE / float(chosen.resolution) ** 2, FAR_STEPS))


def whole_windows(queries: Stream, references: Stream, chosen: Approximation) -> Runs:
    """For each query, the chunks of its window."""
    groups = queries.chunk.where(queries.chunk < queries.chunks.count, -1)
    seen = references.chunks.seen(window_of(chosen))
    return Runs(references.offsets, references.offsets[1:], groups, seen)


def search(
    queries: Quantised,
    references: Quantised,
    k: int,
    limit: float,
    chosen: Approximation,
    leaves: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """For each query's row, the rows that the hardware finds and their squared distances in steps.

    `leaves` has each chunk's own size of a leaf, in place of `chosen.leaf`.
    """
    deadline, window = chosen.deadline, window_of(chosen)
    names, targets = references.stream.rows, queries.stream.rows
    size = references.size
    if deadline is None or (isinstance(size, int) and deadline >= window.span * size):
        runs = whole_windows(queries.stream, references.stream, chosen)
        return nearest(
            queries.points, references.points, runs, k, limit, names=names, targets=targets
        )
    least, chunks = chosen.leaf if leaves is None else 1, references.stream.chunks
    leaves = chunks.firsts.new_full((chunks.count,), least) if leaves is None else leaves
    theirs = _in_leaves(references, leaves, least)
    own = theirs if queries is references else _in_leaves(queries, leaves, least)
    width = min(int(deadline) // least, len(theirs.boxes))
    visits = own.boxes.new_full((len(own.boxes), width), -1)
    launch_lanes(
        _rank,
        len(visits),
        *(own.boxes, theirs.boxes, theirs.offsets, chunks.seen(window), leaves, visits),
        *(int(deadline), window.span, width),
        FAR=FAR_STEPS,
        DEPTH=_RANKED_AT_ONCE,
        ROWS=ROWS,
    )
    runs = Runs(theirs.starts, theirs.stops, own.leaf_of, visits, chosen.leaf)
    return nearest(own.points, theirs.points, runs, k, limit, names=names, targets=targets)


def _in_leaves(given: Quantised, leaves: Tensor, least: int) -> _Leaves:
    """No leaf is smaller than `least`, which bounds their count."""
    stream, points = given.stream, given.points
    sizes = given.size if isinstance(given.size, Tensor) else torch.full_like(leaves, given.size)
    placed = (stream.chunk, stream.offsets, stream.chunks.count)
    # Where the hardware leaves out the second sort, it changes no leaf.
    for runs in (sizes, sizes.gcd(LEAVES_IN_SLAB * leaves)):
        unsorted, points = points, torch.empty_like(points)
        launch_lanes(_sort_along_widest, len(points), unsorted, points, runs, *placed, ROWS=ROWS)
    most = min(len(points) // least + stream.chunks.count, len(points))
    offsets = running_total((stream.counts + leaves - 1) // leaves)
    leaf_of, boxes = torch.empty_like(stream.chunk), points.new_full((most, 8), -1)
    starts, stops = leaf_of.new_empty(most), leaf_of.new_empty(most)
    made = (leaf_of, offsets, boxes, starts, stops)
    launch_lanes(_bound_leaves, len(points), points, *made, leaves, *placed, ROWS=ROWS)
    return _Leaves(points, *made)


@triton.jit
def _run_of(place, count, sizes, chunks, offsets, chunk_count):
    """A point's chunk, and the number, the start and the length of its run there: 0 if skipped."""
    chunk = tl.load(chunks + place, place < count, chunk_count)
    streams = chunk < chunk_count
    first = tl.load(offsets + chunk, streams, 0).to(tl.int32)
    stop = tl.load(offsets + chunk + 1, streams, 0).to(tl.int32)
    size = tl.load(sizes + chunk, streams, 1).to(tl.int32)
    number = (place - first) // size
    start = first + number * size
    return chunk, number, start, tl.where(streams, tl.minimum(size, stop - start), 0)


@triton.jit
def _extremes(column, start, length, ROWS: tl.constexpr):
    """The least and the greatest in a `column` of the points, for each lane's run."""
    low, high = tl.full(start.shape, 2**30, tl.int32), tl.full(start.shape, -(2**30), tl.int32)
    for done in range(0, tl.max(length, 0), ROWS):
        # Reading the last point again changes neither.
        rows = tl.minimum(done + tl.arange(0, ROWS)[:, None], length[None, :] - 1)
        values = tl.load(column + (start[None, :] + rows) * 4, rows >= 0, 0)
        low, high = tl.minimum(low, tl.min(values, 0)), tl.maximum(high, tl.max(values, 0))
    return low, high


@triton.jit(do_not_specialize=["chunk_count", "count"])
def _sort_along_widest(
    points,
    result,
    runs,
    chunks,
    offsets,
    chunk_count,
    count,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
):
    """Each point counts those of its run that go before it. Ties go to x and then y."""
    place = tl.program_id(0) * LANES + tl.arange(0, LANES)
    _, _, start, length = _run_of(place, count, runs, chunks, offsets, chunk_count)
    widest, greatest = tl.zeros_like(place), tl.full((LANES,), -1, tl.int32)
    for axis in range(3):
        low, high = _extremes(points + axis, start, length, ROWS)
        widest = tl.where(high - low > greatest, axis, widest)
        greatest = tl.maximum(greatest, high - low)
    key, target = tl.load(points + place * 4 + widest, place < count, 0), start
    for done in range(0, tl.max(length, 0), ROWS):
        rows = done + tl.arange(0, ROWS)[:, None]
        others, inside = start[None, :] + rows, rows < length[None, :]
        keys = tl.load(points + others * 4 + widest[None, :], inside, 0)
        goes_before = keys < key[None, :] + (others < place[None, :]).to(tl.int32)
        target += tl.sum((inside & goes_before).to(tl.int32), 0)
    target = tl.where(length > 0, target, place)
    for column in tl.static_range(4):
        value = tl.load(points + place * 4 + column, place < count)
        tl.store(result + target * 4 + column, value, place < count)


@triton.jit(do_not_specialize=["chunk_count", "count"])
def _bound_leaves(
    points,
    leaf_of,
    first_leaves,
    boxes,
    starts,
    stops,
    leaves,
    chunks,
    offsets,
    chunk_count,
    count,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
):
    """Each point finds its leaf, and the first of a leaf describes it."""
    place = tl.program_id(0) * LANES + tl.arange(0, LANES)
    chunk, number, start, length = _run_of(place, count, leaves, chunks, offsets, chunk_count)
    leaf = tl.load(first_leaves + chunk, length > 0, 0) + number
    tl.store(leaf_of + place, tl.where(length > 0, leaf, -1), place < count)
    leads = (length > 0) & (place == start)
    for axis in range(3):
        low, high = _extremes(points + axis, start, tl.where(leads, length, 0), ROWS)
        tl.store(boxes + leaf * 8 + axis, low, leads)
        tl.store(boxes + leaf * 8 + axis + 3, high, leads)
    tl.store(boxes + leaf * 8 + 6, chunk, leads)
    tl.store(starts + leaf, start, leads)
    tl.store(stops + leaf, start + length, leads)


@triton.jit
def _gap_and_offset(own_low, own_high, low, high):
    """Along one axis: the gap between two boxes, and twice the distance between their centres."""
    below, above = own_low - high, low - own_high
    return tl.maximum(tl.maximum(below, above), 0), tl.abs(below - above)


@triton.jit(do_not_specialize=["deadline", "span", "width", "count"])
def _rank(
    own,
    boxes,
    first_leaves,
    seen,
    leaves,
    visits,
    deadline,
    span,
    width,
    count,
    FAR: tl.constexpr,
    DEPTH: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
):
    """The score is the squared gap. The rank is the distance between centres, above the leaf."""
    job = (tl.program_id(0) * LANES + tl.arange(0, LANES)).to(tl.int64)
    chunk = tl.load(own + job * 8 + 6, job < count, -1)
    asks = chunk >= 0
    x0, y0, z0 = load_point(own + job[None, :] * 8, asks[None, :])
    x1, y1, z1 = load_point(own + job[None, :] * 8 + 3, asks[None, :])
    wanted = tl.minimum(deadline // tl.load(leaves + chunk, asks, 1).to(tl.int32), width)
    wanted = tl.where(asks, wanted, 0)
    far = tl.full((LANES,), FAR, tl.int64)
    score, rank = tl.zeros_like(far), tl.full((LANES,), -1, tl.int64)
    most = tl.max(wanted, 0)
    for part in range(0, most, DEPTH):
        best, best_ranks, worst = empty_lists(far, far, most - part, DEPTH)
        for turn in range(span):
            # The own chunk goes first, since its leaves keep most of the others out of the list.
            other = tl.load(seen + chunk * span + (turn + span // 2) % span, asks, -1)
            first = tl.load(first_leaves + other, other >= 0, 0)
            length = (tl.load(first_leaves + other + 1, other >= 0, 0) - first).to(tl.int32)
            for done in range(0, tl.max(length, 0), ROWS):
                rows = done + tl.arange(0, ROWS)[:, None]
                leaf, offered = first[None, :] + rows, rows < length[None, :]
                low_x, low_y, low_z = load_point(boxes + leaf * 8, offered)
                high_x, high_y, high_z = load_point(boxes + leaf * 8 + 3, offered)
                gap_x, apart_x = _gap_and_offset(x0, x1, low_x, high_x)
                gap_y, apart_y = _gap_and_offset(y0, y1, low_y, high_y)
                gap_z, apart_z = _gap_and_offset(z0, z1, low_z, high_z)
                scores = squared(gap_x, gap_y, gap_z, tl.int64)
                ranks = (apart_x + apart_y + apart_z).to(tl.int64) << 32 | leaf
                offered &= is_beyond(scores, ranks, score, rank)
                scores = tl.where(offered, scores, far[None, :])
                best, best_ranks, worst = admit(best, best_ranks, worst, scores, ranks, far, far)
        for entry in range(part, tl.minimum(part + DEPTH, most)):
            score, rank = next_entry(best, best_ranks, score, rank, far, far)
            tl.store(
                visits + job * width + entry, rank.to(tl.int32), (entry < wanted) & (score < far)
            )
