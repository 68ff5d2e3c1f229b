"""The foldings of a graph, from the least hardware to the most."""

from __future__ import annotations

import math
from collections.abc import Iterator

from streamgrid.dataflow.graph import Graph, Stage


def period_of(graph: Graph) -> int:
    """The shortest period that every stage allows."""
    operators = [stage.operator for stage in graph.stages.values()]
    divisor = math.lcm(*(op.period_divisor() for op in operators))
    return -(-max(op.busy_cycles() for op in operators) // divisor) * divisor


def slowest_stage(graph: Graph) -> Stage:
    """The stage that takes longest even at its fastest folding, and so limits the rate."""
    return max(graph.stages.values(), key=_least_cycles)


def foldings_of(graph: Graph) -> Iterator[Graph]:
    """Yields ever faster foldings of `graph`, each with the least hardware for its pace."""
    choices = [_choices(stage) for stage in graph.stages.values()]
    fastest = _least_cycles(slowest_stage(graph))
    pace = math.inf
    while pace >= fastest:
        chosen = [next(s for s in each if s.operator.busy_cycles() <= pace) for each in choices]
        yield graph.with_stages(chosen)
        pace = max(stage.operator.busy_cycles() for stage in chosen) - 1


def _least_cycles(stage: Stage) -> int:
    return min(folded.operator.busy_cycles() for folded in _choices(stage))


def _choices(stage: Stage) -> list[Stage]:
    return [stage.folded(folding) for folding in stage.operator.foldings()] or [stage]
