"""The fixed-point numbers that a traced function computes with.

Results are exact and widen as needed. What loses bits says so, and floors unless it is `round`.
"""

from __future__ import annotations

import math
import reprlib
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral, Real
from typing import NoReturn

import numpy as np

from streamgrid.checks import whole
from streamgrid.dataflow.tracing import nodes
from streamgrid.dataflow.tracing.nodes import Node, Operation
from streamgrid.dataflow.tracing.operands import Operand
from streamgrid.dataflow.tracing.parameters import Parameter
from streamgrid.dataflow.types import MAX_WIDTH, XYZ, Field, Unit
from streamgrid.errors import GraphError

CONSTANT_BITS = 16
QUOTIENT_FRACTION = 8
FLAG = Unit(flag=True)
# From here on `CONSTANT_BITS` leave a float too few bits after the point for a sum or a comparison.
_LARGE = 4096
# Far more than a value's bits, but few enough to refuse at once.
_MOST_SHIFT = 4096
_MOST_EXPONENT = 1000


def _binary(method: Callable[[Value, Value | float], Value]) -> Callable[..., Value]:
    """Leaves a vector, an array or a stream to act first, and `== "auto"` to be false."""

    def checked(self: Value, other: Value | float) -> Value:
        is_many = hasattr(type(other), "__array_ufunc__") and not isinstance(other, Value)
        if is_many or isinstance(other, str | None):
            return NotImplemented
        as_value(other)
        return method(self, other)

    return checked


def _lacking(what: str, way_out: str) -> Callable[..., NoReturn]:
    def refuse(*_: object) -> NoReturn:
        raise GraphError(f"a traced value {what}. Use {way_out}.")

    return refuse


