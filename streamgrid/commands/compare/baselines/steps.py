"""A graph as a baseline sees it: what is computed, without our way of searching or ordering."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from streamgrid.dataflow.graph import Graph, Stage
from streamgrid.dataflow.operator import Operator
from streamgrid.dataflow.operators.dense import Dense
from streamgrid.dataflow.operators.output import Output
from streamgrid.dataflow.operators.reorder import Reorder, Restore
from streamgrid.dataflow.operators.sample import Sample
from streamgrid.dataflow.operators.sort import KeySorter
from streamgrid.dataflow.operators.source import Source
from streamgrid.dataflow.operators.splitting import Cut, Regroup, Uncut
from streamgrid.dataflow.schedule.moving import lineage
from streamgrid.dataflow.schedule.plan import Plan
from streamgrid.dataflow.search import Search
from streamgrid.dataflow.stream import Stream
from streamgrid.dataflow.types import SLOT, XYZ, Field

_ROLES = {Source: "port", Output: "port", Sample: "sample", KeySorter: "sort", Dense: "dense"}
_REORDERING = Reorder | Restore | Cut | Regroup | Uncut
_LOADED_PORTS = {"search": "references", "sample": "points", "sort": "keys"}


@dataclass(frozen=True)
class Feed:
    """What a step reads from the step `writer`, which our design has in the stage `stage`.

    With no split, the reader waits for the whole frame if it reads at `random`, or if the stream
    is `loaded` into the reader's own structure, such as a tree.
    """

    writer: str
    stage: str
    fields: Mapping[str, Field]
    random: bool = False
    loaded: bool = False

    @property
    def bits(self) -> int:
        return sum(field.bits for field in self.fields.values())


@dataclass(frozen=True, eq=False)
class Step:
    """A stage, or all the stages of one search under the last one's name.

    `role` is port, search, sample, sort, dense or local. `links` are by input, the leading first.
    """

    stage: Stage
    role: str
    links: Mapping[str, Feed]

    @property
    def name(self) -> str:
        return self.stage.name

    @property
    def operator(self) -> Operator:
        return self.stage.operator

    @property
    def bits(self) -> int:
        """The bits of a token that it writes."""
        return sum(field.bits for name, field in self.stage.fields.items() if name != SLOT)

    @property
    def search(self) -> Search:
        found = search_of(self.operator)
        assert found is not None
        return found

    @property
    def is_global(self) -> bool:
        return any(link.random or link.loaded for link in self.links.values())

    def units(self, kind: str) -> int:
        return self.operator.resources(self.stage.live).get(kind, 0)


def search_of(operator: Operator) -> Search | None:
    """The search that an engine's last operator answers."""
    return operator.search if "distance2" in operator.type.fields else None


def steps_of(plan: Plan) -> dict[str, Step]:
    """The steps behind the plan's outputs, each after those that it reads."""
    graph = plan.graph
    steps: dict[str, Step] = {}
    wanted = {stage.name for stage in graph.outputs}
    for stage in reversed(graph.stages.values()):
        if stage.name in wanted:
            step = steps[stage.name] = _step(plan, stage)
            wanted |= {link.writer for link in step.links.values()}
    return dict(reversed(steps.items()))


def _step(plan: Plan, stage: Stage) -> Step:
    graph, search = plan.graph, search_of(stage.operator)
    role = next((r for kind, r in _ROLES.items() if isinstance(stage.operator, kind)), "local")
    if search is None:
        random = {read.input for read in plan.schedules[stage.name].reads.values() if read.random}
        inputs = {
            port: (writer, {n: f for n, f in stage.needs[port].items() if n != SLOT})
            for port, writer in stage.producers.items()
            if port in stage.operator.inputs
        }
    else:
        role, random = "search", set()
        inputs = {
            port: (_stage_behind(graph, stage, stream), dict(stream.type.only(XYZ).fields))
            for port, stream in (("queries", search.queries), ("references", search.references))
        }
    links = {
        port: Feed(
            _unordered(graph, writer),
            writer,
            fields,
            port in random,
            port == _LOADED_PORTS.get(role),
        )
        for port, (writer, fields) in inputs.items()
    }
    return Step(stage, role, links)


def _stage_behind(graph: Graph, stage: Stage, stream: Stream) -> str:
    """The stage that writes `stream`. A folded stage is a copy, so only its readers tell."""
    waiting = [stage]
    while True:
        reader = waiting.pop(0)
        for port, given in reader.operator.inputs.items():
            if given.producer is stream.producer:
                return reader.producers[port]
            waiting.append(graph.stages[reader.producers[port]])


def _unordered(graph: Graph, name: str) -> str:
    """The stage `name`, or that before its reordering: only our engines and our split shuffle."""
    while isinstance(operator := graph.stages[name].operator, _REORDERING):
        name = graph.stages[name].producers["tokens"]
        if isinstance(operator, Cut):
            name = graph.stages[name].producers["tokens"]
    # The planner may have moved a reader of the points to where a search passes them on.
    return [name, *lineage(graph.stages, graph.stages[name])][-1]
