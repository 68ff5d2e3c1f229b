"""When a recording's packets reach a design, and which of them find its FIFO full."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

import numpy as np

from streamgrid.cloud.lidar.sequencing import Placer, Sequencer, columns_at
from streamgrid.cloud.lidar.turns import Recording
from streamgrid.dataflow.operators.packets import PacketSource
from streamgrid.dataflow.schedule.cadence import DEFAULT_CLOCK
from streamgrid.driver.encoding import Encoded
from streamgrid.sim.backend import Tally


def recording_behind(frames: Sequence[Encoded]) -> Recording | None:
    """The packets of `frames`, if those are the first turns of one recording."""
    first, last = (frames[0].turn, frames[-1].turn) if frames else (None, None)
    if first is None or last is None or first.recording is not last.recording:
        return None
    in_turn = (first.number, last.number) == (0, len(frames) - 1)
    return first.recording.first(len(frames)) if in_turn else None


def due_cycles(recording: Recording, period: int, clock: float) -> np.ndarray:
    """The cycle in which each packet begins to arrive, by its recorded time.

    A design that starts in the middle of a turn first passes over the columns that it missed. The
    recording waits for that once, after the two packets that tell the design where it is.
    """
    times, placed = recording.arrivals.times, recording.on_chip
    due = np.maximum.accumulate(np.rint((times - times[0]) * 1e-9 * clock)).astype(np.int64)
    missed = int(placed.first_places[0]) * period // recording.lidar.columns
    return due + missed * (np.arange(len(due)) > placed.numbers[:2].max())


def lateness(tally: Tally, clock: float | None) -> str | None:
    """A warning if pauses or holds, which `overrunning` leaves out, made a design lag."""
    source = tally.plan.graph.packet_source
    if source is None or not tally.periods:
        return None
    hertz = clock or DEFAULT_CLOCK
    took = tally.plan.period + (tally.cycles - tally.scheduled) // tally.periods
    if took <= (allowed := source.longest_period(hertz)):
        return None
    return (
        f"with its pauses a turn took {took:,} cycles, and at {hertz / 1e6:g} MHz it may take "
        f"{allowed:,}, so a real sensor's packets would overrun."
    )


def overrunning(source: PacketSource, recording: Recording, period: int, clock: float) -> set[int]:
    """A model, a packet at a time, of the packets that overrun. No output stalls in it."""
    lidar, arrivals = source.lidar, recording.arrivals
    sequencer, placer, lost = Sequencer(lidar), Placer(lidar), set()
    # The cycles in which the FIFO's packets leave it, but for one that is held.
    leaving: deque[float] = deque()
    wire_free, core_free = 0, 0.0
    for number, due in enumerate(due_cycles(recording, period, clock).tolist()):
        start = max(due, wire_free)
        wire_free = start + lidar.layout.beats
        while leaving and leaving[0] <= start:
            leaving.popleft()
        if arrivals.stamps[number] < 0:
            continue
        if len(leaving) + bool(sequencer.held) >= source.slots:
            lost.add(number)
            continue
        for packet in sequencer.offer(number, int(arrivals.stamps[number])):
            before = placer.next
            placer.place(columns_at(lidar, arrivals.angles[packet.number]).tolist(), packet.outage)
            core_free = max(core_free, wire_free) + (placer.next - before) * period / lidar.columns
            leaving.append(core_free)
    return lost
