"""A spinning LiDAR: what fixes its hardware, and the calibration that only fills its tables."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from streamgrid.checks import positive, whole
from streamgrid.cloud.lidar.calibration import Calibration
from streamgrid.cloud.lidar.layout import PacketLayout
from streamgrid.errors import InputError

MAX_COLUMNS = 16_384
# The fraction bits of the factor that turns an angle into a column.
PLACE_FRACTION = 20
# Divided by the rows, the entries by which a unit's delays may stray from half the stagger. Models
# of fewer beams come in more arrangements.
_SPARE_DELAYS = 2**13
# A design's FIFO allows for packets that come early by this share of their period.
USUAL_JITTER = 0.5


@dataclass(frozen=True, kw_only=True)
class Lidar:
    """A turn is an image of `columns` columns, each with a row for every return of every beam.

    `model` names all that fixes the hardware but for the FIFO, which also bridges `blind` packets
    that each turn lacks, and `burst` packets that come early. `nominal` is the model's geometry and
    `unit` one sensor's, both in the order of the rings; `lasers` are the rings' places in a packet.
    Beams differ in azimuth by at most `stagger` columns. `file` describes a user's own model.
    """

    model: str
    layout: PacketLayout
    columns: int
    turn_seconds: float
    column_seconds: float
    stagger: int
    blind: int = 0
    burst: int = 0
    lasers: np.ndarray = field(compare=False, repr=False)
    nominal: Calibration = field(compare=False, repr=False)
    unit: Calibration = field(compare=False, repr=False)
    file: Path | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        layout = self.layout
        whole("columns", self.columns, 2 * layout.columns, MAX_COLUMNS)
        whole("the stagger in columns", self.stagger, 0, self.columns // 4)
        whole("blind", self.blind, 0, self.columns // layout.columns)
        whole("burst", self.burst, 0, 256)
        positive("the time of a column", self.column_seconds)
        if len(self.unit) != layout.beams:
            raise InputError(
                f"the calibration has {len(self.unit)} beams, and {self.model} has {layout.beams}."
            )
        if self.numbers_columns and (self.columns.bit_count(), layout.firings) != (1, 1):
            raise InputError("with a turn's number, angle_steps is a power of two, and firings 1.")

    @property
    def name(self) -> str:
        """What `--set lidar=` takes to give this hardware."""
        options = {"blind": self.blind, "burst": self.burst}
        model = str(self.file.with_name(self.model)) if self.file else self.model
        return ":".join([model, *(f"{key}={n}" for key, n in options.items() if n)])

    def __str__(self) -> str:
        return self.name

    def has_packets_of(self, other: Lidar) -> bool:
        """Whether a design for this sensor can take the packets of `other`."""
        return (self.layout, self.columns) == (other.layout, other.columns)

    @property
    def rows(self) -> int:
        return self.layout.beams * self.layout.returns

    @property
    def pixels(self) -> int:
        return self.columns * self.rows

    @property
    def packet_seconds(self) -> float:
        return self.layout.columns * self.column_seconds

    @property
    def numbers_columns(self) -> bool:
        """Whether a packet gives its columns' numbers. Otherwise their angles place them."""
        return self.layout.turn is not None

    @property
    def firing_steps(self) -> int:
        """The steps of angle from one firing of a block to the next."""
        return round(self.layout.angle_steps * self.column_seconds / self.turn_seconds)

    @property
    def place_factor(self) -> int:
        return (self.columns << PLACE_FRACTION) // self.layout.angle_steps

    @property
    def lag(self) -> int:
        """A column whose place passed this few columns ago takes the next free one."""
        return 0 if self.numbers_columns else 8

    @property
    def longest_range(self) -> float:
        return 2 ** max(field.bits for field in self.layout.ranges) * self.layout.range_unit

    @property
    def delay_room(self) -> int:
        """The most that the delays of all rows may add up to, and the most that they leave."""
        whole_stagger = self.stagger * self.rows
        return min(whole_stagger, whole_stagger // 2 + _SPARE_DELAYS // self.rows)

    @cached_property
    def delays(self) -> np.ndarray:
        """Each row's delay in columns, which lines the beams up as well as `delay_room` allows."""
        azimuth = self.unit.azimuth
        apart = ((azimuth - azimuth[0] + 0.5) % 1 - 0.5) * self.columns
        apart = np.repeat(apart - (apart.min() + apart.max()) / 2, self.layout.returns)
        for shift in sorted(np.arange(-2 * self.stagger, 2 * self.stagger + 1) / 2, key=abs):
            delays = np.rint(apart + self.stagger / 2 + shift).clip(0, self.stagger).astype(int)
            if max(delays.sum(), (self.stagger - delays).sum()) <= self.delay_room:
                return delays
        return np.full(self.rows, self.stagger // 2) + np.arange(self.rows) % 2 * (self.stagger % 2)

    def streamed_rows(self) -> np.ndarray:
        """For each pixel of the lined-up image, as it streams, its row among a turn's points."""
        column = np.arange(self.columns)[:, None] + self.stagger - self.delays
        return (column % self.columns * self.rows + np.arange(self.rows)).ravel()
