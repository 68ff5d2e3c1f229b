"""The foldings of a graph, from the least hardware to the most."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator

from streamgrid.dataflow.graph import Graph, Stage
from streamgrid.dataflow.tracing.timetable import MOST_SHARED

# The factors by which a period may grow beyond that of the least folding.
SLOWER = (2, 3, 4, 6, 8, 12, 16, 24, MOST_SHARED)


def period_of(graph: Graph) -> int:
    """The shortest period that every stage allows."""
    operators = [stage.operator for stage in graph.stages.values()]
    divisor = math.lcm(*(op.period_divisor() for op in operators))
    busiest = max(graph.least_period, *(op.busy_cycles() for op in operators))
    return -(-busiest // divisor) * divisor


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


def slowed(graph: Graph, longest_period: float) -> Iterator[Graph]:
    """Yields `graph`, and then copies with ever longer periods, in which its maps share more."""
    period = period_of(graph)
    most = int(min(longest_period / period, MOST_SHARED))
    yield graph
    for factor in sorted({most, *SLOWER}):
        if 1 < factor <= most:
            slower = copy.copy(graph)
            slower.least_period = period * factor
            yield slower


def _least_cycles(stage: Stage) -> int:
    return min(folded.operator.busy_cycles() for folded in _choices(stage))


def _choices(stage: Stage) -> list[Stage]:
    return [stage.folded(folding) for folding in stage.operator.foldings()] or [stage]
