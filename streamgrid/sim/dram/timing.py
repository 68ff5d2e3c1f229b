"""When DRAM lets each port move its next beat: DMA engines and an in-order controller."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit

from streamgrid.sim.dram.device import IN_FLIGHT, Dram

# Of `times`, in the design's cycles.
_BURST, _CL, _RCD, _RP, _RAS, _GAP = range(6)
# Of a bank, and of a channel.
_ROW, _OPENED, _LAST_COLUMN = range(3)
_BUS_FREE, _LAST_OPENED = range(2)
# Of a port's engine.
_BANK, _BEAT_BYTES, _ALL_BURSTS, _WRITES, _AHEAD, _ASKED = range(6)


class Controller(NamedTuple):
    """`done` has, in a ring for each port, the cycles in which its latest bursts end."""

    times: np.ndarray
    burst_bytes: int
    page_bursts: int
    banks: np.ndarray
    channels: np.ndarray
    engines: np.ndarray
    done: np.ndarray


class Stream(NamedTuple):
    """A port's traffic in one call. It has no `beat_bytes` if it does not use DRAM."""

    bank: int = 0
    beat_bytes: int = 0
    beats: int = 0
    written: bool = False


def controller(dram: Dram, clock_mhz: float, streams: Sequence[Stream]) -> Controller:
    """All banks closed, and nothing asked for yet."""
    ns = [dram.burst_ns, *(dram.ns[n] for n in ("CL", "RCD", "RP", "RAS")), dram.activation_gap_ns]
    engines = np.zeros((len(streams), _ASKED + 1), np.int64)
    for engine, (bank, size, beats, written) in zip(engines, streams, strict=True):
        ahead = max(IN_FLIGHT, 2 * -(-size // dram.burst_bytes) + 1)
        engine[:_ASKED] = bank, size, -(-size * beats // dram.burst_bytes), written, ahead
    return Controller(
        np.array(ns) * clock_mhz / 1000,
        dram.burst_bytes,
        dram.page_bytes // dram.burst_bytes,
        np.full((dram.channels, dram.banks, _LAST_COLUMN + 1), -np.inf),
        np.full((dram.channels, _LAST_OPENED + 1), -np.inf),
        engines,
        np.zeros((len(streams), engines[:, _AHEAD].max(initial=1))),
    )


def no_controller() -> Controller:
    """For a run that does not wait for DRAM."""
    empty = np.zeros((0, 0))
    return Controller(np.zeros(0), 0, 0, np.zeros((0, 0, 0)), empty, empty.astype(np.int64), empty)


@njit(cache=True)
def _served(state: Controller, port: int, burst: int, now: int) -> float:
    """Books a port's burst, and gives the cycle in which its data has passed."""
    times, number = state.times, burst % len(state.channels)
    channel, bank = state.channels[number], state.banks[number, state.engines[port, _BANK]]
    row = burst // state.page_bursts * len(state.engines) + port
    if bank[_ROW] != row:
        closing = max(now, bank[_LAST_COLUMN], bank[_OPENED] + times[_RAS])
        closed = closing + times[_RP] if bank[_ROW] >= 0 else now
        bank[_ROW], bank[_OPENED] = row, max(closed, channel[_LAST_OPENED] + times[_GAP])
        channel[_LAST_OPENED] = bank[_OPENED]
    data = max(max(now, bank[_OPENED] + times[_RCD]) + times[_CL], channel[_BUS_FREE])
    bank[_LAST_COLUMN], channel[_BUS_FREE] = data - times[_CL], data + times[_BURST]
    return channel[_BUS_FREE]


@njit(cache=True)
def next_beat_at(state: Controller, port: int, beats: int, now: int) -> float:
    """The first cycle in which `port` may move another beat, after so many `beats`.

    An engine reads ahead, and writes a burst once that is full. Its bursts return in order.
    """
    engine, done, size = state.engines[port], state.done[port], state.burst_bytes
    if engine[_BEAT_BYTES] == 0:
        return 0.0
    ahead, passed = engine[_AHEAD], beats * engine[_BEAT_BYTES] // size
    for burst in range(engine[_ASKED], passed if engine[_WRITES] else passed + ahead):
        if burst < engine[_ALL_BURSTS]:
            done[burst % ahead] = max(_served(state, port, burst, now), done[(burst - 1) % ahead])
            engine[_ASKED] += 1
    # For a write, this slot still has the burst that must leave first.
    return done[((beats + 1) * engine[_BEAT_BYTES] - 1) // size % ahead]
