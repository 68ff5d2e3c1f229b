"""The cycle-level backend: values from the kernels, and timing from a model of the hardware."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from streamgrid.cloud.lidar.sequencing import Count
from streamgrid.cloud.lidar.turns import Recording
from streamgrid.dataflow.graph import Stage, is_compact
from streamgrid.dataflow.operators.hand_over import REPLAY_CYCLES
from streamgrid.dataflow.operators.output import Output
from streamgrid.dataflow.types import Tokens
from streamgrid.driver.beats import all_sent, in_memory, port_of
from streamgrid.driver.encoding import Encoded
from streamgrid.sim.arrival import overrunning, recording_behind
from streamgrid.sim.backend import Backend, Tally
from streamgrid.sim.cycle.boundary import run_boundary
from streamgrid.sim.cycle.core import move_tokens
from streamgrid.sim.cycle.trace import Trace
from streamgrid.sim.dram.timing import Controller, Stream, controller, no_controller
from streamgrid.sim.stalls import Stalls


@dataclass(kw_only=True, eq=False)
class CycleBackend(Backend):
    """Needs no Verilator. `bandwidth` is the bytes a cycle that DRAM gives all ports together.
    With `dram_mhz`, the design's clock, they also wait for its banks and rows.

    A stage whose work depends on the data stalls the whole design when it overruns.
    """

    name = "cycle"
    simulates = True

    stalls: Stalls = Stalls()
    bandwidth: float | None = None
    dram_mhz: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.trace = Trace()

    def simulate(
        self, tally: Tally, frames: Sequence[Encoded]
    ) -> Iterator[tuple[Encoded, dict[str, Tokens]]]:
        plan, periods = tally.plan, list[int]()
        beats: dict[str, list[int]] = defaultdict(list)
        overruns: dict[str, list[np.ndarray]] = defaultdict(list)
        valid: dict[str, list[np.ndarray]] = defaultdict(list)
        recording = self._received(tally, frames)
        for number, given in enumerate(frames):
            frame = given.received_as(recording)
            self._progress("simulating", number, len(frames))
            outputs, counted = self.evaluate(tally, frame)
            periods.append(frame.periods)
            for source in plan.graph.sources:
                beats[source.name].append(frame.beats(source))
            for name, work in counted.items():
                if work.held is not None:
                    overruns[name].append(work.held)
                elif work.cycles is not None:
                    planned = plan.graph.stages[name].operator.busy_cycles()
                    overruns[name].append(np.maximum(work.cycles - planned, 0))
            for output in filter(is_compact, plan.graph.outputs):
                valid[output.name].append(np.packbits(outputs[output.name].valid))
            yield frame, all_sent(plan.graph, outputs)
        if not periods:
            return
        with self.timed("simulate"):
            extra = {name: np.concatenate(each) for name, each in overruns.items()}
            boundary = run_boundary(
                plan, beats, periods, extra, valid, self.stalls, self.bandwidth, self._controller
            )
            buffers = move_tokens(plan, boundary.enabled)
        tally.add_buffers(zip(buffers.peaks, buffers.reads, buffers.writes, strict=True))
        tally.simulated += boundary.cycles + (REPLAY_CYCLES if plan.graph.replay_source else 0)
        tally.stalls.update(boundary.stalls)
        self.trace.add(plan, boundary, buffers)

    def _controller(self, beats: Mapping[Stage, int]) -> Controller:
        if self.dram_mhz is None:
            return no_controller()
        streams = [
            Stream(self.memory.bank_of(s), port_of(s).beat_bytes, n, isinstance(s.operator, Output))
            if in_memory(s)
            else Stream()
            for s, n in beats.items()
        ]
        return controller(self.memory.dram, self.dram_mhz, streams)

    def _received(self, tally: Tally, frames: Sequence[Encoded]) -> Recording | None:
        """The packets behind `frames` as the design takes them, whose counts go to `tally`."""
        plan, source = tally.plan, tally.plan.graph.packet_source
        recording = recording_behind(frames) if source else None
        if source is None or recording is None:
            return None
        if self.clock and (lost := overrunning(source, recording, plan.period, self.clock)):
            recording = recording.without(lost)
        tally.packets.update({count.value: recording.counts[count] for count in Count})
        return recording
