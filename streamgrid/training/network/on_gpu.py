"""What `Linker` finds with the hardware's kernels, on the shapes' own device."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from streamgrid.gpu import tiles
from streamgrid.gpu.frames import Frames
from streamgrid.gpu.launch import counting, divided, inverted, require, running_total
from streamgrid.gpu.lists import nearest
from streamgrid.gpu.sampling import farthest
from streamgrid.gpu.splits import Chunks, Stream, split
from streamgrid.training.network.description import SOURCE, Blend, NeighborSearch, Sampling
from streamgrid.training.network.searches import ROOT_FRACTION, Searches

Named = dict[str, Tensor]


class _Level(NamedTuple):
    """The source or a sample, as it streams: each place's row, its slot in the batch, its steps."""

    rows: Tensor
    slots: Tensor
    steps: Tensor


class DeviceLinks:
    """The `steps`, `slots`, `frames` and `lists` of one batch's `Neighborhoods`."""

    def __init__(
        self,
        searches: Searches,
        listed: Sequence[Sampling | NeighborSearch | Blend],
        shapes: Frames,
    ) -> None:
        self._searches, self._count, chosen = searches, shapes.count or 0, searches.approximation
        reach = float(chosen.resolution) * 2 ** (chosen.bits - 1)
        require(shapes.points.abs() < reach, f"shapes must be finite and within ±{reach:g}.")
        self.steps = divided(shapes.points, float(chosen.resolution)).floor().int()
        self._levels = {SOURCE: self._source(shapes)}
        self._streams: dict[tuple[str, int], tiles.Quantised] = {}
        self._distances: Named = {}
        self.lists: Named = {}
        for step in listed:
            if isinstance(step, Sampling):
                self.lists[step.name] = self._sample(step)
            elif isinstance(step, NeighborSearch):
                self.lists[step.name] = self._search(step)
            else:
                distances = self._distances[step.search]
                self.lists[step.name] = distances if step.power == 2 else _roots(distances)
        self.slots: Named = {}
        self.frames: Named = {}
        for name, (rows, slots, _) in self._levels.items():
            tokens = searches.tokens(name)
            table = rows.new_full((self._count * tokens,), -1).scatter_(0, slots, rows)
            self.slots[name] = table.view(self._count, tokens)
            self.frames[name] = shapes.frame if name == SOURCE else slots // tokens

    def _source(self, shapes: Frames) -> _Level:
        chosen = replace(self._searches.approximation, chunks=self._searches.chunks(SOURCE))
        # The chip's sort is the host's, but of the points once they are quantised.
        if self._searches.splits_on_chip:
            shapes = replace(shapes, points=self.steps.double())
        stream = split(shapes, None, shapes.bounds(None), chosen)
        slots = _slots(stream.chunk, stream.offsets, chosen.chunk)
        return _Level(stream.rows, slots, self.steps[stream.rows])

    def _in_chunks(self, level: str, chunks: int) -> tiles.Quantised:
        """`level`, with so many `chunks` to a frame."""
        if (level, chunks) not in self._streams:
            (rows, slots, steps), size = self._levels[level], self._searches.tokens(level) // chunks
            stream = Stream(rows, slots // size, Chunks.even(self._count, chunks, rows))
            points = torch.column_stack([steps, counting(len(rows), rows).int()])
            self._streams[level, chunks] = tiles.Quantised(stream, points, size)
        return self._streams[level, chunks]

    def _sample(self, step: Sampling) -> Tensor:
        share, chunks = self._searches.chunk(step.name), self._searches.chunks(step.name)
        stream, points, size = self._in_chunks(step.of, chunks)
        quotas = stream.counts.clamp(max=share)
        firsts = running_total(quotas)
        # Only where some slot is empty does the count of picks have to be read from the device.
        is_full = len(points) == stream.chunks.count * size
        rows = counting(stream.chunks.count * share if is_full else int(firsts[-1]), points)
        picks = torch.empty_like(rows)
        farthest(points, stream.offsets, quotas, firsts, picks, int(size))
        slots = rows if is_full else _slots(stream.chunk[picks], firsts, share)
        self._levels[step.name] = _Level(rows, slots, points[picks, :3])
        return stream.rows[picks]

    def _search(self, step: NeighborSearch) -> Tensor:
        chosen, chunks = self._searches.approximation_of(step), self._searches.chunks(step.name)
        queries, references = (self._in_chunks(n, chunks) for n in (step.queries, step.references))
        if step.first and step.radius is not None:
            runs = tiles.whole_windows(queries.stream, references.stream, chosen)
            limit = math.ceil((step.radius / float(chosen.resolution)) ** 2) - 1
            ranked, names = self._ranked(step.references, references)
            ball = (queries.points, ranked, runs, step.depth, limit)
            rows = nearest(*ball, by_rank=True, names=names, targets=queries.stream.rows)[0]
        else:
            area = tiles.raw_area(step.radius, chosen)
            found = tiles.search(queries, references, step.depth, area, chosen)
            rows, self._distances[step.name] = found
        if not step.slots:
            return rows
        kept = torch.stack([rows[:, place] for place in step.slots], 1)
        return kept.where(kept >= 0, rows[:, :1])

    def _ranked(self, name: str, given: tiles.Quantised) -> tuple[Tensor, Tensor]:
        """The points with their ranks in a ball, and the row of each rank.

        The source's points rank by row, and a sample's by the turn in which they were picked.
        """
        level = self._levels[name]
        turns = level.rows if name == SOURCE else level.slots % self._searches.chunk(name)
        order = turns.argsort(stable=True)
        return torch.column_stack([given.points[:, :3], inverted(order).int()]), level.rows[order]


def _slots(chunk: Tensor, offsets: Tensor, size: int) -> Tensor:
    """The slot of each place, where a chunk's points fill its first slots."""
    return chunk * size + counting(len(chunk), chunk) - offsets[chunk]


def _roots(distances: Tensor) -> Tensor:
    """As the hardware's `sqrt`, with -1 for an empty slot. A float's root is at most one off."""
    squares = distances.clamp(min=0) << 2 * ROOT_FRACTION
    roots = squares.double().sqrt().long()
    rest = squares - roots * roots
    return (roots - (rest < 0).long() + (rest > 2 * roots)).where(distances >= 0, -1)
