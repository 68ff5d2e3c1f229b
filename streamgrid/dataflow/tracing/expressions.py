"""Vectors and records of traced values, and the functions that traced code may call."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from streamgrid.checks import whole
from streamgrid.dataflow.tracing import nodes
from streamgrid.dataflow.tracing.parameters import Parameter
from streamgrid.dataflow.tracing.values import QUOTIENT_FRACTION, Value, choose, extreme
from streamgrid.dataflow.types import XYZ, Field, Unit, check_field_name, fixed
from streamgrid.errors import GraphError

T = TypeVar("T")
_POWERS = {"number": 0, "length": 1, "area": 2, "position": 1}


def balanced(combine: Callable[[T, T], T], items: Sequence[T]) -> T:
    """Reduces `items` as a tree of the least depth."""
    if len(items) == 1:
        return items[0]
    half = (len(items) + 1) // 2
    return combine(balanced(combine, items[:half]), balanced(combine, items[half:]))


def elementwise(function: Callable[..., Any], *args: Any) -> Any:
    """`function` on each element of those `args` that are vectors, or once if none is."""
    is_vector = [isinstance(arg, Vector | list | tuple | np.ndarray) for arg in args]
    lengths = sorted({len(arg) for arg, vector in zip(args, is_vector, strict=True) if vector})
    if not lengths:
        return function(*args)
    if len(lengths) > 1:
        raise GraphError(f"type mismatch: vectors of {lengths[0]} and {lengths[1]} elements.")
    return Vector(
        function(*(arg[i] if vector else arg for arg, vector in zip(args, is_vector, strict=True)))
        for i in range(lengths[0])
    )


def _forward(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *other: self._apply(function, self, *other)


def _reflected(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, other: self._apply(function, other, self)


class Arithmetic:
    """Python's operators, as calls of a subclass's `_apply(function, *operands)`."""

    __array_ufunc__ = None
    __add__, __radd__ = _forward(operator.add), _reflected(operator.add)
    __sub__, __rsub__ = _forward(operator.sub), _reflected(operator.sub)
    __mul__, __rmul__ = _forward(operator.mul), _reflected(operator.mul)
    __truediv__, __rtruediv__ = _forward(operator.truediv), _reflected(operator.truediv)
    __and__, __rand__ = _forward(operator.and_), _reflected(operator.and_)
    __or__, __ror__ = _forward(operator.or_), _reflected(operator.or_)
    __xor__, __rxor__ = _forward(operator.xor), _reflected(operator.xor)
    __lt__, __le__ = _forward(operator.lt), _forward(operator.le)
    __gt__, __ge__ = _forward(operator.gt), _forward(operator.ge)
    __eq__, __ne__ = _forward(operator.eq), _forward(operator.ne)
    __lshift__, __rshift__ = _forward(operator.lshift), _forward(operator.rshift)
    __pow__, __neg__ = _forward(operator.pow), _forward(operator.neg)
    __abs__, __invert__ = _forward(operator.abs), _forward(operator.invert)


class Vector(Arithmetic):
    """Several values of one token. Operators act on each; `sum` and its like reduce them.

    Traced code builds one from its elements, as `Vector([p.y, -p.x])`.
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

    def __getitem__(self, index: int | slice) -> Any:
        return Vector(self.values[index]) if isinstance(index, slice) else self.values[index]

    def __bool__(self) -> bool:
        return bool(self.values[0])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in XYZ and len(self) == 3:
            return self[XYZ.index(name)]
        if name in ("floor", "clip", "steps", "bits", "divide", "is_empty"):
            return lambda *args, **options: elementwise(
                partial(getattr(Value, name), **options), self, *args
            )
        raise GraphError(f"a vector of {len(self)} has no {name!r}.")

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

    def dot(self, other: Any) -> Value:
        """The sum of the products with a vector, or a list, of equal length."""
        return elementwise(operator.mul, self, other).sum()


class _MissingField(GraphError, KeyError):
    """A `KeyError` too, which `in` and `get` of a mapping rely on."""

    __str__ = GraphError.__str__


class Record(Mapping[str, Any]):
    """A token of several fields: `p.x` or `p["x"]`, `p.xyz` as a vector, `{**p, "w": ...}`."""

    def __init__(self, fields: Mapping[str, Value | Vector]) -> None:
        self._fields = dict(fields)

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


def where(condition: Any, a: Any, b: Any) -> Any:
    """In a traced function, `a` where `condition` holds, otherwise `b`."""
    return elementwise(choose, condition, a, b)


def minimum(a: Any, b: Any) -> Any:
    """The lesser of two traced values, or of each pair of elements."""
    return elementwise(partial(extreme, nodes.minimum), a, b)


def maximum(a: Any, b: Any) -> Any:
    """The greater of two traced values, or of each pair of elements."""
    return elementwise(partial(extreme, nodes.maximum), a, b)


def parameter(
    name: str, format: Field | None = None, *, unit: str = "number", default: Any = None
) -> Any:
    """A value that the host sends with each frame, for use inside traced functions.

    `unit` is number, length, area or position; the host converts to steps, which `format` must
    hold: by default 16 bits, or 32 for an area. A position is a vector of three, and may lie a
    whole coordinate range outside the frame.
    """
    check_field_name(name)
    if unit not in _POWERS:
        raise GraphError(f"parameter {name!r}: unit={unit} is not one of {', '.join(_POWERS)}.")
    if format is None:
        format = fixed(32 if unit == "area" else 16)
    if not isinstance(format, Field):
        raise GraphError(f"parameter {name!r}: its format must come from fixed(), not {format!r}.")
    if unit == "position":
        size = 2 ** whole("bits", format.width)
        units = [Unit(format.unit.fraction, 1, axis) for axis in range(3)]
        fields = [Field(-size, 2 * size - 1, each) for each in units]
    else:
        scalar = replace(format, unit=Unit(format.unit.fraction, _POWERS[unit]), count=None)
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
