"""Moves tokens through a plan's buffers, cycle by cycle, for as long as the design is enabled."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numba import njit

from streamgrid.dataflow.schedule.buffers import Buffer
from streamgrid.dataflow.schedule.plan import Plan
from streamgrid.dataflow.timing import Timing
from streamgrid.errors import CheckError
from streamgrid.sim.cycle.loop_counters import NEXT, counters_of, step
from streamgrid.sim.faults import early_read, overflow

OCCUPANCY_BINS = 1024
# Within a cycle, reads come first and writes last, as in a memory that is read before the edge.
_READ, _FREE, _WRITE, _PASS_ON = range(4)
_NO_FAULT, _OVERFLOW, _EARLY_READ = range(3)


@dataclass(frozen=True)
class BufferHistory:
    """What happened in each buffer.

    `occupancy` is the most tokens held in each `bin_cycles` of the first periods.
    """

    peaks: np.ndarray
    reads: np.ndarray
    writes: np.ndarray
    occupancy: np.ndarray
    bin_cycles: int


class _Events:
    """Rows of (kind, edge, tokens, accesses), each with the timing at which it happens."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.rows: list[tuple[Timing, tuple[int, int, int, int]]] = []
        self.owners: list[int] = []
        self.readers: list[str] = []
        # The tokens of each edge's first window that would lie before the stream begins.
        self.absent: list[int] = []
        for number, buffer in enumerate(plan.buffers):
            self._add(number, buffer)
        self.rows.sort(key=lambda row: row[1][0])

    def _add(self, number: int, buffer: Buffer) -> None:
        plan, write = self._plan, self._plan.writes(buffer.writer)
        segment_end, last_read = 0, None
        for edge, tap in plan.taps(buffer).items():
            row, start, random = len(self.owners), plan.starts[edge.reader], edge.read.random
            self.owners.append(number)
            self.readers.append(edge.reader)
            self.absent.append(random.before * random.block if random else 0)
            frees = (random.done if random else edge.read.last).delayed(start)
            reads = edge.read.accesses.delayed(start)
            ends_segment = tap > segment_end
            reads_memory = ends_segment or not buffer.is_chain
            self.rows += [
                (reads, (_READ, row, random.addresses if random else reads.lanes, reads_memory)),
                (frees, (_FREE, row, random.block if random else frees.lanes, 0)),
                (write, (_WRITE, row, write.lanes, last_read is None)),
            ]
            if ends_segment and last_read is not None and buffer.is_chain:
                passing = write.shifted(write.moved_before(last_read)).delayed(1)
                self.rows.append((passing, (_PASS_ON, row, 0, 1)))
            if ends_segment:
                segment_end, last_read = tap, reads.at(0)


@njit(cache=True)
def _run(
    counters: np.ndarray,
    events: np.ndarray,
    owners: np.ndarray,
    absent: np.ndarray,
    depths: np.ndarray,
    cycles: int,
    bin_cycles: int,
    results: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
) -> tuple[int, int, int]:
    """Fills `results`, and gives the first fault with its edge and cycle."""
    peaks, reads, writes, occupancy = results
    held = np.zeros(len(owners), np.int64)
    due = counters[:, NEXT].copy()
    now, binned = due.min(), 0
    while now < cycles:
        while binned <= min(now // bin_cycles, OCCUPANCY_BINS - 1):
            for edge in range(len(owners)):
                occupancy[binned, owners[edge]] = max(occupancy[binned, owners[edge]], held[edge])
            binned += 1
        for row in range(len(due)):
            if due[row] != now:
                continue
            kind, edge, tokens = events[row, 0], events[row, 1], events[row, 2]
            buffer = owners[edge]
            if kind == _READ:
                reads[buffer] += events[row, 3]
                if held[edge] < tokens - absent[edge]:
                    return _EARLY_READ, edge, now
            elif kind == _FREE and absent[edge]:
                absent[edge] -= tokens
            elif kind == _FREE:
                held[edge] -= tokens
            else:
                writes[buffer] += events[row, 3]
                held[edge] += tokens
                if held[edge] > depths[buffer]:
                    return _OVERFLOW, edge, now
                peaks[buffer] = max(peaks[buffer], held[edge])
                if now < OCCUPANCY_BINS * bin_cycles:
                    occupancy[binned - 1, buffer] = max(occupancy[binned - 1, buffer], held[edge])
            step(counters, row)
            due[row] = counters[row, NEXT]
        now = cycles
        for row in range(len(due)):
            now = min(now, due[row])
    return _NO_FAULT, 0, now


def move_tokens(plan: Plan, cycles: int) -> BufferHistory:
    """Raises `CheckError` if a buffer overflows or is read too early in `cycles` enabled cycles."""
    count, events = len(plan.buffers), _Events(plan)
    bin_cycles = -(-min(cycles, plan.latency + 4 * plan.period) // OCCUPANCY_BINS) or 1
    peaks, reads, writes = np.zeros((3, count), np.int64)
    occupancy = np.zeros((OCCUPANCY_BINS, count), np.int64)
    if count:
        fault, edge, cycle = _run(
            counters_of([timing for timing, _ in events.rows]),
            np.array([event for _, event in events.rows], np.int64),
            np.array(events.owners),
            np.array(events.absent),
            np.array([plan.depths[buffer.name] for buffer in plan.buffers]),
            cycles,
            bin_cycles,
            (peaks, reads, writes, occupancy),
        )
        if fault != _NO_FAULT:
            name = plan.buffers[events.owners[edge]].name
            overflowed = overflow(name, plan.depths[name])
            message = overflowed if fault == _OVERFLOW else early_read(events.readers[edge], name)
            raise CheckError(f"{message}, in cycle {cycle:,} of the schedule.")
    return BufferHistory(peaks, reads, writes, occupancy[: cycles // bin_cycles], bin_cycles)
