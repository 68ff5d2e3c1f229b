"""A traced function of each token and those around it, in a line or in rows."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from streamgrid.checks import whole
from streamgrid.dataflow.logic import Logic, counters, gated
from streamgrid.dataflow.operator import Operator, Read, Schedule, blaming, divisors
from streamgrid.dataflow.operators.map import Map
from streamgrid.dataflow.operators.reorder import unshuffled
from streamgrid.dataflow.stream import Computed, Stream, Traced
from streamgrid.dataflow.timing import Timing
from streamgrid.dataflow.tracing.expressions import Record, Vector, balanced, where
from streamgrid.dataflow.tracing.values import FLAG, Value
from streamgrid.dataflow.types import Field, token_bits
from streamgrid.errors import GraphError

BORDERS = ("nearest", "zero", "invalid")
MAX_TAPS = 256
MAX_ROW_TOKENS = 2**20


@dataclass(frozen=True)
class Tap:
    """The token `down` rows and `right` columns from the centre."""

    down: int
    right: int

    def field(self, name: str | None = None) -> str:
        """Its copy of the input's field `name`, or its flag that says that it is there."""
        place = f"{self.down}_{self.right}".replace("-", "m")
        return f"has_{place}" if name is None else f"at_{place}_{name}"


class Taps(Operator):
    """Gives each token the fields of its `rows` x `columns` neighbours, in rows of `width`.

    Each row of the window is one read port. The ports trail each other at a steady pace, so they
    share one delay line. A token comes out 2 cycles after the read of its last neighbour.
    """

    def __init__(
        self, tokens: Stream, rows: int, columns: int, width: int | None, name: str
    ) -> None:
        super().__init__(name, tokens=tokens)
        given, self.width, self.reads_image = tokens.type, width, width is not None
        if given.at_frame_end and given.tokens % (width or 1):
            raise self.refuse(f"width={width} must divide the frame's {given.tokens} tokens.")
        self.downs, self.rights = (range(-(n // 2), (n + 1) // 2) for n in (rows, columns))
        self.taps = [Tap(down, right) for down in self.downs for right in self.rights]
        self.origins: dict[str, tuple[Tap, str | None]] = {
            tap.field(field): (tap, field) for tap in self.taps for field in (None, *tokens.names)
        }
        fields = {
            name: Field(0, 1, FLAG) if field is None else given.fields[field]
            for name, (_, field) in self.origins.items()
        }
        self.type = replace(given, fields=fields)
        self.fold(math.gcd(given.lanes, width or 0))

    def foldings(self) -> Sequence[int]:
        return divisors(math.gcd(self.type.chunk, self.width or 0))

    def fold(self, folding: int) -> None:
        self.type = replace(self.type, lanes=folding)

    def distance(self, tap: Tap) -> int:
        """Tokens from the centre to `tap`, along the stream."""
        return tap.down * (self.width or 0) + tap.right

    @property
    def words(self) -> range:
        """The words of a row that are in registers, counted from the centre's."""
        lanes = self.type.lanes
        return range(self.rights[0] // lanes, (lanes - 1 + self.rights[-1]) // lanes + 1)

    def needs(self, live: Set[str]) -> Mapping[str, Set[str]]:
        return {"tokens": {field for name in live if (field := self.origins[name][1])}}

    def period_divisor(self) -> int:
        return self.type.tokens // self.type.lanes

    def schedule(self, period: int, arriving: Mapping[str, Timing]) -> Schedule:
        lanes = self.type.lanes
        steady = Timing.even(period, self.type.tokens, lanes)
        stride = period // self.period_divisor()
        row_cycles = (self.width or 0) // lanes * stride
        reads = {
            f"row{i}": Read.in_order("tokens", steady.delayed((self.downs[-1] - down) * row_cycles))
            for i, down in enumerate(self.downs)
        }
        wait = self.downs[-1] * row_cycles + self.words[-1] * stride
        return Schedule(reads, steady.delayed(wait + 2))

    def built_from(self, live: Set[str]) -> Logic:
        bits = token_bits(self.inputs["tokens"].type.only(self.needs(live)["tokens"]).fields)
        lanes, words = self.type.lanes, len(self.words)
        row = gated(words * (lanes * bits + 2)) + counters(self.type.tokens // lanes)
        columns = counters(self.width // lanes + 1) * words if self.width else Logic()
        return row * len(self.downs) + columns + Logic(timers=1)


class Patch(Vector):
    """One field of a window, row by row: `w[i]`, or `w[row, column]`, from the top left."""

    def __init__(self, values: Sequence[Value | Vector], columns: int) -> None:
        super().__init__(values)
        self._columns = columns

    def __getitem__(self, index: Any) -> Any:
        shape = (-1, self._columns) if isinstance(index, tuple) else (-1,)
        places = np.arange(len(self)).reshape(shape)
        try:
            chosen = places[index]
        except IndexError as error:
            raise GraphError(f"the window has no element {index}: {error}.") from error
        return Vector(self.values[i] for i in chosen.flat) if chosen.ndim else self.values[chosen]

    def dot(self, other: Any) -> Value:
        """Takes its weights in one list, or in a list for each row."""
        is_table = not isinstance(other, Vector) and np.ndim(other[0]) == 1
        if is_table and any(len(row) != self._columns for row in other):
            raise GraphError(f"each row of weights must have {self._columns} numbers.")
        return super().dot([weight for row in other for weight in row] if is_table else other)


def stencil(
    stream: Stream,
    function: Traced,
    size: int | Sequence[int],
    width: int | None,
    border: str,
    name: str,
) -> Stream:
    with blaming(name):
        rows, columns = _checked_size(size, width)
        if border not in BORDERS:
            raise GraphError(f"border={border} is unknown. Use {', '.join(BORDERS)}.")
        if any(stream.type.fields[field].unit.index for field in stream.names):
            raise GraphError("a neighbour index cannot leave its chunk. Gather its fields first.")
    stream = unshuffled(stream)
    if rows > 1 and not _is_steady(stream.producer):
        # Behind a bursty writer, every row would get its own copy of the delay line.
        stream = stencil(stream, lambda w: _centres(w, stream), 1, None, "zero", f"{name}.pace")
    taps = Taps(stream, rows, columns, width, f"{name}.window")

    def traced(token: Record) -> Computed:
        patches = {
            field: Patch(_bordered(token, taps.taps, field, border), columns)
            for field in stream.names
        }
        return function(Record(patches) if len(patches) > 1 else patches[stream.names[0]])

    def whole_window(token: Record) -> Computed:
        return balanced(lambda a, b: a & b, [token[tap.field()] for tap in taps.taps])

    keep = whole_window if border == "invalid" else None
    return Map(traced, taps.output, name=name, keep=keep).output


def _checked_size(size: int | Sequence[int], width: int | None) -> tuple[int, int]:
    sides = size if isinstance(size, tuple | list) else (1, size)
    if len(sides) != 2:
        raise GraphError(f"size={size} is impossible. Give a length, or (rows, columns).")
    rows, columns = (whole("size", side) for side in sides)
    if rows * columns > MAX_TAPS:
        raise GraphError(f"size={size} has more than {MAX_TAPS} tokens. Chain smaller stencils.")
    if width is None and rows > 1:
        raise GraphError("a stencil of several rows needs width=, the tokens in a row.")
    if width is not None:
        whole("width", width, columns, MAX_ROW_TOKENS)
    return rows, columns


def _is_steady(operator: Operator) -> bool:
    """Whether it is sure to spread its writes evenly, as sources and stencils do."""
    while isinstance(operator, Map) and not operator.burst:
        matched = [operator.inputs[port] for port, hold in operator.holds.items() if hold == 1]
        if len(matched) > 1:
            return False
        operator = matched[0].producer
    return isinstance(operator, Taps) or not operator.inputs


def _centres(window: Record | Patch, stream: Stream) -> Computed:
    return {n: (window[n] if isinstance(window, Record) else window)[0] for n in stream.names}


def _bordered(token: Record, taps: Sequence[Tap], field: str, border: str) -> list[Value | Vector]:
    """`field` at each of `taps`, with the border's value in place of missing tokens."""

    @cache
    def value(tap: Tap) -> Value | Vector:
        own = token[tap.field(field)]
        if border == "invalid" or tap == Tap(0, 0):
            return own
        return where(token[tap.field()], own, 0 if border == "zero" else inward(tap))

    def inward(tap: Tap) -> Value | Vector:
        in_row = Tap(tap.down, tap.right - int(np.sign(tap.right)))
        in_column = Tap(tap.down - int(np.sign(tap.down)), tap.right)
        if tap.down == 0 or tap.right == 0:
            return value(in_row if tap.down == 0 else in_column)
        return where(token[Tap(tap.down, 0).field()], value(in_row), value(in_column))

    return [value(tap) for tap in taps]
