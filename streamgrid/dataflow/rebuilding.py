"""Builds a graph again with other searches in it, whoever wrote it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from streamgrid.dataflow.graph import Graph
from streamgrid.dataflow.operator import Operator
from streamgrid.dataflow.operators.compact import OverflowOutput
from streamgrid.dataflow.operators.output import Output
from streamgrid.dataflow.operators.reorder import Reorder, Restore, unshuffled
from streamgrid.dataflow.operators.search import EXACT, answered
from streamgrid.dataflow.search import Search
from streamgrid.dataflow.stream import Broadcast, Compacted, Stream


def with_searches(graph: Graph, change: Callable[[Search], Search]) -> Graph:
    """`graph` with `change` of each search, and every stage after one made anew by its `recipe`.

    The new searches answer in their queries' order, so no stage is left that restores an order.
    """
    remade: dict[Operator, Operator] = {}
    # A search within one stream is known by having the very same stream twice.
    streams: dict[int, Stream] = {}

    def swapped(stream: Stream) -> Stream:
        producer = remade.get(stream.producer, stream.producer)
        return streams.setdefault(id(stream), Stream(producer, stream.names))

    for old, inputs in _recipes_needed(graph).items():
        args = [_with_streams(each, swapped) for each in old.recipe.args]
        if old.recipe.func is answered and isinstance(search := args[0], Search):
            remade[old] = _answers(search, change(search)).producer
        elif isinstance(old, Reorder | Restore):
            remade[old] = swapped(inputs[0]).producer
        elif any(stream.producer in remade for stream in inputs):
            keywords = {key: _with_streams(v, swapped) for key, v in old.recipe.keywords.items()}
            remade[old] = new = old.recipe.func(*args, **keywords)
            # The function that made it may have set more on it afterwards.
            for key, value in vars(old).items():
                if not isinstance(getattr(type(old), key, None), cached_property):
                    vars(new).setdefault(key, value)
    outputs: dict[str, Stream | Compacted] = {}
    for output in _given_outputs(graph):
        stream = swapped(*output.inputs.values())
        outputs[output.name] = stream.compact(pixels=output.pixels) if output.compact else stream
    rebuilt = Graph(**outputs)
    rebuilt.approximations = graph.approximations
    return rebuilt


def _answers(old: Search, new: Search) -> Stream:
    """The lists of `new`, with any flag `exact` of `old`: set if a whole frame was searched."""
    lists = unshuffled(answered(new).output)
    if new.with_exact or not old.with_exact:
        return lists
    given = new.references.type
    is_exact = new.deadline is None and given.chunks == 1 and not given.open_frames
    return lists.map(lambda found: {**found, EXACT: is_exact}, name=f"{new.name}.exact")


def _given_outputs(graph: Graph) -> list[Output]:
    """Its outputs but those that a graph adds by itself."""
    outputs = (stage.operator for stage in graph.outputs)
    return [op for op in outputs if isinstance(op, Output) and not isinstance(op, OverflowOutput)]


def _recipes_needed(graph: Graph) -> dict[Operator, list[Stream]]:
    """The operators behind the outputs, writers first, with the streams that each was made from.

    The inner stages of an engine are not among them.
    """
    wanted = {s.producer for output in _given_outputs(graph) for s in output.inputs.values()}
    needed: dict[Operator, list[Stream]] = {}

    def noted(stream: Stream) -> Stream:
        wanted.add(stream.producer)
        needed[op].append(stream)
        return stream

    for op in (stage.operator for stage in reversed(graph.stages.values())):
        if op in wanted:
            needed[op] = []
            _with_streams([op.recipe.args, op.recipe.keywords], noted)
    return dict(reversed(needed.items()))


def _with_streams(argument: object, swapped: Callable[[Stream], Stream]) -> object:
    match argument:
        case Stream():
            return swapped(argument)
        case Broadcast(stream):
            return Broadcast(swapped(stream))
        case Search(queries=queries, references=references):
            return replace(argument, queries=swapped(queries), references=swapped(references))
        case list() | tuple() if type(argument) in (list, tuple):
            return type(argument)(_with_streams(each, swapped) for each in argument)
        case dict():
            return {key: _with_streams(each, swapped) for key, each in argument.items()}
    return argument
