"""Vectors and records of traced values, and the functions that traced code may call."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial, wraps
from numbers import Real
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from streamgrid.checks import whole
from streamgrid.dataflow.tracing import nodes
from streamgrid.dataflow.tracing.lookups import LookupTable, chosen
from streamgrid.dataflow.tracing.operands import Arithmetic, Operand
from streamgrid.dataflow.tracing.parameters import Parameter
from streamgrid.dataflow.tracing.values import QUOTIENT_FRACTION, Value, as_value, choose, extreme
from streamgrid.dataflow.types import XYZ, Field, Unit, check_field_name, fixed
from streamgrid.errors import GraphError, StreamGridError

T = TypeVar("T")
_POWERS = {"number": 0, "length": 1, "area": 2, "position": 1}
# The methods of a value that a vector applies to each element, and a stream to each token.
METHODS = ("floor", "round", "clip", "steps", "length", "position", "bits", "divide", "is_empty")


def balanced(combine: Callable[[T, T], T], items: Sequence[T]) -> T:
    """Reduces `items` as a tree of the least depth."""
    if len(items) == 1:
        return items[0]
    half = (len(items) + 1) // 2
    return combine(balanced(combine, items[:half]), balanced(combine, items[half:]))


def _is_vector(arg: object) -> bool:
    return isinstance(arg, Vector | list | tuple) or (isinstance(arg, np.ndarray) and arg.ndim > 0)


def elementwise(function: Callable[..., object], *args: Any) -> Any:
    """`function` on each element of those `args` that are vectors, or once if none is."""
    is_vector = [_is_vector(arg) for arg in args]
    lengths = sorted({len(arg) for arg, vector in zip(args, is_vector, strict=True) if vector})
    if not lengths:
        return function(*args)
    if len(lengths) > 1:
        raise GraphError(f"type mismatch: vectors of {lengths[0]} and {lengths[1]} elements.")
    return Vector(
        function(*(arg[i] if vector else arg for arg, vector in zip(args, is_vector, strict=True)))
        for i in range(lengths[0])
    )


def lifted(function: Callable[..., object]) -> Callable[..., Any]:
    """`function` of values, made to take vectors and streams of one field too."""
    signature = inspect.signature(function)

    @wraps(function)
    def on_any(*args: object, **options: object) -> object:
        given = signature.bind(*args, **options)
        again = wraps(function)(partial(on_any, **given.kwargs))
        for arg in given.args:
            if isinstance(arg, Arithmetic) and not isinstance(arg, Vector):
                return arg._apply(again, *given.args)
        if any(map(_is_vector, given.args)):
            return elementwise(again, *given.args)
        return function(*args, **options)

    return on_any


def trace(function: Callable[..., T], *tokens: object) -> T:
    """Calls a user's function, in which Python and numpy refuse much in their own words."""
    try:
        return function(*tokens)
    except StreamGridError:
        raise
    except (
        TypeError, ValueError, AttributeError, LookupError, ArithmeticError, RecursionError
    ) as error:  # fmt: skip
        raise GraphError(
            f"its function raised {type(error).__name__}: {str(error).rstrip('.')}. Traced values "
            "have only the operations in docs/expressions.md."
        ) from error


class Vector(Arithmetic):
    """Several values of one token. Operators act on each; `sum` and its like reduce them.

    Traced code builds one from its elements, as `Vector([p.y, -p.x])`. With a traced index, a
    vector of constants is a ROM, and any other is a multiplexer.
    """

    _apply = staticmethod(elementwise)

    def __init__(self, values: Iterable[Any]) -> None:
        self.values = tuple(values)
        if not self.values:
            raise GraphError("a vector needs at least one element.")

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values)

    def __getitem__(self, index: int | slice | Operand) -> Any:
        if isinstance(index, Operand):
            return lifted(self._look_up)(index)
        if isinstance(index, slice):
            return Vector(self.values[index])
        return self.values[index]

    def _look_up(self, index: Value) -> Value | Vector:
        if self._rom is None:
            return _choice(index, self.values)
        row = self._rom.row(index)
        return Vector(row) if _is_vector(self.values[0]) else row[0]

    @cached_property
    def _rom(self) -> LookupTable | None:
        rows = [tuple(row) if _is_vector(row) else (row,) for row in self.values]
        is_constant = all(isinstance(number, Real | np.bool_) for row in rows for number in row)
        return LookupTable.preset(rows) if is_constant and len(set(map(len, rows))) == 1 else None

    def __bool__(self) -> bool:
        return bool(self.values[0])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in XYZ and len(self) == 3:
            return self[XYZ.index(name)]
        if name in METHODS:
            return partial(method_of_each, name, self)
        raise GraphError(f"a vector of {len(self)} has no {name!r}.")

    def position(self, axis: int | str | Sequence[int | str] = XYZ) -> Vector:
        """Plain numbers of steps from the frame's origin as positions; by default in x, y and z."""
        return method_of_each("position", self, axis)

    def sum(self) -> Value:
        """The sum of the elements, from a tree of adders."""
        return balanced(operator.add, self.values)

    def min(self) -> Value:
        """The least element."""
        return balanced(minimum, self.values)

    def max(self) -> Value:
        """The greatest element."""
        return balanced(maximum, self.values)

    def mean(self) -> Value:
        """Exact for a power of two of elements; otherwise floored to 8 more bits."""
        total, count = self.sum(), len(self)
        if count & (count - 1) == 0:
            return total / count
        return total.divide(count, total.unit.fraction + QUOTIENT_FRACTION)

    def dot(self, other: Vector | Sequence[Value | float] | np.ndarray) -> Value:
        """The sum of the products with a vector, or a list, of equal length."""
        return elementwise(operator.mul, self, other).sum()


