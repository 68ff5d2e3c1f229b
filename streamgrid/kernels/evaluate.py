"""Runs a graph's kernels on one frame."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from streamgrid.dataflow.dispatch import Registry
from streamgrid.dataflow.graph import Graph
from streamgrid.dataflow.operators.output import Output
from streamgrid.dataflow.types import Counted, Tokens

# `@kernel(Op)` registers `f(operator, inputs: dict[str, Tokens], live: set[str]) -> Tokens`.
kernel = Registry("streamgrid.kernels", "kernel")
kernel(Output)(lambda operator, inputs, live: inputs["tokens"])
# The same, giving a frame's events, where they take too long to count for a caller of values alone.
switching = Registry("streamgrid.kernels", "count of switching")


def evaluate(
    graph: Graph,
    sources: Mapping[str, Tokens],
    counted: dict[str, Counted] | None = None,
    *,
    for_energy: bool = False,
) -> dict[str, Tokens]:
    """The tokens of each output stage, from those of each source. Fills `counted`, by stage."""
    streams = dict(sources)
    readers = Counter(name for stage in graph.stages.values() for name in stage.producers.values())
    for name, stage in graph.stages.items():
        if name in streams:
            continue
        inputs = {i: streams[writer].only(stage.needs[i]) for i, writer in stage.producers.items()}
        tokens = kernel.of(stage.operator)(stage.operator, inputs, stage.live)
        streams[name] = tokens.only(stage.fields)
        if counted is not None and tokens.counted is not None:
            counted[name] = tokens.counted
        if counted is not None and for_energy and (count := switching.get(stage.operator)):
            so_far = counted.get(name, Counted({}))
            events = count(stage.operator, inputs, stage.live)
            counted[name] = Counted({**so_far.activity, **events}, so_far.cycles)
        for writer in stage.producers.values():
            readers[writer] -= 1
            if readers[writer] == 0:
                del streams[writer]
    return {stage.name: streams[stage.name] for stage in graph.outputs}
