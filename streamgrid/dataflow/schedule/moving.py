"""Rewires a graph so that less of it waits. No result changes.

Start cycles already decide on which side of a map its tokens wait. But they cannot move a map past
a reordering, nor let it read another stream that has the same points.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from streamgrid.dataflow.graph import Graph, Stage
from streamgrid.dataflow.operators.map import Map
from streamgrid.dataflow.operators.reorder import Reorder
from streamgrid.dataflow.operators.sort import SortRuns
from streamgrid.dataflow.operators.tiles import ScanLeaves
from streamgrid.dataflow.schedule.buffers import Buffer
from streamgrid.dataflow.schedule.sharing import joined
from streamgrid.dataflow.types import SLOT, Field, token_bits

Stages = dict[str, Stage]


def moved(graph: Graph, period: int) -> Graph | None:
    """`graph` with all that can be moved, or None if there is nothing.

    A search within one stream takes its queries from its own window, through a stage of their own.
    The maps that join its lists then read those queries, and so run as late as the search does.
    """
    stages = dict(graph.stages)
    for stage in graph.stages.values():
        stages |= _with_own_queries(stages, stage, period)
    readers = Counter(name for stage in stages.values() for name in stage.producers.values())
    for stage in graph.stages.values():
        if isinstance(join := stage.operator, Map) and len(join.holds) > 1:
            for port in (port for port, hold in join.holds.items() if hold == 1):
                stages |= _moved_input(stages, stages[stage.name], port, readers)
    return None if stages == graph.stages else graph.rewired(stages)


def with_queries_in_windows(graph: Graph, buffers: Sequence[Buffer]) -> Sequence[Buffer]:
    """`buffers` as they will be if each search's queries can be read beside its window."""

    def read_by(reader: str, port: str) -> Buffer | None:
        ends = [(reader, port)]
        return next((b for b in buffers if [(e.reader, e.port) for e in b.edges] == ends), None)

    for scan in graph.stages.values():
        if isinstance(scan.operator, ScanLeaves):
            queries = graph.stages[scan.producers["queries"]]
            window, own = read_by(scan.name, "window0"), read_by(queries.name, "in0")
            if _gives_queries(queries) and window and own:
                buffers = joined(buffers, window, own, banks=2)
    return buffers


def _with_own_queries(stages: Stages, stage: Stage, period: int) -> Stages:
    scan = stage.operator
    if not (isinstance(scan, ScanLeaves) and scan.alternates):
        return {}
    writer = stage.producers["references"]
    if stage.producers["queries"] != writer or stages[writer].operator.type.lanes > 1:
        return {}
    scan, queries = scan.with_queries_from_window(period)
    if queries.name in stages:
        return {}
    producers = {**stage.producers, "queries": queries.name}
    return {
        queries.name: Stage(queries.name, queries, {"in0": writer}, {}, {}),
        stage.name: replace(stage, operator=scan, producers=producers),
    }


def _gives_queries(stage: Stage) -> bool:
    return isinstance(stage.operator, Map) and stage.operator.search is not None


def _passes_points_on(stage: Stage) -> bool:
    op = stage.operator
    sorts_leaves = isinstance(op, SortRuns) and bool(op.widest_runs) and not op.makes_tree
    return sorts_leaves or _gives_queries(stage)


def _moved_input(stages: Stages, join: Stage, port: str, readers: Counter[str]) -> Stages:
    """The stages that change if what `join` reads on `port` is made later, or in its own order."""
    last = stages[join.producers[port]]
    reorder = last if type(last.operator) is Reorder and readers[last.name] == 1 else None
    made = stages[last.producers["tokens"]] if reorder else last
    needs = last.needs["tokens"] if reorder else join.needs[port]
    cuts = list(_cuts(stages, made, needs, readers))

    def reading(source: Stage, maps: Sequence[Stage]) -> Stages:
        changed = {source.name: source}
        for stage in reversed(maps):
            assert isinstance(stage.operator, Map)
            operator = stage.operator.in_order_of(source.operator.output)
            producers = {**stage.producers, "in0": source.name}
            source = changed[stage.name] = replace(stage, operator=operator, producers=producers)
        producers = {**join.producers, port: source.name}
        return changed | {join.name: replace(join, producers=producers)}

    for carrier in _carriers(stages, join):
        given = carrier.operator.type
        if given.order.shuffle is last.operator.type.order.shuffle:
            for maps, writer, fields in cuts:
                if writer.name in lineage(stages, carrier) and fields.keys() <= given.fields.keys():
                    return reading(carrier, maps)
    maps, writer, _ = min(cuts, key=lambda cut: token_bits(cut[2]))
    if not (reorder and maps and writer.operator.type.lanes == 1):
        return {}
    earlier = Reorder(writer.operator.output, reorder.operator.inputs["guide"])
    producers = {**reorder.producers, "tokens": writer.name}
    return reading(replace(reorder, operator=earlier, producers=producers), maps)


def _cuts(
    stages: Stages, writer: Stage, fields: Mapping[str, Field], readers: Counter[str]
) -> Iterator[tuple[list[Stage], Stage, Mapping[str, Field]]]:
    """Going back through maps that serve nothing else: those passed, their writer, its fields."""
    maps: list[Stage] = []
    while True:
        yield maps, writer, {name: field for name, field in fields.items() if name != SLOT}
        op = writer.operator
        is_plain = type(op) is Map and len(op.inputs) == 1 and op.type.lanes == 1
        if not is_plain or _gives_queries(writer) or readers[writer.name] > 1:
            return
        maps, fields = [*maps, writer], writer.needs["in0"]
        writer = stages[writer.producers["in0"]]


def _carriers(stages: Stages, join: Stage) -> list[Stage]:
    """The stages before `join` that pass a search's points on unchanged, the latest first."""
    before, waiting = set(), list(join.producers.values())
    while waiting:
        if (name := waiting.pop()) not in before:
            before.add(name)
            waiting += stages[name].producers.values()
    carriers = (stages[name] for name in reversed(stages) if name in before)
    return list(filter(_passes_points_on, carriers))


def lineage(stages: Stages, stage: Stage) -> list[str]:
    """The stages whose tokens `stage` passes on."""
    names = []
    while _passes_points_on(stage):
        stage = stages[stage.producers["in0" if _gives_queries(stage) else "tokens"]]
        names.append(stage.name)
    return names
