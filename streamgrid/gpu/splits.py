"""The bundled splits and fixed point, on the device and in the CPU's own arithmetic.

Points stay packed, with no empty slots. No search or sample depends on where those would lie.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from streamgrid.cloud.approximation import AUTO, Approximation, split_of
from streamgrid.cloud.arrays import to_numpy
from streamgrid.cloud.grids import Balanced, Grid
from streamgrid.cloud.splits import Axis, Azimuth, Morton
from streamgrid.cloud.windows import Window, cell_strides
from streamgrid.gpu.frames import Frames
from streamgrid.gpu.launch import counting, divided, offsets_of, require, running_total, uploaded
from streamgrid.gpu.voxels import MORTON_BITS, morton_keys, order_by

Corners = tuple[Tensor, Tensor]
_LEVEL_BITS = 32


@dataclass(frozen=True, eq=False)
class Chunks:
    """The chunks of a batch, numbered on from frame to frame: frame `f` starts at `firsts[f]`.

    Either every frame has `each` of them, or `count` is only a bound and the last are spare.
    """

    firsts: Tensor
    count: int
    each: int | None = None

    @classmethod
    def even(cls, frames: int, each: int, beside: Tensor) -> Chunks:
        firsts = torch.arange(0, (frames + 1) * each, each, device=beside.device)
        return cls(firsts, frames * each, each)

    @cached_property
    def frame(self) -> Tensor:
        """The frame of each chunk."""
        return torch.searchsorted(self.firsts[1:-1], counting(self.count, self.firsts), right=True)

    def seen(self, window: Window) -> Tensor:
        """For each chunk, the chunks in its window and -1 in place of the others."""
        own = counting(self.count, self.firsts)[:, None]
        others = own + torch.arange(-window.before, window.after + 1, device=own.device)
        if self.each:
            members = window.members(self.each)
            used = uploaded(np.tile(members, (self.count // self.each, 1)), own.device)
        else:
            start, stop = self.firsts[self.frame, None], self.firsts[self.frame + 1, None]
            used = torch.stack(window.select([*((others >= start) & (others < stop)).T]), 1)
        return torch.where(used, others, -1).int()


@dataclass(frozen=True, eq=False)
class Stream:
    """Points in the order in which they stream: the row at each place, and its chunk.

    A skipped point comes last, in the chunk after all others.
    """

    rows: Tensor
    chunk: Tensor
    chunks: Chunks

    @cached_property
    def offsets(self) -> Tensor:
        return offsets_of(self.chunk, self.chunks.count)

    @cached_property
    def counts(self) -> Tensor:
        return self.offsets.diff()


def has_ranges(chosen: Approximation) -> bool:
    return chosen.min_range is not None or chosen.max_range is not None


def waits_for_values(given: Approximation, frames: Frames) -> bool:
    """Whether the host must see the points to settle `given`."""
    if isinstance(split_of(given), Grid):
        return given.grid is None or given.resolution == AUTO
    sizes_chunk = given.chunks is not None and given.chunk == Approximation.chunk
    is_ragged = frames.length is None or has_ranges(given)
    return AUTO in (given.split, given.resolution) or (sizes_chunk and is_ragged)


def usable_of(frames: Frames, chosen: Approximation) -> Tensor | None:
    """Which points are within range, or None if all are."""
    if not has_ranges(chosen):
        return None
    x, y, z = frames.points.double().T
    ranges = x.hypot(y).hypot(z)
    return (ranges >= (chosen.min_range or 0)) & (ranges <= (chosen.max_range or math.inf))


def quantised(frames: Frames, bounds: Corners, chosen: Approximation) -> Tensor:
    """Whole steps from the low corner of each frame's `bounds`, which must fit in the bits."""
    step = float(chosen.resolution)
    low, high = divided(torch.stack(bounds), step).floor()
    require(
        (high - low < 2**chosen.bits) & (high < 2.0**52) & (low > -(2.0**52)),
        f"a frame does not fit in {chosen.bits} bits at resolution {step:g}. Use more bits or "
        "another resolution, or skip far points with max_range.",
    )
    return (divided(frames.points, step).floor() - low[frames.frame]).int()


