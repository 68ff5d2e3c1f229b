"""A batch's index work: which points each layer reads. It needs no weights, and no torch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from streamgrid.cloud.approximation import split_of
from streamgrid.cloud.arrays import Array, to_numpy
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.cloud.splits import slots_of
from streamgrid.dataflow.graph import Graph
from streamgrid.dataflow.operators.inputs import source
from streamgrid.dataflow.operators.splitting import ROW
from streamgrid.dataflow.types import XYZ, Tokens
from streamgrid.driver.encoding import encode
from streamgrid.errors import InputError
from streamgrid.geometry.arguments import coordinates_of
from streamgrid.gpu import has_kernels, on_gpu
from streamgrid.training.batched import looked_up, outputs_by_slot
from streamgrid.training.network.description import SOURCE, Blend, NeighborSearch, Sampling
from streamgrid.training.network.searches import IndexStreams, Searches

if TYPE_CHECKING:
    from streamgrid.gpu.frames import Frames


class Neighborhoods(NamedTuple):
    """Packed rows, with -1 for none. A level is the source or a sample.

    steps, points: each point's quantised coordinates, and its channels as they were given.
    slots: for each level, the row in each of a frame's slots.
    frames: for each level, the frame of each row.
    lists: a sample's rows in the level below, a search's neighbours, and a blend's distances.
    """

    steps: Array
    points: Array
    slots: dict[str, Array]
    frames: dict[str, Array]
    lists: dict[str, Array]


class Linker:
    """Finds the `Neighborhoods` of a batch of shapes. It pickles, for DataLoader workers."""

    def __init__(self, searches: Searches) -> None:
        self.searches = searches

    def __getstate__(self) -> dict[str, Searches]:
        return {"searches": self.searches}

    @cached_property
    def listed(self) -> list[Sampling | NeighborSearch | Blend]:
        """The steps that have `lists`. A search among features has to wait for the layers."""
        description = self.searches.description
        searches = [each for each in description.all(NeighborSearch) if each.among is None]
        return [*description.all(Sampling), *searches, *description.all(Blend)]

    @cached_property
    def graph(self) -> Graph:
        attributes = self.searches.index_attributes()
        streams = IndexStreams(
            self.searches, source(SOURCE, self.searches.approximation, attributes=attributes)
        )
        outputs = [
            streams.blended(step).distance2 if isinstance(step, Blend) else streams[step.name].index
            for step in self.listed
        ]
        return Graph(**{f"list{number}": each for number, each in enumerate(outputs)})

    def check(self) -> None:
        """Refuses an approximation that some sample or search cannot have."""
        if self.listed:
            _ = self.graph

    def __call__(self, shapes: PointCloud | Sequence[Array] | Array) -> Neighborhoods:
        """`shapes` is (B, N, C), a packed cloud, or a list of (N, C) arrays of any lengths."""
        points = coordinates_of(shapes)
        fits = isinstance(shapes, PointCloud) or getattr(points, "ndim", 0) == 3
        if (
            fits
            and points.shape[-1] == self.searches.description.channels
            and self.runs_on_gpu(points)
        ):
            from streamgrid.gpu.frames import Frames

            offsets = shapes.offsets if isinstance(shapes, PointCloud) else None
            return self.on_gpu(Frames.of(points[..., :3], offsets), points.detach().flatten(0, -2))
        if isinstance(shapes, PointCloud):
            shapes = [frame.points for frame in shapes.frames()]
        frames = [to_numpy(shape) for shape in shapes]
        points = checked_points(self.searches, frames)
        if (resized := self._for_length(max(map(len, frames)))) is not self:
            return resized(frames)
        step = float(self.searches.approximation.resolution)
        steps = np.floor(np.divide(points[:, :3], step, dtype=np.float64)).astype(np.int32)
        # The chip's sort is the host's, but of the points once they are quantised.
        placed = steps if self.searches.splits_on_chip else points[:, :3]
        inputs, places = self._rows_in_slots(np.split(placed, np.cumsum([*map(len, frames)])[:-1]))
        found = (
            outputs_by_slot(self.graph, self._sources(steps, inputs, places)) if self.listed else {}
        )
        # For each level: the row in each slot, and the slot of each row.
        rows, slots = {SOURCE: inputs.ravel()}, {SOURCE: _slots_of(inputs.ravel(), len(points))}
        lists: dict[str, Array] = {}
        for each, listed in zip(self.listed, found.values(), strict=True):
            if isinstance(each, Sampling):
                slots[each.name] = np.flatnonzero(listed >= 0)
                rows[each.name] = np.where(listed >= 0, np.cumsum(listed >= 0) - 1, -1)
                lists[each.name] = rows[each.of][listed[slots[each.name]]]
            elif isinstance(each, NeighborSearch):
                lists[each.name] = looked_up(rows[each.references], listed[slots[each.queries]])
            else:
                lists[each.name] = listed[slots[each.rows]]
        return Neighborhoods(
            steps,
            points,
            {level: own.reshape(len(frames), -1) for level, own in rows.items()},
            {level: own // self.searches.tokens(level) for level, own in slots.items()},
            lists,
        )

    def runs_on_gpu(self, points: Array) -> bool:
        """Whether the Triton kernels take `points`, and have all that its searches need."""
        searches = self.searches
        return (
            on_gpu(points)
            and has_kernels(searches.approximation, searches=False)
            and all(has_kernels(searches.approximation_of(s)) for s in searches.with_engines())
        )

    def on_gpu(self, shapes: Frames, points: Array) -> Neighborhoods:
        """As a call, in tensors. `points` are the rows of `shapes` with all their channels."""
        from streamgrid.gpu.launch import require
        from streamgrid.training.network.on_gpu import DeviceLinks

        linker = self
        if self.searches.open_frames:
            linker = self._for_length(shapes.length or int(shapes.offsets.diff().max()))
        linker.check()
        if points.shape[1] > 3:
            require(points.isfinite(), "shapes must be finite.")
        links = DeviceLinks(linker.searches, linker.listed, shapes)
        return Neighborhoods(links.steps, points, links.slots, links.frames, links.lists)

    def _for_length(self, longest: int) -> Linker:
        """Itself, unless its frames are open and the `longest` needs another count of chunks."""
        chunks = max(math.ceil(longest / self.searches.approximation.chunk), 1)
        if self.searches.open_frames and chunks != self.searches.chunks(SOURCE):
            return Linker(self.searches.resized(chunks))
        return self

    def _rows_in_slots(self, frames: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """For each frame's slots: the packed row, and the row within the frame."""
        chosen = self.searches.approximation
        split, places = split_of(chosen), np.full((len(frames), self.searches.tokens(SOURCE)), -1)
        for frame, own in zip(frames, places, strict=True):
            slots = slots_of(split, frame, chosen.chunk)
            if len(slots) > len(own):
                raise InputError(
                    f"a shape has {len(frame):,} points, but the model's {chosen.chunks} chunks "
                    f"hold {len(own):,}. Take fewer points, or use a larger chunk."
                )
            own[: len(slots)] = slots
        firsts = np.cumsum([0, *map(len, frames[:-1])])
        return np.where(places < 0, -1, places + firsts[:, None]), places

    def _sources(
        self, steps: np.ndarray, rows: np.ndarray, places: np.ndarray
    ) -> dict[str, Tokens]:
        """What `encode` gives for each frame, at a fraction of its cost.

        No search depends on the origin, so all frames share one, and with it their parameters.
        """
        middle = np.int64(2 ** (self.searches.approximation.bits - 1))
        fields = {name: steps[:, i].take(rows.ravel()) + middle for i, name in enumerate(XYZ)}
        point = PointCloud(np.zeros((1, 3)), attributes={ROW: np.zeros(1, int)})
        once = encode(self.graph, point).tokens
        sources = {name: each.take(np.zeros(len(rows), np.int64)) for name, each in once.items()}
        return sources | {SOURCE: Tokens(rows.ravel() >= 0, {**fields, ROW: places.ravel()})}