def method_of_each(name: str, operand: object, *args: object, **options: object) -> Any:
    """The method `name` of a value, or of each element of a vector."""
    if any(map(_is_vector, (operand, *args))):
        return elementwise(partial(method_of_each, name, **options), operand, *args)
    return getattr(as_value(operand), name)(*args, **options)


def _choice(index: Value, options: Sequence[Value | float]) -> Value | Vector:
    if any(map(_is_vector, options)):
        return elementwise(lambda *column: _choice(index, column), *options)
    return chosen(index, options)


class _MissingField(GraphError, KeyError):
    """A `KeyError` too, which `in` and `get` of a mapping rely on."""

    __str__ = GraphError.__str__


class Record(Arithmetic, Mapping[str, Any]):
    """A token of several fields: `p.x` or `p["x"]`, `p.xyz` as a vector, `{**p, "w": ...}`."""

    def __init__(self, fields: Mapping[str, Value | Vector]) -> None:
        self._fields = dict(fields)

    def _apply(self, *_: object) -> NoReturn:
        raise GraphError(
            f"a token of several fields is not a number. Pick one of {', '.join(self._fields)}."
        )

    def __getitem__(self, name: str) -> Any:
        if name not in self._fields:
            raise _MissingField(f"the token has no field {name!r}, only {', '.join(self._fields)}.")
        return self._fields[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __getattr__(self, name: str) -> Any:
        if name == "_fields" or name.startswith("__"):
            raise AttributeError(name)
        if name == "xyz" and name not in self._fields:
            return Vector(self[axis] for axis in XYZ)
        return self[name]


@lifted
def where(condition: Value, a: Value | float, b: Value | float) -> Value:
    """In a traced function, `a` where `condition` holds, otherwise `b`."""
    return choose(condition, a, b)


@lifted
def minimum(a: Value | float, b: Value | float) -> Value:
    """The lesser of two traced values, or of each pair of elements."""
    return extreme(nodes.minimum, a, b)


@lifted
def maximum(a: Value | float, b: Value | float) -> Value:
    """The greater of two traced values, or of each pair of elements."""
    return extreme(nodes.maximum, a, b)


class LoadedTable:
    """What `table` gives. Indexing it gives a value, or for a table of rows a vector."""

    def __init__(self, contents: LookupTable, has_rows: bool) -> None:
        self._contents, self._has_rows = contents, has_rows

    def __len__(self) -> int:
        return self._contents.depth

    def __getitem__(self, index: int | Operand) -> Any:
        if isinstance(index, tuple):
            raise GraphError("a table takes one index. Use table[row][column].")
        return lifted(self._look_up)(index)

    def _look_up(self, index: Value | int) -> Value | Vector:
        row = self._contents.row(index)
        return Vector(row) if self._has_rows else row[0]


def table(name: str, values: ArrayLike, format: Field, unit: str = "number") -> LoadedTable:
    """A table to index in traced functions, which is loaded through `s_axis_weights` after a reset.

    Only `format` and the shape of `values` set the hardware. With two dimensions, a look-up gives
    a row as a vector. `unit` is number, length or area, and `values` are rounded to the nearest.
    """
    scalar = _element_format(f"table {name!r}", name, format, unit, ["number", "length", "area"])
    contents = LookupTable.loaded(name, values, scalar)
    if format.count not in (None, len(contents.columns)):
        raise GraphError(f"table {name!r}: its format wants rows of {format.count} numbers.")
    return LoadedTable(contents, np.ndim(values) == 2)


def _element_format(what: str, name: str, format: Field, unit: str, units: list[str]) -> Field:
    check_field_name(name)
    if unit not in units:
        raise GraphError(f"{what}: unit={unit} is not one of {', '.join(units)}.")
    if not isinstance(format, Field):
        raise GraphError(f"{what}: its format must come from fixed(), not {format!r}.")
    return replace(format, unit=Unit(format.unit.fraction, _POWERS[unit]), count=None)


def parameter(
    name: str,
    format: Field | None = None,
    *,
    unit: str = "number",
    default: ArrayLike | None = None,
) -> Any:
    """A value that the host sends with each frame, for use inside traced functions.

    `unit` is number, length, area or position; the host converts to steps, which `format` must
    hold: by default 16 bits, or 32 for an area. A position is a vector of three, and may lie a
    whole coordinate range outside the frame.
    """
    if format is None:
        format = fixed(32 if unit == "area" else 16)
    scalar = _element_format(f"parameter {name!r}", name, format, unit, list(_POWERS))
    if unit == "position":
        size = 2 ** whole("bits", format.width)
        units = [Unit(format.unit.fraction, 1, axis) for axis in range(3)]
        fields = [Field(-size, 2 * size - 1, each) for each in units]
    else:
        fields = [scalar] * (format.count or 1)
    is_vector = unit == "position" or format.count is not None
    if default is not None and np.size(default) != len(fields):
        raise GraphError(f"parameter {name!r}: the default must have {len(fields)} numbers.")
    defaults = [None] * len(fields) if default is None else np.ravel(default).tolist()
    members = [
        Parameter(name, field, i if is_vector else None, defaults[i], len(fields))
        for i, field in enumerate(fields)
    ]
    values = [Value(member.node(), member.field.unit) for member in members]
    return Vector(values) if is_vector else values[0]
