"""A design as Amaranth's flat list of cells, with what is needed to name and to group them.

A net is an integer: 0 and 1 are constants, and any other is a bit of a cell's output.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

from amaranth import Elaboratable, Fragment, Module, Signal, Value
from amaranth.hdl import _ir as ir
from amaranth.hdl import _nir as nir

Nets = Sequence[int]
Path = tuple[str, ...]
# The part that holds whatever no other part does.
ROOT = ""
# Submodules whose names would say nothing in front of a signal's.
_PLAIN_SCOPES = ("operator", "unit", "core", "scheduled")


def cell_of(net: int) -> int:
    return net >> 16


def bit_of(net: int) -> int:
    return net & 0xFFFF


def nets_of(cell: int, bits: Iterable[int]) -> list[int]:
    return [cell << 16 | bit for bit in bits]


class Register(nir.AssignmentList):
    """A flip-flop together with the assignments that give its next value."""

    def __init__(self, flop: nir.FlipFlop, default: Nets, assignments: Iterable[nir.Assignment]):
        super().__init__(flop.module_idx, default=default, assignments=assignments, src_loc=None)
        self.flop = flop

    def resolve_nets(self, netlist: nir.Netlist) -> None:
        super().resolve_nets(netlist)
        self.flop.clk = netlist.resolve_net(self.flop.clk)


class _Nets(nir.Netlist):
    """Lets a cell's output be connected to another net too, which then stands for it."""

    def resolve_net(self, net: nir.Net) -> nir.Net:
        for _ in range(len(self.connections) + 1):
            if net not in self.connections:
                return net
            net = self.connections[net]
        raise nir.CombinationalCycle("some signals are assigned to each other in a circle")

    def resolve_value(self, value: nir.Value) -> nir.Value:
        known, resolve = self.connections, self.resolve_net
        return tuple.__new__(nir.Value, [resolve(net) if net in known else net for net in value])


class _Emitter(ir.NetlistEmitter):
    """Takes apart only the signals that may become ports, since doing so is slow."""

    above_parts: set[Path]

    def emit_signal_fields(self) -> None:
        design, every = self.design, self.design.signal_lca
        design.signal_lca = type(every)(
            (signal, holder)
            for signal, holder in every.items()
            if design.fragments[holder].name[1:] in self.above_parts
        )
        super().emit_signal_fields()
        design.signal_lca = every


class Netlist:
    """`parts` names the submodules, by their paths, that become Verilog modules inside the top.

    Every other submodule is merged into the part that holds it, and is a scope of names there.
    """

    def __init__(
        self, design: Elaboratable, name: str, pins: Sequence[Value], parts: Mapping[Path, str]
    ) -> None:
        self.name = name
        self.design = Fragment.get(design, None).prepare(ports=pins, hierarchy=(name,))
        self.nets = _Nets()
        emitter = _Emitter(self.nets, self.design)
        emitter.above_parts = {path[:n] for path in parts for n in range(len(path))}
        emitter.emit_fragment(self.design.fragment, None)
        self.cells: list[nir.Cell] = self.nets.cells
        self._places = self._parts_and_scopes(emitter.fragment_module_idx, parts)
        # The signal to which each cell's output was assigned.
        self.assigned: dict[int, Signal] = {}
        for signal, value in self.nets.signals.items():
            for net in map(self.nets.connections.__getitem__, value):
                if net > 1:
                    self.assigned.setdefault(cell_of(net), signal)
        self._check_for_loops()
        self._merge_registers()

    def part_of(self, cell: int) -> str:
        return self._places[self.cells[cell].module_idx][0]

    def scope_of(self, cell: int) -> str:
        return self._places[self.cells[cell].module_idx][1]

    def value_of(self, signal: Signal) -> Nets:
        return self.nets.resolve_value(self.nets.signals[signal])

    def shared_fields(self) -> Iterator[tuple[str, Nets]]:
        """Each signal that parts share, by name, or each of its fields if it is a struct."""
        for signal, fields in sorted(self.nets.signal_fields.items(), key=lambda s: s[0].duid):
            members = [path for path in fields if path and isinstance(path[-1], str)]
            stem = signal.name.removesuffix("_data") if members else signal.name
            for path in sorted(members, key=len, reverse=True) or [()]:
                shown = path[1:] if path[:1] == (0,) and (1,) not in fields else path
                yield (
                    "_".join([stem, *map(str, shown)]),
                    self.nets.resolve_value(fields[path].value),
                )

    def _parts_and_scopes(
        self, numbers: Mapping[Fragment, int], parts: Mapping[Path, str]
    ) -> dict[int, tuple[str, str]]:
        places = {0: (ROOT, "")}
        unnamed: Counter[tuple[str, str, str]] = Counter()
        for fragment, about in self.design.fragments.items():
            if type(fragment) is not Fragment or about.parent is None:
                continue
            (part, scope), name = places[numbers[about.parent]], about.name[-1]
            if about.name[1:] in parts:
                part, scope, name = parts[about.name[1:]], "", ""
            elif name.startswith("U$") and (name := _kind_of(fragment)):
                unnamed[part, scope, name] += 1
                name += str(unnamed[part, scope, name]) * (unnamed[part, scope, name] > 1)
            is_said = name and name not in _PLAIN_SCOPES
            places[numbers[fragment]] = part, f"{scope}{name}_" if is_said else scope
        return places

    def _check_for_loops(self) -> None:
        """Amaranth's check goes bit by bit, so it runs only if whole cells form a loop."""
        resolve = self.nets.resolve_net
        feeding = {
            number: {cell_of(resolve(net)) for net in cell.input_nets()}
            for number, cell in enumerate(self.cells)
            if not isinstance(cell, nir.FlipFlop | nir.Instance | nir.Top)
        }
        with suppress(CycleError):
            TopologicalSorter(feeding).prepare()
            return
        self.nets.check_comb_cycles()

    def _merge_registers(self) -> None:
        for number, flop in enumerate(self.cells):
            if isinstance(flop, nir.FlipFlop) and flop.arst == 0:
                before = self.cells[number - 1]
                if isinstance(before, nir.AssignmentList) and before.src_loc is flop.src_loc:
                    self.cells[number] = Register(flop, before.default, before.assignments)
                    before.default, before.assignments = nir.Value(), ()
                else:
                    self.cells[number] = Register(flop, flop.data, ())


def _kind_of(fragment: Fragment) -> str:
    """The name of the class that made `fragment`, in lower case; none for a bare module."""
    maker = type(fragment.origins[0]) if fragment.origins else Module
    words = re.findall(r"[A-Z][^A-Z]*", maker.__name__)
    return "" if maker is Module else "_".join(words).lower()
