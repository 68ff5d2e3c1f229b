"""Farthest-point sampling. A program holds one frame or one chunk in registers."""

from __future__ import annotations

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from streamgrid.cloud.approximation import Approximation
from streamgrid.gpu.frames import Frames
from streamgrid.gpu.launch import WARP, counting, launch, running_total
from streamgrid.gpu.lists import FAR_STEPS, load_point, squared
from streamgrid.gpu.splits import quantised, split, usable_of
from streamgrid.gpu.tiles import Quantised

# Points beyond this many pass through memory for every pick.
_MOST_HELD = 4096
_POINTS_A_THREAD = 8


def farthest(
    points: Tensor, offsets: Tensor, quotas: Tensor, firsts: Tensor, picks: Tensor, longest: int
) -> None:
    """Writes `quotas[r]` places from each run `r` of `points` to `picks`, from `firsts[r]` on.

    Points are floats or steps. A quota is at most its run's length, and that at most `longest`.
    """
    usual = min(longest, 2 * math.ceil(len(points) / len(quotas)), _MOST_HELD)
    block, is_float = max(triton.next_power_of_2(usual), WARP), points.is_floating_point()
    wide = torch.float64 if is_float else torch.int64
    launch(
        _farthest,
        len(quotas),
        *(points, offsets, quotas, firsts, picks),
        points.new_empty(len(points) if longest > block else 1, dtype=wide),
        warps=max(block // (WARP * _POINTS_A_THREAD), 1),
        COLUMNS=points.shape[1],
        FAR=math.inf if is_float else FAR_STEPS,
        OVERFLOWS=longest > block,
        BLOCK=block,
    )


def sampled(frames: Frames, count: int, chosen: Approximation | None) -> Tensor:
    """(frames, count) rows, chunk by chunk, and then -1 where a frame has too few."""
    assert frames.count is not None
    picks = frames.frame.new_full((frames.count, count), -1)
    longest = frames.length or len(frames.points)
    if chosen is None:
        quotas, firsts = (
            frames.offsets.diff().clamp(max=count),
            counting(frames.count, picks) * count,
        )
        farthest(frames.points, frames.offsets, quotas, firsts, picks, longest)
        return picks
    usable = usable_of(frames, chosen)
    bounds = frames.bounds(usable)
    stream = split(frames, usable, bounds, chosen)
    given = Quantised.of(stream, quantised(frames, bounds, chosen), chosen.chunk)
    firsts, frame = stream.chunks.firsts, stream.chunks.frame
    chunks = firsts.diff().clamp(min=1)
    share = ((count + chunks - 1) // chunks)[frame]

    def before_in_frame(values: Tensor) -> tuple[Tensor, Tensor]:
        """The sum of `values` over each chunk's earlier chunks, and over its whole frame."""
        totals = running_total(values)
        return totals[:-1] - totals[firsts][frame], totals[firsts].diff()[frame]

    # Where the shares come to more than `count`, the last chunks give up their last picks.
    sure, has_more = stream.counts.minimum(share - 1), stream.counts >= share
    keeps_last = before_in_frame(has_more)[0] < count - before_in_frame(sure)[1]
    quotas = sure + (has_more & keeps_last)
    starts = frame * count + before_in_frame(quotas)[0]
    farthest(given.points, stream.offsets, quotas, starts, picks, min(chosen.chunk, longest))
    return stream.rows[picks].where(picks >= 0, -1)


@triton.jit
def _load(pointers, mask):
    x, y, z = load_point(pointers, mask)
    if x.dtype.is_floating():
        x, y, z = x.to(tl.float64), y.to(tl.float64), z.to(tl.float64)
    return x, y, z


@triton.jit
def _farthest(
    points,
    offsets,
    quotas,
    firsts,
    picks,
    overflow,
    COLUMNS: tl.constexpr,
    FAR: tl.constexpr,
    OVERFLOWS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """A point that has been picked is at -1, so it loses even to its own duplicates."""
    run = tl.program_id(0)
    start, stop = tl.load(offsets + run).to(tl.int32), tl.load(offsets + run + 1).to(tl.int32)
    held = start + tl.arange(0, BLOCK)
    x, y, z = _load(points + held * COLUMNS, held < stop)
    far = tl.full((BLOCK,), FAR, overflow.dtype.element_ty)
    nearest, pick = tl.where(held < stop, far, -1), start
    first = tl.load(firsts + run)
    for turn in range(tl.load(quotas + run)):
        tl.store(picks + first + turn, pick)
        px, py, pz = _load(points + pick * COLUMNS, pick < stop)
        distances = squared(x - px, y - py, z - pz, overflow.dtype.element_ty)
        nearest = tl.where(held == pick, -1, tl.minimum(nearest, distances))
        greatest, place = tl.max(nearest, 0, return_indices=True)
        place += start
        if OVERFLOWS:
            for begin in range(start + BLOCK, stop, BLOCK):
                rows = begin + tl.arange(0, BLOCK)
                ox, oy, oz = _load(points + rows * COLUMNS, rows < stop)
                others = squared(ox - px, oy - py, oz - pz, overflow.dtype.element_ty)
                others = tl.minimum(
                    tl.load(overflow + rows, (rows < stop) & (turn > 0), far), others
                )
                others = tl.where((rows == pick) | (rows >= stop), -1, others)
                tl.store(overflow + rows, others, rows < stop)
                most, where = tl.max(others, 0, return_indices=True)
                place = tl.where(most > greatest, begin + where, place)
                greatest = tl.maximum(greatest, most)
            tl.debug_barrier()
        pick = place
