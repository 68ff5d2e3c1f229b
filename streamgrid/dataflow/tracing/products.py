"""Products cut into pieces that each fit one multiplier."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from itertools import combinations_with_replacement, product

from streamgrid.dataflow.multiplier import Multiplier
from streamgrid.dataflow.tracing import nodes
from streamgrid.dataflow.tracing.expressions import balanced
from streamgrid.dataflow.tracing.nodes import Call, Constant, Node, Operation
from streamgrid.dataflow.types import width_of

# A piece of a number, and the place of its lowest bit.
Piece = tuple[Node, int]


def takes_multiplier(node: Node) -> bool:
    """Whether it is a product that is more than wiring or a row of gates."""
    if not (isinstance(node, Call) and node.operation is nodes.product):
        return False
    return not any(arg.width == 1 or _is_power_of_two(arg) for arg in node.args)


def in_pieces(graph: Iterable[Node], multiplier: Multiplier, *, shared: bool) -> dict[Node, Node]:
    """What to build for each node of `graph`, which comes arguments first.

    Multipliers that are `shared` take signed pieces of any product. Otherwise synthesis cuts the
    products, and only squares are cut here, which it does not know from other products.
    """
    built: dict[Node, Node] = {}
    for node in graph:
        args = tuple(built[arg] for arg in node.args)
        own = node if args == node.args else replace(node, args=args)
        if takes_multiplier(own):
            own = _cut(own, multiplier) if shared else _cut_square(own, multiplier)
        built[node] = own
    return built


def _is_power_of_two(node: Node) -> bool:
    return isinstance(node, Constant) and node.low > 0 and node.low.bit_count() == 1


def _cut(whole: Node, multiplier: Multiplier) -> Node:
    (a, a_place), (b, b_place) = sorted(map(_without_zeros, whole.args), key=lambda p: -p[0].width)
    first, second = _pieces(a, multiplier.wide, a_place), _pieces(b, multiplier.narrow, b_place)
    terms = [(x, y, i + j) for (x, i), (y, j) in product(first, second)]
    if a is b and len(first) > 1:
        terms = min(terms, _terms_of_square(second), key=len)
    return _summed(whole, terms)


def _cut_square(whole: Node, multiplier: Multiplier) -> Node:
    """A square needs no sign, and each of its cross terms only once."""
    (a, b), bits = whole.args, multiplier.narrow
    # A last piece of one bit takes no multiplier.
    if a is not b or a.width <= bits + 1 or multiplier.wide != bits:
        return whole
    return _summed(whole, _terms_of_square(_pieces(nodes.absolute(a), bits + 1, 0)))


def _without_zeros(node: Node) -> Piece:
    if isinstance(node, Constant) and node.low:
        zeros = (node.low & -node.low).bit_length() - 1
        return nodes.constant(node.low >> zeros), zeros
    if isinstance(node, Call) and node.operation is nodes.shifted and node.args[1].low > 0:
        return node.args[0], node.args[1].low
    return node, 0


def _pieces(node: Node, bits: int, place: int) -> list[Piece]:
    """Pieces that have at most `bits` as signed numbers, lowest first."""
    pieces, size = [], bits - 1
    while node.width + (node.low >= 0) > bits:
        is_constant = isinstance(node, Constant)
        low = nodes.constant(node.low % 2**size) if is_constant else nodes.low_bits(node, size)
        pieces.append((low, place))
        node, place = nodes.shift(node, -size), place + size
    return [*pieces, (node, place)]


def _terms_of_square(pieces: list[Piece]) -> list[tuple[Node, Node, int]]:
    pairs = combinations_with_replacement(pieces, 2)
    return [(x, y, i + j + (i != j)) for (x, i), (y, j) in pairs]


def _summed(whole: Node, terms: list[tuple[Node, Node, int]]) -> Node:
    """The sum of `x * y << place`. Bits above those of `whole` cancel, so none is built."""

    def call(operation: Operation, *args: Node) -> Node:
        low, high = operation.bounds(*args)
        if max(width_of(low, high), *(arg.width for arg in args)) >= whole.width:
            return Call(whole.low, whole.high, operation, args=args)
        return operation(*args)

    def term(x: Node, y: Node, place: int) -> Node:
        part = nodes.multiply(x, y)
        return call(nodes.shifted, part, nodes.constant(place)) if place else part

    parts = [term(*each) for each in sorted(terms, key=lambda each: each[2])]
    total = balanced(lambda a, b: call(nodes.add, a, b), parts)
    return Call(whole.low, whole.high, nodes.shifted, args=(total, nodes.constant(0)))
