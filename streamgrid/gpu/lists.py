"""Each query's nearest points among runs of candidates. A thread keeps one query's list.

A list is unsorted until the end, and a better candidate replaces its worst entry. Entries are
ordered by a score, and then by a rank that is unique. A list longer than `LONGEST` is found a part
at a time, each part taking only what lies beyond the one before.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from streamgrid.gpu.launch import launch_lanes

# The entries that fit in a thread's registers, and the candidates that fit beside them.
LONGEST = 32
ROWS = 8
FAR_STEPS = 2**62


class Runs(NamedTuple):
    """Run `r` is the points `starts[r]` to `stops[r]`, which are at most `longest`.

    Query `q` scans the runs `table[groups[q]]`, where -1 is none; with no table, run `q` alone.
    """

    starts: Tensor
    stops: Tensor
    groups: Tensor | None = None
    table: Tensor | None = None
    longest: int = ROWS


def nearest(
    queries: Tensor,
    points: Tensor,
    runs: Runs,
    k: int,
    limit: float = math.inf,
    *,
    by_rank: bool = False,
    float32_limit: float | None = None,
    names: Tensor | None = None,
    targets: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The `k` nearest points whose squared distance is at most `limit`, and those distances.

    Points are (P, 3) float64, ranked by row, and then an empty slot is -1 at infinity. Or they are
    (P, 4) int32 with a rank as the last column, and it is -1 at -1. `by_rank` takes the least
    ranks within the limit instead. A distance in float32 must also be below any `float32_limit`.
    A result is a rank, or its entry in `names`. A list goes to its query's rank's row in `targets`.
    """
    is_float = points.is_floating_point()
    rows = points.new_empty(len(queries), k, dtype=torch.int64)
    distances = torch.empty_like(rows, dtype=torch.float64 if is_float else torch.int64)
    narrow = (
        None if float32_limit is None else rows.new_full((1,), float32_limit, dtype=torch.float32)
    )
    launch_lanes(
        _nearest,
        len(queries),
        *(queries, points, runs.starts, runs.stops, runs.groups, runs.table),
        distances.new_full((1,), limit if is_float else min(limit, FAR_STEPS)),
        *(narrow, names, targets, rows, distances),
        1 if runs.table is None else runs.table.shape[1],
        k,
        COLUMNS=points.shape[1],
        FAR=math.inf if is_float else FAR_STEPS,
        BY_RANK=by_rank,
        DEPTH=depth_for(k),
        IN_PARTS=k > LONGEST,
        ROWS=ROWS,
        RUN_ROWS=min(triton.next_power_of_2(runs.longest), ROWS),
    )
    return rows, distances


def depth_for(k: int) -> int:
    return min(max(triton.next_power_of_2(k), 4), LONGEST)


@triton.jit
def empty_lists(far, last, length, DEPTH: tl.constexpr):
    """The scores, the ranks and the worst score of lists of `length` entries."""
    entry = tl.arange(0, DEPTH)[:, None]
    return tl.where(entry < length, far[None, :], -1), last[None, :] - 1 - entry, far


@triton.jit
def admit(best, best_ranks, worst, scores, ranks, far, last):
    """Moves candidates into the lists, the best first, for as long as any lane has a better one."""
    least = tl.min(scores, 0)
    while tl.max(((least <= worst) & (least < far)).to(tl.int32), 0) > 0:
        first = tl.min(tl.where(scores == least[None, :], ranks, last[None, :]), 0)
        evicted = tl.max(tl.where(best == worst[None, :], best_ranks, -1), 0)
        enters = (least < worst) | ((least == worst) & (least < far) & (first < evicted))
        replaced = best_ranks == tl.where(enters, evicted, -1)[None, :]
        best = tl.where(replaced, least[None, :], best)
        best_ranks = tl.where(replaced, first[None, :], best_ranks)
        scores = tl.where(enters[None, :] & (ranks != first[None, :]), scores, far[None, :])
        least, worst = tl.min(scores, 0), tl.max(best, 0)
    return best, best_ranks, worst


@triton.jit
def next_entry(best, best_ranks, score, rank, far, last):
    """Each list's least entry beyond `score` and `rank`."""
    scores = tl.where(is_beyond(best, best_ranks, score, rank), best, far[None, :])
    least = tl.min(scores, 0)
    return least, tl.min(tl.where(scores == least[None, :], best_ranks, last[None, :]), 0)


