"""A graph with its static schedule and buffer depths: all that RTL and simulators need."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from streamgrid.checks import whole
from streamgrid.dataflow import ilp
from streamgrid.dataflow.buffers import Buffer, Edge, buffers_of
from streamgrid.dataflow.graph import Graph
from streamgrid.dataflow.operator import Memory, Schedule
from streamgrid.dataflow.timing import Timing, greatest_delay
from streamgrid.errors import InputError

# A beat waits a cycle in the input queue, in the source's register and in the output queue.
BOUNDARY_CYCLES = 3
SOLVER_SECONDS = 20.0


@dataclass(frozen=True, eq=False)
class Plan:
    """Every stage repeats each `period` cycles, from its cycle in `starts`.

    `bound` is a proved lower limit on the bits in all buffers, among schedules of this period and
    folding that never stall. `earliest_bits` is what starting every stage early would need.
    """

    graph: Graph
    period: int
    schedules: Mapping[str, Schedule]
    starts: Mapping[str, int]
    buffers: Sequence[Buffer]
    depths: Mapping[str, int]
    bound: int
    earliest_bits: int
    constraints: int

    @property
    def gap(self) -> float:
        """The share of the buffers' bits that a better schedule might still save."""
        needed = ilp.total_bits(self.buffers, self.starts)
        return 1 - self.bound / needed if needed else 0.0

    @property
    def optimal(self) -> bool:
        return self.gap == 0

    def writes(self, stage: str) -> Timing:
        """When `stage` writes, in cycles from the first input."""
        return self.schedules[stage].write.delayed(self.starts[stage])

    def lag(self, edge: Edge) -> int:
        return self.starts[edge.reader] - self.starts[edge.writer]

    @property
    def latency(self) -> int:
        """Cycles from a period's first beat in to its last beat out, both included."""
        writes = [self.writes(stage.name) for stage in self.graph.outputs]
        return max(write.at(write.tokens - 1) for write in writes) + 1 + BOUNDARY_CYCLES

    @property
    def drain_periods(self) -> int:
        """Filler periods after which the last frame has left."""
        return -(-self.latency // self.period)

    def cycles(self, periods: int) -> int:
        """Cycles for `periods` periods, if no input is idle and no output stalls."""
        return (periods - 1) * self.period + self.latency if periods else 0

    def memories(self) -> list[Memory]:
        """The memories inside operators."""
        return [m for s in self.graph.stages.values() for m in s.operator.memories(s.live)]

    def memory_bits(self) -> dict[str, int]:
        parts = {
            "buffers": sum(buffer.width * self.depths[buffer.name] for buffer in self.buffers),
            "operators": sum(m.bits for m in self.memories() if not m.holds_weights),
            "weights": sum(m.bits for m in self.memories() if m.holds_weights),
        }
        return {**parts, "total": sum(parts.values())}

    def activity(self, periods: int) -> Counter[str]:
        """Units built, and events in `periods` periods."""
        counts: Counter[str] = Counter()
        for stage in self.graph.stages.values():
            counts.update(stage.operator.resources(stage.live))
            counts.update({e: n * periods for e, n in stage.operator.activity(stage.live).items()})
        return counts

    def with_depths(self, forced: Mapping[str, int]) -> Plan:
        """The same schedule with some depths replaced, for experiments."""
        for name, depth in forced.items():
            if name not in self.depths:
                raise InputError(f"there is no buffer {name!r}, only {', '.join(self.depths)}.")
            whole(f"--depth {name}", depth, 0, 2**28)
        return replace(self, depths={**self.depths, **forced})


def schedule(graph: Graph, *, seconds: float = SOLVER_SECONDS) -> Plan:
    """The shortest period that every stage allows, and the start cycles of least memory."""
    operators = [stage.operator for stage in graph.stages.values()]
    divisor = math.lcm(*(op.period_divisor() for op in operators))
    period = -(-max(op.busy_cycles() for op in operators) // divisor) * divisor
    schedules, earliest = _earliest(graph, period)
    buffers = buffers_of(graph, schedules)
    solution = ilp.minimise(buffers, earliest, seconds)
    first = min(solution.starts[stage.name] for stage in graph.point_sources)
    return Plan(
        graph,
        period,
        schedules,
        {name: start - first for name, start in solution.starts.items()},
        buffers,
        {buffer.name: buffer.depth(solution.starts) for buffer in buffers},
        solution.bound,
        ilp.total_bits(buffers, earliest),
        solution.constraints,
    )


def _earliest(graph: Graph, period: int) -> tuple[dict[str, Schedule], dict[str, int]]:
    """Each stage's own timing, and its start if every stage starts as soon as it can."""
    schedules: dict[str, Schedule] = {}
    starts: dict[str, int] = {}
    for name, stage in graph.stages.items():
        arriving = {
            input: schedules[writer].write.delayed(starts[writer])
            for input, writer in stage.producers.items()
        }
        try:
            schedules[name] = stage.operator.schedule(period, arriving)
        except ValueError as error:
            raise stage.operator.refuse(f"its declared timing is impossible: {error}.") from error
        reads = schedules[name].reads.values()
        for read in reads:
            if not read.first.tokens == read.last.tokens == arriving[read.input].tokens:
                raise stage.operator.refuse(
                    f"rate mismatch: it reads {read.first.tokens} tokens a period of "
                    f"{read.input!r}, which has {arriving[read.input].tokens}."
                )
        waits = [greatest_delay(arriving[read.input], read.first)[0] + 1 for read in reads]
        starts[name] = max([0, *waits])
    return schedules, starts
