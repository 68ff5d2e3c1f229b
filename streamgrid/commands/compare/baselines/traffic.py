"""What flowed through a graph in each frame of a run."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.spatial import KDTree

from streamgrid.commands.compare.baselines.steps import Step, steps_of
from streamgrid.dataflow.graph import Graph, is_compact
from streamgrid.dataflow.holding import holders
from streamgrid.dataflow.operator import PARAMS
from streamgrid.dataflow.operators.blend import Blend
from streamgrid.dataflow.operators.gather import Gather
from streamgrid.dataflow.operators.map import Map
from streamgrid.dataflow.operators.resident import FOUND, Resident
from streamgrid.dataflow.types import XYZ, Tokens
from streamgrid.driver.beats import comes_once_a_frame, sent
from streamgrid.driver.decoding import source_behind
from streamgrid.driver.encoding import Encoded
from streamgrid.kernels.blend import ellipse_rows
from streamgrid.kernels.evaluate import kernel, tokens_of
from streamgrid.kernels.resident import Stored
from streamgrid.sim.backend import Tally
from streamgrid.sim.cycle.backend import CycleBackend

UNBOUNDED = 2**62
_SCORED_QUERIES = 4096


@dataclass(frozen=True, eq=False)
class Asked:
    """One search of one frame, in coordinate steps. A neighbour is nearer than `bound`, squared."""

    queries: np.ndarray
    references: np.ndarray
    k: int
    bound: int = UNBOUNDED

    def score(self, found: np.ndarray) -> np.ndarray:
        """How many slots the squared distances `found` fill as well as exact search, of all."""
        if not len(self.queries) or not len(self.references):
            return np.zeros(2)
        rows = slice(None, None, math.ceil(len(self.queries) / _SCORED_QUERIES))
        exact = KDTree(self.references, balanced_tree=False).query(self.queries[rows], self.k)[0]
        exact = exact.reshape(-1, self.k) ** 2
        wanted = np.rint(exact) < self.bound
        worst = np.where(wanted, exact, -1).max(axis=1, keepdims=True)
        good = (found[rows] <= worst * (1 + 1e-12)).sum(axis=1)
        return np.array([np.minimum(good, wanted.sum(axis=1)).sum(), wanted.sum()])


@dataclass(frozen=True, eq=False)
class Drawn:
    """The valid `ellipses` of one tile, for which the rows `streamed` came of a `scene` of so many.

    Those that are `shown` passed the cull.
    """

    ellipses: np.ndarray
    scene: int
    streamed: np.ndarray
    shown: np.ndarray


@dataclass(eq=False)
class Traffic:
    """One frame, by step. `follows` says that it came straight after another, in the same call.

    `tokens` leaves out the padding of chunks, and `valid` also what a filter dropped. `rows` are
    the tokens that each gather read. `repeated` has the searches whose references are those of the
    frame before, and their sources. `held` are the cycles that steps took beyond their schedule.
    """

    follows: bool = False
    tokens: dict[str, int] = field(default_factory=dict)
    valid: dict[str, int] = field(default_factory=dict)
    asked: dict[str, Asked] = field(default_factory=dict)
    rows: dict[str, np.ndarray] = field(default_factory=dict)
    repeated: set[str] = field(default_factory=set)
    held: dict[str, int] = field(default_factory=dict)
    drawn: dict[str, Drawn] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Workload:
    """One graph of a pipeline: our design's counts, its steps, its frames and its `state`."""

    tally: Tally
    steps: Mapping[str, Step]
    frames: list[Traffic] = field(default_factory=list)
    state: dict[str, object] = field(default_factory=dict)

    def most(self, step: str) -> int:
        """The most tokens that `step` wrote in one frame."""
        return max((frame.tokens[step] for frame in self.frames), default=0)

    def units(self, kind: str) -> int:
        return sum(step.units(kind) for step in self.steps.values())


