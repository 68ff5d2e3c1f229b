"""When each operation of an expression runs, if tokens come too seldom to keep them all busy."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from streamgrid.dataflow.multiplier import Multiplier
from streamgrid.dataflow.tracing import nodes
from streamgrid.dataflow.tracing.nodes import Call, Node
from streamgrid.dataflow.tracing.products import in_pieces, takes_multiplier

# A shared multiplier has a register after its multiplexers, and one after its product.
SHARED_LATENCY = 2
# More products would make those multiplexers too slow.
MOST_SHARED = 32


@dataclass(frozen=True)
class Timetable:
    """An expression as it is built for tokens that are at least `interval` cycles apart.

    `built` gives the node that stands for each traced one. `starts` has those, arguments first,
    with the cycle in which each takes its arguments. Each of `shared` is one multiplier's products.
    """

    built: Mapping[Node, Node]
    starts: Mapping[Node, int]
    shared: Sequence[Sequence[Node]] = ()
    interval: int = 1

    @classmethod
    def as_traced(cls, graph: Sequence[Node]) -> Timetable:
        """Every operation has hardware of its own, and starts as soon as it can."""
        return cls({node: node for node in graph}, {n: n.ready - n.latency for n in graph})

    @classmethod
    def folded(
        cls, graph: Sequence[Node], multiplier: Multiplier, interval: int, grid: int
    ) -> Timetable:
        """The cycles between any two tokens are at least `interval`, and a multiple of `grid`."""
        built = in_pieces(graph, multiplier, shared=interval > 1)
        order = sorted(nodes.in_order(built.values()), key=lambda node: node.ready)
        products = set(filter(takes_multiplier, order))
        if interval == 1 or len(products) == 1:
            products.clear()
        turns = min(interval, MOST_SHARED)
        units: list[dict[Node, int]] = [{} for _ in range(math.ceil(len(products) / turns))]

        def is_free(unit: dict[Node, int], cycle: int) -> bool:
            gaps = (abs(cycle - taken) for taken in unit.values())
            return len(unit) < turns and all(0 < gap < interval or gap % grid for gap in gaps)

        starts, ready = {}, dict[Node, int]()
        for node in order:
            start = max((ready[arg] for arg in node.args), default=0)
            if node in products:
                cycles = range(start, start + turns)
                free = ((unit, cycle) for cycle in cycles for unit in units if is_free(unit, cycle))
                unit, start = next(free, ({}, start))
                if not any(unit is known for known in units):
                    units.append(unit)
                unit[node] = start
            starts[node] = start
            ready[node] = start + (SHARED_LATENCY if node in products else node.latency)
        return cls(built, starts, [list(unit) for unit in units if unit], interval)

    @property
    def depth(self) -> int:
        shared = {node for unit in self.shared for node in unit}
        latencies = (SHARED_LATENCY if node in shared else node.latency for node in self.starts)
        return max(map(sum, zip(self.starts.values(), latencies, strict=True)), default=0)

    @property
    def products(self) -> int:
        return sum(map(takes_multiplier, self.starts))

    @property
    def multipliers(self) -> int:
        return self.products - sum(len(unit) - 1 for unit in self.shared)

    @property
    def steps(self) -> list[int]:
        """The steps of each division and root."""
        return [n.latency - 1 for n in self.starts if isinstance(n, Call) and n.latency > 1]

    @property
    def subtractors(self) -> int:
        """Those of divisions and roots. Each does `interval` steps."""
        return sum(math.ceil(steps / self.interval) for steps in self.steps)
