"""Where a network samples and searches, and under which approximation."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from streamgrid.cloud.approximation import Approximation, window_of
from streamgrid.cloud.windows import MAX_WINDOW, Window
from streamgrid.dataflow.graph import Graph
from streamgrid.dataflow.operators.inputs import source
from streamgrid.dataflow.operators.map import Map
from streamgrid.dataflow.operators.sample import sample
from streamgrid.dataflow.operators.search import knn, range_search
from streamgrid.dataflow.operators.splitting import ROW
from streamgrid.dataflow.operators.window_search import first_in_ball
from streamgrid.dataflow.stream import Stream
from streamgrid.dataflow.tracing.functions import sqrt
from streamgrid.dataflow.types import XYZ, Field, fixed
from streamgrid.errors import InputError
from streamgrid.sim.backend import Backend
from streamgrid.sim.profiling import with_profiled_deadline
from streamgrid.training.network.architecture import Architecture, Level, described
from streamgrid.training.network.description import SOURCE, Blend, Description, Sample, Search

_ROOT_FRACTION = 4


@dataclass(frozen=True)
class Searches:
    """A network's searches follow `approximation`, except those that `own` names.

    A `PointNet2` also has the `architecture` from which its description came. With `sort="chip"`,
    the hardware makes an `axis` split itself. Any other split is the host's.
    """

    description: Description
    approximation: Approximation
    own: Mapping[str, Approximation] = field(default_factory=dict)
    architecture: Architecture | None = None
    sort: str = "chip"

    @property
    def splits_on_chip(self) -> bool:
        return self.sort == "chip" and self.approximation.split == "axis"

    def chunk(self, level: str) -> int:
        """A chunk's share of the source's points or a sample's, in whole leaves if it is uneven."""
        step, leaf = self.description.steps.get(level), self.approximation.leaf
        if not isinstance(step, Sample):
            return self.approximation.chunk
        count, uneven = divmod(step.count, self.approximation.chunks or 1)
        if uneven:
            count = count + 1 if count < leaf else math.ceil((count + 1) / leaf) * leaf
        return min(count, self.chunk(step.of))

    def tokens(self, rows: str) -> int:
        """How many of `rows` the hardware has in a frame."""
        if search := self.description.search(rows):
            return self.tokens(search.queries) * search.k
        is_level = rows == SOURCE or rows in self.description.steps
        return self.chunk(rows) * (self.approximation.chunks or 1) if is_level else 1

    def approximation_of(self, search: Search) -> Approximation:
        own, chunk = self.own.get(search.name), self.chunk(search.references)
        if own and (own.split, own.grid) != (self.approximation.split, self.approximation.grid):
            raise InputError(
                f"layer {search.name}: all layers share the frame's one split and grid."
            )
        chosen = own or thinned(self.approximation, chunk, search.k)
        chosen = with_common_leaf(chosen, self.chunk(search.queries), chunk)
        return chosen if own or self.architecture else _widened(chosen, chunk, search.k)

    def window(self, search: Search) -> tuple[Window, int]:
        """The chunks that `search` sees, and those of a frame."""
        return window_of(self.approximation_of(search)), self.approximation.chunks or 1

    def with_engines(self) -> list[Search]:
        """The searches that have a deadline."""
        return [search for search in self.description.all(Search) if search.has_engine]

    def deadlines(self) -> dict[str, int | float | None]:
        return {each.name: self.approximation_of(each).deadline for each in self.with_engines()}

    def profiled(self, shapes: Sequence[np.ndarray]) -> Searches:
        """Where a deadline is a share, each search gets that share of its own full length."""
        own, points = dict(self.own), [shape[:, :3] for shape in shapes]
        for search in self.with_engines():
            chosen = own.get(search.name, self.approximation)
            if isinstance(chosen.deadline, float):
                chosen = with_profiled_deadline(chosen, partial(self._run_one, search, points))
                least = _least_deadline(search, chosen)
                own[search.name] = replace(chosen, deadline=max(chosen.deadline or 0, least))
        return replace(self, own=own)

    def _run_one(
        self,
        search: Search,
        shapes: Sequence[np.ndarray],
        unhurried: Approximation,
        backend: Backend,
    ) -> None:
        streams = IndexStreams(
            replace(self, own={search.name: unhurried}), source(SOURCE, self.approximation)
        )
        backend.run(Graph(found=streams[search.name].index), shapes)

    def index_attributes(self) -> dict[str, Field]:
        """What the searches need of each point besides its position."""
        if any(each.first and each.references == SOURCE for each in self.description.all(Search)):
            return {ROW: fixed(self.tokens(SOURCE).bit_length())}
        return {}

    def to_json(self) -> dict[str, Any]:
        """A `PointNet2` is given by its architecture, and any other network by its description."""
        own = {name: asdict(each) for name, each in self.own.items()}
        shared = {"approximation": asdict(self.approximation), "own": own, "sort": self.sort}
        if self.architecture:
            return {"architecture": asdict(self.architecture), **shared}
        return {"description": self.description.to_json(), **shared}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Searches:
        architecture = None
        if sizes := stored.get("architecture"):
            levels = tuple(Level(**level) for level in sizes["levels"])
            architecture = Architecture(**{**sizes, "levels": levels})
        if architecture and "description" not in stored:
            description = described(architecture)
        else:
            description = Description.from_json(**stored["description"])
        own = {name: Approximation(**each) for name, each in stored["own"].items()}
        approximation = Approximation(**stored["approximation"])
        return cls(description, approximation, own, architecture, stored.get("sort", "host"))


