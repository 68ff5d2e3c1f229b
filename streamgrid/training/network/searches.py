"""Where a network samples and searches, and under which approximation."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from streamgrid.cloud.approximation import Approximation, pinned, window_of
from streamgrid.cloud.windows import MAX_WINDOW, Window
from streamgrid.dataflow.graph import Graph
from streamgrid.dataflow.operator import divisors
from streamgrid.dataflow.operators.inputs import source
from streamgrid.dataflow.operators.map import Map
from streamgrid.dataflow.operators.sample import sample
from streamgrid.dataflow.operators.scan import scan
from streamgrid.dataflow.operators.search import knn, range_search
from streamgrid.dataflow.operators.splitting import ROW, in_chunks
from streamgrid.dataflow.operators.window_search import first_in_ball
from streamgrid.dataflow.stream import Computed, Stream
from streamgrid.dataflow.tracing.expressions import Vector, where
from streamgrid.dataflow.tracing.functions import sqrt
from streamgrid.dataflow.types import XYZ, Field, fixed
from streamgrid.errors import InputError
from streamgrid.sim.backend import Backend
from streamgrid.sim.profiling import with_profiled_deadline
from streamgrid.training.network.architecture import Architecture, Level, described
from streamgrid.training.network.description import (
    SOURCE,
    Blend,
    NeighborSearch,
    NetworkDescription,
    Sampling,
)

ROOT_FRACTION = 4
# Fewer picks than this from each slab of a sample cover a shape badly.
_LEAST_PICKS = 16
_OPEN_ROW_BITS = 24
# Settings that say how frames come in, and leave the searches as they are.
_OF_THE_INPUT = ("split", "lidar", "packets", "min_range", "max_range")


@dataclass(frozen=True)
class Searches:
    """A network's searches follow `approximation`, except those that `own` names.

    A `PointNet2` also has the `architecture` from which its description came. With `sort="chip"`,
    the hardware makes an `axis` split itself. Any other split is the host's.

    With `open_frames` a frame may have any number of chunks, each like those of `approximation`.
    """

    description: NetworkDescription
    approximation: Approximation
    own: Mapping[str, Approximation] = field(default_factory=dict)
    architecture: Architecture | None = None
    sort: str = "chip"
    open_frames: bool = False

    @property
    def splits_on_chip(self) -> bool:
        return self.sort == "chip" and self.approximation.split == "axis" and not self.open_frames

    @property
    def gathers_whole_points(self) -> bool:
        """Whether one gather fetches a neighbour's position and features, as stored designs do."""
        return self.architecture is not None and not self.architecture.delayed

    @property
    def of_the_source(self) -> Approximation:
        """The approximation as `source` takes it: with no count of chunks if frames are open."""
        return replace(self.approximation, chunks=None) if self.open_frames else self.approximation

    def chunks(self, rows: str) -> int:
        """The chunks into which a frame's `rows` fall.

        A converted network's sample of a sample joins chunks until each gives enough picks, as long
        as they stay no larger than the source's.
        """
        step, whole = self.description.steps.get(rows), self.approximation
        if isinstance(step, NeighborSearch):
            return math.gcd(self.chunks(step.queries), self.chunks(step.references))
        if not isinstance(step, Sampling):
            return (whole.chunks or 1) if rows == SOURCE else 1
        given = self.chunks(step.of)
        if self.architecture or self.open_frames or whole.grid:
            return given
        fitting = [n for n in divisors(given, given) if self.tokens(step.of) <= n * whole.chunk]
        return max((n for n in fitting if step.count >= n * _LEAST_PICKS), default=fitting[0])

    def chunk(self, level: str) -> int:
        """A chunk's share of the source's points or a sample's, in whole leaves if it is uneven."""
        step, leaf = self.description.steps.get(level), self.approximation.leaf
        if not isinstance(step, Sampling):
            return self.approximation.chunk
        count, uneven = divmod(step.count, self.chunks(level))
        count = _rounded_up(count + 1, leaf) if uneven else count
        return min(count, self.tokens(step.of) // self.chunks(level))

    def tokens(self, rows: str) -> int:
        """How many of `rows` the hardware has in a frame."""
        if search := self.description.search(rows):
            return self.tokens(search.queries) * search.k
        is_level = rows == SOURCE or rows in self.description.steps
        return self.chunk(rows) * self.chunks(rows) if is_level else 1

    def resized(self, chunks: int, chunk: int | None = None) -> Searches:
        """For open frames, in `chunks` of `chunk` points. Each sample keeps its share of them."""
        chunk, given = chunk or self.approximation.chunk, replace(self, open_frames=True)

        def picks(sample: Sampling) -> int:
            count, uneven = divmod(given.chunk(sample.name) * chunk, self.approximation.chunk)
            return _rounded_up(count + 1, self.approximation.leaf) if uneven else count

        steps = [
            replace(step, count=picks(step) * chunks) if isinstance(step, Sampling) else step
            for step in self.description.steps.values()
        ]
        return replace(
            given,
            description=NetworkDescription(chunks * chunk, steps, self.description.logits),
            approximation=replace(self.approximation, chunks=chunks, chunk=chunk),
        )

    def opened(self, chosen: Approximation) -> Searches:
        """For one period of open frames under `chosen`: a chunk, or a turn of its sensor."""
        chosen = replace(chosen, chunks=pinned(replace(chosen, chunks=None)).chunks or 1)
        incoming = {name: getattr(chosen, name) for name in (*_OF_THE_INPUT, "chunks")}
        own = self.own if replace(self.approximation, **incoming) == chosen else {}
        return replace(
            self.resized(chosen.chunks or 1, chosen.chunk),
            approximation=chosen,
            own={name: replace(each, split=chosen.split) for name, each in own.items()},
        )

    def approximation_of(self, search: NeighborSearch) -> Approximation:
        own, chunks = self.own.get(search.name), self.chunks(search.name)
        chunk = self.tokens(search.references) // chunks
        if own and (own.split, own.grid) != (self.approximation.split, self.approximation.grid):
            raise InputError(
                f"layer {search.name}: all layers share the frame's one split and grid."
            )
        chosen = own or thinned(self.approximation, chunk, search.depth)
        chosen = with_common_leaf(chosen, self.tokens(search.queries) // chunks, chunk)
        if own or self.architecture:
            return chosen
        if chunks == 1 and not self.open_frames and not chosen.grid:
            chosen = replace(chosen, window=1)
        return _widened(chosen, chunk, search.depth, MAX_WINDOW if self.open_frames else chunks)

    def window(self, search: NeighborSearch) -> tuple[Window, int]:
        """The chunks that `search` sees, and the references in each."""
        chunk = self.tokens(search.references) // self.chunks(search.name)
        return window_of(self.approximation_of(search)), chunk

    def with_engines(self) -> list[NeighborSearch]:
        """The searches that have a deadline."""
        return [search for search in self.description.all(NeighborSearch) if search.has_engine]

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
        search: NeighborSearch,
        shapes: Sequence[np.ndarray],
        unhurried: Approximation,
        backend: Backend,
    ) -> None:
        points = source(SOURCE, replace(self.of_the_source, lidar=None))
        streams = IndexStreams(replace(self, own={search.name: unhurried}), points)
        backend.run(Graph(found=streams[search.name].index), shapes)

    def index_attributes(self) -> dict[str, Field]:
        """What the searches need of each point besides its position."""
        if any(
            each.first and each.references == SOURCE
            for each in self.description.all(NeighborSearch)
        ):
            bits = _OPEN_ROW_BITS if self.open_frames else self.tokens(SOURCE).bit_length()
            return {ROW: fixed(bits)}
        return {}

    def to_json(self) -> dict[str, Any]:
        """A `PointNet2` is given by its architecture, and any other network by its description."""
        own = {name: asdict(each) for name, each in self.own.items()}
        opened = {"open_frames": True} if self.open_frames else {}
        chosen = asdict(self.approximation)
        shared = {"approximation": chosen, "own": own, "sort": self.sort, **opened}
        if self.architecture:
            sizes = asdict(self.architecture)
            # A checkpoint from before that option must still match its run.
            if not self.architecture.delayed:
                del sizes["delayed"]
            return {"architecture": sizes, **shared}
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
            description = NetworkDescription.from_json(**stored["description"])
        own = {name: Approximation(**each) for name, each in stored["own"].items()}
        approximation = Approximation(**stored["approximation"])
        sort, is_open = stored.get("sort", "host"), stored.get("open_frames", False)
        return cls(description, approximation, own, architecture, sort, is_open)


class IndexStreams(dict[str, Stream]):
    """The split `points`, and each sample and search among positions, built when it is asked for.

    Each gets more distance units if it would otherwise take more than `cycles` a period. A sample
    of a sample has the `index` of its own input, unless that of the source is `carried`.
    """

    def __init__(
        self, searches: Searches, points: Stream, cycles: int | None = None, carried: bool = False
    ) -> None:
        super().__init__({SOURCE: points})
        self._searches, self._cycles, self._carried = searches, cycles, carried

    def __missing__(self, name: str) -> Stream:
        step = self._searches.description.steps[name]
        if isinstance(step, Sampling):
            below = self[step.of] if self._carried and step.of != SOURCE else self.at(step.of, name)
            self[name] = self.paced(sample(below, self._searches.chunk(name), name=name))
        else:
            assert isinstance(step, NeighborSearch) and step.among is None
            self[name] = in_slots(self.paced(self._found(step)), step)
        return self[name]

    def at(self, level: str, rows: str) -> Stream:
        """The positions of `level`, in the chunks of `rows`."""
        chunks = self._searches.chunks(rows)
        if chunks == self._searches.chunks(level):
            return self[level][XYZ]
        if (name := f"{level}.in_{chunks}") not in self:
            self[name] = in_chunks(self[level][XYZ], chunks, name)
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

    def _found(self, step: NeighborSearch) -> Stream:
        chosen, name = self._searches.approximation_of(step), f"{step.name}.search"
        queries = self.at(step.queries, step.name)
        same = step.references == step.queries
        references = queries if same else self.at(step.references, step.name)
        if step.radius is None:
            return knn(queries, references, k=step.depth, approximation=chosen, name=name)
        if step.first:
            ranked = self._ranked(step)
            rank = ROW if ROW in ranked.names else None
            return first_in_ball(queries, ranked, step.radius, step.depth, rank, chosen, name)
        return range_search(
            queries, references, radius=step.radius, k=step.depth, approximation=chosen, name=name
        )

    def _ranked(self, step: NeighborSearch) -> Stream:
        """Its references, with a `row` unless their places in their chunks can stand for that."""
        points, chunks = self[step.references], self._searches.chunks(step.name)
        if step.references == SOURCE:
            return in_chunks(points[(*XYZ, ROW)], chunks)
        if chunks == points.type.chunks:
            return points[XYZ]
        turns = scan(points.x, lambda turn, _: turn + 1, 0, name=f"{step.name}.turns")
        ranked = points[XYZ].map(
            lambda p, turn: {**p, ROW: turn}, turns, name=f"{step.name}.ranked"
        )
        return in_chunks(ranked, chunks, f"{step.name}.regroup")

    def blended(self, step: Blend) -> Stream:
        """The lists of its search, with the divisor of each weight as `distance2`."""
        if step.power == 2:
            return self[step.search]
        return self[step.search].map(
            lambda found: {
                "index": found.index,
                "distance2": sqrt(found.distance2, ROOT_FRACTION),
            },
            name=f"{step.name}.roots",
        )


def in_slots(found: Stream, search: NeighborSearch) -> Stream:
    """The places of the lists that `search` keeps. An empty one repeats its list's first entry."""

    def kept(index: Vector) -> Computed:
        return {"index": [where(index[n].is_empty(), index[0], index[n]) for n in search.slots]}

    return found.index.map(kept, name=f"{search.name}.kept") if search.slots else found


def _least_deadline(search: NeighborSearch, chosen: Approximation) -> int:
    """The fewest steps allowed: whole leaves that hold k, but a tree may cut a ball short."""
    if chosen.engine == "kdtree":
        return 1 if search.radius else search.depth
    return math.ceil(search.depth / chosen.leaf) * chosen.leaf


def _rounded_up(picks: int, leaf: int) -> int:
    return picks if picks < leaf else math.ceil(picks / leaf) * leaf


def _widened(chosen: Approximation, chunk: int, k: int, chunks: int) -> Approximation:
    """Grows the deadline, and a sliding window over `chunks` of `chunk`, until they find `k`."""
    if isinstance(chosen.deadline, int):
        chosen = replace(
            chosen, deadline=max(chosen.deadline, math.ceil(k / chosen.leaf) * chosen.leaf)
        )
    needed = min(math.ceil(k / chunk), chunks)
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
