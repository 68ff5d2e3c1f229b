"""Operators whose work depends on the data, and which stop the design until they have done it."""

from __future__ import annotations

from streamgrid.dataflow.graph import Graph
from streamgrid.dataflow.operator import Operator, Schedule
from streamgrid.dataflow.timing import Timing


class Holding(Operator):
    """An operator that may hold the design's enable, and so take cycles beyond its schedule.

    Its kernel counts them, as `Counted.held`. It must not hold while all its tokens are invalid,
    since a design drains through periods of those. `most_held` bounds the cycles for one period.
    """

    most_held: int

    def hold_points(self, schedule: Schedule) -> Timing:
        """The cycles from its start in which it may begin to hold, each before a write."""
        raise NotImplementedError


def holders(graph: Graph) -> dict[str, Holding]:
    """The operators that may hold the enable, by stage."""
    operators = {name: stage.operator for name, stage in graph.stages.items()}
    return {name: op for name, op in operators.items() if isinstance(op, Holding)}


def most_held(graph: Graph, periods: int) -> int:
    """The most cycles by which any input can lengthen `periods` periods."""
    return periods * sum(operator.most_held for operator in holders(graph).values())
