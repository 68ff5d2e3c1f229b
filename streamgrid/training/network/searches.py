"""Where a PointNet++ samples and searches: the part of its graph that training runs too."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamgrid.cloud.approximation import Approximation
from streamgrid.dataflow.graph import Graph
from streamgrid.dataflow.operators.inputs import source
from streamgrid.dataflow.operators.sample import sample
from streamgrid.dataflow.operators.search import knn, range_search
from streamgrid.dataflow.stream import Stream
from streamgrid.dataflow.types import XYZ
from streamgrid.errors import InputError
from streamgrid.sim.backend import Backend
from streamgrid.sim.profiling import with_profiled_deadline
from streamgrid.training.network.architecture import Architecture, Level

SOURCE = "points"
BLENDED = 3


class Streams(NamedTuple):
    """`points` starts with the source, and goes on with each level's centres.

    `balls[i]` searches `points[i]` from `points[i + 1]`, and `nearest[i]` the other way round.
    """

    points: list[Stream]
    balls: list[Stream]
    nearest: list[Stream]
    deadlines: dict[str, int | float | None]


@dataclass(frozen=True)
class Searches:
    """A network's searches follow `approximation`, except in the blocks that `own` names."""

    architecture: Architecture
    approximation: Approximation
    own: Mapping[str, Approximation] = field(default_factory=dict)

    def streams(self) -> Streams:
        streams = Streams([source(SOURCE, self.approximation)], [], [], {})
        for i, level in enumerate(self.architecture.levels):
            below, name = streams.points[-1], f"levels.{i}"
            centers = sample(below, self._per_chunk(level.centers, below), name=f"{name}.sample")
            chosen = self._for(name, centers, below, level.k)
            streams.deadlines[name] = chosen.deadline
            search = partial(range_search, radius=level.radius, k=level.k, name=f"{name}.search")
            streams.points.append(centers)
            streams.balls.append(search(centers[XYZ], below[XYZ], approximation=chosen))
            if self.architecture.ups:
                name = f"ups.{len(self.architecture.levels) - i}"
                chosen = self._for(name, below, centers, BLENDED)
                streams.deadlines[name] = chosen.deadline
                search = partial(knn, k=BLENDED, name=f"{name}.search")
                streams.nearest.append(search(below[XYZ], centers[XYZ], approximation=chosen))
        return streams

    def _per_chunk(self, centers: int, below: Stream) -> int:
        """One chunk's share of the centres, in whole leaves if it does not come out even."""
        count, uneven = divmod(centers, below.type.chunks)
        leaf = self.approximation.leaf
        if uneven:
            count = count + 1 if count < leaf else math.ceil((count + 1) / leaf) * leaf
        return min(count, below.type.chunk)

    def _for(self, name: str, queries: Stream, references: Stream, k: int) -> Approximation:
        own = self.own.get(name)
        if own and (own.split, own.grid) != (self.approximation.split, self.approximation.grid):
            raise InputError(f"layer {name}: all layers share the frame's one split and grid.")
        chosen = own or thinned(self.approximation, references.type.chunk, k)
        return with_common_leaf(chosen, queries.type.chunk, references.type.chunk)

    def names(self) -> list[str]:
        """The blocks that search, in the order of `Streams.balls` and then `Streams.nearest`."""
        count = len(self.architecture.levels)
        ups = [f"ups.{count - i}" for i in range(count)] if self.architecture.ups else []
        return [f"levels.{i}" for i in range(count)] + ups

    def deadlines(self) -> dict[str, int | float | None]:
        """The deadline of each block's search."""
        found = self.streams().deadlines
        return {name: found[name] for name in self.names()}

    def profiled(self, shapes: Sequence[np.ndarray]) -> Searches:
        """Where a deadline is a share, each search gets that share of its own full length."""
        own = dict(self.own)
        for number, name in enumerate(self.names()):
            chosen = own.get(name, self.approximation)
            if isinstance(chosen.deadline, float):
                chosen = with_profiled_deadline(chosen, partial(self._run_one, number, shapes))
                least = self._least_deadline(number, chosen)
                own[name] = replace(chosen, deadline=max(chosen.deadline or 0, least))
        return replace(self, own=own)

    def _run_one(
        self, number: int, shapes: Sequence[np.ndarray], unhurried: Approximation, backend: Backend
    ) -> None:
        streams = replace(self, own=dict.fromkeys(self.names(), unhurried)).streams()
        backend.run(Graph(found=[*streams.balls, *streams.nearest][number].index), shapes)

    def _least_deadline(self, number: int, chosen: Approximation) -> int:
        """The fewest steps allowed: whole leaves that hold k, but a tree may cut a ball short."""
        levels = self.architecture.levels
        if chosen.engine == "kdtree":
            return 1 if number < len(levels) else BLENDED
        k = levels[number].k if number < len(levels) else BLENDED
        return math.ceil(k / chosen.leaf) * chosen.leaf

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Searches:
        levels = tuple(Level(**level) for level in stored["architecture"]["levels"])
        return cls(
            Architecture(**{**stored["architecture"], "levels": levels}),
            Approximation(**stored["approximation"]),
            {name: Approximation(**each) for name, each in stored["own"].items()},
        )


def thinned(approximation: Approximation, chunk: int, k: int) -> Approximation:
    """Shrinks the deadline for a level with only `chunk` points a chunk, but never below `k`."""
    if not isinstance(approximation.deadline, int) or chunk >= approximation.chunk:
        return approximation
    leaf = math.gcd(approximation.leaf, chunk)
    scaled = max(approximation.deadline * chunk / approximation.chunk, k)
    return replace(approximation, deadline=math.ceil(scaled / leaf) * leaf)


def with_common_leaf(approximation: Approximation, queries: int, references: int) -> Approximation:
    """Shrinks `leaf` and `group` until they divide chunks of these sizes."""
    leaf = math.gcd(approximation.leaf, queries, references)
    return replace(approximation, leaf=leaf, group=math.gcd(approximation.group, queries))
