"""What a traced index reads: a row of a table in memory, or one of several traced values."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from streamgrid.cloud.approximation import AUTO
from streamgrid.dataflow.table import Table
from streamgrid.dataflow.tracing import nodes
from streamgrid.dataflow.tracing.nodes import Node
from streamgrid.dataflow.tracing.values import (
    CONSTANT_BITS,
    FLAG,
    QUOTIENT_FRACTION,
    Value,
    as_value,
    as_whole,
    choose,
    in_unit_of,
)
from streamgrid.dataflow.types import Field, Unit
from streamgrid.errors import GraphError

MAX_TABLE_NUMBERS = 2**20


@dataclass(frozen=True, eq=False)
class LookupTable:
    """Rows of numbers in the formats `columns`, with one memory word for each row.

    One with a `name` is loaded, and its `values` are in the user's units. A preset one has raw
    integers.
    """

    values: np.ndarray
    columns: tuple[Field, ...]
    name: str = ""

    @classmethod
    def preset(cls, rows: Sequence[Sequence[float]] | np.ndarray) -> LookupTable:
        """A ROM, each of whose columns is as narrow as its numbers allow."""
        _check_size("a table", len(rows) * len(rows[0]))
        raws, columns = zip(*map(_preset_column, zip(*rows, strict=True)), strict=True)
        return cls(np.array(raws, np.int64).T, columns)

    @classmethod
    def loaded(cls, name: str, values: ArrayLike, format: Field) -> LookupTable:
        try:
            numbers = np.array(values)
        except ValueError:
            numbers = np.empty(0)
        if numbers.ndim not in (1, 2) or not numbers.size or numbers.dtype.kind not in "biuf":
            raise GraphError(f"table {name!r}: give a list of numbers, or of rows of one length.")
        _check_size(f"table {name!r}", numbers.size)
        rows = numbers.reshape(len(numbers), -1)
        table = cls(rows, (format,) * rows.shape[1], name)
        if format.unit.power == 0:
            table.raw(AUTO)
        return table

    @property
    def depth(self) -> int:
        return len(self.values)

    @property
    def width(self) -> int:
        return sum(column.width for column in self.columns)

    def raw(self, step: float | str) -> np.ndarray:
        """The integers in its memory, which for lengths and areas depend on the source's `step`."""
        if not self.name:
            return self.values
        format, raw = self.columns[0], self.values
        if format.unit.power and step == AUTO:
            raise GraphError(
                f"table {self.name!r} is loaded once, in steps, so the step cannot be auto. "
                "Give the source a resolution."
            )
        size = float(step) ** format.unit.power if format.unit.power else 1.0
        size /= 2.0**format.unit.fraction
        if size != 1 or raw.dtype.kind == "f":
            raw = np.rint(raw.astype(np.float64) / size)
        fits = (raw >= format.low) & (raw < format.high + 1)
        if not fits.all():
            raise GraphError(
                f"table {self.name!r} has {self.values[~fits][0]:g}, but its format holds "
                f"{format.low * size:g} to {format.high * size:g}. Use more bits."
            )
        return raw.astype(np.int64)

    def contents(self, step: float | str) -> Table:
        columns = zip(self.raw(step).T, (column.width for column in self.columns), strict=True)
        return Table.packed(self.name, self.depth, columns)

    def row(self, index: object) -> list[Value]:
        """The numbers at `index`, which come from one read of one memory."""
        address = _address(index, self.depth)
        return [Value(self._read(address, i), column.unit) for i, column in enumerate(self.columns)]

    def _read(self, address: Node, column: int) -> Node:
        format = self.columns[column]
        if not self.name and (address.low == address.high or format.low == format.high):
            return nodes.constant(int(self.values[address.low, column]))
        return Lookup(format.low, format.high, self, column, args=(address,))


@dataclass(frozen=True, eq=False)
class Lookup(Node):
    """One `column` of the row of `table` that its argument names."""

    table: LookupTable
    column: int

    @property
    def latency(self) -> int:
        """A block RAM's output comes late in its cycle, so a register follows the read."""
        return 2

    @property
    def read(self) -> tuple[LookupTable, Node]:
        """Look-ups for which this is equal share a memory."""
        return self.table, self.args[0]


def tables_read(graph: Iterable[Node]) -> list[LookupTable]:
    """The table in each memory that one copy of `graph` needs."""
    return [table for table, _ in dict.fromkeys(n.read for n in graph if isinstance(n, Lookup))]


def loaded_contents(graph: Iterable[Node], step: float | str) -> list[Table]:
    """Each loaded table of `graph` once, since one write fills all its copies."""
    loaded: dict[str, Table] = {}
    for table in dict.fromkeys(table for table in tables_read(graph) if table.name):
        own = table.contents(step)
        first = loaded.setdefault(table.name, own)
        if first.width != own.width or not np.array_equal(first.words, own.words):
            raise GraphError(f"two tables are named {table.name!r}. Give each its own name.")
    return list(loaded.values())


def chosen(index: Value, options: Sequence[Value | float]) -> Value:
    """`options[index]`, from a tree of multiplexers with a level for each bit of the index."""
    address = _address(index, len(options))
    # A constant takes the unit of the traced values beside it.
    like = next((option for option in options if isinstance(option, Value)), as_value(0))
    level = [in_unit_of(option, like, like.unit.axis) for option in options[: address.high + 1]]
    for place in range(address.width):
        odd = Value(nodes.bit(address, place), FLAG)
        pairs = [level[i : i + 2] for i in range(0, len(level), 2)]
        level = [choose(odd, pair[1], pair[0]) if pair[1:] else pair[0] for pair in pairs]
    return level[0]


def _address(index: object, rows: int) -> Node:
    address = as_whole("an index", index)
    if address.low < 0 or address.high >= rows:
        raise GraphError(
            f"an index may be {address.low:,} to {address.high:,}, but the table has rows 0 to "
            f"{rows - 1:,}. Use .clip(0, {rows - 1}) or % {rows} on it."
        )
    return address


def _check_size(what: str, numbers: int) -> None:
    if not 0 < numbers <= MAX_TABLE_NUMBERS:
        raise GraphError(f"{what} has {numbers:,} numbers. Use 1 to {MAX_TABLE_NUMBERS:,}.")


def _preset_column(numbers: Sequence[float]) -> tuple[list[int], Field]:
    """Whole numbers are exact. Floats share the step at which the largest is a constant."""
    if all(isinstance(number, int | np.integer | np.bool_) for number in numbers):
        is_flag = all(isinstance(number, bool | np.bool_) for number in numbers)
        raw, unit = [int(number) for number in numbers], Unit(flag=is_flag)
    else:
        if not all(map(math.isfinite, numbers)):
            raise GraphError("a table must hold finite numbers.")
        exponent = math.frexp(max(map(abs, numbers)))[1]
        fraction = max(CONSTANT_BITS - exponent, QUOTIENT_FRACTION)
        raw = [
            int(n) << fraction if n == int(n) else round(math.ldexp(n, fraction)) for n in numbers
        ]
        spare = min([fraction, *((n & -n).bit_length() - 1 for n in raw if n)])
        raw, unit = [n >> spare for n in raw], Unit(fraction - spare)
    return raw, Value(Node(min(raw), max(raw)), unit).field
