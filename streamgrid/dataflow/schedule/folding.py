"""The foldings of a graph, from the least hardware to the most."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from streamgrid.dataflow.graph import Graph, Stage
from streamgrid.dataflow.operator import Operator


def period_of(graph: Graph) -> int:
    """The shortest period that every stage allows."""
    operators = [stage.operator for stage in graph.stages.values()]
    divisor = math.lcm(*(op.period_divisor() for op in operators))
    return -(-max(op.busy_cycles() for op in operators) // divisor) * divisor


def slowest_stage(graph: Graph) -> Stage:
    """The stage that takes longest even at its fastest folding, and so limits the rate."""
    return max(graph.stages.values(), key=lambda stage: _least_cycles(stage.operator))


def foldings_of(graph: Graph) -> Iterator[Graph]:
    """Yields ever faster foldings of `graph`, each with the least hardware for its pace."""
    choices = {name: _choices(stage.operator) for name, stage in graph.stages.items()}
    fastest = _least_cycles(slowest_stage(graph).operator)
    pace = math.inf
    while pace >= fastest:
        chosen = {
            name: next(folding for folding, op in ops.items() if op.busy_cycles() <= pace)
            for name, ops in choices.items()
        }
        folded = copy.copy(graph)
        folded.stages = {
            name: replace(stage, operator=choices[name][chosen[name]], folding=chosen[name])
            for name, stage in graph.stages.items()
        }
        yield folded
        pace = max(stage.operator.busy_cycles() for stage in folded.stages.values()) - 1


def _least_cycles(operator: Operator) -> int:
    return min(folded.busy_cycles() for folded in _choices(operator).values())


def _choices(operator: Operator) -> Mapping[int | None, Operator]:
    choices: dict[int | None, Operator] = {}
    for folding in operator.foldings():
        choices[folding] = copy.copy(operator)
        choices[folding].fold(folding)
    return choices or {None: operator}
