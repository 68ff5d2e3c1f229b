"""Roots, angles, exponentials and floats, made of the operations in `nodes.py`.

Errors are in units of the result's last place, `2**-fraction`.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from streamgrid.checks import whole
from streamgrid.dataflow.tracing import nodes
from streamgrid.dataflow.tracing.expressions import balanced, lifted, maximum, minimum
from streamgrid.dataflow.tracing.lookups import LookupTable
from streamgrid.dataflow.tracing.nodes import Node, add, constant, low_bits, select, shift, subtract
from streamgrid.dataflow.tracing.values import (
    FLAG,
    QUOTIENT_FRACTION,
    Value,
    alike,
    as_plain,
    as_value,
    as_whole,
)
from streamgrid.dataflow.types import MAX_WIDTH, Unit
from streamgrid.errors import GraphError

# A table grows as the square root of the precision, to 2,048 rows here.
MAX_TABLE_FRACTION = 24
MAX_RADIANS = 2**24
# Bits kept below the last place until the final rounding.
_GUARD = 4


@lifted
def sqrt(x: Value | float, fraction: int | None = None) -> Value:
    """The square root, floored to `fraction` bits after the point; 0 where `x` is negative.

    By default it has as many as `x` and at least 8, or as many as fit. An area gives a length, and
    an empty slot of a neighbour list stays empty.
    """
    square = _square("sqrt", x)
    if fraction is None:
        room = (MAX_WIDTH - square.node.width + square.unit.fraction) // 2
        fraction = min(max(square.unit.fraction, QUOTIENT_FRACTION), room)
    fraction = whole("fraction", fraction, -1024, 1024)
    root = nodes.root(square.floor(2 * fraction).node)
    empty = None if square.unit.empty is None else root.high + 1
    if empty is not None:
        root = select(square.is_empty().node, constant(empty), root)
    return Value(root, Unit(fraction, square.unit.power // 2, empty=empty))


@lifted
def reciprocal(x: Value | float, fraction: int = 16) -> Value:
    """`1 / x`, floored to `fraction` bits after the point; 0 where `x` is 0."""
    return as_value(1).divide(x, fraction)


@lifted
def rsqrt(x: Value | float, fraction: int = 16) -> Value:
    """`1 / sqrt(x)`, floored to `fraction` bits after the point; 0 where `x` is not positive."""
    fraction = whole("fraction", fraction, -64, 64)
    return sqrt(reciprocal(_square("rsqrt", x), 2 * fraction), fraction)


def _square(name: str, x: Value | float) -> Value:
    """`x`, or 0 where it is negative, if its unit has a square root."""
    value = as_value(x)
    if value.unit.power % 2:
        raise GraphError(
            f"type mismatch: {name} takes a number or an area, not {value.unit}. Use .steps()."
        )
    return maximum(value, 0) if value.node.low < 0 else value


@lifted
def sin(angle: Value | float, fraction: int = 16, *, turns: bool = False) -> Value:
    """The sine of radians, or of `turns`, within 1 in the last place; 1.3 if `fraction` is odd."""
    return _sine_and_cosine_of("sin", angle, fraction, turns)[0]


@lifted
def cos(angle: Value | float, fraction: int = 16, *, turns: bool = False) -> Value:
    """The cosine, as `sin` gives the sine. Of one traced angle the two share a table."""
    return _sine_and_cosine_of("cos", angle, fraction, turns)[1]


def _sine_and_cosine_of(name: str, angle: Value | float, fraction: int, turns: bool) -> list[Value]:
    value, fraction = as_plain(name, angle), _table_fraction(fraction)
    both = _sine_and_cosine(value.node, value.unit.fraction, fraction, bool(turns))
    return [Value(node, Unit(fraction)) for node in both]


# The cache is what gives `sin` and `cos` of one angle the same look-up.
@lru_cache(maxsize=256)
def _sine_and_cosine(angle: Node, given: int, fraction: int, turns: bool) -> tuple[Node, Node]:
    """Follows the tangent from a table of an eighth of a turn; each is the other's slope."""
    places, index_bits = fraction + 7, max(fraction // 2 - 1, 2)
    turn = _part_of_turn(angle, given, places, turns)
    below = places - 3 - index_bits
    mirrored, row = nodes.bit(turn, places - 3), low_bits(shift(turn, -below), index_bits)
    row = select(mirrored, subtract(constant(row.high), row), row)
    precision = 2 * index_bits + 4
    low, high = _octant(row, index_bits, precision, half=2 ** (precision - fraction - 1))
    from_middle = subtract(low_bits(turn, below), constant(2 ** (below - 1)))
    radians = _times(from_middle, math.ldexp(math.tau, fraction + _GUARD - places))
    slope_bits = fraction - index_bits + _GUARD

    def sine(quadrant: Node) -> Node:
        falling = nodes.bit(quadrant, 0)
        steep = nodes.equal(falling, mirrored)
        slope = shift(select(steep, high, low), slope_bits - precision)
        rise = nodes.multiply(slope, select(falling, nodes.negated(radians), radians))
        base = shift(select(steep, low, high), fraction + _GUARD - precision)
        size = shift(add(base, shift(rise, -slope_bits)), -_GUARD)
        size = nodes.minimum(size, constant(2**fraction)).within(0, 2**fraction)
        return select(nodes.bit(quadrant, 1), nodes.negated(size), size)

    quadrant = shift(turn, 2 - places)
    return sine(quadrant), sine(add(quadrant, constant(1)))


def _part_of_turn(angle: Node, given: int, places: int, turns: bool) -> Node:
    """An angle with `given` bits after the point, as `places` bits of a turn."""
    if turns:
        kept = min(max(given, 0), places)
        return shift(low_bits(shift(angle, min(places - given, 0)), kept), places - kept)
    if math.ldexp(max(-angle.low, angle.high), -given) > MAX_RADIANS:
        raise GraphError(f"an angle may pass {MAX_RADIANS:,} radians. Use .clip(), or turns=True.")
    return low_bits(_times(angle, math.ldexp(1 / math.tau, places - given)), places)


def _octant(row: Node, index_bits: int, precision: int, half: int) -> tuple[Node, Node]:
    """The sine and cosine in the middle of `row`, plus the `half` that rounds the final result."""
    rows, reach = np.arange(2**index_bits), math.pi / 8 / 2**index_bits
    angles = (2 * rows + 1) * reach
    # A tangent lies outside the curve, and this scale halves its error.
    curves = np.c_[np.sin(angles), np.cos(angles)] * (1 - reach**2 / 4) * 2**precision
    exact = np.rint(curves).astype(np.int64) + half
    # Only the distance from a straight line is stored, which saves four bits a row.
    up = precision - index_bits - 2
    lines = np.c_[rows << up + 1, 2**precision - (rows << up)]
    sine, cosine = LookupTable.preset(exact - lines).row(Value(row, Unit()))
    sine_line, cosine_line = shift(row, up + 1), subtract(constant(2**precision), shift(row, up))
    most = int(exact.max())
    return add(sine.node, sine_line).within(0, most), add(cosine.node, cosine_line).within(0, most)


@lifted
def atan2(y: Value | float, x: Value | float, fraction: int = 16, *, turns: bool = False) -> Value:
    """The angle of the point (x, y) in radians, or in `turns`, within 1 in the last place.

    It lies within half a turn of 0, and is 0 at the origin. `x` and `y` have one unit.
    """
    fraction, half_turn = _table_fraction(fraction), 0.5 if turns else math.pi
    y, x = (v.from_zero() if isinstance(v, Value) else v for v in (y, x))
    up, along, _ = alike("take atan2 of", y, x)
    rise, run, places = nodes.absolute(up), nodes.absolute(along), fraction + 3
    ratio = nodes.divide(shift(nodes.minimum(rise, run), places), nodes.maximum(rise, run))
    ratio = nodes.minimum(ratio.within(0, 2**places), constant(2**places - 1))
    angle = _interpolated(lambda t: np.arctan(t) / math.pi * half_turn, ratio, places, fraction)
    for beyond, mirror in ((nodes.less(run, rise), 0.5), (nodes.is_negative(along), 1)):
        if beyond.high:
            edge = constant(round(math.ldexp(mirror * half_turn, fraction + _GUARD)))
            angle = select(beyond, subtract(edge, angle), angle)
    angle = _without_guard(angle).within(0, math.ceil(half_turn * 2**fraction))
    if up.low < 0:
        angle = select(nodes.is_negative(up), nodes.negated(angle), angle)
    return Value(angle, Unit(fraction))


@lifted
def exp(x: Value | float, fraction: int = 16) -> Value:
    """`e ** x`, within `2**-fraction * max(1, e ** x)`."""
    value, fraction = as_plain("exp", x), _table_fraction(fraction)
    given, places = value.unit.fraction, fraction + 5
    highest, most = math.ldexp(value.node.high, -given), (MAX_WIDTH - fraction - 8) * math.log(2)
    if highest > most:
        raise GraphError(
            f"exp of up to {highest:g} needs more than {MAX_WIDTH} bits. "
            f"Use minimum(x, {math.floor(most)})."
        )
    # Below this the result rounds to 0.
    least = math.floor(math.ldexp(-(fraction + 2) * math.log(2), given))
    node = value.node if value.node.low >= least else nodes.maximum(value.node, constant(least))
    twos = _times(node, math.ldexp(math.log2(math.e), places - given))
    whole_twos = shift(twos, -places)
    mantissa = _interpolated(np.exp2, low_bits(twos, places), places, fraction)
    down = subtract(constant(whole_twos.high), whole_twos)
    power = _without_guard(nodes.shift_right(shift(mantissa, whole_twos.high), down))
    return Value(power.within(0, math.ceil(math.exp(highest) * (2**fraction + 1))), Unit(fraction))


@lifted
def from_float32(bits: Value | int, fraction: int, width: int) -> Value:
    """The float32 with these `bits`, floored to `fixed(width, fraction, signed=True)`.

    It is 0 where `float32_fits` is false.
    """
    word, top = _float32("from_float32", bits, fraction, width)
    exponent = low_bits(shift(word, -23), 8)
    size = add(shift(nodes.less(constant(0), exponent), 23), low_bits(word, 23))
    signed = select(nodes.bit(word, 31), nodes.negated(size), size)
    down = nodes.minimum(subtract(constant(top), exponent), constant(int(width)))
    value = nodes.shift_right(shift(signed, int(width) - 24), low_bits(down, 6))
    most = 2 ** (int(width) - 1)
    value = select(float32_fits(bits, fraction, width).node, value, constant(0))
    return Value(value.within(-most, most - 1), Unit(int(fraction)))


@lifted
def float32_fits(bits: Value | int, fraction: int, width: int) -> Value:
    """Whether the float32 with these `bits` is finite, and in the range of `from_float32`."""
    word, top = _float32("float32_fits", bits, fraction, width)
    # Floats of one sign are ordered as their bits are, and the range has one more negative number.
    limit = add(constant(top << 23), nodes.bit(word, 31))
    return Value(nodes.less(low_bits(word, 31), limit), FLAG)


def _float32(name: str, bits: Value | int, fraction: int, width: int) -> tuple[Node, int]:
    """The float's word, and the stored exponent of the least number above the format."""
    word = as_whole(name, bits)
    if word.width > 32:
        raise GraphError(f"{name} takes 32 bits, not {word.width}. Use .bits(start, 32).")
    fraction, width = whole("fraction", fraction, -64, 64), whole("width", width, 1, MAX_WIDTH - 1)
    return word, 127 + width - 1 - fraction


def _table_fraction(fraction: int) -> int:
    return whole("fraction", fraction, 1, MAX_TABLE_FRACTION)


def _without_guard(node: Node) -> Node:
    return shift(add(node, constant(2 ** (_GUARD - 1))), -_GUARD)


def _interpolated(
    curve: Callable[[np.ndarray], np.ndarray], x: Node, places: int, fraction: int
) -> Node:
    """`curve` of `x / 2**places` in 0..1, with `fraction + _GUARD` bits, along a table's chords."""
    index_bits = max((fraction - 1) // 2, 1)
    exact = curve(np.linspace(0, 1, 2 ** (index_bits + 1) + 1)) * 2 ** (fraction + _GUARD)
    starts, middles, ends = exact[:-1:2], exact[1::2], exact[2::2]
    # Moving a chord by half its gap from the curve halves its error.
    moved = starts + (middles - (starts + ends) / 2) / 2
    table = LookupTable.preset(np.rint(np.c_[moved, ends - starts]).astype(np.int64))
    below = places - index_bits
    start, rise = table.row(Value(shift(x, -below), Unit()))
    return add(start.node, shift(nodes.multiply(rise.node, low_bits(x, below)), -below))


def _times(a: Node, factor: float) -> Node:
    """`a * factor` within 2, from adders alone, since an FPGA has few multipliers."""
    places = a.width + 2
    raw = round(math.ldexp(factor, places))
    # These are the non-adjacent form: the fewest powers of two that add and subtract to `raw`.
    sums = [
        [shift(a, i - places + _GUARD) for i in range(digits.bit_length()) if digits >> i & 1]
        for digits in ((3 * raw & ~raw) >> 1, (~(3 * raw) & raw) >> 1)
    ]
    plus, minus = (balanced(add, terms or [constant(0)]) for terms in sums)
    low, high = math.floor(a.low * factor) - 2, math.ceil(a.high * factor) + 1
    return shift(subtract(plus, minus), -_GUARD).within(low, high)


def _square_of(x: Value) -> Value:
    return x * x


_UFUNCS: dict[np.ufunc, Callable[..., object]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.floor_divide: operator.floordiv,
    np.remainder: operator.mod,
    np.power: operator.pow,
    np.negative: operator.neg,
    np.absolute: operator.abs,
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
    np.equal: operator.eq,
    np.not_equal: operator.ne,
    np.bitwise_and: operator.and_,
    np.bitwise_or: operator.or_,
    np.bitwise_xor: operator.xor,
    np.invert: operator.invert,
    np.left_shift: operator.lshift,
    np.right_shift: operator.rshift,
    np.square: _square_of,
    np.minimum: minimum,
    np.maximum: maximum,
    np.sqrt: sqrt,
    np.reciprocal: reciprocal,
    np.sin: sin,
    np.cos: cos,
    np.arctan2: atan2,
    np.exp: exp,
}


def call_ufunc(
    ufunc: np.ufunc, method: str, inputs: Sequence[object], options: list[str]
) -> object:
    """Our function for numpy's. The refusal is traced too, so that on a stream it names a stage."""

    def refuse(*_: object) -> None:
        call = ufunc.__name__ + (f".{method}" if method != "__call__" else "")
        settings = f" with {', '.join(options)}" if options else ""
        raise GraphError(
            f"numpy's {call}{settings} is not available. Traced values have only the operations "
            "in docs/expressions.md."
        )

    refuse.__name__ = ufunc.__name__
    function = _UFUNCS.get(ufunc, refuse) if method == "__call__" and not options else refuse
    # Left as they are, numpy's own numbers would call the ufunc again.
    given = [x.tolist() if isinstance(x, np.ndarray | np.generic) else x for x in inputs]
    return lifted(function)(*given)
