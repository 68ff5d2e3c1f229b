"""Integer expression graphs with inferred ranges, and the operations that they are made of.

Each operation has its kernel in `kernels/map.py` and its logic in `rtl_templates/operators/map.py`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from streamgrid.dataflow.logic import Logic, chooser, comparator, square
from streamgrid.dataflow.types import MAX_WIDTH, width_of
from streamgrid.errors import GraphError

Bounds = tuple[int, int]
_WIRING = Logic()


class TooWideError(GraphError):
    """A value needs more than `MAX_WIDTH` bits."""


@dataclass(frozen=True, eq=False)
class Node:
    """An integer known to lie in `low..high`, which is ready `ready` cycles after the inputs."""

    low: int
    high: int
    args: tuple[Node, ...] = field(default=(), repr=False, kw_only=True)
    ready: int = field(init=False)

    def __post_init__(self) -> None:
        if self.width > MAX_WIDTH:
            raise TooWideError(
                f"a value needs {self.width} bits, above the limit of {MAX_WIDTH}. "
                "Drop bits first, with .floor() or .clip()."
            )
        start = max((arg.ready for arg in self.args), default=0)
        object.__setattr__(self, "ready", start + self.latency)

    @property
    def width(self) -> int:
        return width_of(self.low, self.high)

    @property
    def latency(self) -> int:
        return 0

    def logic(self) -> Logic:
        """What it is built from, but for the register of its result."""
        return _WIRING

    def within(self, low: int, high: int) -> Node:
        """The same number, in a range that the caller knows and inference cannot find."""
        return self if isinstance(self, Constant) else replace(self, low=low, high=high)


class Constant(Node):
    """A number that is part of the hardware."""


@dataclass(frozen=True, eq=False)
class Input(Node):
    """The field `name` of the token on `port`, or one `element` of it."""

    port: str
    name: str
    element: int | None = None


@dataclass(frozen=True, eq=False)
class Call(Node):
    """The result of `operation` on `args`."""

    operation: Operation

    @property
    def latency(self) -> int:
        return self.operation.latency(self)

    def logic(self) -> Logic:
        return self.operation.cost(self) if self.latency else _WIRING


def _varying(node: Node) -> float:
    """The bits of its widest argument. Against a constant, half of an adder's gates fall away."""
    widest = max(arg.width for arg in node.args)
    return widest / 2 if any(isinstance(arg, Constant) for arg in node.args[-2:]) else widest


def _adder(node: Node) -> Logic:
    return Logic(add_bits=_varying(node))


def _gates(node: Node) -> Logic:
    return Logic(select_bits=_varying(node))


def _multiplier(node: Node) -> Logic:
    """A constant takes an adder for each of its ones but the first."""
    a, b = sorted(node.args, key=lambda arg: isinstance(arg, Constant))
    if isinstance(b, Constant):
        return Logic(add_bits=a.width * ((b.low % 2**b.width).bit_count() - 1))
    return square(a.width) if a is b else Logic(multiply_bit_pairs=a.width * b.width)


def _divider(node: Node) -> Logic:
    """A step subtracts and restores, and passes on the dividend, the remainder and the divisor."""
    steps, bits = node.latency - 1, node.args[1].width
    return Logic(gated_bits=steps + 2 * bits, add_bits=bits + 1, select_bits=bits) * steps


def _rooter(node: Node) -> Logic:
    """The root and its remainder grow by a bit a step, as the square shrinks by two."""
    mean = node.width / 2 + 1
    return Logic(gated_bits=2 * node.width, add_bits=mean, select_bits=mean) * (node.latency - 1)


@dataclass(frozen=True, eq=False)
class Operation:
    """The range of an operation's result, its cycles and its cost. Calling it makes a node."""

    bounds: Callable[..., Bounds]
    latency: Callable[[Node], int] = lambda node: 1
    cost: Callable[[Node], Logic] = _adder

    def __call__(self, *args: Node) -> Node:
        low, high = self.bounds(*args)
        return constant(low) if low == high else Call(low, high, self, args=args)


def _product_bounds(a: Node, b: Node) -> Bounds:
    corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
    return max(min(corners), 0) if a is b else min(corners), max(corners)