class Value(Operand):
    """One number of a token: a plain number, a flag, a position, or a length to some power."""

    def __init__(self, node: Node, unit: Unit) -> None:
        self.node = node
        self.unit = unit

    @property
    def field(self) -> Field:
        return Field(self.node.low, self.node.high, self.unit)

    __bool__ = _lacking(
        "has no truth value yet",
        "where(), minimum() and maximum() instead of if, min and max, and & | ~ instead of and, "
        "or, not",
    )
    __float__ = _lacking(
        "is not a float, so math's functions cannot take it", "streamgrid's, such as sqrt and sin"
    )
    __round__ = __floor__ = __ceil__ = __trunc__ = __int__ = _lacking(
        "cannot become an int", "its own .round() or .floor()"
    )
    __index__ = _lacking("cannot index or count in Python", "Vector(table)[i] to look it up")
    __rpow__ = _lacking("cannot be an exponent", "exp(), or a table as in Vector(powers)[i]")
    __rlshift__ = __rrshift__ = _lacking(
        "cannot be the count of a shift", "a table, as in Vector([1, 2, 4, 8])[i]"
    )

    @_binary
    def __add__(self, other: Value | float) -> Value:
        a, b = self, _offset(other, self)
        if a.unit.axis is not None and b.unit.axis is not None:
            a, b = a.from_zero(), b.from_zero()
        x, y, unit = _same_fraction("add", a, b)
        axis = a.unit.axis if a.unit.axis is not None else b.unit.axis
        return Value(nodes.add(x, y), replace(unit, axis=axis))

    @_binary
    def __sub__(self, other: Value | float) -> Value:
        a, b = self, _offset(other, self)
        if b.unit.axis not in (None, a.unit.axis):
            a, b = a.from_zero(), b.from_zero()
        x, y, unit = _same_fraction("subtract", a, b)
        axis = a.unit.axis if b.unit.axis is None else None
        return Value(nodes.subtract(x, y), replace(unit, axis=axis))

    @_binary
    def __mul__(self, other: Value | float) -> Value:
        a = self.from_zero()
        b = a if other is self else as_value(other).from_zero()
        unit = Unit(a.unit.fraction + b.unit.fraction, a.unit.power + b.unit.power)
        return Value(nodes.multiply(a.node, b.node), unit)

    @_binary
    def __truediv__(self, other: Value | float) -> Value:
        if isinstance(other, Value):
            return self.divide(other)
        if other == 0:
            raise GraphError("division by the constant 0.")
        return self * _rounded(1 / other)

    def divide(self, divisor: Value | float, fraction: int = QUOTIENT_FRACTION) -> Value:
        """The quotient, floored to `fraction` bits after the point; 0 where `divisor` is 0."""
        fraction = _bit_count("fraction", fraction)
        a, b = self.from_zero(), as_value(divisor).from_zero()
        top, bottom = _over_positive(a.node, b.node)
        top = nodes.shift(top, fraction - a.unit.fraction + b.unit.fraction)
        return Value(nodes.divide(top, bottom), Unit(fraction, a.unit.power - b.unit.power))

    def __pow__(self, exponent: float) -> Value:
        from streamgrid.dataflow.tracing.functions import reciprocal, rsqrt, sqrt

        if isinstance(exponent, Value):
            return exponent.__rpow__(self)
        if exponent in (0.5, -0.5):
            return sqrt(self) if exponent > 0 else rsqrt(self)
        if exponent not in range(-_MOST_EXPONENT, _MOST_EXPONENT + 1):
            raise GraphError(
                f"** {exponent!r} is not available. Use 0.5, -0.5 or a whole power of at most "
                f"{_MOST_EXPONENT:,}."
            )
        power = self if exponent else as_value(1)
        for _ in range(abs(int(exponent)) - 1):
            power = power * self
        return reciprocal(power) if exponent < 0 else power

    def __pos__(self) -> Value:
        return self

    def __neg__(self) -> Value:
        return 0 - self

    def __abs__(self) -> Value:
        a = self.from_zero()
        return Value(nodes.absolute(a.node), Unit(a.unit.fraction, a.unit.power))

    def __lshift__(self, count: int | Value) -> Value:
        a = self.from_zero()
        return Value(
            nodes.shift(a.node, _bit_count("a shift", count)), Unit(a.unit.fraction, a.unit.power)
        )

    def __rshift__(self, count: int | Value) -> Value:
        return self << -_bit_count("a shift", count)

    __radd__ = __add__
    __rmul__ = __mul__
    __rsub__ = _binary(lambda a, b: _offset(b, a) - a)
    __rtruediv__ = _binary(lambda a, b: as_value(b).divide(a))
    __floordiv__ = _binary(lambda a, b: _divmod(a, b)[0])
    __rfloordiv__ = _binary(lambda a, b: _divmod(b, a)[0])
    __mod__ = _binary(lambda a, b: _divmod(a, b)[1])
    __rmod__ = _binary(lambda a, b: _divmod(b, a)[1])
    __lt__ = _binary(lambda a, b: _compare(nodes.less, a, b))
    __gt__ = _binary(lambda a, b: _compare(nodes.less, b, a))
    __le__ = _binary(lambda a, b: ~(a > b))
    __ge__ = _binary(lambda a, b: ~(a < b))
    __eq__ = _binary(lambda a, b: _compare(nodes.equal, a, b))  # type: ignore[assignment]
    __ne__ = _binary(lambda a, b: ~(a == b))  # type: ignore[assignment]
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

    def round(self, fraction: int = 0) -> Value:
        """As `floor`, but to the nearest; a tie goes up."""
        fraction = _bit_count("fraction", fraction)
        if fraction >= self.unit.fraction:
            return self.floor(fraction)
        halves = self.floor(fraction + 1)
        return Value(nodes.add(halves.node, nodes.constant(1)), halves.unit).floor(fraction)

    def clip(self, low: Value | float, high: Value | float) -> Value:
        return extreme(nodes.minimum, extreme(nodes.maximum, self, low), high)

    def steps(self) -> Value:
        """As a plain number of steps. A position counts from the frame's origin."""
        return Value(self.node, Unit(self.unit.fraction))

    def length(self) -> Value:
        """A plain number of steps as a length."""
        return Value(self.node, Unit(as_plain("length()", self).unit.fraction, 1))

    def position(self, axis: int | str) -> Value:
        """A plain number of steps from the frame's origin as a position on `axis`: x, y or z."""
        axis = XYZ.index(axis) if axis in XYZ else whole("axis", axis, 0, 2)
        return Value(self.node, Unit(as_plain("position()", self).unit.fraction, 1, axis))

    def bits(self, start: int, count: int) -> Value:
        """`count` bits of the raw integer, from bit `start` up."""
        start, count = whole("start", start, 0, _MOST_SHIFT), whole("count", count, most=MAX_WIDTH)
        return Value(nodes.low_bits(nodes.shift(self.node, -start), count), Unit())

    def is_empty(self) -> Value:
        """Whether this slot of a neighbour list was left unfilled."""
        if self.unit.empty is None:
            return as_value(False)
        return Value(nodes.equal(self.node, nodes.constant(self.unit.empty)), FLAG)

    def from_zero(self) -> Value:
        """A position as its distance from the user's zero; anything else as it is."""
        return self if self.unit.axis is None else self - in_unit_of(0.0, self, self.unit.axis)


