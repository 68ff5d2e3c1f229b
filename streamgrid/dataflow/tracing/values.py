"""The fixed-point numbers that a traced function computes with.

Results are exact and widen as needed. Only `/`, `floor` and `clip` lose anything, and they floor.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, cast

import numpy as np

from streamgrid.checks import whole
from streamgrid.dataflow.tracing import nodes
from streamgrid.dataflow.tracing.nodes import Node, Operation
from streamgrid.dataflow.tracing.parameters import Parameter
from streamgrid.dataflow.types import MAX_WIDTH, Field, Unit
from streamgrid.errors import GraphError

CONSTANT_BITS = 16
QUOTIENT_FRACTION = 8
FLAG = Unit(flag=True)


def _binary(method: Callable[[Value, Any], Value]) -> Callable[[Value, Any], Any]:
    """Leaves anything but a number to the other operand, which may be a vector or a stream."""

    def checked(self: Value, other: Any) -> Any:
        return method(self, other) if isinstance(other, Value | Real | np.bool_) else NotImplemented

    return checked


class Value:
    """One number of a token: a plain number, a flag, a position, or a length to some power."""

    __array_ufunc__ = None

    def __init__(self, node: Node, unit: Unit) -> None:
        self.node = node
        self.unit = unit

    @property
    def field(self) -> Field:
        return Field(self.node.low, self.node.high, self.unit)

    def __bool__(self) -> bool:
        raise GraphError(
            "a traced value has no truth value yet. Use where(), minimum() and maximum() "
            "instead of if, min and max, and & | ~ instead of and, or, not."
        )

    def __float__(self) -> float:
        raise GraphError(
            "a traced value is not a float, so math and numpy functions cannot use it."
        )

    @_binary
    def __add__(self, other: Any) -> Value:
        a, b = self, _offset(other, self)
        if a.unit.axis is not None and b.unit.axis is not None:
            a, b = a.from_zero(), b.from_zero()
        x, y, unit = _same_fraction("add", a, b)
        axis = a.unit.axis if a.unit.axis is not None else b.unit.axis
        return Value(nodes.add(x, y), replace(unit, axis=axis))

    @_binary
    def __sub__(self, other: Any) -> Value:
        a, b = self, _offset(other, self)
        if b.unit.axis not in (None, a.unit.axis):
            a, b = a.from_zero(), b.from_zero()
        x, y, unit = _same_fraction("subtract", a, b)
        axis = a.unit.axis if b.unit.axis is None else None
        return Value(nodes.subtract(x, y), replace(unit, axis=axis))

    @_binary
    def __mul__(self, other: Any) -> Value:
        a = self.from_zero()
        b = a if other is self else as_value(other).from_zero()
        unit = Unit(a.unit.fraction + b.unit.fraction, a.unit.power + b.unit.power)
        return Value(nodes.multiply(a.node, b.node), unit)

    @_binary
    def __truediv__(self, other: Any) -> Value:
        if isinstance(other, Value):
            return self.divide(other)
        if other == 0:
            raise GraphError("division by the constant 0.")
        return self * (1 / other)

    def divide(self, divisor: Value | float, fraction: int = QUOTIENT_FRACTION) -> Value:
        """The quotient, floored to `fraction` bits after the point; 0 where `divisor` is 0."""
        fraction = _bit_count("fraction", fraction)
        a, b = self.from_zero(), as_value(divisor).from_zero()
        top, bottom = a.node, b.node
        if bottom.low < 0:
            negated = nodes.subtract(nodes.constant(0), top)
            top = nodes.select(nodes.less(bottom, nodes.constant(0)), negated, top)
            bottom = nodes.absolute(bottom)
        top = nodes.shift(top, fraction - a.unit.fraction + b.unit.fraction)
        return Value(nodes.divide(top, bottom), Unit(fraction, a.unit.power - b.unit.power))

    def __pow__(self, exponent: int) -> Value:
        if not isinstance(exponent, Integral) or exponent < 1:
            raise GraphError(f"** {exponent} is not available. Use a whole power of 1 or more.")
        return self if exponent == 1 else self ** (exponent - 1) * self

    def __neg__(self) -> Value:
        return 0 - self

    def __abs__(self) -> Value:
        a = self.from_zero()
        return Value(nodes.absolute(a.node), Unit(a.unit.fraction, a.unit.power))

    def __lshift__(self, count: int) -> Value:
        a = self.from_zero()
        return Value(
            nodes.shift(a.node, _bit_count("a shift", count)), Unit(a.unit.fraction, a.unit.power)
        )

    def __rshift__(self, count: int) -> Value:
        return self << -_bit_count("a shift", count)

    __radd__ = __add__
    __rmul__ = __mul__
    __rsub__ = _binary(lambda a, b: _offset(b, a) - a)
    __rtruediv__ = _binary(lambda a, b: as_value(b).divide(a))
    __lt__ = _binary(lambda a, b: _compare(nodes.less, a, b))
    __gt__ = _binary(lambda a, b: _compare(nodes.less, b, a))
    __le__ = _binary(lambda a, b: ~(a > b))
    __ge__ = _binary(lambda a, b: ~(a < b))
    __eq__ = _binary(lambda a, b: _compare(nodes.equal, a, b))
    __ne__ = _binary(lambda a, b: ~(a == b))
    __and__ = __rand__ = _binary(lambda a, b: _bitwise(nodes.bit_and, a, b))
    __or__ = __ror__ = _binary(lambda a, b: _bitwise(nodes.bit_or, a, b))
    __xor__ = __rxor__ = _binary(lambda a, b: _bitwise(nodes.bit_xor, a, b))

    def __invert__(self) -> Value:
        return self ^ (True if self.unit.flag else -1)

    def floor(self, fraction: int = 0) -> Value:
        """With `fraction` bits after the point; a length counts in steps. May be negative."""
        fraction = _bit_count("fraction", fraction)
        node = nodes.shift(self.node, fraction - self.unit.fraction)
        return Value(node, Unit(fraction, self.unit.power, self.unit.axis))

    def clip(self, low: Value | float, high: Value | float) -> Value:
        return extreme(nodes.minimum, extreme(nodes.maximum, self, low), high)

    def steps(self) -> Value:
        """As a plain number of steps. A position counts from the frame's origin."""
        return Value(self.node, Unit(self.unit.fraction))

    def bits(self, start: int, count: int) -> Value:
        """`count` bits of the raw integer, from bit `start` up."""
        start, count = whole("start", start, 0), whole("count", count, most=MAX_WIDTH)
        return Value(nodes.low_bits(nodes.shift(self.node, -start), count), Unit())

    def is_empty(self) -> Value:
        """Whether this slot of a neighbour list was left unfilled."""
        if self.unit.empty is None:
            return as_value(False)
        return Value(nodes.equal(self.node, nodes.constant(self.unit.empty)), FLAG)

    def from_zero(self) -> Value:
        """A position as its distance from the user's zero; anything else as it is."""
        return self if self.unit.axis is None else self - _in_unit_of(0.0, self, self.unit.axis)