@triton.jit
def is_beyond(scores, ranks, score, rank):
    return (scores > score[None, :]) | ((scores == score[None, :]) & (ranks > rank[None, :]))


@triton.jit
def load_point(pointers, mask):
    return (
        tl.load(pointers, mask, 0),
        tl.load(pointers + 1, mask, 0),
        tl.load(pointers + 2, mask, 0),
    )


@triton.jit
def squared(x, y, z, WIDE: tl.constexpr):
    x, y, z = x.to(WIDE), y.to(WIDE), z.to(WIDE)
    return x * x + y * y + z * z


@triton.jit(do_not_specialize=["visits", "k", "count"])
def _nearest(
    queries,
    points,
    starts,
    stops,
    groups,
    table,
    limits,
    float32_limits,
    names,
    targets,
    rows,
    distances,
    visits,
    k,
    count,
    COLUMNS: tl.constexpr,
    FAR: tl.constexpr,
    BY_RANK: tl.constexpr,
    DEPTH: tl.constexpr,
    IN_PARTS: tl.constexpr,
    ROWS: tl.constexpr,
    RUN_ROWS: tl.constexpr,
    LANES: tl.constexpr,
):
    """A block of candidates has `RUN_ROWS` points from each of as many runs as fill its rows."""
    query = tl.program_id(0) * LANES + tl.arange(0, LANES)
    asks = query < count
    own = queries + query[None, :] * COLUMNS
    x, y, z = load_point(own, asks[None, :])
    far = tl.full((LANES,), FAR, distances.dtype.element_ty)
    last = tl.full((LANES,), 2**31 - 1, tl.int32)
    limit, row = tl.load(limits), tl.arange(0, ROWS)[:, None]
    target = query.to(tl.int64)
    if targets is not None:
        target = tl.load(targets + tl.load(queries + query * COLUMNS + 3, asks, 0), asks, 0)
    if table is not None:
        group = tl.load(groups + query[None, :], asks[None, :], -1)
    score, rank = tl.zeros_like(far), tl.full((LANES,), -1, tl.int32)
    for part in range(0, k, DEPTH):
        best, best_ranks, worst = empty_lists(far, last, k - part, DEPTH)
        is_open = tl.max((asks & (score < far)).to(tl.int32), 0)
        for first_visit in range(0, visits * is_open, ROWS // RUN_ROWS):
            run = tl.where(asks, query, -1)[None, :]
            if table is not None:
                visit = first_visit
                if RUN_ROWS < ROWS:
                    visit += row // RUN_ROWS
                run = tl.load(table + group * visits + visit, (group >= 0) & (visit < visits), -1)
            start = tl.load(starts + run, run >= 0, 0).to(tl.int32)
            length = tl.load(stops + run, run >= 0, 0).to(tl.int32) - start
            for done in range(0, tl.max(tl.max(length, 0), 0), RUN_ROWS):
                ranks = start + done + row % RUN_ROWS
                offered = done + row % RUN_ROWS < length
                px, py, pz = load_point(points + ranks * COLUMNS, offered)
                if COLUMNS == 4:
                    ranks = tl.load(points + ranks * COLUMNS + 3, offered, 0)
                scores = squared(px - x, py - y, pz - z, distances.dtype.element_ty)
                offered &= scores <= limit
                if float32_limits is not None:
                    dx, dy = (
                        px.to(tl.float32) - x.to(tl.float32),
                        py.to(tl.float32) - y.to(tl.float32),
                    )
                    narrow = squared(dx, dy, pz.to(tl.float32) - z.to(tl.float32), tl.float32)
                    offered &= narrow < tl.load(float32_limits)
                if BY_RANK:
                    scores = tl.zeros_like(scores)
                if IN_PARTS:
                    offered &= is_beyond(scores, ranks, score, rank)
                scores = tl.where(offered, scores, far[None, :])
                best, best_ranks, worst = admit(best, best_ranks, worst, scores, ranks, far, last)
        for entry in range(part, tl.minimum(part + DEPTH, k)):
            score, rank = next_entry(best, best_ranks, score, rank, far, last)
            found = asks & (score < far)
            name = rank
            if names is not None:
                name = tl.load(names + rank, found, 0)
            tl.store(rows + target * k + entry, tl.where(found, name, -1), asks)
            shown = tl.where(found, score, -1) if COLUMNS == 4 else score
            tl.store(distances + target * k + entry, shown, asks)
