"""Operators on a spinning sensor's image, which streams column by column."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import replace

from streamgrid.cloud.lidar.sensor import Lidar
from streamgrid.dataflow.operator import Memory, Operator, Read, Schedule
from streamgrid.dataflow.stream import Stream
from streamgrid.dataflow.timing import Timing
from streamgrid.dataflow.types import Field

ROW, COLUMN, DELAY = "row", "column", "delay"
# The memories of an image's operators are read and written in turn, within a pixel's cycles.
LEAST_PIXEL_CYCLES = 4


class OnPixels(Operator):
    """Takes the `tokens` of `lidar`'s image at a steady pace, one pixel at a time."""

    def __init__(self, name: str, tokens: Stream, lidar: Lidar, **others: Stream) -> None:
        super().__init__(name, tokens=tokens, **others)
        self.lidar = lidar

    def busy_cycles(self) -> int:
        return self.lidar.pixels * LEAST_PIXEL_CYCLES

    def period_divisor(self) -> int:
        return self.lidar.pixels

    def pace(self, period: int) -> Timing:
        return Timing.even(period, self.lidar.pixels)


class Places(OnPixels):
    """Adds each pixel's `row` and `column` to its fields, from counters. Latency 1."""

    def __init__(self, tokens: Stream, lidar: Lidar, name: str) -> None:
        super().__init__(name, tokens, lidar)
        places = {ROW: Field(0, lidar.rows - 1), COLUMN: Field(0, lidar.columns - 1)}
        self.type = replace(tokens.type, fields={**tokens.type.fields, **places}, lanes=1)

    def needs(self, live: Set[str]) -> Mapping[str, Set[str]]:
        return {"tokens": live - {ROW, COLUMN}}

    def schedule(self, period: int, arriving: Mapping[str, Timing]) -> Schedule:
        reads = self.pace(period)
        return Schedule({"tokens": Read.in_order("tokens", reads)}, reads.delayed(1))


class Destagger(OnPixels):
    """Delays each row by its own `delay` in columns, around the seam of the turn.

    The image that leaves starts `lidar.stagger` columns into the turn, where every row has begun.
    The pixels before that are kept for its end. Latency is those columns, and 4 cycles.
    """

    def __init__(self, tokens: Stream, lidar: Lidar, name: str) -> None:
        super().__init__(name, tokens, lidar)
        self.type = tokens.type.only(set(tokens.names) - {DELAY})

    def needs(self, live: Set[str]) -> Mapping[str, Set[str]]:
        return {"tokens": {*live, DELAY}}

    def schedule(self, period: int, arriving: Mapping[str, Timing]) -> Schedule:
        reads = self.pace(period)
        wait = reads.at(self.lidar.stagger * self.lidar.rows) + 4
        return Schedule({"tokens": Read.in_order("tokens", reads)}, reads.delayed(wait))

    def memories(self, live: Set[str]) -> list[Memory]:
        lidar, width = self.lidar, sum(self.type.fields[name].bits for name in live)
        room = lidar.delay_room
        return [
            Memory(room + 1, width, lidar.pixels, lidar.pixels),
            Memory(room, width, room, room),
        ]
