"""Integer expression graphs with inferred ranges. Kernels evaluate them; RTL pipelines them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from streamgrid.dataflow.types import MAX_WIDTH, width_of
from streamgrid.errors import GraphError

# Wiring only: these take no cycle.
FREE = {"input", "parameter", "constant", "shift", "slice"}


@dataclass(frozen=True, eq=False)
class Node:
    """`op` of `args`, known to lie in `low..high`. It is ready `ready` cycles after the inputs."""

    op: str
    args: tuple[Node, ...] = field(repr=False)
    low: int
    high: int
    detail: Any = None
    ready: int = field(init=False)

    def __post_init__(self) -> None:
        if self.width > MAX_WIDTH:
            raise GraphError(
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
        if self.op == "divide":
            return min(self.args[0].width, self.width) + 1
        return 0 if self.op in FREE else 1


def constant(value: int) -> Node:
    return Node("constant", (), value, value)


def _node(op: str, args: tuple[Node, ...], low: int, high: int, detail: Any = None) -> Node:
    return constant(low) if low == high else Node(op, args, low, high, detail)


def add(a: Node, b: Node) -> Node:
    return _node("add", (a, b), a.low + b.low, a.high + b.high)


def subtract(a: Node, b: Node) -> Node:
    return _node("subtract", (a, b), a.low - b.high, a.high - b.low)


def multiply(a: Node, b: Node) -> Node:
    for factor, other in ((a, b), (b, a)):
        if factor.op == "constant" and factor.low == 1:
            return other
    corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
    low = max(min(corners), 0) if a is b else min(corners)
    return _node("multiply", (a, b), low, max(corners))


def divide(a: Node, b: Node) -> Node:
    """`a // b` for a `b` that is never negative; 0 where `b` is 0."""
    least = max(b.low, 1)
    return _node("divide", (a, b), min(a.low // least, 0), max(a.high // least, 0))


def shift(a: Node, left: int) -> Node:
    """`floor(a * 2**left)`."""
    if left == 0:
        return a
    low, high = (v << left if left > 0 else v >> -left for v in (a.low, a.high))
    return _node("shift", (a,), low, high, left)


def low_bits(a: Node, count: int) -> Node:
    """`a mod 2**count`."""
    return Node("slice", (a,), 0, 2**count - 1, count)


def less(a: Node, b: Node) -> Node:
    return _node("less", (a, b), int(a.high < b.low), int(a.low < b.high))


def equal(a: Node, b: Node) -> Node:
    return Node("equal", (a, b), 0, 1)


def bitwise(op: str, a: Node, b: Node) -> Node:
    """`op` is and, or or xor."""
    width = width_of(min(a.low, b.low), max(a.high, b.high))
    if min(a.low, b.low) < 0:
        return Node(op, (a, b), -(2 ** (width - 1)), 2 ** (width - 1) - 1)
    return _node(op, (a, b), 0, min(a.high, b.high) if op == "and" else 2**width - 1)


def select(condition: Node, a: Node, b: Node) -> Node:
    return _node("select", (condition, a, b), min(a.low, b.low), max(a.high, b.high))


def minimum(a: Node, b: Node) -> Node:
    return _node("minimum", (a, b), min(a.low, b.low), min(a.high, b.high))


def maximum(a: Node, b: Node) -> Node:
    return _node("maximum", (a, b), max(a.low, b.low), max(a.high, b.high))


def absolute(a: Node) -> Node:
    return a if a.low >= 0 else _node("absolute", (a,), max(-a.high, 0), max(-a.low, a.high))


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