def _bit_count(what: str, count: object) -> int:
    if not isinstance(count, Integral):
        given = "a traced value" if isinstance(count, Value) else repr(count)
        raise GraphError(f"{what} must be a constant whole number of bits, not {given}.")
    return int(count)


def as_value(number: Any) -> Value:
    """A Python number as a plain constant; a float keeps `CONSTANT_BITS` significant bits."""
    if isinstance(number, Value):
        return number
    if isinstance(number, bool | np.bool_):
        return Value(nodes.constant(int(number)), FLAG)
    if not isinstance(number, Real) or not math.isfinite(number):
        raise GraphError(
            f"{number!r} is not a finite number or a traced value. Streams become values inside "
            "the function of a map()."
        )
    if isinstance(number, Integral) or number == 0:
        return Value(nodes.constant(int(cast(int, number))), Unit())
    fraction = CONSTANT_BITS - math.frexp(number)[1]
    raw = round(math.ldexp(number, fraction))
    spare = (raw & -raw).bit_length() - 1
    return Value(nodes.constant(raw >> spare), Unit(fraction - spare))


def _in_unit_of(number: Any, like: Value, axis: int | None) -> Value:
    if isinstance(number, Value) or (like.unit.power == 0 and axis is None):
        return as_value(number)
    as_value(number)
    unit = Unit(like.unit.fraction, like.unit.power, axis)
    if number == 0 and axis is None:
        return Value(nodes.constant(0), unit)
    return Value(Parameter.constant(float(number), unit, like.node).node(), unit)


def _offset(number: Any, like: Value) -> Value:
    return _in_unit_of(number, like, None)


def _same_fraction(verb: str, a: Value, b: Value) -> tuple[Node, Node, Unit]:
    if a.unit.power != b.unit.power:
        raise GraphError(f"type mismatch: cannot {verb} {a.unit} and {b.unit}.")
    fraction = max(a.unit.fraction, b.unit.fraction)
    return a.floor(fraction).node, b.floor(fraction).node, Unit(fraction, a.unit.power)


def alike(verb: str, a: Any, b: Any) -> tuple[Node, Node, Unit]:
    """Two numbers in one unit, so that their raw integers can be compared or exchanged."""
    if isinstance(b, Value):
        a = _in_unit_of(a, b, b.unit.axis)
    a = as_value(a)
    b = _in_unit_of(b, a, a.unit.axis)
    if a.unit == b.unit:
        return a.node, b.node, a.unit
    if a.unit.axis != b.unit.axis:
        a, b = a.from_zero(), b.from_zero()
    x, y, unit = _same_fraction(verb, a, b)
    return x, y, replace(unit, axis=a.unit.axis)


def _compare(op: Operation, a: Any, b: Any) -> Value:
    x, y, _ = alike("compare", a, b)
    return Value(op(x, y), FLAG)


def extreme(op: Operation, a: Any, b: Any) -> Value:
    x, y, unit = alike("compare", a, b)
    return Value(op(x, y), unit)


def choose(condition: Any, a: Any, b: Any) -> Value:
    x, y, unit = alike("choose between", a, b)
    return Value(nodes.select(as_flag(condition).node, x, y), unit)


def as_flag(condition: Any) -> Value:
    flag = as_value(condition)
    if not flag.unit.flag:
        raise GraphError(f"type mismatch: a condition must be a comparison, not {flag.unit}.")
    return flag


def _bitwise(op: Operation, a: Value, other: Any) -> Value:
    b = as_value(other)
    if any(v.unit.power or v.unit.fraction > 0 for v in (a, b)):
        raise GraphError(
            "type mismatch: & | ^ and ~ take flags or whole numbers. Use .steps().floor()."
        )
    node = op(a.floor().node, b.floor().node)
    return Value(node, Unit(flag=a.unit.flag and b.unit.flag))
