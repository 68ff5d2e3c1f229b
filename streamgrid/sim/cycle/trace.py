"""A run as a trace in Chrome's JSON format, which Perfetto opens. A cycle shows as a nanosecond."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from streamgrid.dataflow.schedule.plan import Plan
from streamgrid.sim.cycle.boundary import BoundaryHistory
from streamgrid.sim.cycle.core import BufferHistory

MOST_EVENTS = 100_000
_Detail = str | float | Mapping[str, str | int]


class Trace:
    """A slice for each stage's work in each period, and counters for buffers, stalls and DRAM."""

    def __init__(self) -> None:
        self._events: list[dict[str, _Detail]] = []
        self._processes: dict[Plan, int] = {}
        self._elapsed = 0

    def add(self, plan: Plan, boundary: BoundaryHistory, buffers: BufferHistory) -> None:
        """Appends one call of a graph. Occupancy repeats, so only its first call shows that."""
        starts = boundary.period_starts
        scheduled = np.arange(len(starts)) * plan.period

        def clock(cycles: np.ndarray) -> np.ndarray:
            beyond = np.maximum(cycles - scheduled[-1], 0)
            return (self._elapsed + np.interp(cycles, scheduled, starts) + beyond) / 1000

        if plan not in self._processes:
            self._name_tracks(plan)
            times = clock(np.arange(len(buffers.occupancy)) * buffers.bin_cycles)
            for buffer, held in zip(plan.buffers, buffers.occupancy.T, strict=True):
                self._count(plan, f"tokens in {buffer.name}", times, held)
        self._count(plan, "stalled cycles", clock(scheduled[:-1]), np.diff(starts) - plan.period)
        rates = np.diff(boundary.dram_bytes) / np.maximum(np.diff(starts), 1)
        self._count(plan, "DRAM bytes a cycle", clock(scheduled[:-1]), rates.round(2))
        room = max(MOST_EVENTS - len(self._events), 0) // len(plan.graph.stages)
        periods = np.flatnonzero(boundary.real)[:room]
        for track, (name, stage) in enumerate(plan.graph.stages.items(), 1):
            write, busy = plan.writes(name), stage.operator.busy_cycles()
            begins = periods * plan.period + max(
                min(write.at(0), write.at(write.tokens - 1) + 1 - busy), 0
            )
            for period, begin, end in zip(
                periods, clock(begins), clock(begins + busy), strict=True
            ):
                details = {"ts": round(begin, 3), "dur": round(end - begin, 3), "tid": track}
                self._emit(plan, "X", name, **details, args={"period": int(period)})
        self._elapsed += boundary.cycles

    def _name_tracks(self, plan: Plan) -> None:
        self._processes[plan] = len(self._processes) + 1
        self._emit(plan, "M", "process_name", args={"name": f"graph {len(self._processes) - 1}"})
        for track, name in enumerate(plan.graph.stages, 1):
            self._emit(plan, "M", "thread_name", tid=track, args={"name": name})

    def _count(self, plan: Plan, name: str, times: np.ndarray, values: np.ndarray) -> None:
        changes = np.flatnonzero(np.diff(values, prepend=-1))
        for i in changes[: max(MOST_EVENTS // 2 - len(self._events), 1)]:
            self._emit(plan, "C", name, ts=round(times[i], 3), args={"value": values[i].item()})

    def _emit(self, plan: Plan, phase: str, name: str, **details: _Detail) -> None:
        self._events.append({"ph": phase, "name": name, "pid": self._processes[plan], **details})

    def write(self, path: Path) -> None:
        content = {"traceEvents": self._events, "displayTimeUnit": "ns"}
        path.write_text(json.dumps(content, separators=(",", ":")), encoding="utf-8")