def checked_points(searches: Searches, frames: Sequence[np.ndarray]) -> np.ndarray:
    """The frames end to end, once they are known to fit the network's formats."""
    channels, chosen = searches.description.channels, searches.approximation
    if any(frame.shape[1:] != (channels,) for frame in frames):
        raise InputError(f"shapes needs to be (B, N, {channels}). For one shape, give [shape].")
    points = np.concatenate(frames) if frames else np.empty((0, channels))
    reach = float(chosen.resolution) * 2 ** (chosen.bits - 1)
    if len(points) and np.abs(points[:, :3]).max() < reach and np.isfinite(points).all():
        return points
    if searches.architecture:
        raise InputError(
            "a PointNet++ takes finite shapes in the unit ball. Use training.normalized()."
        )
    way_out = "Prepare them as its training data was, or convert with a wider example."
    if searches.open_frames:
        way_out += f" A command skips far points with --set max_range={0.99 * reach:g}."
    raise InputError(
        f"this network takes finite points with coordinates within ±{reach:g}, and neither centres "
        f"nor scales them. {way_out}"
    )


def _slots_of(rows: np.ndarray, count: int) -> np.ndarray:
    slots, filled = np.empty(count, np.int64), np.flatnonzero(rows >= 0)
    slots[rows[filled]] = filled
    return slots
