"""What a pipeline's host function runs its graphs through."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import ClassVar, TypeVar

import numpy as np
from numba.core.event import install_timer
from numpy.typing import ArrayLike

from streamgrid.cloud.approximation import AUTO
from streamgrid.cloud.lazy import Lazy
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.dataflow.graph import Graph, Stage
from streamgrid.dataflow.holding import holders
from streamgrid.dataflow.operators.compact import LOST, OverflowOutput
from streamgrid.dataflow.operators.hand_over import NEXT
from streamgrid.dataflow.schedule.plan import Plan, schedule
from streamgrid.dataflow.types import Counted, Tokens
from streamgrid.driver.beats import all_sent, in_memory, port_of, sent
from streamgrid.driver.decoding import arrays_of
from streamgrid.driver.encoding import Encoded, Frame, Placed, all_points, check_fill, encode
from streamgrid.driver.handing import FrameArrays, Sent, handed_over, moves_on, sent_to
from streamgrid.errors import InputError
from streamgrid.kernels.evaluate import evaluate
from streamgrid.rtl_templates.verilog import Rtl
from streamgrid.sim.coarse_steps import coarse_step_warning
from streamgrid.sim.cost.host_steps import HostSteps
from streamgrid.sim.cost.technology import load_technology
from streamgrid.sim.dram.addresses import Placement
from streamgrid.sim.dram.device import Dram

Arrays = dict[str, np.ndarray]
ParameterValues = Mapping[str, ArrayLike]
Progress = Callable[[str, float, float | None], None]
AnyFrame = TypeVar("AnyFrame", bound=Frame)

MOST_LATENCY = 10**10


@cache
def _usual_dram() -> Dram:
    return load_technology().dram


@dataclass
class Tally:
    """What has been counted for one graph, over all its calls.

    `reads` and `writes` are words, by buffer; `stalls` are the cycles that each stage held it up.
    `coarse_step` is the warning about the first frame that the graph's step was too coarse for.
    `packets` are the receiver's counts, and `overflow` the tokens lost, by the port that told.
    `held` are the cycles for which the kernels say that each stage holds the enable. They are part
    of `predicted`, and no input of as many periods could make them more than `most_held`.
    `state` is what the kernels keep from frame to frame, and `replayed` what was last handed over.
    """

    plan: Plan
    periods: int = 0
    predicted: int = 0
    simulated: int = 0
    peaks: dict[str, int] = field(default_factory=dict)
    reads: Counter[str] = field(default_factory=Counter)
    writes: Counter[str] = field(default_factory=Counter)
    stalls: Counter[str] = field(default_factory=Counter)
    counted: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    coarse_step: str | None = None
    packets: Counter[str] = field(default_factory=Counter)
    overflow: Counter[str] = field(default_factory=Counter)
    held: Counter[str] = field(default_factory=Counter)
    most_held: int = 0
    frames: int = 0
    state: dict[str, object] = field(default_factory=dict)
    replayed: Sent | None = None

    @property
    def cycles(self) -> int:
        return self.simulated or self.predicted

    @property
    def scheduled(self) -> int:
        """The cycles if no stage had held the enable, and no port had paused."""
        return self.predicted - self.held.total()

    def take(self, frames: Sequence[object]) -> list[bool]:
        """Whether each frame that is handed to its graph is a new one, which it then holds."""
        source, are_new = self.plan.graph.replay_source, []
        assert source is not None
        for handed in [sent_to(source, frame) for frame in frames]:
            are_new.append(moves_on(source, self.replayed, handed))
            self.replayed = handed
        return are_new

    def add_holds(self, counted: Mapping[str, Counted], periods: int) -> None:
        """Adds what the kernels counted in a frame of `periods` periods."""
        for name, operator in holders(self.plan.graph).items():
            work, most = counted.get(name, Counted({})), periods * operator.most_held
            points = periods * operator.hold_points(self.plan.schedules[name]).tokens
            if work.held is None or work.held.shape != (points,) or (work.held < 0).any():
                raise operator.refuse(f"its kernel must give Counted.held for {points:,} points.")
            if (held := int(work.held.sum())) > most:
                raise operator.refuse(f"it holds for {held:,} cycles, and declares {most:,}.")
            self.held[name] += held
            self.predicted += held
            self.most_held += most if work.most_held is None else min(work.most_held, most)

    def activity(self, stage: Stage) -> dict[str, int]:
        """A stage's events: as counted where they depend on the data, and otherwise as declared."""
        declared = stage.operator.activity(stage.live)
        return {event: n * self.periods for event, n in declared.items()} | self.counted[stage.name]

    def add_buffers(self, counts: Iterable[Sequence[int]]) -> None:
        """Adds each buffer's peak, reads and writes in one call."""
        for buffer, (peak, reads, writes) in zip(self.plan.buffers, counts, strict=True):
            self.peaks[buffer.name] = max(int(peak), self.peaks.get(buffer.name, 0))
            self.reads[buffer.name] += int(reads)
            self.writes[buffer.name] += int(writes)


