"""Cuts a netlist into modules, names the wires between them, and writes each."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from amaranth import Elaboratable, Signal, Value
from amaranth.back import verilog
from amaranth.hdl import _nir as nir

from streamgrid.rtl_templates.writer.expressions import kind_of
from streamgrid.rtl_templates.writer.folding import fold
from streamgrid.rtl_templates.writer.liveness import Dropped, Liveness
from streamgrid.rtl_templates.writer.module import (
    GENERIC,
    Context,
    ModuleText,
    Outline,
    instance_lines,
)
from streamgrid.rtl_templates.writer.netlist import (
    ROOT,
    Netlist,
    Nets,
    Path,
    Register,
    cell_of,
    nets_of,
)
from streamgrid.rtl_templates.writer.wires import Names, Wire, escaped

_PLAIN_CELLS = nir.Top | nir.Part | nir.Matches | nir.PriorityMatch | nir.AssignmentList


@dataclass(frozen=True)
class Written:
    """The text of each module by its part, and the top's inputs that nothing reads."""

    modules: dict[str, str]
    unread: frozenset[str] = field(default_factory=frozenset)


class Design:
    """A design with `pins`, in which each submodule in `parts` becomes a module `NAME_PART`.

    Users' own hardware may hold what this writer lacks, such as an Amaranth memory, a `Print` or
    an asynchronous reset. It is then not `is_plain`, and Amaranth writes it all as one text.
    """

    def __init__(
        self,
        design: Elaboratable,
        name: str,
        pins: Sequence[Value],
        parts: Mapping[Path, str] | None = None,
    ) -> None:
        self._parts = list((parts or {}).values())
        self._netlist = Netlist(design, name, pins, parts or {})
        self.inputs = frozenset(self._netlist.nets.top.ports_i)
        self.is_plain = not self._netlist.nets.io_ports and all(map(_is_plain, self._netlist.cells))
        if self.is_plain:
            fold(self._netlist)
            self._labels = self._cell_labels()

    @property
    def netlist(self) -> Netlist:
        return self._netlist

    def write(
        self,
        *,
        shown: Sequence[Signal] = (),
        dropped: Dropped | None = None,
        prefix: str | None = None,
        drop_inputs: bool = False,
    ) -> Written:
        """`shown` signals stay as wires of the top, though nothing reads them.

        With `drop_inputs`, the top has only the inputs that it needs. `dropped` says the same of
        the modules that it instantiates, whose names begin with `prefix`.
        """
        netlist, name = self._netlist, self._netlist.name
        if not self.is_plain:
            text, _ = verilog.convert_fragment(
                netlist.design, name=name, emit_src=False, strip_internal_attrs=True
            )
            # The first line names Yosys's build folder.
            return Written({ROOT: text.partition("\n")[2]})
        outlines = {part: Outline() for part in (ROOT, *self._parts)}
        top, pins = outlines[ROOT], netlist.nets.top
        top.shown = [Wire(each.name, netlist.value_of(each)) for each in shown]
        for pin, value in pins.ports_o.items():
            self._place_output(Wire(escaped(pin), value), outlines)
        wanted = {
            part: [net for wire in (*each.outputs, *each.shown) for net in wire.nets]
            for part, each in outlines.items()
        }
        liveness = Liveness(netlist, wanted, dropped or {})
        read = set[int]().union(*liveness.read.values())
        inputs = {pin: nets_of(0, range(at, at + size)) for pin, (at, size) in pins.ports_i.items()}
        unread = {pin for pin, nets in inputs.items() if read.isdisjoint(nets)}
        gone = unread if drop_inputs else ()
        top.inputs = [
            Wire(escaped(p), nets) for p, nets in inputs.items() if nets and p not in gone
        ]

        top.order = [escaped(pin) for pin, _, _ in netlist.design.ports]
        names = Names([*inputs, *pins.ports_o, *self._parts, *(wire.name for wire in top.shown)])
        self._connect(outlines, liveness, names)
        cells: dict[str, list[int]] = defaultdict(list)
        for number in sorted(liveness.bits.keys() - {0}):
            cells[netlist.part_of(number)].append(number)
        parts = [part for part in self._parts if cells[part]]
        for part in parts:
            wires = (*outlines[part].inputs, *outlines[part].outputs)
            lines = instance_lines(f"{name}_{part} {part}", ((w.name, w.name) for w in wires))
            top.instances.append("\n".join(lines))
        context = Context(netlist, liveness, self._labels, dropped or {}, names.taken)
        modules = {
            part: ModuleText(context, cells[part], outlines[part]).text(
                f"{name}_{part}" if part else name, prefix or name
            )
            for part in (ROOT, *parts)
        }
        return Written(modules, frozenset(unread))

    def _owner(self, net: int) -> str:
        return self._netlist.part_of(cell_of(net))

    def _place_output(self, wire: Wire, outlines: Mapping[str, Outline]) -> None:
        """A part that makes all of an output of the top drives it directly."""
        owners = {self._owner(net) for net in wire.nets if net > 1}
        owner = owners.pop() if len(owners) == 1 else ROOT
        outlines[owner].outputs += [wire] * bool(wire.nets)
        outlines[ROOT].driven += [wire] * (owner != ROOT)

    def _connect(self, outlines: Mapping[str, Outline], liveness: Liveness, names: Names) -> None:
        """Gives each net that leaves its part a port, which has one name in all modules."""
        top = outlines[ROOT]
        foreign = {
            part: {net for net in nets if net > 1 and self._owner(net) != part}
            for part, nets in liveness.read.items()
        }
        links = self._links({net for nets in foreign.values() for net in nets if cell_of(net)})
        repeats = Counter(wish for wish, _ in links)
        wires = []
        for wish, nets in links:
            owner = self._owner(nets[0])
            is_vague = repeats[wish] > 1 or wish in names.taken or wish in GENERIC
            wires.append(wire := Wire(names.new(f"{owner}_{wish}" if is_vague else wish), nets))
            if owner == ROOT:
                top.shown.append(wire)
            else:
                outlines[owner].outputs.append(wire)
                top.links.append(wire)
        for part in self._parts:
            needed = foreign.get(part, set())
            outlines[part].inputs = [w for w in top.inputs + wires if not needed.isdisjoint(w.nets)]

    def _links(self, crossing: set[int]) -> list[tuple[str, Nets]]:
        """Groups the `crossing` nets by the signals that carry them, or else by their cells."""
        by_cell: dict[int, list[int]] = defaultdict(list)
        for net in sorted(crossing):
            by_cell[cell_of(net)].append(net)
        cells = self._netlist.cells
        unnamed = [(self._labels.get(n) or kind_of(cells[n]), nets) for n, nets in by_cell.items()]
        named = sorted(self._netlist.shared_fields(), key=lambda each: each[0] in GENERIC)
        links: list[tuple[str, Sequence[int]]] = []
        for wish, nets in (*named, *unnamed):
            by_owner: dict[str, list[int]] = defaultdict(list)
            for net in nets:
                if net in crossing:
                    crossing.remove(net)
                    by_owner[self._owner(net)].append(net)
            links += [(wish, own) for own in by_owner.values()]
        return links

    def _cell_labels(self) -> dict[int, str]:
        """A cell is called after the signal that it drives, or one that only passes it on."""
        netlist = self._netlist
        # The ports of an Amaranth memory have this in front of their names.
        labels = {n: s.name.removeprefix("_signature__") for n, s in netlist.assigned.items()}
        for signal, nets in netlist.nets.signals.items():
            if nets and signal.name not in GENERIC:
                number = cell_of(netlist.nets.resolve_net(nets[0]))
                if number and labels.get(number, "") in GENERIC:
                    whole = nets_of(number, range(len(nets)))
                    is_all = len(netlist.cells[number].output_nets(number)) <= len(nets) + 1
                    if is_all and list(netlist.value_of(signal)) == whole:
                        labels[number] = signal.name
        return labels


def _is_plain(cell: nir.Cell) -> bool:
    if isinstance(cell, nir.Operator):
        return cell.operator not in ("s//", "s%")
    if isinstance(cell, nir.Instance):
        is_numeric = all(isinstance(value, int) for value in cell.parameters.values())
        return is_numeric and not cell.attributes
    if isinstance(cell, nir.Memory):
        return not cell.width
    if isinstance(cell, nir.SyncWritePort | nir.SyncReadPort):
        return not (cell.data if isinstance(cell, nir.SyncWritePort) else cell.width)
    if isinstance(cell, Register):
        return all(isinstance(value, int | str) for value in cell.flop.attributes.values())
    return isinstance(cell, _PLAIN_CELLS)