def _bit_count(what: str, count: object) -> int:
    if not isinstance(count, Integral):
        given = "a traced value" if isinstance(count, Value) else repr(count)
        raise GraphError(f"{what} must be a constant whole number of bits, not {given}.")
    return whole(what, int(count), -_MOST_SHIFT, _MOST_SHIFT)


def as_value(number: object, fraction: int | None = None) -> Value:
    """A Python number as a plain constant. A whole one is exact, even if it is written as a float.

    Others are rounded, to `fraction` bits after the point or to `CONSTANT_BITS` significant bits.
    """
    if isinstance(number, Value):
        return number
    if isinstance(number, bool | np.bool_):
        return Value(nodes.constant(int(number)), FLAG)
    if isinstance(number, Integral):
        return Value(nodes.constant(int(number)), Unit())
    if not isinstance(number, Real) or not math.isfinite(number):
        raise GraphError(
            f"{reprlib.repr(number)} is not a finite number or a traced value. Streams become "
            "values inside the function of a map()."
        )
    return _rounded(float(number), 0 if float(number).is_integer() else fraction)


def _rounded(number: float, fraction: int | None = None) -> Value:
    if fraction is None:
        fraction = CONSTANT_BITS - math.frexp(number)[1]
    raw = round(math.ldexp(number, fraction))
    spare = (raw & -raw).bit_length() - 1 if raw else fraction
    return Value(nodes.constant(raw and raw >> spare), Unit(fraction - spare))


def as_plain(what: str, number: object) -> Value:
    value = as_value(number)
    if value.unit.power:
        raise GraphError(
            f"type mismatch: {what} takes a plain number, not {value.unit}. Divide it by its like, "
            "or use .steps()."
        )
    return value


def as_whole(what: str, number: object) -> Node:
    value = as_plain(what, number)
    if value.unit.fraction > 0:
        raise GraphError(f"type mismatch: {what} takes a whole number. Use .floor() or .round().")
    return value.floor().node


def in_unit_of(number: Value | float, like: Value, axis: int | None) -> Value:
    """`number` as it is added to `like`, compared with it or chosen in its place."""
    plain = as_value(number)
    if isinstance(number, Value):
        return number
    if like.unit.power == 0 and axis is None:
        fraction = min(max(like.unit.fraction, QUOTIENT_FRACTION), MAX_WIDTH)
        return plain if abs(number) < _LARGE else as_value(number, fraction)
    unit = Unit(like.unit.fraction, like.unit.power, axis)
    if number == 0 and axis is None:
        return Value(nodes.constant(0), unit)
    # It may lie outside the range of `like` by that range's size.
    size = like.node.high - like.node.low
    field = Field(like.node.low - size, like.node.high + size, unit)
    return Value(Parameter.constant(float(number), field).node(), unit)


def _offset(number: Value | float, like: Value) -> Value:
    return in_unit_of(number, like, None)


def _same_fraction(verb: str, a: Value, b: Value) -> tuple[Node, Node, Unit]:
    if a.unit.power != b.unit.power:
        raise GraphError(f"type mismatch: cannot {verb} {a.unit} and {b.unit}.")
    fraction = max(a.unit.fraction, b.unit.fraction)
    return a.floor(fraction).node, b.floor(fraction).node, Unit(fraction, a.unit.power)