class RecordingBackend(CycleBackend):
    """Keeps each frame's traffic, and scores its searches against exact ones."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.workloads: dict[Graph, Workload] = {}
        self.slots = np.zeros(2)

    def reset(self) -> None:
        super().reset()
        for workload in self.workloads.values():
            workload.state.clear()

    def simulate(
        self, tally: Tally, frames: Sequence[Encoded]
    ) -> Iterator[tuple[Encoded, dict[str, Tokens]]]:
        graph = tally.plan.graph
        if graph not in self.workloads:
            self.workloads[graph] = Workload(tally, steps_of(tally.plan))
        for number, (frame, outputs) in enumerate(super().simulate(tally, frames)):
            self._record(self.workloads[graph], frame, Traffic(follows=number > 0))
            yield frame, outputs

    def _record(self, workload: Workload, frame: Encoded, traffic: Traffic) -> None:
        graph, filled = workload.tally.plan.graph, dict[str, float]()
        streams = _all_streams(graph, frame, workload.state)
        for name, step in workload.steps.items():
            tokens = sent(step.stage, streams[name])
            valid = int(np.count_nonzero(tokens.valid))
            if placement := frame.placements.get(name):
                valid = placement.points - placement.skipped
            if name in holders(graph) and (counted := tokens.counted) and counted.held is not None:
                traffic.held[name] = int(counted.held.sum())
            if comes_once_a_frame(step.stage) or is_compact(step.stage) or name in traffic.held:
                filled[name] = 1
            elif not step.links or step.role == "sample":
                filled[name] = valid / len(tokens)
            else:
                filled[name] = filled[next(iter(step.links.values())).writer]
            traffic.tokens[name] = math.ceil(round(filled[name] * len(tokens), 6))
            traffic.valid[name] = min(valid, traffic.tokens[name])
            if isinstance(step.operator, Resident):
                self._record_resident(workload, step, streams, traffic)
            elif step.role == "search":
                self._record_search(workload, step, frame, streams, traffic)
            elif isinstance(step.operator, Gather):
                indices = streams[step.links["indices"].stage]
                traffic.rows[name] = _gathered(step.operator, indices)[tokens.valid]
            elif isinstance(step.operator, Blend):
                traffic.drawn[name] = _drawn(workload, step, frame, streams)
        workload.frames.append(traffic)

    def _record_resident(
        self, workload: Workload, step: Step, streams: Mapping[str, Tokens], traffic: Traffic
    ) -> None:
        """Every design keeps the points that ours does, and sees all of a frame's at once."""
        op, stored, found = step.operator, workload.state[step.name], streams[step.name]
        assert isinstance(op, Resident) and isinstance(stored, Stored)
        asking = streams[step.links["queries"].stage]
        asked = Asked(_points(asking, asking.valid), stored.points, op.k, op.reach**2 + 1)
        traffic.asked[step.name] = asked
        before = workload.frames[-1].asked[step.name].references if workload.frames else None
        if before is not None and np.array_equal(before, asked.references):
            traffic.repeated.add(step.name)
            lists = np.where(found[FOUND], found["distance2"], UNBOUNDED).reshape(-1, op.k)
            self.slots += asked.score(lists[asking.valid])

    def _record_search(
        self,
        workload: Workload,
        step: Step,
        frame: Encoded,
        streams: Mapping[str, Tokens],
        traffic: Traffic,
    ) -> None:
        graph, search, found = workload.tally.plan.graph, step.search, streams[step.name]
        asking, searched = (streams[link.stage] for link in step.links.values())
        rows, order = np.flatnonzero(searched.valid), search.references.type.order
        source = source_behind(graph, order.of)
        if source and not order.shuffle:
            # A host that places points itself may send one in several chunks.
            once = np.unique(frame.placements[source].rows[rows], return_index=True)[1]
            rows = rows[once]
        references = _points(searched, rows)
        queries = references if asking is searched else _points(asking, asking.valid)
        bound = _bound(step, graph, streams)
        traffic.asked[step.name] = Asked(queries, references, search.k, bound)
        before = workload.frames[-1].asked[step.name] if workload.frames else None
        if before and asking is not searched and np.array_equal(before.references, references):
            traffic.repeated |= {step.name, source or step.name}
        # An engine may answer in an order of its own, in which its own input has the queries.
        answered = streams[step.stage.producers.get("queries", step.links["queries"].stage)]
        scored = Asked(_points(answered, found.valid), references, search.k, bound)
        lists, empty = found["distance2"][found.valid], step.operator.type.fields["distance2"].high
        self.slots += scored.score(np.where(lists == empty, UNBOUNDED, lists))


def _all_streams(graph: Graph, frame: Encoded, state: dict[str, object]) -> dict[str, Tokens]:
    """As `evaluate`, but keeps every stage's tokens, with the fields that nothing reads."""
    streams = dict(frame.tokens)
    for name, stage in graph.stages.items():
        if name not in streams:
            inputs = {i: streams[w].only(stage.needs[i]) for i, w in stage.producers.items()}
            streams[name] = tokens_of(stage, inputs, state)
    return streams


def _drawn(workload: Workload, step: Step, frame: Encoded, streams: Mapping[str, Tokens]) -> Drawn:
    assert isinstance(step.operator, Blend)
    graph, given = workload.tally.plan.graph, streams[step.links["ellipses"].stage]
    # The last step before it whose tokens are still in their source's slots.
    earlier = step
    while not (source := source_behind(graph, earlier.operator.type.order.of)):
        earlier = workload.steps[next(iter(earlier.links.values())).writer]
    placed, ellipses = frame.placements[source], ellipse_rows(step.operator, given)[given.valid]
    rows = placed.rows[placed.rows >= 0], placed.rows[streams[earlier.name].valid]
    return Drawn(ellipses.astype(np.int32), placed.points, *rows)


def _points(tokens: Tokens, rows: np.ndarray) -> np.ndarray:
    return np.stack([tokens[axis][rows] for axis in XYZ], 1)


def _bound(step: Step, graph: Graph, streams: Mapping[str, Tokens]) -> int:
    """The least squared distance that lies beyond a range search's radius in this frame."""
    radius2 = step.search.radius2
    if radius2 is None:
        return UNBOUNDED
    asking = Map(lambda _: radius2, step.search.queries["x"], name="radius")
    inputs = {"in0": Tokens(np.ones(asking.type.tokens, bool))}
    if graph.parameters:
        inputs[PARAMS] = streams[PARAMS].take(np.arange(1))
    return int(kernel.of(asking)(asking, inputs, {"value"})["value"][0]) + 1


def _gathered(gather: Gather, indices: Tokens) -> np.ndarray:
    chunks = np.arange(len(indices)) // gather.type.chunk - gather.place.before
    return (chunks * gather.place.chunk + indices[gather.field]).astype(np.int32)
