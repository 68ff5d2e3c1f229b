"""Finds the bits that reach an output or an instance. No others are written."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Set

from amaranth.hdl import _nir as nir

from streamgrid.rtl_templates.writer.folding import tested_by
from streamgrid.rtl_templates.writer.netlist import Netlist, Nets, Register, bit_of, cell_of

# By module, the inputs that it turned out not to need.
Dropped = Mapping[str, Set[str]]

BITWISE = ("~", "&", "|", "^", "m")
# A bit of these depends on no higher bit of the operands.
CARRYING = ("+", "-", "*")


class Liveness:
    """`bits` has the live bits of each cell, and `read` the nets that each part's cells read.

    `wanted` are the nets that must stay, by the part that reads them.
    """

    def __init__(self, netlist: Netlist, wanted: Mapping[str, Nets], dropped: Dropped) -> None:
        self.bits: dict[int, set[int]] = defaultdict(set)
        self.read: dict[str, set[int]] = defaultdict(set)
        self._seen = {0, 1}
        self._waiting: dict[int, list[int]] = defaultdict(list)
        for part, nets in wanted.items():
            self._need(part, nets)
        for number, cell in enumerate(netlist.cells):
            if isinstance(cell, nir.Instance):
                self.bits[number] = set()
                for value in connected_inputs(cell, dropped).values():
                    self._need(netlist.part_of(number), value)
        while self._waiting:
            number, bits = self._waiting.popitem()
            self.bits[number].update(bits)
            self._need(netlist.part_of(number), _needs(netlist.cells[number], bits))

    def _need(self, part: str, nets: Iterable[int]) -> None:
        needed = set(nets)
        self.read[part] |= needed
        for net in needed - self._seen:
            self._waiting[cell_of(net)].append(bit_of(net))
        self._seen |= needed


def connected_inputs(cell: nir.Instance, dropped: Dropped) -> dict[str, Nets]:
    gone = dropped.get(cell.type, ())
    return {pin: value for pin, value in cell.ports_i.items() if value and pin not in gone}


def _needs(cell: nir.Cell, bits: Collection[int]) -> Iterable[int]:
    """The nets on which these `bits` of `cell` depend."""
    if isinstance(cell, nir.Top | nir.Instance):
        return ()
    if isinstance(cell, nir.Operator) and cell.operator in BITWISE:
        select = cell.inputs[0] if cell.operator == "m" else ()
        return [*select, *(value[bit] for value in cell.inputs[len(select) :] for bit in bits)]
    if isinstance(cell, nir.Operator) and cell.operator in CARRYING:
        return [net for value in cell.inputs for net in value[: max(bits) + 1]]
    if isinstance(cell, nir.Matches):
        return [net for pairs in tested_by(cell) for net, _ in pairs]
    if isinstance(cell, nir.PriorityMatch):
        return [cell.en, *cell.inputs[: max(bits) + 1]]
    if not isinstance(cell, nir.AssignmentList):
        return cell.input_nets()
    needed = [cell.default[bit] for bit in bits]
    for each in cell.assignments:
        start, value = each.start, each.value
        if given := [value[bit - start] for bit in bits if 0 <= bit - start < len(value)]:
            needed += [each.cond, *given]
    return [*needed, cell.flop.clk] if isinstance(cell, Register) else needed