class IndexStreams(dict[str, Stream]):
    """The split `points`, and each sample and search among positions, built when it is asked for.

    A sample of a sample has the `index` of its own input, unless that of the source is `carried`.
    Each gets more distance units if it would otherwise take more than `cycles` a frame.
    """

    def __init__(
        self, searches: Searches, points: Stream, carried: bool = False, cycles: int | None = None
    ) -> None:
        super().__init__({SOURCE: points})
        self._searches, self._carried, self._cycles = searches, carried, cycles

    def __missing__(self, name: str) -> Stream:
        step = self._searches.description.steps[name]
        if isinstance(step, Sample):
            below = self[step.of] if self._carried and step.of != SOURCE else self[step.of][XYZ]
            self[name] = self.paced(sample(below, self._searches.chunk(name), name=name))
        else:
            assert isinstance(step, Search) and step.among is None
            self[name] = self.paced(self._found(step))
        return self[name]

    def paced(self, stream: Stream) -> Stream:
        """Folds the stage behind `stream`, which nothing reads yet, until it keeps up."""
        stage = stream.producer
        while isinstance(stage, Map):
            stage = stage.inputs["in0"].producer
        if self._cycles is not None and stage.is_static:
            for folding in stage.foldings() if stage.busy_cycles() > self._cycles else ():
                stage.fold(folding)
                if stage.busy_cycles() <= self._cycles:
                    break
        return stream

    def _found(self, step: Search) -> Stream:
        chosen, name = self._searches.approximation_of(step), f"{step.name}.search"
        queries = self[step.queries][XYZ]
        references = queries if step.references == step.queries else self[step.references][XYZ]
        if step.radius is None:
            return knn(queries, references, k=step.k, approximation=chosen, name=name)
        if step.first:
            rank = ROW if step.references == SOURCE else None
            ranked = self[SOURCE][(*XYZ, ROW)] if rank else references
            return first_in_ball(queries, ranked, step.radius, step.k, rank, chosen, name)
        return range_search(
            queries, references, radius=step.radius, k=step.k, approximation=chosen, name=name
        )

    def blended(self, step: Blend) -> Stream:
        """The lists of its search, with the divisor of each weight as `distance2`."""
        if step.power == 2:
            return self[step.search]
        return self[step.search].map(
            lambda found: {
                "index": found.index,
                "distance2": sqrt(found.distance2, _ROOT_FRACTION),
            },
            name=f"{step.name}.roots",
        )


def _least_deadline(search: Search, chosen: Approximation) -> int:
    """The fewest steps allowed: whole leaves that hold k, but a tree may cut a ball short."""
    if chosen.engine == "kdtree":
        return 1 if search.radius else search.k
    return math.ceil(search.k / chosen.leaf) * chosen.leaf


def _widened(chosen: Approximation, chunk: int, k: int) -> Approximation:
    """Grows the deadline, and a sliding window over chunks of `chunk`, until they can find `k`."""
    if isinstance(chosen.deadline, int):
        chosen = replace(
            chosen, deadline=max(chosen.deadline, math.ceil(k / chosen.leaf) * chosen.leaf)
        )
    needed = min(math.ceil(k / chunk), chosen.chunks or 1)
    if chosen.grid or window_of(chosen).span >= needed:
        return chosen
    return replace(chosen, window=min(needed | 1, MAX_WINDOW))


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
