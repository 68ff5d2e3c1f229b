"""One pass over a recording's packets, which keeps only what is needed to find each turn."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Set
from dataclasses import dataclass
from itertools import islice

import numpy as np

from streamgrid.cloud.lidar.sensor import Lidar
from streamgrid.cloud.lidar.sequencing import (
    Count,
    Placer,
    Sequencer,
    Stamps,
    Taken,
    angles_of,
    columns_at,
    stamps_of,
)

# When a packet arrived, in nanoseconds, and its UDP payload.
Datagram = tuple[int, bytes]
SHORT, FOREIGN = -2, -1
_BATCH = 256


@dataclass(frozen=True, eq=False)
class Arrivals:
    """For each packet: when it came, its stamp or else `SHORT` or `FOREIGN`, and its angles."""

    times: np.ndarray
    stamps: np.ndarray
    angles: np.ndarray

    @classmethod
    def of(cls, lidar: Lidar, datagrams: Iterable[Datagram]) -> Arrivals:
        layout, rest, parts = lidar.layout, iter(datagrams), []
        while batch := list(islice(rest, _BATCH)):
            sizes = np.array([len(payload) for _, payload in batch])
            packets = as_rows(layout.size, [payload for _, payload in batch])
            ours = (sizes == layout.size) & layout.is_signed(packets)
            others = np.where(sizes < layout.size, SHORT, FOREIGN)
            stamps = np.where(ours, stamps_of(lidar, packets), others)
            angles = np.where(ours[:, None], angles_of(lidar, packets), -1).astype(np.int32)
            parts.append((np.array([time for time, _ in batch], np.int64), stamps, angles))
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def first(self, count: int) -> Arrivals:
        return Arrivals(self.times[:count], self.stamps[:count], self.angles[:count])


def as_rows(size: int, payloads: list[bytes]) -> np.ndarray:
    """Payloads cut or padded to `size` bytes."""
    joined = b"".join(payload[:size].ljust(size, b"\0") for payload in payloads)
    return np.frombuffer(joined, np.uint8).reshape(-1, size)


@dataclass(frozen=True, eq=False)
class PacketPlaces:
    """The packets of these `numbers`, and the place of each of their columns, or -1."""

    numbers: np.ndarray
    places: np.ndarray

    @property
    def first_places(self) -> np.ndarray:
        return self.places.view(np.uint32).min(axis=1)

    @property
    def end(self) -> int:
        return int(self.places.max(initial=-1)) + 1


def received(
    lidar: Lidar, arrivals: Arrivals, overrun: Set[int] = frozenset()
) -> tuple[PacketPlaces, Counter[Count]]:
    """What a design makes of the packets, if those in `overrun` find its FIFO full."""
    sequencer, taken = Sequencer(lidar), list[Taken]()
    for number, stamp in enumerate(arrivals.stamps.tolist()):
        if stamp < 0:
            sequencer.counts[Count.SHORT if stamp == SHORT else Count.FOREIGN] += 1
        elif number in overrun:
            sequencer.counts[Count.OVERRUN] += 1
        else:
            taken += sequencer.offer(number, stamp)
    taken += sequencer.flush()
    placer, places = Placer(lidar), np.empty((len(taken), lidar.layout.columns), np.int32)
    for row, packet in zip(places, taken, strict=True):
        wanted = columns_at(lidar, arrivals.angles[packet.number])
        row[:] = placer.place(wanted.tolist(), packet.outage)
    return PacketPlaces(
        np.array([packet.number for packet in taken], int), places
    ), sequencer.counts


def with_strays(lidar: Lidar, arrivals: Arrivals, placed: PacketPlaces) -> tuple[PacketPlaces, int]:
    """With the packets that came out of order, which only a host can wait for.

    Also gives the number of those that found no place.
    """
    stamps, columns = Stamps.of(lidar), lidar.columns
    good = np.flatnonzero(arrivals.stamps >= 0)
    half = 2 ** (stamps.bits - 1)
    ages = np.zeros(len(arrivals.stamps), np.int64)
    ages[good[1:]] = np.cumsum((np.diff(arrivals.stamps[good]) + half) % (2 * half) - half)
    firsts = good[np.unique(ages[good], return_index=True)[1]]
    strays = firsts[~np.isin(ages[firsts], ages[placed.numbers])]
    if len(strays) == 0:
        return placed, 0
    taken = np.zeros(-(-placed.end // columns) * columns, bool)
    taken[placed.places[placed.places >= 0]] = True
    places, homeless = np.full((len(strays), lidar.layout.columns), -1, np.int32), 0
    for row, stray in zip(places, strays, strict=True):
        nearest = np.abs(ages[placed.numbers] - ages[stray]).argmin()
        turns = (ages[stray] - ages[placed.numbers[nearest]]) / stamps.turn
        guess = placed.places[nearest].max() + round(turns * columns)
        wanted = columns_at(lidar, arrivals.angles[stray])
        for i in np.flatnonzero(wanted >= 0):
            own = guess + (wanted[i] - guess + columns // 2) % columns - columns // 2
            near = sorted(range(own - lidar.lag, own + lidar.lag + 1), key=lambda p: abs(p - own))
            row[i] = next((p for p in near if 0 <= p < len(taken) and not taken[p]), -1)
            taken[row[i]] |= row[i] >= 0
        homeless += bool(((wanted >= 0) & (row < 0)).any())
    joined = np.append(placed.numbers, strays), np.concatenate([placed.places, places])
    return PacketPlaces(*joined), homeless
