"""A sensor's packets as a source: its raw pixels, and the stages that turn them into points."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace

import numpy as np

from streamgrid.cloud.approximation import Approximation
from streamgrid.cloud.lidar.calibration import MAX_ORIGIN
from streamgrid.cloud.lidar.layout import Bits
from streamgrid.cloud.lidar.sensor import USUAL_JITTER, Lidar
from streamgrid.dataflow.logic import Logic, counters
from streamgrid.dataflow.operator import Memory
from streamgrid.dataflow.operators.map import Map
from streamgrid.dataflow.operators.pixels import (
    COLUMN,
    DELAY,
    LEAST_PIXEL_CYCLES,
    ROW,
    Destagger,
    Places,
)
from streamgrid.dataflow.operators.source import Source
from streamgrid.dataflow.stream import Computed, Stream
from streamgrid.dataflow.tracing.expressions import Record, table
from streamgrid.dataflow.tracing.functions import cos, sin
from streamgrid.dataflow.tracing.values import Value
from streamgrid.dataflow.types import XYZ, Field, Order, fixed, token_bits
from streamgrid.errors import GraphError

RANGE, INTENSITY, ANGLE, RING = "range", "intensity", "angle", "ring"
# A design may use this share of a turn's time, since motors run fast and clocks slow.
MOST_LOAD = 0.95
# The FIFO bridges this many lost packets in a row, or the sensor's blind sector if that is longer.
_LOST_IN_A_ROW = 2
_ANGLE_FRACTION = 20
# Factors are signed numbers of 18 bits, which one multiplier of an FPGA takes.
_FACTOR_FRACTION = 17
_ORIGIN_FRACTION = 8
# Of the receiver: the registers that a word passes, and the bits of its counts, parser and judge.
_WAITING_WORDS, _RECEIVER_BITS = 8, 550


class PacketSource(Source):
    """Takes UDP payloads, and gives every pixel of every turn, in the order in which they fired.

    A pixel has the sensor's raw range, which is 0 with no return. The FIFO holds `slots` packets.
    """

    is_raw = holds_parameters = True

    def __init__(self, plain: Source, lidar: Lidar, with_intensity: bool) -> None:
        super().__init__(plain.name)
        self.lidar, layout = lidar, lidar.layout
        self.record_fields: dict[str, Sequence[Bits]] = {RANGE: layout.ranges}
        self.record_fields |= {INTENSITY: layout.intensities} if with_intensity else {}
        fields = {n: fixed(max(f.bits for f in each)) for n, each in self.record_fields.items()}
        fields |= {} if self.lidar.numbers_columns else {ANGLE: Field(0, layout.angle_steps - 1)}
        self.type = replace(plain.type, fields=fields, order=Order(self), lanes=1)
        self.slots = 2

    def longest_period(self, clock: float) -> int:
        """The most cycles that a turn may take, at a `clock` in Hz."""
        return math.floor(MOST_LOAD * self.lidar.turn_seconds * clock)

    def size_fifo(self, period: int, clock: float) -> None:
        """A packet after a gap waits for the next one, and then for the gap's empty columns."""
        lidar, layout = self.lidar, self.lidar.layout
        cadence = lidar.packet_seconds * clock
        load = period / (lidar.turn_seconds * clock)
        work = (max(lidar.blind, _LOST_IN_A_ROW) + 1) * load
        waits = 1 + layout.beats / cadence + work + max(lidar.burst, USUAL_JITTER)
        self.slots = math.floor(waits) + 1

    def busy_cycles(self) -> int:
        layout = self.lidar.layout
        return self.lidar.pixels * max(LEAST_PIXEL_CYCLES, -(-layout.beats // layout.pixels))

    def memories(self, live: Set[str]) -> list[Memory]:
        lidar, layout = self.lidar, self.lidar.layout
        width = sum(self.type.fields[name].bits for name in self.record_fields)
        angle = 1 + layout.greatest_angle.bit_length()
        return [
            Memory(self.slots * layout.pixels, width, lidar.pixels, lidar.pixels),
            Memory(self.slots * layout.blocks, angle, lidar.columns, lidar.columns),
        ]

    def activity(self, live: Set[str]) -> Mapping[str, int]:
        """Each beat passes a register and the counters of its place."""
        layout = self.lidar.layout
        beats = self.lidar.columns // layout.columns * layout.beats
        counters = 2 * layout.beats.bit_length()
        return {
            "register_bits": beats * (8 * layout.bus_bytes + counters),
            "add_bits": beats * counters,
        }

    def notes(self) -> Mapping[str, int | str]:
        return {"lidar": self.lidar.model, "fifo_packets": self.slots}

    def built_from(self, live: Set[str]) -> Logic:
        """The receiver. A packet's words wait in registers for the verdict on the last."""
        words = sum(memory.width for memory in self.memories(live))
        registers = 8 * self.lidar.layout.bus_bytes + _WAITING_WORDS * words
        places = counters(*(memory.depth for memory in self.memories(live))) * 3
        return (
            Logic(registers + 2 * token_bits(self.type.fields), control_bits=_RECEIVER_BITS)
            + places
        )


def points_from_packets(plain: Source, lidar: Lidar, attributes: Mapping[str, Field]) -> Stream:
    """A token for each pixel of the lined-up image, which is a valid point if something returned.

    The calibration is in loaded tables, so that one design serves every unit of a model.
    """
    if unknown := attributes.keys() - {INTENSITY, RING, COLUMN}:
        raise GraphError(
            f"packets give the attributes {INTENSITY}, {RING} and {COLUMN}, but not "
            f"{min(unknown)!r}. Use --set packets=false to decode them on the host."
        )
    source = PacketSource(plain, lidar, INTENSITY in attributes)
    name, approximation, pixels = plain.name, plain.type.approximation, source.output
    if lidar.stagger:
        delays = table("delay", lidar.delays, fixed(lidar.stagger.bit_length()))
        pixels = Places(pixels, lidar, f"{name}.fired").output.map(
            lambda pixel: {**{n: pixel[n] for n in source.type.fields}, DELAY: delays[pixel[ROW]]},
            name=f"{name}.delay",
        )
        pixels = Destagger(pixels, lidar, f"{name}.destagger").output

    def point(pixel: Record) -> Computed:
        return _position(pixel, lidar, approximation) | {
            attribute: _attribute(pixel, lidar, attribute, format)
            for attribute, format in attributes.items()
        }

    def returned(pixel: Record) -> Value:
        unit, limit = lidar.layout.range_unit, approximation.max_range
        inside = pixel[RANGE] >= max(math.ceil((approximation.min_range or 0) / unit), 1)
        return inside if limit is None else inside & (pixel[RANGE] <= math.floor(limit / unit))

    places = Places(pixels, lidar, f"{name}.places").output
    points = Map(point, places, name=f"{name}.xyz", keep=returned, lanes=1)
    # An empty pixel is no more a filtered point than a row of NaN is.
    points.measures, points.type = True, replace(points.type, filtered=False)
    return points.output


def _position(pixel: Record, lidar: Lidar, approximation: Approximation) -> dict[str, Value]:
    """Whole steps from the origin, which lies half of all steps below zero on each axis."""
    step, beams = float(approximation.resolution), np.arange(lidar.rows) // lidar.layout.returns
    unit, row = lidar.unit.take(beams), pixel[ROW]
    # The range is scaled by a power of two for nothing, and by the rest in the tables.
    rest, shift = math.frexp(lidar.layout.range_unit / step * (1 - 2**-40))
    upward = 2 * np.pi * unit.elevation
    largest = 1 - 2.0**-_FACTOR_FRACTION
    slopes = (rest * np.stack([np.cos(upward), np.sin(upward)], 1)).clip(-largest, largest)
    level, rise = table("tilt", slopes, fixed(18, _FACTOR_FRACTION, signed=True))[row]
    # Origins are in 512ths of their whole span, whatever the step.
    fraction = _ORIGIN_FRACTION - math.ceil(math.log2(MAX_ORIGIN / step) + 1e-9)
    origin = table("origin", unit.origin / step, fixed(_ORIGIN_FRACTION + 1, fraction, signed=True))
    ahead, left, up = origin[row]

    heading = _heading(pixel, lidar, unit.azimuth)
    forward, aside = (
        f(heading, _FACTOR_FRACTION, turns=True).clip(-largest, largest) for f in (cos, sin)
    )
    distance = pixel[RANGE] * 2.0**shift
    # It has 17 bits, unless those would make it coarser than 4 mm.
    bits = math.ceil(math.log2(lidar.longest_range / step) - 1e-9)
    fine = max(_FACTOR_FRACTION - bits, math.ceil(math.log2(step / 0.004) - 1e-9))
    flat = (distance * level + ahead).round(fine).clip(0, 2.0**bits - 2.0**-fine)
    position = (
        flat * forward + left * aside.floor(7),
        left * forward.floor(7) - flat * aside,
        distance * rise + up,
    )
    middle = 2 ** (approximation.bits - 1)
    return {
        axis: (value.floor() + middle).clip(0, 2 * middle - 1).position(i)
        for i, (axis, value) in enumerate(zip(XYZ, position, strict=True))
    }


def _heading(pixel: Record, lidar: Lidar, azimuth: np.ndarray) -> Value:
    """The pixel's angle in turns, clockwise."""
    if lidar.numbers_columns:
        column = pixel[COLUMN] * (1 / lidar.columns)
        azimuth = azimuth + (lidar.stagger - lidar.delays) / lidar.columns
    else:
        # A factor of 16 bits would move a far point by a centimetre.
        factor = round(2**33 / lidar.layout.angle_steps)
        column = (pixel[ANGLE] * factor * 2.0**-33).round(_ANGLE_FRACTION)
    steps = np.rint(azimuth * 2**_ANGLE_FRACTION) % 2**_ANGLE_FRACTION
    format = fixed(_ANGLE_FRACTION, _ANGLE_FRACTION)
    return column + table("azimuth", steps / 2**_ANGLE_FRACTION, format)[pixel[ROW]]


def _attribute(pixel: Record, lidar: Lidar, name: str, format: Field) -> Value:
    """As `read` gives it, in a format that must hold all its values."""
    if name == INTENSITY:
        value = pixel[INTENSITY]
    elif name == RING:
        value = pixel[ROW] >> lidar.layout.returns - 1
    else:
        later = table("later", lidar.stagger - lidar.delays, fixed(lidar.stagger.bit_length() or 1))
        value = (pixel[COLUMN] + later[pixel[ROW]]) % lidar.columns
    value = value.floor(format.unit.fraction)
    if format.count or value.field.high > format.high:
        raise GraphError(
            f"attribute {name!r} of {lidar.model} is one number of {value.field.width} bits, "
            "which its format does not hold. Use more bits."
        )
    return value