def split(frames: Frames, usable: Tensor | None, bounds: Corners, chosen: Approximation) -> Stream:
    """`chosen`'s split of the `usable` points, which lie within `bounds`."""
    assert frames.count is not None
    kind, size = split_of(chosen), chosen.chunk
    group = frames.frame if usable is None else frames.frame.where(usable, frames.count)
    if isinstance(kind, Grid):
        chunks = Chunks.even(frames.count, kind.chunks, group)
        cells = (_balanced if isinstance(kind, Balanced) else _cells)(frames, group, bounds, kind)
        chunk, rows = (group * kind.chunks + cells).clamp(max=chunks.count).sort(stable=True)
        stream = Stream(rows, chunk, chunks)
        require(
            stream.counts <= size,
            f"a cell of the grid has more points than a chunk holds, {size:,}. Use a larger "
            "chunk, or a finer grid.",
        )
        return stream
    rows = _order(frames, group, bounds, chosen)
    group = group if usable is None else group[rows]
    offsets = frames.offsets if usable is None else offsets_of(group, frames.count)
    length = frames.length if usable is None else None
    if each := chosen.chunks or (length and math.ceil(length / size)):
        chunks = Chunks.even(frames.count, each, group)
        if length is None or length > each * size:
            require(
                offsets.diff() <= each * size,
                f"a frame has more points than {each} chunks of {size} hold. Use more chunks, or "
                "a larger chunk.",
            )
    else:
        firsts = running_total((offsets.diff() + size - 1) // size)
        chunks = Chunks(firsts, len(rows) // size + frames.count)
    chunk = chunks.firsts[group] + (counting(len(rows), rows) - offsets[group]) // size
    return Stream(
        rows, chunk if usable is None else chunk.where(group < frames.count, chunks.count), chunks
    )


def _order(frames: Frames, group: Tensor, bounds: Corners, chosen: Approximation) -> Tensor:
    kind, (low, high), frame = split_of(chosen), bounds, frames.frame
    if isinstance(kind, Morton):
        extent = (high - low).amax(1, keepdim=True)
        cells = (frames.points - low[frame]) / extent.where(extent > 0, 1.0)[frame] * 2**MORTON_BITS
        return order_by(group, morton_keys(cells.long().clamp(max=2**MORTON_BITS - 1)))
    if isinstance(kind, Azimuth):
        # No two libraries round an arctangent alike, so the host's decides.
        x, y, _ = to_numpy(frames.points).T
        angles = uploaded(np.arctan2(y, x), group.device)[:, None].repeat(1, 3)
        frames = Frames(angles, frame, frames.count)
        low, high = frames.bounds(group == frame)
    elif not isinstance(kind, Axis):
        return order_by(group) if has_ranges(chosen) else counting(len(group), group)
    widest = (high - low).argmax(1, keepdim=True)[frame]
    return order_by(group << _LEVEL_BITS | _levels(frames, (low, high)).gather(1, widest)[:, 0])


def _shares(frames: Frames, bounds: Corners) -> Tensor:
    """How far across its frame's box each point lies, from 0 to 1 along each axis."""
    low, extent = bounds[0], bounds[1] - bounds[0]
    return (frames.points - low[frames.frame]) / extent.where(extent > 0, 1.0)[frames.frame]


def _levels(frames: Frames, bounds: Corners) -> Tensor:
    """The keys by which `stable_order` sorts along each axis."""
    most = 2**_LEVEL_BITS - 1
    return (_shares(frames, bounds) * most).long().clamp(0, most)


def _cells(frames: Frames, group: Tensor, bounds: Corners, grid: Grid) -> Tensor:
    counts, strides = uploaded(np.array([grid.cells, cell_strides(grid.cells)]), group.device)
    return (
        (_shares(frames, bounds) * counts).long().clamp(min=0).minimum(counts - 1) * strides
    ).sum(1)


def _balanced(frames: Frames, group: Tensor, bounds: Corners, grid: Grid) -> Tensor:
    assert frames.count is not None
    strides, levels = cell_strides(grid.cells), _levels(frames, bounds)
    group, order = group.sort(stable=True)
    offsets = offsets_of(group, frames.count + 1)
    chunk_at = (counting(len(order), order) - offsets[group]) * grid.chunks // offsets.diff()[group]
    for axis in sorted(range(3), key=lambda axis: -strides[axis]):
        if grid.cells[axis] > 1:
            part = (group * grid.chunks + chunk_at) // (strides[axis] * grid.cells[axis])
            order = order[order_by(part << _LEVEL_BITS | levels[order, axis])]
    return torch.empty_like(order).scatter_(0, order, chunk_at)
