"""A cell that computes a value, as an expression in which every width is explicit."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set

from amaranth.hdl import _nir as nir

from streamgrid.rtl_templates.writer.folding import COMPARISONS, number_in, tested_by
from streamgrid.rtl_templates.writer.liveness import BITWISE, CARRYING
from streamgrid.rtl_templates.writer.netlist import Nets
from streamgrid.rtl_templates.writer.wires import literal

Spell = Callable[[Nets], str]

_REDUCTIONS = {"b": "|", "r|": "|", "r&": "&", "r^": "^"}
_KINDS = {"+": "sum", "-": "difference", "*": "product", "m": "chosen", "~": "inverse"}
_KINDS |= {"&": "both", "|": "either", "^": "differing", "r&": "all", "b": "any", "r|": "any"}
_KINDS |= {"<<": "shifted", "u>>": "shifted", "s>>": "shifted", "u//": "quotient", "u%": "rest"}


def kind_of(cell: nir.Cell) -> str:
    """A name for the result of a cell that was assigned to no signal."""
    if isinstance(cell, nir.Operator):
        return _KINDS.get(cell.operator, "test")
    return "matched" if isinstance(cell, nir.Matches) else "selected"


def can_be_inlined(cell: nir.Cell) -> bool:
    """Whether its expression has the same width and sign wherever it stands."""
    if isinstance(cell, nir.Operator):
        return cell.operator not in ("*", "s>>")
    return isinstance(cell, nir.Matches)


def widens_operands(cell: nir.Cell) -> bool:
    """Whether an expression in place of an operand would be computed in more bits than it has."""
    return isinstance(cell, nir.Part) or (isinstance(cell, nir.Operator) and cell.operator == "*")


def declared_bits(cell: nir.Cell, live: Set[int]) -> Sequence[int]:
    """The bits of `cell` that its wire has: the `live` ones, and those that come with them."""
    if isinstance(cell, nir.Part):
        return range(max(len(cell.value), max(live) + 1))
    if not isinstance(cell, nir.Operator) or cell.operator in BITWISE:
        return sorted(live)
    return range(max(live) + 1 if cell.operator in CARRYING else cell.width)


def expression(cell: nir.Cell, bits: Sequence[int], spell: Spell) -> str:
    if isinstance(cell, nir.Matches):
        return " || ".join(_matching(pairs, spell) for pairs in tested_by(cell))
    if isinstance(cell, nir.Part):
        filler = cell.value[-1] if cell.value_signed else 0
        value = spell([*cell.value, *[filler] * (len(bits) - len(cell.value))])
        amount = spell(cell.offset)
        if cell.stride > 1:
            stride = literal(cell.stride, len(cell.offset) + cell.stride.bit_length())
            amount = f"({amount} * {stride})"
        return f"$signed({value}) >>> {amount}" if cell.value_signed else f"{value} >> {amount}"
    symbol, inputs = cell.operator, cell.inputs
    if symbol == "m":
        chosen, other = (spell([value[bit] for bit in bits]) for value in inputs[1:])
        return f"{spell(inputs[0])} ? {chosen} : {other}"
    if symbol == "*":
        return _product(inputs, len(bits), spell)
    if symbol in BITWISE or symbol in CARRYING:
        operands = [spell([value[bit] for bit in bits]) for value in inputs]
        return f" {symbol} ".join(operands) if len(inputs) > 1 else symbol + operands[0]
    if symbol in _REDUCTIONS:
        return _REDUCTIONS[symbol] + spell([net for net in inputs[0] if net != (symbol == "r&")])
    if symbol in ("==", "!=") or symbol in COMPARISONS:
        return _comparison(symbol, inputs[0], inputs[1], spell)
    a, b = map(spell, inputs)
    if symbol in ("u//", "u%"):
        zero = literal(0, len(bits))
        return f"{b} == {zero} ? {zero} : {a} {symbol[1]} {b}"
    return f"$signed({a}) >>> {b}" if symbol == "s>>" else f"{a} {symbol.lstrip('u')} {b}"


def _matching(pairs: Sequence[tuple[int, int]], spell: Spell) -> str:
    nets, wanted = zip(*pairs, strict=True)
    if len(pairs) == 1:
        return "!" * (not wanted[0]) + spell(nets)
    return f"{spell(nets)} == {literal(number_in(wanted), len(nets))}"


def _product(inputs: Sequence[Nets], width: int, spell: Spell) -> str:
    """The operands lose the bits that only extend them, so that synthesis sees their true size."""
    signed, operands = any(value[-1] != 0 for value in inputs), []
    for value in inputs:
        size = len(value)
        while size > 1 and value[size - 1] == (value[size - 2] if signed else 0):
            size -= 1
        text = spell(value[: min(size, width)])
        operands.append(f"$signed({text})" if signed else text)
    return " * ".join(operands)


def _comparison(symbol: str, a: Nets, b: Nets, spell: Spell) -> str:
    signed, size = symbol[0] == "s" and (a[-1], b[-1]) != (0, 0), len(a)
    while not signed and size > 1 and a[size - 1] == b[size - 1] == 0:
        size -= 1
    operands = (f"$signed({spell(each)})" if signed else spell(each[:size]) for each in (a, b))
    return f" {symbol.lstrip('us')} ".join(operands)