def _quotient_bounds(a: Node, b: Node) -> Bounds:
    return min(a.low // max(b.low, 1), 0), max(a.high // max(b.low, 1), 0)


def _remainder_bounds(a: Node, b: Node) -> Bounds:
    most = max(b.high - 1, 0)
    return 0, most if a.low < 0 else min(a.high, most)


def _shift_bounds(a: Node, left: Node) -> Bounds:
    up, down = max(left.low, 0), max(-left.low, 0)
    return a.low << up >> down, a.high << up >> down


def _bitwise_bounds(a: Node, b: Node) -> Bounds:
    width = width_of(min(a.low, b.low), max(a.high, b.high))
    low = -(2 ** (width - 1)) if min(a.low, b.low) < 0 else 0
    return low, low + 2**width - 1


add = Operation(lambda a, b: (a.low + b.low, a.high + b.high))
subtract = Operation(lambda a, b: (a.low - b.high, a.high - b.low))
product = Operation(_product_bounds, cost=_multiplier)
# `a // b` for a `b` that is never negative, a bit a cycle; 0 where `b` is 0.
divide = Operation(
    _quotient_bounds, latency=lambda n: min(n.args[0].width, n.width) + 1, cost=_divider
)
# `a % b`, from the same divider; 0 where `b` is 0.
remainder = Operation(
    _remainder_bounds,
    latency=lambda n: min(n.args[0].width, width_of(*_quotient_bounds(*n.args))) + 1,
    cost=_divider,
)
# The floor of the square root of a number that is never negative, a bit a cycle.
root = Operation(
    lambda a: (math.isqrt(a.low), math.isqrt(a.high)),
    latency=lambda n: n.width,
    cost=_rooter,
)
# `a >> count` for a `count` that varies and is never negative.
shift_right = Operation(
    lambda a, count: (min(a.low, 0), max(a.high, 0)),
    cost=lambda n: Logic(select_bits=n.width * n.args[1].width),
)
# These two are wiring alone, since their second argument is a constant.
shifted = Operation(_shift_bounds, latency=lambda n: 0)
masked = Operation(lambda a, mask: (0, mask.high), latency=lambda n: 0)
less = Operation(
    lambda a, b: (int(a.high < b.low), int(a.low < b.high)), cost=lambda n: comparator(_varying(n))
)
equal = Operation(lambda a, b: (0, 1), cost=_gates)
bit_and = Operation(
    lambda a, b: _bitwise_bounds(a, b) if min(a.low, b.low) < 0 else (0, min(a.high, b.high)),
    cost=_gates,
)
bit_or = Operation(_bitwise_bounds, cost=_gates)
bit_xor = Operation(_bitwise_bounds, cost=_gates)
select = Operation(lambda condition, a, b: (min(a.low, b.low), max(a.high, b.high)), cost=_gates)
minimum = Operation(
    lambda a, b: (min(a.low, b.low), min(a.high, b.high)), cost=lambda n: chooser(_varying(n))
)
maximum = Operation(
    lambda a, b: (max(a.low, b.low), max(a.high, b.high)), cost=lambda n: chooser(_varying(n))
)
magnitude = Operation(lambda a: (max(-a.high, 0), max(-a.low, a.high)))


def constant(value: int) -> Node:
    return Constant(value, value)


def multiply(a: Node, b: Node) -> Node:
    for factor, other in ((a, b), (b, a)):
        if isinstance(factor, Constant) and factor.low == 1:
            return other
    return product(a, b)


def shift(a: Node, left: int) -> Node:
    """`floor(a * 2**left)`."""
    return shifted(a, constant(left)) if left else a


def low_bits(a: Node, count: int) -> Node:
    """`a mod 2**count`."""
    return masked(a, constant(2**count - 1))


def bit(a: Node, place: int) -> Node:
    return low_bits(shift(a, -place), 1)


def negated(a: Node) -> Node:
    return subtract(constant(0), a)


def is_negative(a: Node) -> Node:
    return less(a, constant(0))


def absolute(a: Node) -> Node:
    return a if a.low >= 0 else magnitude(a)


def in_order(roots: Iterable[Node]) -> list[Node]:
    """Every node under `roots` once, arguments first."""
    done: dict[Node, None] = {}
    stack = list(roots)[::-1]
    while stack:
        waiting = [arg for arg in stack[-1].args if arg not in done]
        if waiting:
            stack.extend(reversed(waiting))
        else:
            done[stack.pop()] = None
    return list(done)