def alike(verb: str, first: Value | float, second: Value | float) -> tuple[Node, Node, Unit]:
    """Two numbers in one unit, so that their raw integers can be compared or exchanged."""
    like = second if isinstance(second, Value) else as_value(0)
    a = in_unit_of(first, like, like.unit.axis)
    b = in_unit_of(second, a, a.unit.axis)
    if a.unit == b.unit:
        return a.node, b.node, a.unit
    if a.unit.index or b.unit.index:
        raise GraphError(
            f"type mismatch: cannot {verb} a neighbour index and another kind of number, since it "
            "becomes a row only on the host. Use .is_empty(), or gather() a field by it."
        )
    if a.unit.axis != b.unit.axis:
        a, b = a.from_zero(), b.from_zero()
    x, y, unit = _same_fraction(verb, a, b)
    return x, y, replace(unit, axis=a.unit.axis)


def _with_empty_index(*pair: Value | float) -> list[Value | float]:
    """Beside a neighbour index, -1 stands for an empty slot, as it does in the results."""
    for unit in (each.unit for each in pair if isinstance(each, Value)):
        if unit.index and unit.empty is not None:
            empty = Value(nodes.constant(unit.empty), unit)
            return [each if isinstance(each, Value) or each != -1 else empty for each in pair]
    return list(pair)


def _compare(op: Operation, a: Value | float, b: Value | float) -> Value:
    x, y, _ = alike("compare", *(_with_empty_index(a, b) if op is nodes.equal else (a, b)))
    return Value(op(x, y), FLAG)


def extreme(op: Operation, a: Value | float, b: Value | float) -> Value:
    x, y, unit = alike("compare", a, b)
    return Value(op(x, y), unit)


def choose(condition: object, a: Value | float, b: Value | float) -> Value:
    x, y, unit = alike("choose between", *_with_empty_index(a, b))
    return Value(nodes.select(as_flag(condition).node, x, y), unit)


def as_flag(condition: object) -> Value:
    flag = as_value(condition)
    if not flag.unit.flag:
        raise GraphError(f"type mismatch: a condition must be a comparison, not {flag.unit}.")
    return flag


def _over_positive(top: Node, bottom: Node) -> tuple[Node, Node]:
    """The same quotient, with a divisor that is never negative."""
    if bottom.low >= 0:
        return top, bottom
    return nodes.select(nodes.is_negative(bottom), nodes.negated(top), top), nodes.absolute(bottom)


def _divmod(dividend: Value | float, divisor: Value | float) -> tuple[Value, Value]:
    """Python's `//` and `%` of two numbers in one unit; both are 0 where the divisor is."""
    a, b = (v.from_zero() if isinstance(v, Value) else v for v in (dividend, divisor))
    if not isinstance(b, Value):
        b = _constant_divisor(b, as_value(a))
    x, y, unit = _same_fraction("take // or % of", _offset(a, b), b)
    if y.low == y.high > 0 and y.low.bit_count() == 1:
        places = y.low.bit_length() - 1
        return Value(nodes.shift(x, -places), Unit()), Value(nodes.low_bits(x, places), unit)
    top, bottom = _over_positive(x, y)
    rest = nodes.remainder(top, bottom)
    if y.low < 0:
        rest = nodes.select(nodes.is_negative(y), nodes.negated(rest), rest)
    return Value(nodes.divide(top, bottom), Unit()), Value(rest, unit)


def _constant_divisor(number: float, like: Value) -> Value:
    """A length keeps `CONSTANT_BITS` below the step, since its error grows with the quotient."""
    if number == 0:
        raise GraphError("division by the constant 0.")
    if like.unit.power == 0:
        return _offset(number, like)
    unit = Unit(like.unit.fraction + CONSTANT_BITS, like.unit.power)
    field = Field(2 ** (CONSTANT_BITS - 1), 2 ** (like.node.width + CONSTANT_BITS) - 1, unit)
    size = Value(Parameter.constant(abs(float(number)), field).node(), unit)
    return size if number > 0 else -size


def _bitwise(op: Operation, a: Value, other: Value | float) -> Value:
    b = as_value(other)
    if any(v.unit.power or v.unit.fraction > 0 for v in (a, b)):
        raise GraphError(
            "type mismatch: & | ^ and ~ take flags or whole numbers. Use .steps().floor()."
        )
    node = op(a.floor().node, b.floor().node)
    return Value(node, Unit(flag=a.unit.flag and b.unit.flag))
