"""Replaces each cell that is only wiring, or whose value is known, by the nets that it gives.

Lint objects to a comparison that is always true, and a reader to `x & 1`.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Mapping

from amaranth.hdl import _nir as nir

from streamgrid.rtl_templates.writer.netlist import Netlist, Nets, Register, cell_of, nets_of

# By bit of a cell's output, the net that stands for it.
Replaced = Mapping[int, int]

_ORDERS = {"<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge}
COMPARISONS = {sign + symbol: test for symbol, test in _ORDERS.items() for sign in "us"}
_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "^": operator.xor,
    "<<": operator.lshift,
    "u>>": operator.rshift,
}


def fold(netlist: Netlist) -> None:
    nets, readers = netlist.nets, defaultdict(set)
    waiting = dict.fromkeys(reversed(range(len(netlist.cells))))
    while waiting:
        number, _ = waiting.popitem()
        cell = netlist.cells[number]
        cell.resolve_nets(nets)
        for feeding in set(map(cell_of, cell.input_nets())):
            readers[feeding].add(number)
        replaced = _replaced(cell)
        own = dict(zip(nets_of(number, replaced), map(nir.Net, replaced.values()), strict=True))
        if fresh := {net: other for net, other in own.items() if net not in nets.connections}:
            nets.connections |= fresh
            waiting |= dict.fromkeys(sorted(readers[number]))


def number_in(value: Nets) -> int:
    """The constant bits of `value` as a number, in which its other bits are 0."""
    return sum(1 << place for place, net in enumerate(value) if net == 1)


def is_constant(value: Nets) -> bool:
    return max(value, default=0) <= 1


def _replaced(cell: nir.Cell) -> Replaced:
    if isinstance(cell, nir.Operator):
        return dict(enumerate(_result(cell.operator, cell.inputs) or ()))
    if isinstance(cell, nir.Matches):
        return _matched(cell)
    if isinstance(cell, nir.PriorityMatch):
        return _branches_decided(cell)
    if isinstance(cell, nir.AssignmentList):
        _drop_decided(cell)
        if not isinstance(cell, Register):
            spans = (range(a.start, a.start + len(a.value)) for a in cell.assignments)
            assigned = set[int]().union(*spans)
            return {bit: net for bit, net in enumerate(cell.default) if bit not in assigned}
    if isinstance(cell, nir.Part) and (is_constant(cell.offset) or not any(cell.value)):
        rest = cell.value[number_in(cell.offset) * cell.stride :]
        filler = cell.value[-1] if cell.value_signed else 0
        return dict(enumerate([*rest, *[filler] * cell.width][: cell.width]))
    return {}


def _result(symbol: str, inputs: tuple[Nets, ...]) -> Nets | None:
    a, b = inputs[0], inputs[-1]
    if symbol == "m":
        if inputs[1] == b or is_constant(a):
            return inputs[1] if a[0] else b
        return a if (tuple(inputs[1]), tuple(b)) == ((1,), (0,)) else None
    if symbol in ("b", "r|", "r&", "r^"):
        return _reduced(symbol, a)
    if len(inputs) == 1:
        negated = ~number_in(a) + (symbol == "-")
        return _bits(negated, len(a)) if is_constant(a) else None
    if symbol in ("&", "|"):
        neutral, pairs = int(symbol == "&"), [sorted(pair) for pair in zip(a, b, strict=True)]
        if all(low <= 1 or low == high for low, high in pairs):
            return [high if low == neutral else low for low, high in pairs]
    elif symbol in ("==", "!="):
        differs = any({x, y} == {0, 1} for x, y in zip(a, b, strict=True))
        if differs or a == b:
            return [int(differs == (symbol == "!="))]
    elif compare := COMPARISONS.get(symbol):
        ends = [_extremes(each, signed=symbol[0] == "s") for each in inputs]
        outcomes = {compare(x, y) for x in ends[0] for y in ends[1]}
        if len(outcomes) == 1 or a == b:
            return [int(compare(ends[0][0], ends[1][0]))]
    elif symbol in _ARITHMETIC:
        if is_constant(a) and is_constant(b):
            return _bits(_ARITHMETIC[symbol](number_in(a), number_in(b)), len(a))
        if not any(b):
            return b if symbol == "*" else a
        if not any(a) and symbol != "-":
            return b if symbol in "+^" else a
    return None


def _bits(number: int, width: int) -> Nets:
    return [number >> place & 1 for place in range(width)]


def _reduced(symbol: str, value: Nets) -> Nets | None:
    neutral = int(symbol == "r&")
    others = [net for net in value if net != neutral]
    if symbol != "r^" and 1 - neutral in others:
        return [1 - neutral]
    return None if len(others) > 1 else others or [neutral]


def _extremes(value: Nets, *, signed: bool) -> tuple[int, int]:
    least, most = number_in(value), number_in([int(net != 0) for net in value])
    if not signed or not value or value[-1] == 0:
        return least, most
    sign = 1 << len(value) - 1
    return (least & ~sign) - sign, (most & ~sign) - sign * (value[-1] == 1)


def tested_by(cell: nir.Matches) -> list[list[tuple[int, int]]]:
    """For each pattern that can match, the nets that it looks at and the bits that it wants."""
    patterns = (
        [(net, int(bit)) for net, bit in zip(cell.value, each[::-1], strict=True) if bit != "-"]
        for each in cell.patterns
    )
    possible = (pairs for pairs in patterns if all(net != 1 - bit for net, bit in pairs))
    return [[(net, bit) for net, bit in pairs if net > 1] for pairs in possible]


def _matched(cell: nir.Matches) -> Replaced:
    match tested_by(cell):
        case []:
            return {0: 0}
        case [[(net, 1)]]:
            return {0: net}
        case patterns:
            return {} if all(patterns) else {0: 1}


def _branches_decided(cell: nir.PriorityMatch) -> Replaced:
    decided, is_first, is_over = {}, True, cell.en == 0
    for branch, condition in enumerate(cell.inputs):
        if is_over or condition == 0:
            decided[branch] = 0
        elif condition == 1 and is_first:
            decided[branch] = cell.en
        is_first, is_over = is_first and condition == 0, is_over or condition == 1
    return decided


def _drop_decided(cell: nir.AssignmentList) -> None:
    """Assignments that never happen go, and those that always do join the default if they can."""
    default, kept = list(cell.default), list[nir.Assignment]()
    for each in cell.assignments:
        end = each.start + len(each.value)
        if each.cond == 1 and not any(
            other.start < end and each.start < other.start + len(other.value) for other in kept
        ):
            default[each.start : end] = each.value
        elif each.cond != 0:
            kept.append(each)
    cell.default, cell.assignments = tuple.__new__(nir.Value, default), tuple(kept)
