"""Which packets a design takes, and where their columns go. This is the receiver's kernel.

Nothing here depends on when a packet arrives, only on the order of arrival.
"""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from streamgrid.cloud.lidar.sensor import PLACE_FRACTION, Lidar

# A packet that follows another by at most this many is evidence that neither is a stray.
_NEAR_PACKETS = 4


class Count(StrEnum):
    """The receiver's counters. Each packet that comes is in exactly one, and `LOST` ones do not."""

    ACCEPTED = "accepted"
    LOST = "lost"
    REPEATED = "repeated"
    REORDERED = "reordered"
    SHORT = "short"
    FOREIGN = "foreign"
    OVERRUN = "overrun"


@dataclass(frozen=True)
class Stamps:
    """How a packet's stamp grows, modulo `2**bits`: by `step` a packet, and by `turn` a turn.

    A stamp is a packet's time, or its turn and column without their lowest `shift` bits.
    """

    bits: int
    step: int
    turn: int
    blind: int
    shift: int = 0

    @classmethod
    def of(cls, lidar: Lidar) -> Stamps:
        layout = lidar.layout
        if layout.turn is None:
            times = (lidar.packet_seconds, lidar.turn_seconds)
            step, turn = (max(round(seconds / layout.time_unit), 1) for seconds in times)
            return cls(min(layout.time.bits, 40), step, turn, lidar.blind)
        size = math.gcd(layout.columns, lidar.columns)
        turn = lidar.columns // size
        bits = layout.turn.bits + turn.bit_length() - 1
        return cls(bits, layout.columns // size, turn, lidar.blind, size.bit_length() - 1)

    @property
    def in_step(self) -> int:
        """The most by which a packet follows the one before it."""
        return (3 * self.step - 1) // 2

    @property
    def near(self) -> int:
        return (_NEAR_PACKETS + self.blind) * self.step

    def since(self, earlier: int, later: int) -> int:
        return (later - earlier) % 2**self.bits

    def lost(self, since: int) -> int:
        """The packets between two that are `since` apart, up to a turn's, but for blind ones."""
        between = max((min(since, self.turn) + self.step // 2) // self.step - 1, 0)
        return between - self.blind if between >= self.blind else between


def stamps_of(lidar: Lidar, packets: np.ndarray) -> np.ndarray:
    """Each packet's stamp, from its last filled block, or -1 if it has none."""
    layout, stamps = lidar.layout, Stamps.of(lidar)
    filled = layout.filled_blocks(packets)
    values = layout.by_block(packets, layout.turn or layout.time)
    if layout.turn is not None:
        values = values * lidar.columns + layout.read(packets, layout.angle) >> stamps.shift
    last = layout.blocks - 1 - filled[:, ::-1].argmax(axis=1)
    return np.where(filled.any(axis=1), values[np.arange(len(packets)), last] % 2**stamps.bits, -1)


def angles_of(lidar: Lidar, packets: np.ndarray) -> np.ndarray:
    """The angle of each column of each packet, in steps, or -1 if its block is not filled."""
    layout = lidar.layout
    later = np.arange(layout.columns) % layout.firings * lidar.firing_steps
    angles = (
        layout.read(packets, layout.angle)[:, layout.column_blocks] + later
    ) % layout.angle_steps
    return np.where(layout.filled_blocks(packets)[:, layout.column_blocks], angles, -1)


def columns_at(lidar: Lidar, angles: np.ndarray) -> np.ndarray:
    """The columns to which `angles` belong; -1 stays -1."""
    return angles.astype(np.int64) * lidar.place_factor >> PLACE_FRACTION


@dataclass(frozen=True)
class Taken:
    """The packet of this `number` is accepted. After an `outage` of a turn it starts a new one."""

    number: int
    outage: bool = False


class Sequencer:
    """Takes a packet that follows the last one, and drops one that is older.

    A packet that jumps ahead may follow a loss, or may have come early. It is `held` until the
    next packet shows which, so that one stray packet cannot make a design skip good ones.
    """

    def __init__(self, lidar: Lidar) -> None:
        self.counts: Counter[Count] = Counter()
        self.held: tuple[int, int] | None = None
        self._stamps = Stamps.of(lidar)
        self._last: int | None = None

    def offer(self, number: int, stamp: int) -> list[Taken]:
        """The packets that are accepted now that this one has come."""
        stamps, last, held = self._stamps, self._last, self.held
        if stamp == last or (held and stamp == held[1]):
            self.counts[Count.REPEATED] += 1
            return []
        if last is not None and stamps.since(stamp, last) < stamps.turn:
            self.counts[Count.REORDERED] += 1
            return []
        taken = []
        if held:
            confirms = stamps.since(held[1], stamp) <= stamps.near
            if last is not None:
                jump = stamps.since(last, held[1])
                confirms = stamps.since(last, stamp) > jump and (confirms or jump <= stamps.near)
            if confirms:
                taken = self.flush()
            else:
                self.counts[Count.REORDERED] += 1
        self.held = number, stamp
        if self._last is not None and stamps.since(self._last, stamp) <= stamps.in_step:
            taken += self.flush()
        return taken

    def flush(self) -> list[Taken]:
        """Accepts the packet that is held, if any."""
        if self.held is None:
            return []
        number, stamp = self.held
        since = 0 if self._last is None else self._stamps.since(self._last, stamp)
        self.counts[Count.ACCEPTED] += 1
        self.counts[Count.LOST] += self._stamps.lost(since)
        self.held, self._last = None, stamp
        return [Taken(number, since >= self._stamps.turn)]


class Placer:
    """Gives the columns of accepted packets their places, counted on through the turns."""

    def __init__(self, lidar: Lidar) -> None:
        self._columns, self._lag = lidar.columns, lidar.lag
        self.next = 0

    def place(self, wanted: list[int], outage: bool) -> list[int]:
        """`wanted` are one packet's columns within a turn. A -1 among them gets no place."""
        if outage:
            self.next += -self.next % self._columns
        places = []
        for column in wanted:
            if column >= 0:
                ahead = (column - self.next) % self._columns
                self.next += 1 + (ahead if ahead < self._columns - self._lag else 0)
            places.append(self.next - 1 if column >= 0 else -1)
        return places
