"""The cycle-level backend: values from the kernels, and timing from a model of the hardware."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Unpack

import numpy as np

from streamgrid.checks import positive
from streamgrid.dataflow.types import Tokens
from streamgrid.driver.encoding import Encoded
from streamgrid.sim.backend import Backend, Options, Tally
from streamgrid.sim.cycle.boundary import run_boundary
from streamgrid.sim.cycle.core import move_tokens
from streamgrid.sim.cycle.trace import Trace
from streamgrid.sim.stalls import Stalls


class CycleBackend(Backend):
    """Needs no Verilator. `bandwidth` is the bytes a cycle that DRAM gives all ports together.

    A stage whose work depends on the data stalls the whole design when it overruns.
    """

    name = "cycle"
    simulates = True

    def __init__(
        self,
        *,
        stalls: Stalls | None = None,
        bandwidth: float | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(**options)
        self.stalls = stalls or Stalls()
        self.bandwidth = None if bandwidth is None else positive("--bandwidth", bandwidth)
        self.trace = Trace()

    def simulate(
        self, tally: Tally, frames: Sequence[Encoded]
    ) -> Iterator[tuple[Encoded, dict[str, Tokens]]]:
        plan, periods = tally.plan, list[int]()
        beats: dict[str, list[int]] = defaultdict(list)
        overruns: dict[str, list[np.ndarray]] = defaultdict(list)
        for number, frame in enumerate(frames):
            self._progress("simulating", number, len(frames))
            outputs, counted = self.evaluate(tally, frame)
            periods.append(frame.periods)
            for source in plan.graph.sources:
                beats[source.name].append(frame.beats(source))
            for name, work in counted.items():
                if work.cycles is not None:
                    planned = plan.graph.stages[name].operator.busy_cycles()
                    overruns[name].append(np.maximum(work.cycles - planned, 0))
            yield frame, outputs
        if not periods:
            return
        with self.timed("simulate"):
            extra = {name: np.concatenate(each) for name, each in overruns.items()}
            boundary = run_boundary(plan, beats, periods, extra, self.stalls, self.bandwidth)
            buffers = move_tokens(plan, boundary.enabled)
        tally.add_buffers(zip(buffers.peaks, buffers.reads, buffers.writes, strict=True))
        tally.simulated += boundary.cycles
        tally.stalls.update(boundary.stalls)
        self.trace.add(plan, boundary, buffers)