@dataclass(kw_only=True, eq=False)
class Backend:
    """Plans each graph once, and runs it. This one computes values alone, with the kernels.

    A host function calls `plan`, `run`, `stream`, `reset` and `host_steps`; the others are for
    the simulators. `split` and `resolution` stand in for sources that are still on `auto`. With a
    `clock`, in Hz, a simulator sends packets at their recorded times. `memory` places the
    ports' beats in DRAM.
    """

    name: ClassVar[str] = "kernel"
    # Whether it follows the hardware cycle by cycle, and counts its activity for the energy.
    simulates: ClassVar[bool] = False
    # What the report says of its cycles and its buffers' peaks.
    basis: ClassVar[str] = "modelled"

    planner: Callable[[Graph], Plan] = schedule
    split: str = AUTO
    resolution: float | str = AUTO
    clock: float | None = None
    progress: Progress | None = None
    memory: Placement = field(default_factory=lambda: Placement(_usual_dram()))

    def __post_init__(self) -> None:
        self.tallies: dict[Graph, Tally] = {}
        self.host_steps = HostSteps()
        self.mismatches: int | None = None
        self.seconds: dict[str, float] = {}
        self._progress: Progress = self.progress or (lambda task, done, total: None)

    def plan(self, graph: Graph, frames: Sequence[Frame] = ()) -> Plan:
        """Plans a graph on the first call, whose `frames` settle its `auto` settings."""
        if isinstance(frames, PointCloud | Placed | Mapping):
            raise InputError("frames must be a list. Give [frame], or list(cloud.frames()).")
        if graph not in self.tallies:
            clouds = Lazy(frames, lambda frame: all_points(graph, frame))
            resolved = graph.resolved(clouds, self.split, self.resolution)
            with self.timed("plan"):
                self.tallies[graph] = Tally(self.planner(resolved))
        return self.tallies[graph].plan

    def run(
        self,
        graph: Graph,
        frames: Sequence[AnyFrame],
        parameters: ParameterValues | Callable[[AnyFrame], ParameterValues] | None = None,
    ) -> list[Arrays]:
        """Each frame's outputs. `parameters` is a mapping, or a function from a frame to one."""
        return list(self.stream(graph, frames, parameters))

    def stream(
        self,
        graph: Graph,
        frames: Sequence[AnyFrame],
        parameters: ParameterValues | Callable[[AnyFrame], ParameterValues] | None = None,
    ) -> Iterator[FrameArrays]:
        """As `run`, holding one frame at a time. The frames go in back to back.

        Its cycles are counted and checked at its end, so take every frame.
        """
        plan = self.plan(graph, frames)
        tally, periods = self.tallies[graph], 0
        if self.simulates and plan.latency > MOST_LATENCY:
            raise InputError(
                f"one period takes {plan.latency:,} cycles to pass, and a simulation's limit is "
                f"{MOST_LATENCY:,}. Use a smaller chunk or deadline, or more units."
            )

        check_fill(plan.graph, frames)

        def encoded(frame: AnyFrame, is_new: bool | None = None) -> Encoded:
            values = parameters(frame) if callable(parameters) else parameters
            if is_new is not None:
                return encode(plan.graph, frame, {**(values or {}), NEXT: is_new})
            tally.coarse_step = tally.coarse_step or coarse_step_warning(plan.graph, frame)
            return encode(plan.graph, frame, values)

        given: Sequence[Encoded] = Lazy(frames, encoded)
        if plan.graph.replay_source:
            given = Lazy([*zip(frames, tally.take(frames), strict=True)], lambda p: encoded(*p))
        for frame, outputs in self.simulate(tally, given):
            periods += frame.periods
            self.host_steps.add_frame(frame)
            for stage in plan.graph.outputs:
                if isinstance(stage.operator, OverflowOutput):
                    tally.overflow[stage.operator.name] += int(outputs[stage.name][LOST].sum())
            arrays = arrays_of(frame, outputs)
            arrays.handed = handed_over(plan.graph, outputs, tally.frames)
            tally.frames += 1
            yield arrays
        tally.periods += periods
        tally.predicted += plan.cycles(periods)

    def reset(self) -> None:
        """Resets every graph, which empties what it has kept from earlier frames."""
        for tally in self.tallies.values():
            tally.state, tally.replayed = {}, None

    def close(self) -> None:
        """Ends any simulation that waits for a further call."""

    def simulate(
        self, tally: Tally, frames: Sequence[Encoded]
    ) -> Iterator[tuple[Encoded, dict[str, Tokens]]]:
        """Each frame with its outputs' tokens; adds what it observes to `tally`."""
        for frame in frames:
            yield frame, all_sent(frame.graph, self.evaluate(tally, frame)[0])

    def evaluate(
        self, tally: Tally, frame: Encoded
    ) -> tuple[dict[str, Tokens], dict[str, Counted]]:
        """The kernels' outputs, and what they counted, which is added to `tally`."""
        graph = tally.plan.graph
        counted: dict[str, Counted] = {}
        with self.timed("simulate"):
            outputs = evaluate(
                graph, frame.tokens, counted, for_energy=self.simulates, state=tally.state
            )
        tally.add_holds(counted, frame.periods)
        for name, work in counted.items():
            tally.counted[name].update({event: int(n) for event, n in work.activity.items()})
        beats = {stage: frame.beats(stage) for stage in graph.sources}
        beats |= {s: len(sent(s, outputs[s.name])) // s.operator.type.lanes for s in graph.outputs}
        moved = {s: count * port_of(s).beat_bytes for s, count in beats.items() if in_memory(s)}
        for stage, size in moved.items():
            accesses = self.memory.dram.stream(8 * size, written=stage in graph.outputs)
            tally.counted[stage.name].update(accesses.events())
            if tally.plan.port_buffer(stage.name).depth:
                tally.counted[stage.name].update(port_reads=beats[stage], port_writes=beats[stage])
        self.memory.add_frame(tally.plan, frame.periods, moved)
        return outputs, counted

    def designs(self) -> list[Rtl]:
        """The Verilog that it simulated, if any."""
        return []

    @contextmanager
    def timed(self, task: str) -> Iterator[None]:
        """Adds to `task`'s seconds; those in which numba compiles or loads go to "compile"."""
        compiling: list[float] = []
        start = time.perf_counter()
        try:
            with install_timer("numba:compiler_lock", compiling.append):
                yield
        finally:
            spent = {task: time.perf_counter() - start - sum(compiling)}
            for name, seconds in [*spent.items(), *(("compile", each) for each in compiling)]:
                self.seconds[name] = self.seconds.get(name, 0.0) + seconds
