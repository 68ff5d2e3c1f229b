"""A sensor's packets as frames, one for each turn."""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import overload

import numpy as np

from streamgrid.cloud.lidar.arrivals import (
    Arrivals,
    Datagram,
    PacketPlaces,
    as_rows,
    received,
    with_strays,
)
from streamgrid.cloud.lidar.layout import Bits, Part
from streamgrid.cloud.lidar.sensor import Lidar
from streamgrid.cloud.pointcloud import PointCloud


@dataclass(frozen=True)
class RawTurn:
    """A turn's numbers as the packets give them, by column and row. A range of 0 is no return.

    A column that no packet gave has an angle of 0, and a time of NaN.
    """

    ranges: np.ndarray
    intensities: np.ndarray
    angles: np.ndarray
    times: np.ndarray


class Turn(PointCloud):
    """Turn `number` of a `recording`: a row for each pixel, column by column as they were fired."""

    def __init__(self, recording: Recording, number: int) -> None:
        self.recording, self.number, self.lidar = recording, number, recording.lidar
        lidar, raw = recording.lidar, recording.raw(number, recording.on_host[0])
        layout = lidar.layout
        ring = np.arange(lidar.rows) // layout.returns
        origins, directions = lidar.unit.rays(ring, raw.angles[:, None] / layout.angle_steps)
        ranges = np.where(raw.ranges > 0, raw.ranges * layout.range_unit, np.nan)
        points = (origins + directions * ranges[..., None]).astype(np.float32)
        intensity = np.min_scalar_type(2 ** max(field.bits for field in layout.intensities) - 1)
        attributes = {
            "ring": np.tile(ring.astype(np.uint16), lidar.columns),
            "column": np.repeat(np.arange(lidar.columns, dtype=np.uint16), lidar.rows),
            "time": (raw.times[:, None] + lidar.unit.delay[ring]).ravel(),
            "intensity": raw.intensities.astype(intensity).ravel(),
        }
        super().__init__(points.reshape(-1, 3), attributes=attributes)


class Recording(Sequence[PointCloud]):
    """The turns in `datagrams`, each decoded on access. `overrun` packets never reach the chip."""

    def __init__(
        self,
        lidar: Lidar,
        datagrams: Sequence[Datagram],
        arrivals: Arrivals | None = None,
        overrun: Set[int] = frozenset(),
    ) -> None:
        self.datagrams, self.arrivals = datagrams, arrivals or Arrivals.of(lidar, datagrams)
        self.overrun = overrun
        self.on_chip, self.counts = received(lidar, self.arrivals, overrun)
        self.lidar = replace(lidar, unit=replace(lidar.unit, wobble=self._wobble(lidar)))
        self._at_speeds = {lidar.turn_seconds: self}

    def at_speed(self, turn_seconds: float) -> Recording:
        """As a receiver takes it that was built for turns of another length."""
        if turn_seconds not in self._at_speeds:
            lidar = replace(self.lidar, turn_seconds=turn_seconds)
            arrivals = Arrivals.of(lidar, self.datagrams).first(len(self.arrivals.times))
            self._at_speeds[turn_seconds] = Recording(lidar, self.datagrams, arrivals, self.overrun)
        return self._at_speeds[turn_seconds]

    def _wobble(self, lidar: Lidar) -> float:
        """Half the spread of the differences between columns' angles and their places."""
        if lidar.numbers_columns:
            return 0.0
        low, high = 0.5, -0.5
        for start in range(0, len(self.on_chip.numbers), 4096):
            places = self.on_chip.places[start : start + 4096]
            angles = self.arrivals.angles[self.on_chip.numbers[start : start + 4096]]
            apart = (angles / lidar.layout.angle_steps - places / lidar.columns + 0.5) % 1 - 0.5
            low, high = min(low, apart[places >= 0].min()), max(high, apart[places >= 0].max())
        return max(high - low, 0) / 2

    @cached_property
    def on_host(self) -> tuple[PacketPlaces, int]:
        """Where `read` puts each packet, and the number that came too far out of order."""
        return with_strays(self.lidar, self.arrivals, self.on_chip)

    def __len__(self) -> int:
        return -(-self.on_chip.end // self.lidar.columns)

    @overload
    def __getitem__(self, index: int) -> Turn: ...
    @overload
    def __getitem__(self, index: slice) -> list[Turn]: ...
    def __getitem__(self, index: int | slice) -> Turn | list[Turn]:
        chosen = range(len(self))[index]
        return Turn(self, chosen) if isinstance(chosen, int) else [Turn(self, n) for n in chosen]

    def first(self, turns: int) -> Recording:
        """Up to the last packet that the first `turns` turns need."""
        count, placed = len(self.arrivals.times), self.on_chip
        if turns < len(self):
            needed = placed.first_places < turns * self.lidar.columns
            count = int(placed.numbers[needed].max()) + 1
        return Recording(self.lidar, self.datagrams, self.arrivals.first(count))

    def without(self, overrun: Set[int]) -> Recording:
        return Recording(self.lidar, self.datagrams, self.arrivals, overrun)

    def raw(self, number: int, placed: PacketPlaces) -> RawTurn:
        """Turn `number`, from the packets that `placed` puts in it."""
        lidar, layout, start = self.lidar, self.lidar.layout, number * self.lidar.columns
        inside = (placed.places >= start) & (placed.places < start + lidar.columns)
        used = np.flatnonzero(inside.any(axis=1))
        inside, numbers = inside[used], placed.numbers[used]
        columns = placed.places[used][inside] - start
        packets = as_rows(layout.size, [self.datagrams[n][1] for n in numbers.tolist()])
        words = layout.column_words()[:, None] + layout.row_words(lidar.lasers)

        def image(fields: tuple[Bits, ...]) -> np.ndarray:
            values = np.stack([layout.read(packets, field) for field in fields], -1)
            whole = np.zeros((lidar.columns, lidar.rows), np.int64)
            whole[columns] = values.reshape(len(packets), layout.pixels)[:, words][inside]
            return whole

        ranges = image(layout.ranges)
        if layout.paired:
            ranges[:, 1::2] *= ranges[:, 1::2] != ranges[:, ::2]
        angles, times = np.zeros(lidar.columns, np.int64), np.full(lidar.columns, np.nan)
        angles[columns] = self.arrivals.angles[numbers][inside]
        stamped = layout.by_block(packets, layout.time)[:, layout.column_blocks] * layout.time_unit
        later = np.arange(layout.columns) % (
            layout.columns if layout.time.part is Part.PACKET else layout.firings
        )
        times[columns] = (stamped + later * lidar.column_seconds)[inside]
        return RawTurn(ranges, image(layout.intensities), angles, times)
