"""A source of float32 rows, as a KITTI file or a PointCloud2 holds them, quantised on the chip."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import replace

from streamgrid.cloud.approximation import AUTO
from streamgrid.dataflow.operators.map import Map
from streamgrid.dataflow.operators.source import Source
from streamgrid.dataflow.stream import Computed, Stream
from streamgrid.dataflow.tracing.expressions import Record, balanced
from streamgrid.dataflow.tracing.functions import float32_fits, from_float32
from streamgrid.dataflow.tracing.values import Value
from streamgrid.dataflow.types import XYZ, Field, Order, fixed
from streamgrid.errors import GraphError

MAX_FLOATS = 64
# A coordinate is read, and divided by the step, this many bits finer than a step.
_GUARD_BITS = 6


class FloatSource(Source):
    """Takes rows of `words` 32-bit numbers with no valid byte. A field is one's bit pattern.

    `places` has each field's word, and `formats` what it is quantised to.
    """

    is_raw = True

    def __init__(self, plain: Source, floats: Sequence[str | None]) -> None:
        super().__init__(plain.name)
        self.lanes_free, self.holds_parameters = plain.lanes_free, plain.holds_parameters
        self.formats, self.words = plain.type.fields, len(floats)
        self.places = {name: list(floats).index(name) for name in self.formats}
        self.type = replace(
            plain.type,
            fields=dict.fromkeys(self.formats, fixed(32)),
            order=Order(self),
            approximation=replace(plain.type.approximation, split="serial"),
        )


def points_from_floats(plain: Source, floats: Sequence[str | None]) -> Stream:
    """The stream of `plain`, in which a row is valid if all its numbers are finite and fit."""
    given, chosen = plain.type, plain.type.approximation
    names = list(floats) if isinstance(floats, list | tuple) else []
    if len(names) > MAX_FLOATS or any(names.count(name) != 1 for name in given.fields):
        raise GraphError(
            f"floats={floats!r} must list up to {MAX_FLOATS} names or None, with each of "
            f"{', '.join(given.fields)} once."
        )
    if given.origin is None or "x" not in given.fields:
        raise GraphError("to quantise floats it needs coordinates, an origin and a resolution.")
    if chosen.split not in (AUTO, "serial") or chosen.min_range or chosen.max_range:
        raise GraphError(
            "rows of floats stream as they lie, with no split, min_range or max_range."
        )
    if any(field.count for field in given.fields.values()):
        raise GraphError("a float is one number. Give each element of a vector its own name.")
    step, origin = float(chosen.resolution), given.origin

    def quantised(row: Record) -> dict[str, tuple[Value, Value]]:
        return {
            name: _coordinate(row[name], step, origin[XYZ.index(name)], field)
            if name in XYZ
            else _number(row[name], field)
            for name, field in given.fields.items()
        }

    def flagged(row: Record) -> Computed:
        values, fits = zip(*quantised(row).values(), strict=True)
        return {
            **dict(zip(given.fields, values, strict=True)),
            "fits": balanced(operator.and_, fits),
        }

    rows = FloatSource(plain, names).output.map(flagged, name=f"{plain.name}.quantise")
    points = Map(
        lambda row: {name: row[name] for name in given.fields},
        rows,
        name=f"{plain.name}.fits",
        keep=lambda row: row["fits"],
    )
    points.type = replace(points.type, filtered=False)
    return points.output


def _coordinate(bits: Value, step: float, origin: int, field: Field) -> tuple[Value, Value]:
    """A position in steps, and whether it fits."""
    fraction = _GUARD_BITS - math.floor(math.log2(step))
    width = (abs(origin) + field.high).bit_length() + _GUARD_BITS + 2
    mantissa, exponent = math.frexp(1 / step)
    scaled = from_float32(bits, fraction, width) * round(mantissa * 2**width)
    steps = (scaled * 2.0 ** (exponent - width)).floor() - origin
    fits = float32_fits(bits, fraction, width) & (steps >= 0) & (steps <= field.high)
    assert field.unit.axis is not None
    return steps.clip(0, field.high).position(field.unit.axis), fits


def _number(bits: Value, field: Field) -> tuple[Value, Value]:
    """An attribute in its format, and whether it fits."""
    fraction, width = field.unit.fraction, field.width + (not field.signed)
    value, fits = from_float32(bits, fraction, width), float32_fits(bits, fraction, width)
    if field.signed:
        return value, fits
    return value.clip(0, field.high * 2.0**-fraction), fits & (value >= 0)
