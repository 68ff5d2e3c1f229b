"""A batch's index work: which points each layer reads. It needs no weights, and no torch."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamgrid.cloud.approximation import split_of
from streamgrid.cloud.arrays import Array, to_numpy
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.cloud.splits import slots_of
from streamgrid.dataflow.graph import Graph
from streamgrid.dataflow.operators.rounding import inverse_distance_weights
from streamgrid.dataflow.types import XYZ, Tokens
from streamgrid.driver.encoding import encode
from streamgrid.errors import InputError
from streamgrid.training.batched import looked_up, outputs_by_slot
from streamgrid.training.network.searches import SOURCE, Searches


class Neighborhoods(NamedTuple):
    """Packed rows, with -1 for an empty slot. Lists go from the points to the last level.

    steps: (P, 3) quantised coordinates of the input, in the caller's order.
    centers: each level's points, as input rows.
    balls: each centre's neighbours in the level below.
    members: each shape's rows of the last level; `shapes` gives each such row's shape.
    nearest, weights: to segment, each point's three neighbours in the level above.
    answered: the shapes, or to segment the points, for which the hardware gives logits.

    A centre whose search was cut short before any hit has no features, and is in no list.
    """

    steps: Array
    centers: list[Array]
    balls: list[Array]
    members: Array
    shapes: Array
    nearest: list[Array]
    weights: list[Array]
    answered: Array


class Linker:
    """Finds the `Neighborhoods` of shapes in the unit ball. It pickles, for DataLoader workers."""

    def __init__(self, searches: Searches) -> None:
        self.searches = searches

    def __getstate__(self) -> dict[str, Searches]:
        return {"searches": self.searches}

    @cached_property
    def graph(self) -> Graph:
        streams = self.searches.streams()
        outputs = {f"centers{i}": each.index for i, each in enumerate(streams.points[1:])}
        outputs |= {f"ball{i}": each.index for i, each in enumerate(streams.balls)}
        for i, each in enumerate(streams.nearest):
            outputs |= {f"nearest{i}": each.index, f"distances{i}": each.distance2}
        return Graph(**outputs)

    def __call__(self, shapes: PointCloud | Sequence[Array] | Array) -> Neighborhoods:
        """`shapes` is (B, N, 3), a packed cloud, or a list of (N, 3) arrays of any lengths."""
        if isinstance(shapes, PointCloud):
            shapes = [frame.points for frame in shapes.frames()]
        frames = [to_numpy(shape) for shape in shapes]
        if any(frame.shape[1:] != (3,) for frame in frames):
            raise InputError("shapes needs to be (B, N, 3). For one shape, give [shape].")
        points = np.concatenate(frames) if frames else np.empty((0, 3))
        if not len(points) or not np.abs(points).max() < 2:
            raise InputError(
                "a PointNet++ takes finite shapes in the unit ball. Use training.normalized()."
            )
        step = float(self.searches.approximation.resolution)
        steps = np.floor(np.divide(points, step, dtype=np.float64)).astype(np.int32)
        inputs = self._rows_in_slots(frames)
        found = outputs_by_slot(self.graph, self._sources(steps, inputs, len(frames)))
        levels = range(len(self.searches.architecture.levels))
        # For each level: its row in each slot, its slot for each row, and its rows with features.
        rows, slots = [inputs], [_slots_of(inputs, len(points))]
        alive: list[Array] = [np.ones(len(points), bool)]
        centers, balls = [], []
        for i in levels:
            picks = found[f"centers{i}"]
            slots.append(np.flatnonzero(picks >= 0))
            rows.append(np.where(picks >= 0, np.cumsum(picks >= 0) - 1, -1))
            centers.append(rows[0][picks[slots[-1]]])
            balls.append(_among(rows[i], alive[i], found[f"ball{i}"][slots[-1]]))
            alive.append((balls[-1] >= 0).any(1))
        last = rows[-1].reshape(len(frames), -1)
        members = _among(np.arange(len(alive[-1])), alive[-1], last)

        answered = (members >= 0).any(1)
        nearest: list[Array] = []
        weights: list[Array] = []
        if self.searches.architecture.ups:
            answered = alive[-1]
            for i in reversed(levels):
                nearest.insert(0, _among(rows[i + 1], answered, found[f"nearest{i}"][slots[i]]))
                filled = nearest[0] >= 0
                weights.insert(
                    0, inverse_distance_weights(found[f"distances{i}"][slots[i]], filled)
                )
                answered = alive[i] & filled.any(1)
        shape_of = slots[-1] // last.shape[1]
        return Neighborhoods(steps, centers, balls, members, shape_of, nearest, weights, answered)

    def _rows_in_slots(self, frames: list[np.ndarray]) -> np.ndarray:
        chosen, first = self.searches.approximation, 0
        split = split_of(chosen)
        rows = np.full((len(frames), (chosen.chunks or 1) * chosen.chunk), -1)
        for frame, own in zip(frames, rows, strict=True):
            slots = slots_of(split, frame, chosen.chunk)
            if len(slots) > len(own):
                raise InputError(
                    f"a shape has {len(frame):,} points, but the model's {chosen.chunks} chunks "
                    f"hold {len(own):,}. Take fewer points, or use a larger chunk."
                )
            own[: len(slots)] = np.where(slots < 0, -1, slots + first)
            first += len(frame)
        return rows.ravel()

    def _sources(self, steps: np.ndarray, rows: np.ndarray, frames: int) -> dict[str, Tokens]:
        """What `encode` gives for each frame, at a fraction of its cost.

        No search depends on the origin, so all frames share one, and with it their parameters.
        """
        middle = np.int64(2 ** (self.searches.approximation.bits - 1))
        fields = {name: steps[:, axis].take(rows) + middle for axis, name in enumerate(XYZ)}
        once = encode(self.graph, np.zeros((1, 3))).tokens
        sources = {name: each.take(np.zeros(frames, np.int64)) for name, each in once.items()}
        return sources | {SOURCE: Tokens(rows >= 0, fields)}


def _slots_of(rows: np.ndarray, count: int) -> np.ndarray:
    slots, filled = np.empty(count, np.int64), np.flatnonzero(rows >= 0)
    slots[rows[filled]] = filled
    return slots


def _among(rows: np.ndarray, alive: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """Looks up the row in each of `slots`, and gives -1 where that row is not `alive`."""
    return looked_up(np.where(np.append(alive, False)[rows], rows, -1), slots)
