"""A graph with its static schedule and buffer depths: all that RTL and simulators need."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from streamgrid import plugins
from streamgrid.checks import whole
from streamgrid.dataflow.graph import Graph, Stage, is_compact
from streamgrid.dataflow.multiplier import COMMON_MULTIPLIER, Multiplier
from streamgrid.dataflow.operator import Memory, Schedule
from streamgrid.dataflow.operators.hand_over import REPLAY_CYCLES
from streamgrid.dataflow.schedule import ilp
from streamgrid.dataflow.schedule.buffers import Buffer, Edge, buffers_of
from streamgrid.dataflow.schedule.cadence import sensors_period, with_fifo
from streamgrid.dataflow.schedule.folding import foldings_of, period_of, slowed, slowest_stage
from streamgrid.dataflow.schedule.moving import moved, with_queries_in_windows
from streamgrid.dataflow.schedule.sharing import shared
from streamgrid.dataflow.schedule.summing import with_sums
from streamgrid.dataflow.schedule.target import SOLVER_SECONDS
from streamgrid.dataflow.timing import Timing, greatest_delay
from streamgrid.errors import CheckError, InputError

# A beat waits a cycle in the input queue, in the source's register and in the output queue.
BOUNDARY_CYCLES = 3
# The share of a period by which moving maps may delay the results.
_DELAY_TO_MOVE = 1 / 16


@dataclass(frozen=True)
class PortBuffer:
    """A port is sure of `share` bytes a cycle, and queues `depth` beats in a memory, if any."""

    share: float = 0
    depth: int = 0
    width: int = 0


@dataclass(frozen=True, eq=False)
class Plan:
    """Every stage repeats each `period` cycles, from its cycle in `starts`.

    `bound` is a proved lower limit on the bits in all buffers, among schedules of this period and
    folding that never stall, and `solved_bits` is what these starts need; both are from before
    readers came to take turns at a memory. `earliest_bits` is for starting every stage early.
    """

    graph: Graph
    period: int
    schedules: Mapping[str, Schedule]
    starts: Mapping[str, int]
    buffers: Sequence[Buffer]
    depths: Mapping[str, int]
    earliest_bits: int
    solved_bits: int
    bound: int = 0
    constraints: int = 0
    port_buffers: Mapping[str, PortBuffer] = field(default_factory=dict)

    @property
    def gap(self) -> float:
        """The share of the buffers' bits that a better schedule might still save."""
        return 1 - self.bound / self.solved_bits if self.solved_bits else 0.0

    @property
    def optimal(self) -> bool:
        return self.gap == 0

    @property
    def unpruned_constraints(self) -> int:
        """The rows of the plain program: each token exists when read, and is not overwritten."""
        return sum(2 * edge.write.tokens for buffer in self.buffers for edge in buffer.edges)

    def writes(self, stage: str) -> Timing:
        """When `stage` writes, in cycles from the first input."""
        return self.schedules[stage].write.delayed(self.starts[stage])

    def sources_in_turn(self) -> list[Stage]:
        """The earliest source of points first: it leads, and decides when a frame starts."""
        points = self.graph.point_sources
        return sorted(self.graph.sources, key=lambda s: (s not in points, self.starts[s.name]))

    def lag(self, edge: Edge) -> int:
        return self.starts[edge.reader] - self.starts[edge.writer]

    def taps(self, buffer: Buffer) -> dict[Edge, int]:
        """Each edge's distance from the writer in tokens, in the order in which they read a token.

        A segment of the buffer's chain ends at each new distance. A forced depth moves the last.
        """
        edges = sorted(buffer.edges, key=lambda edge: self.lag(edge) + edge.read.last.at(0))
        needed = {edge: edge.depth(self.lag(edge)) for edge in edges}
        depth, last = self.depths[buffer.name], needed[edges[-1]]
        return {edge: depth if tap == last else min(tap, depth) for edge, tap in needed.items()}

    @property
    def latency(self) -> int:
        """Cycles from a period's first beat in to its last beat out, both included."""
        return max(self.latency_of(stage.name) for stage in self.graph.outputs)

    def latency_of(self, stage: str) -> int:
        write = self.writes(stage)
        sends_count = is_compact(self.graph.stages[stage])
        boundary = BOUNDARY_CYCLES + (REPLAY_CYCLES if self.graph.replay_source else 0)
        return write.at(write.tokens - 1) + 1 + boundary + sends_count

    @property
    def drain_periods(self) -> int:
        """Filler periods after which the last frame has left."""
        return -(-self.latency // self.period)

    def cycles(self, periods: int) -> int:
        """Cycles for `periods` periods, if no input is idle and no output stalls."""
        return (periods - 1) * self.period + self.latency if periods else 0

    def memories(self) -> list[Memory]:
        """The memories inside operators and ports."""
        return [memory for s in self.graph.stages.values() for memory in self.memories_of(s)]

    def memories_of(self, stage: Stage) -> list[Memory]:
        own, queue = stage.operator.memories(stage.live), self.port_buffer(stage.name)
        if not queue.depth:
            return own
        beats = stage.operator.type.tokens // self.writes(stage.name).lanes
        return [*own, Memory(queue.depth, queue.width, beats, beats, name="port")]

    def port_buffer(self, stage: str) -> PortBuffer:
        return self.port_buffers.get(stage, PortBuffer())

    def buffer_bits(self, buffer: Buffer) -> int:
        return buffer.width * self.depths[buffer.name]

    def stage_bits(self, stage: Stage) -> int:
        """The bits in a stage's own memories, and in the buffers that it writes."""
        own = sum(memory.bits for memory in self.memories_of(stage))
        return own + sum(self.buffer_bits(b) for b in self.buffers if b.writer == stage.name)

    def memory_bits(self) -> dict[str, int]:
        parts = {
            "buffers": sum(map(self.buffer_bits, self.buffers)),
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

    def _repr_html_(self) -> str:
        return plugins.drawing("plan")(self)

    def with_depths(self, forced: Mapping[str, int]) -> Plan:
        """The same schedule with some depths replaced, for experiments."""
        for name, depth in forced.items():
            if name not in self.depths:
                raise InputError(f"there is no buffer {name!r}, only {', '.join(self.depths)}.")
            whole(f"--depth {name}", depth, 0, 2**28)
            if any(b.name == name and depth % (b.banks or 1) for b in self.buffers):
                raise InputError(f"--depth {name} must be even, since that buffer has two banks.")
        return replace(self, depths={**self.depths, **forced})


def schedule(
    graph: Graph,
    *,
    longest_period: int | None = None,
    latency: int | None = None,
    clock: float | None = None,
    block_words: int | None = None,
    seconds: float = SOLVER_SECONDS,
    as_written: bool = False,
    multiplier: Multiplier = COMMON_MULTIPLIER,
) -> Plan:
    """The shortest period that every stage allows, and the start cycles of least memory.

    Given `longest_period` or `latency`, it first takes the least folding that meets them. A
    design that takes packets must also keep up with them, at `clock` in Hz. Unless it is built
    `as_written`, its maps are folded in time, onto multipliers like `multiplier`; they move if that
    saves memory and takes hardly longer; and readers share a memory where they can.
    """
    folded_onto = None if as_written else multiplier
    if longest_period is not None or latency is not None:
        most = min(longest_period or math.inf, sensors_period(graph, clock))
        graph, folded_onto = _least_folding(graph, most, latency, folded_onto)
    graph = with_fifo(graph, clock)

    def solved(graph: Graph) -> Plan:
        early = _earliest_plan(graph, block_words or 1, folded_onto)
        hoped = replace(early, buffers=with_queries_in_windows(graph, early.buffers))
        plan = _minimised(hoped, seconds, {})
        if latency is not None and plan.latency > latency >= early.latency:
            slack = {s.name: latency - early.latency_of(s.name) for s in graph.outputs}
            plan = _minimised(hoped, seconds, slack)
        buffers = early.buffers if as_written else shared(early.buffers, plan.starts)
        return replace(
            plan, buffers=buffers, depths={b.name: b.depth(plan.starts) for b in buffers}
        )

    if as_written:
        return solved(graph)
    plan = solved(graph := with_sums(graph))
    if seconds and (rewired := moved(graph, plan.period)):
        other = solved(rewired)
        is_smaller = other.memory_bits()["total"] < plan.memory_bits()["total"]
        if is_smaller and other.latency <= (latency or plan.latency + plan.period * _DELAY_TO_MOVE):
            return other
    return plan


def _least_folding(
    graph: Graph, longest_period: float, latency: int | None, multiplier: Multiplier | None
) -> tuple[Graph, Multiplier | None]:
    """The folded graph, and the multiplier that its maps share, if `latency` leaves time to."""

    def multipliers(graph: Graph) -> int:
        stages = _earliest(graph, period_of(graph), multiplier)[0].stages.values()
        return sum(int(stage.operator.notes().get("multipliers", 0)) for stage in stages)

    tried = []
    for folded in foldings_of(graph):
        if period_of(folded) > longest_period:
            continue
        if latency is None:
            least = min(slowed(folded, longest_period), key=multipliers) if multiplier else folded
            return least, multiplier
        for folded_onto in dict.fromkeys([multiplier, None]):
            tried.append(_earliest_plan(folded, 1, folded_onto))
            if tried[-1].latency <= latency:
                return folded, folded_onto
    if not tried:
        raise CheckError(
            f"a period of {longest_period:,} cycles is out of reach. The bottleneck is stage "
            f"{slowest_stage(folded).name!r}, and the best is {period_of(folded):,}."
        )
    best = min(tried, key=lambda plan: plan.latency)
    stage, cycles = _longest_wait(best)
    raise CheckError(
        f"a latency of {latency:,} cycles is out of reach. The bottleneck is stage {stage!r}, "
        f"which takes {cycles:,} of them, and the best is {best.latency:,}. Ask for that, or use "
        "smaller chunks or windows."
    )


def _longest_wait(plan: Plan) -> tuple[str, int]:
    """The stage on the slowest path that most delays a period's last token, and by how much."""
    waits = []
    path: list[str] = [stage.name for stage in plan.graph.outputs]
    while path:
        stage = max(path, key=plan.latency_of)
        path = list(plan.graph.stages[stage].producers.values())
        if path:
            waits.append((stage, plan.latency_of(stage) - max(map(plan.latency_of, path))))
    return max(waits, key=lambda wait: wait[1])


def _earliest_plan(graph: Graph, block_words: int, multiplier: Multiplier | None) -> Plan:
    period = period_of(graph)
    graph, schedules, starts = _earliest(graph, period, multiplier)
    buffers = buffers_of(graph, schedules, block_words)
    depths = {buffer.name: buffer.depth(starts) for buffer in buffers}
    bits = sum(buffer.width * depths[buffer.name] for buffer in buffers)
    starts = _with_unbuffered_outputs(graph, schedules, starts)
    return Plan(
        graph, period, schedules, starts, buffers, depths, earliest_bits=bits, solved_bits=bits
    )


def _minimised(early: Plan, seconds: float, slack: Mapping[str, int]) -> Plan:
    """`slack` is how much later than in `early` each output may start."""
    graph, most_delays = early.graph, dict(slack)
    for name, cycles in slack.items():
        if not early.schedules[name].reads:
            writer = graph.stages[name].producers["tokens"]
            most_delays[writer] = cycles
    solution = ilp.minimise(early.buffers, early.starts, seconds, most_delays)
    first = min(solution.starts[stage.name] for stage in graph.point_sources)
    starts = {name: start - first for name, start in solution.starts.items()}
    return replace(
        early,
        starts=_with_unbuffered_outputs(graph, early.schedules, starts),
        solved_bits=ilp.total_bits(early.buffers, starts),
        bound=solution.bound,
        constraints=solution.constraints,
    )


def _with_unbuffered_outputs(
    graph: Graph, schedules: Mapping[str, Schedule], starts: Mapping[str, int]
) -> dict[str, int]:
    """`starts`, in which each output with no buffer starts at its writer's first word."""
    writers = {s.name: s.producers["tokens"] for s in graph.outputs if not schedules[s.name].reads}
    return {**starts, **{out: starts[w] + schedules[w].write.at(0) for out, w in writers.items()}}


def _earliest(
    graph: Graph, period: int, multiplier: Multiplier | None
) -> tuple[Graph, dict[str, Schedule], dict[str, int]]:
    """Each stage's own timing, and its start if every stage starts as soon as it can.

    Given a `multiplier`, the graph's stages are folded to the pace of their tokens.
    """
    stages = []
    schedules: dict[str, Schedule] = {}
    starts: dict[str, int] = {}
    for name, stage in graph.stages.items():
        arriving = {
            input: schedules[writer].write.delayed(starts[writer])
            for input, writer in stage.producers.items()
        }
        try:
            if multiplier:
                paced = stage.operator.at_pace(period, arriving, stage.live, multiplier)
                stages.append(stage := replace(stage, operator=paced))
            schedules[name] = stage.operator.schedule(period, arriving)
        except InputError:
            raise
        except ValueError as error:
            raise stage.operator.refuse(f"its declared timing is impossible: {error}.") from error
        reads = schedules[name].reads.values()
        for read in reads:
            if read.input not in arriving:
                raise stage.operator.refuse(
                    f"it reads {read.input!r}, but its inputs are {', '.join(arriving)}."
                )
            if not read.first.tokens == read.last.tokens == arriving[read.input].tokens:
                raise stage.operator.refuse(
                    f"rate mismatch: it reads {read.first.tokens} tokens a period of "
                    f"{read.input!r}, which has {arriving[read.input].tokens}."
                )
        waits = [greatest_delay(arriving[read.input], read.first)[0] + 1 for read in reads]
        starts[name] = max([0, *waits])
    return graph.with_stages(stages), schedules, starts
