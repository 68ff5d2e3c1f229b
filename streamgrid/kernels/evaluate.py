"""Runs a graph's kernels on one frame."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from streamgrid.dataflow.dispatch import Registry
from streamgrid.dataflow.graph import Graph, Stage
from streamgrid.dataflow.operators.output import Output
from streamgrid.dataflow.types import Counted, Tokens

# `@kernel(Op)` registers `f(operator, inputs: dict[str, Tokens], live: set[str]) -> Tokens`.
# If it `keeps_state`, `f` also takes that, or None after a reset, and returns it after the tokens.
kernel = Registry("streamgrid.kernels", "kernel")
kernel(Output)(lambda operator, inputs, live: inputs["tokens"])
# The same, giving a frame's events, where they take too long to count for a caller of values alone.
switching = Registry("streamgrid.kernels", "count of switching")
# `@shortcut(Op)` registers `f(graph, stage) -> Shortcut | None`.
shortcut = Registry("streamgrid.kernels", "shortcut")


class Shortcut(NamedTuple):
    """A quicker way to a stage's tokens, from those of an earlier stage, its `origin`."""

    origin: str
    tokens: Callable[[Tokens], Tokens]


def evaluate(
    graph: Graph,
    sources: Mapping[str, Tokens],
    counted: dict[str, Counted] | None = None,
    *,
    for_energy: bool = False,
    state: dict[str, object] | None = None,
) -> dict[str, Tokens]:
    """The tokens of each output stage, from those of each source. Fills `counted`, by stage.

    `state` has what earlier frames left in the stages, and is brought up to date.
    """
    state = {} if state is None else state
    streams = dict(sources)
    shortcuts, readers = _route(graph)
    for name, stage in graph.stages.items():
        if name in streams or not readers[name]:
            continue
        if way := shortcuts.get(name):
            streams[name] = way.tokens(streams[way.origin]).only(stage.fields)
            _release(streams, readers, [way.origin])
            continue
        inputs = {i: streams[writer].only(stage.needs[i]) for i, writer in stage.producers.items()}
        tokens = tokens_of(stage, inputs, state)
        streams[name] = tokens.only(stage.fields)
        if counted is not None and tokens.counted is not None:
            counted[name] = tokens.counted
        if counted is not None and for_energy and (count := switching.get(stage.operator)):
            so_far = counted.get(name, Counted({}))
            events = count(stage.operator, inputs, stage.live)
            counted[name] = replace(so_far, activity={**so_far.activity, **events})
        _release(streams, readers, stage.producers.values())
    return {stage.name: streams[stage.name] for stage in graph.outputs}


def tokens_of(stage: Stage, inputs: Mapping[str, Tokens], state: dict[str, object]) -> Tokens:
    """Runs one stage's kernel."""
    op, function = stage.operator, kernel.of(stage.operator)
    if not op.keeps_state:
        return function(op, inputs, stage.live)
    tokens, state[stage.name] = function(op, inputs, stage.live, state.get(stage.name))
    return tokens


def _route(graph: Graph) -> tuple[dict[str, Shortcut], Counter[str]]:
    """The shortcuts to take, and how many stages then read each one. One that none reads rests."""
    shortcuts, readers = {}, Counter(stage.name for stage in graph.outputs)
    for name, stage in reversed(graph.stages.items()):
        if readers[name]:
            if (find := shortcut.get(stage.operator)) and (way := find(graph, stage)):
                shortcuts[name] = way
                readers[way.origin] += 1
            else:
                readers.update(stage.producers.values())
    return shortcuts, readers


def _release(streams: dict[str, Tokens], readers: Counter[str], writers: Iterable[str]) -> None:
    for writer in writers:
        readers[writer] -= 1
        if readers[writer] == 0:
            del streams[writer]
