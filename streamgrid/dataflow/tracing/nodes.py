"""Integer expression graphs with inferred ranges, and the operations that they are made of.

Each operation has its kernel in `kernels/map.py` and its logic in `rtl_templates/operators/map.py`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from streamgrid.dataflow.types import MAX_WIDTH, width_of
from streamgrid.errors import GraphError

Bounds = tuple[int, int]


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

    def events(self) -> dict[str, int]:
        """What it costs for one token, in the events that the energy model prices."""
        return {"register_bits": self.width * self.latency}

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

    def events(self) -> dict[str, int]:
        return self.operation.cost(self) | super().events()


def _adders(node: Node) -> dict[str, int]:
    """One adder as wide as the widest argument, for each cycle of latency."""
    return {"add_bits": max(arg.width for arg in node.args) * node.latency} if node.latency else {}


@dataclass(frozen=True, eq=False)
class Operation:
    """The range of an operation's result, its cycles and its cost. Calling it makes a node."""

    bounds: Callable[..., Bounds]
    latency: Callable[[Node], int] = lambda node: 1
    cost: Callable[[Node], dict[str, int]] = _adders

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
product = Operation(
    _product_bounds, cost=lambda n: {"multiply_bit_pairs": n.args[0].width * n.args[1].width}
)
# `a // b` for a `b` that is never negative, a bit a cycle; 0 where `b` is 0.
divide = Operation(_quotient_bounds, latency=lambda n: min(n.args[0].width, n.width) + 1)
# `a % b`, from the same divider; 0 where `b` is 0.
remainder = Operation(
    _remainder_bounds,
    latency=lambda n: min(n.args[0].width, width_of(*_quotient_bounds(*n.args))) + 1,
)
# The floor of the square root of a number that is never negative, a bit a cycle.
root = Operation(
    lambda a: (math.isqrt(a.low), math.isqrt(a.high)),
    latency=lambda n: n.width,
    cost=lambda n: {"add_bits": (n.width + 2) * n.latency},
)
# `a >> count` for a `count` that varies and is never negative. Two multiplexers cost an adder.
shift_right = Operation(
    lambda a, count: (min(a.low, 0), max(a.high, 0)),
    cost=lambda n: {"add_bits": n.width * n.args[1].width // 2},
)
# These two are wiring alone, since their second argument is a constant.
shifted = Operation(_shift_bounds, latency=lambda n: 0)
masked = Operation(lambda a, mask: (0, mask.high), latency=lambda n: 0)
less = Operation(lambda a, b: (int(a.high < b.low), int(a.low < b.high)))
equal = Operation(lambda a, b: (0, 1))
bit_and = Operation(
    lambda a, b: _bitwise_bounds(a, b) if min(a.low, b.low) < 0 else (0, min(a.high, b.high))
)
bit_or = Operation(_bitwise_bounds)
bit_xor = Operation(_bitwise_bounds)
select = Operation(lambda condition, a, b: (min(a.low, b.low), max(a.high, b.high)))
minimum = Operation(lambda a, b: (min(a.low, b.low), min(a.high, b.high)))
maximum = Operation(lambda a, b: (max(a.low, b.low), max(a.high, b.high)))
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
