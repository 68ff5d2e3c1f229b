"""Buffers at the ports, so that bursts of beats do not stall a design on a limited bandwidth."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from streamgrid.dataflow.graph import Stage
from streamgrid.dataflow.schedule.plan import Plan, PortBuffer
from streamgrid.driver.beats import in_memory, port_of
from streamgrid.rtl_templates.ports.boundary import INPUT_QUEUE, OUTPUT_QUEUE, queue_width

# The spare bandwidth is handed out in this many parts.
_PARTS = 64


class _Demand:
    """Those of a port's beats at which its worst backlog may begin or end.

    A backlog is linear in each loop's index, so only the first, the second and the last count.
    Above the mean rate, it spans no more than two periods.
    """

    def __init__(self, plan: Plan, stage: Stage) -> None:
        timing = plan.writes(stage.name)
        self.beats = timing.tokens // timing.lanes
        self._numbers = self._cycles = np.zeros(1)
        for count, stride in ((2, plan.period), *timing.word_loops):
            indices = np.unique([0, 1, count - 1])
            self._numbers = np.add.outer(self._numbers * count, indices).ravel()
            self._cycles = np.add.outer(self._cycles, indices * stride).ravel()
        self.beat_bytes, self.width = port_of(stage).beat_bytes, queue_width(stage)
        self.mean = self.beat_bytes * self.beats / plan.period

    def backlog(self, share: float) -> float:
        """The most beats that wait at once, beyond one, at `share` bytes a cycle."""
        rate = min(share / self.beat_bytes, 1)
        ahead = self._numbers - rate * self._cycles
        return max(float((ahead - np.minimum.accumulate(ahead)).max()) + rate - 1, 0)


def with_port_buffers(plan: Plan, bandwidth: float) -> Plan:
    """Gives each port a share of `bandwidth`, in bytes a cycle, and the buffer that it then needs.

    A port gets its mean demand, and the rest goes where it saves the most bits. If the means alone
    are too much, the design must stall, and the buffers only keep the memory busy.
    """
    ports = [stage for stage in (*plan.graph.sources, *plan.graph.outputs) if in_memory(stage)]
    if sum(port_of(stage).beat_bytes for stage in ports) <= bandwidth:
        return plan
    demands = {stage: _Demand(plan, stage) for stage in ports}
    shares = {stage: demand.mean for stage, demand in demands.items()}
    needed = sum(shares.values())
    part = max(bandwidth - needed, 0) / _PARTS

    def saving(stage: Stage) -> float:
        demand, share = demands[stage], shares[stage]
        return demand.width * (demand.backlog(share) - demand.backlog(share + part))

    savings = {stage: saving(stage) for stage in ports}
    for _ in range(_PARTS):
        best = max(savings, key=savings.__getitem__)
        if savings[best] <= 0:
            break
        shares[best] += part
        savings[best] = saving(best)
    buffers = {}
    for stage, demand in demands.items():
        more = math.ceil(round(demand.backlog(shares[stage]), 6))
        own = OUTPUT_QUEUE if stage in plan.graph.outputs else INPUT_QUEUE
        share = shares[stage] * min(bandwidth / needed, 1)
        buffers[stage.name] = PortBuffer(share, own + more if more else 0, demand.width)
    return replace(plan, port_buffers=buffers)
