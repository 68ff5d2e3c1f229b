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


def evaluate(
    graph: Graph, sources: Mapping[str, Tokens], counted: dict[str, Counted] | None = None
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
        for writer in stage.producers.values():
            readers[writer] -= 1
            if readers[writer] == 0:
                del streams[writer]
    return {stage.name: streams[stage.name] for stage in graph.outputs}
