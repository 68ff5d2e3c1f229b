"""The text of one module: its ports, its wires and its logic."""

from __future__ import annotations

import json
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from amaranth.hdl import _nir as nir

from streamgrid.rtl_templates.writer import expressions
from streamgrid.rtl_templates.writer.liveness import Dropped, Liveness, connected_inputs
from streamgrid.rtl_templates.writer.netlist import Netlist, Nets, Register, nets_of
from streamgrid.rtl_templates.writer.statements import Process
from streamgrid.rtl_templates.writer.wires import Names, Wire, escaped, literal, spelled

# Until it is known which wires are worth a name, a number between these marks stands for each.
_MARK = re.compile("\0(\\d+)\1")
_LONGEST_INLINED = 64
_COLUMNS = 100
# The names that helpers give to any signal.
GENERIC = ("wire", "register", "delayed", "strobe", "$signal", "$like", "")


@dataclass
class Outline:
    """A module as seen from outside, and the wires in it that are no cell's own.

    `outputs` and `shown` wires get their nets' values. `inputs` and `links` carry theirs.
    """

    inputs: list[Wire] = field(default_factory=list)
    outputs: list[Wire] = field(default_factory=list)
    links: list[Wire] = field(default_factory=list)
    shown: list[Wire] = field(default_factory=list)
    # Outputs that an instance in `instances` drives.
    driven: list[Wire] = field(default_factory=list)
    instances: list[str] = field(default_factory=list)
    # The names of the ports in order, where that is not inputs first.
    order: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Context:
    """What all modules of a design share. `labels` has the name of a signal for some cells."""

    netlist: Netlist
    liveness: Liveness
    labels: Mapping[int, str]
    dropped: Dropped
    taken: Iterable[str]


def instance_lines(head: str, pins: Iterable[tuple[str, str]]) -> list[str]:
    connections = ",\n".join(f"  .{pin}({value})" for pin, value in pins)
    return [f"{head} (", *connections.splitlines(), ");"]


class ModuleText:
    """Writes the `cells` of one part. An unnamed value that is used once is written in place."""

    def __init__(self, context: Context, cells: Sequence[int], outline: Outline) -> None:
        self._context, self._outline = context, outline
        self._netlist, self._names = context.netlist, Names(context.taken)
        self._places: dict[int, tuple[Wire, int]] = {}
        self._wires: list[Wire] = []
        self._marks: dict[Wire, str] = {}
        self._cell: dict[Wire, int] = {}
        for wire in (*outline.inputs, *outline.links):
            self._add(wire)
        self._ports = {tuple(wire.nets): wire for wire in reversed(outline.outputs)}
        self._logic = {number: self._cell_logic(number) for number in self._declare(cells)}
        assigned = (wire for wire in (*outline.outputs, *outline.shown) if wire not in self._cell)
        self._ending = [f"assign {wire.name} = {self._spell(wire.nets)};" for wire in assigned]
        self._inlined: dict[Wire, str | None] = {}
        self._count_uses()

    def _add(self, wire: Wire, cell: int | None = None) -> None:
        self._marks[wire] = f"\0{len(self._wires)}\1"
        self._wires.append(wire)
        self._places |= {net: (wire, place) for place, net in enumerate(wire.nets)}
        if cell is not None:
            self._cell[wire] = cell

    def _spell(self, value: Nets) -> str:
        return spelled(value, self._places, self._marks)

    def _declare(self, cells: Sequence[int]) -> list[int]:
        """Gives each cell its wires. An output that is all of one takes its place."""
        self._own: dict[int, dict[str, Wire]] = {}
        self._bits: dict[int, Sequence[int]] = {}
        for number in cells:
            cell, live = self._netlist.cells[number], self._context.liveness.bits[number]
            if isinstance(cell, nir.Instance):
                spans = {pin: range(at, at + size) for pin, (at, size) in cell.ports_o.items()}
                wires = {p: Wire("", nets_of(number, bits)) for p, bits in spans.items() if bits}
            elif isinstance(cell, nir.PriorityMatch):
                continue
            else:
                bits = self._bits[number] = expressions.declared_bits(cell, live)
                wires = {"": Wire("", nets_of(number, bits), bits[0])}
            self._own[number] = {p: self._ports.get(tuple(w.nets), w) for p, w in wires.items()}
            for wire in self._own[number].values():
                self._add(wire, number)
        return list(self._own)

    def _cell_logic(self, number: int) -> str:
        """A value's expression, or the lines of a process or of an instance's pins."""
        cell, own = self._netlist.cells[number], self._own[number]
        if isinstance(cell, nir.Instance):
            given = connected_inputs(cell, self._context.dropped)
            pins = [(escaped(pin), self._spell(value)) for pin, value in given.items()]
            pins += [(escaped(pin), self._marks[wire]) for pin, wire in own.items()]
            return "\n".join(instance_lines("", pins))
        wire, bits = own[""], self._bits[number]
        if isinstance(cell, nir.AssignmentList):
            process = Process(self._netlist.cells, wire, self._marks[wire], bits, self._spell)
            return "\n".join(process.lines(cell))
        return expressions.expression(cell, bits, self._spell)

    def _count_uses(self) -> None:
        """A pattern that a `case` took in is not written, so it uses nothing."""
        self._uses: Counter[Wire] = Counter()
        self._needs_name: set[Wire] = set()
        cells = self._netlist.cells
        self._count("".join(self._ending))
        for number in sorted(self._logic, key=lambda n: isinstance(cells[n], nir.Matches)):
            wires = self._own[number].values()
            is_pattern = isinstance(cells[number], nir.Matches)
            if is_pattern and not any(self._uses[wire] or wire.name for wire in wires):
                del self._logic[number]
            else:
                self._count(self._logic[number], by_name=expressions.widens_operands(cells[number]))

    def _count(self, text: str, *, by_name: bool = False) -> None:
        for found in _MARK.finditer(text):
            wire = self._wires[int(found[1])]
            self._uses[wire] += 1
            if by_name or text.startswith("[", found.end()):
                self._needs_name.add(wire)

    def _in_place(self, wire: Wire) -> str | None:
        """The expression to write where `wire` is used, if it needs no name."""
        if wire not in self._inlined:
            self._inlined[wire] = None
            if not wire.name:
                number = self._cell[wire]
                text = self._logic[number] = self._filled(self._logic[number])
                self._inlined[wire] = text if len(text) <= _LONGEST_INLINED else None
        return self._inlined[wire]

    def _may_go_unnamed(self, wire: Wire) -> bool:
        number = self._cell[wire]
        return (
            self._uses[wire] == 1
            and wire not in self._needs_name
            and self._context.labels.get(number, "") in GENERIC
            and expressions.can_be_inlined(self._netlist.cells[number])
        )

    def _filled(self, text: str) -> str:
        """`text` with each mark replaced by its wire's name or expression."""

        def fill(found: re.Match[str]) -> str:
            wire = self._wires[int(found[1])]
            inner = self._in_place(wire)
            if inner is None:
                return self._name(wire)
            before, after = text[: found.start()][-2:], text[found.end() :][:1]
            is_alone = (before[-1:], after) == ("(", ")") or (before, after) == ("= ", ";")
            is_inverse = re.fullmatch(r"[~!][\w\[\]:]+", inner) and before[-1:] in " ({"
            return inner if is_alone or is_inverse else f"({inner})"

        return _MARK.sub(fill, text)

    def _name(self, wire: Wire) -> str:
        if not wire.name:
            wire.name = self._names.new(self._wish(wire))
        return wire.name

    def _wish(self, wire: Wire) -> str:
        number = self._cell[wire]
        cell, label = self._netlist.cells[number], self._context.labels.get(number, "")
        if isinstance(cell, nir.Instance):
            pin = next(pin for pin, each in self._own[number].items() if each is wire)
            # Lint knows by this word that an output is left open on purpose.
            return f"{self._instances[number]}_{pin}{'_unused' * (self._uses[wire] == 1)}"
        if label in GENERIC and isinstance(cell, Register):
            given = cell.assignments[0].value if cell.assignments else cell.default
            sources = {self._places[net][0].name for net in given if net in self._places}
            if len(sources) == 1 and (source := sources.pop()):
                stem, cycles = re.findall(r"(.+?)(?:_d(\d+))?$", source)[0]
                return f"{stem}_d{int(cycles or 0) + 1}"
            label = "strobe" if label == "strobe" else "held"
        elif label in GENERIC:
            label = expressions.kind_of(cell)
        return self._netlist.scope_of(number) + label

    def text(self, name: str, prefix: str) -> str:
        """`prefix` starts the names of the design's own modules, but not of their instances."""
        cells, outline = self._netlist.cells, self._outline
        self._instances = {
            number: self._instance_name(number, prefix)
            for number in self._logic
            if isinstance(cells[number], nir.Instance)
        }
        for wire, number in self._cell.items():
            if number in self._logic and not self._may_go_unnamed(wire):
                self._name(wire)
        kept = [n for n in self._logic if not any(map(self._in_place, self._own[n].values()))]
        # Logic comes grouped by the submodule that made it.
        kept.sort(key=lambda number: cells[number].module_idx)
        wires = [wire for number in kept for wire in self._own[number].values()]
        for wire in wires:
            self._name(wire)
        ports = {wire.name: f"input wire {wire.range}{wire.name}" for wire in outline.inputs}
        for wire in (*outline.outputs, *outline.driven):
            ports[wire.name] = f"{self._attributes(wire)}output {self._declared(wire)}"
        listed = ",\n".join(f"  {ports[port]}" for port in outline.order or ports if port in ports)
        inner = (wire for wire in (*outline.links, *outline.shown, *wires))
        outputs = set(outline.outputs)
        sections = [
            [f"{self._attributes(w)}{self._declared(w)};" for w in inner if w not in outputs],
            *self._by_scope(kept),
            *(each.splitlines() for each in outline.instances),
            [self._filled(line) for line in self._ending],
        ]
        body = ["".join(map(_wrapped, lines)) for lines in sections if lines]
        head = f"module {name} (\n{listed}\n);\n"
        return head + "\n".join([*body, *self._power_up(wires)]) + "endmodule\n"

    def _instance_name(self, number: int, prefix: str) -> str:
        cell, scope = self._netlist.cells[number], self._netlist.scope_of(number)
        own = cell.name.partition("$")[0]
        if cell.name.startswith("U$"):
            own = re.sub(r"_s\d+_.*", "", cell.type.removeprefix(f"{prefix}_"))
        is_said = re.search(rf"(^|_){re.escape(own)}\d*_$", scope)
        return self._names.new(scope if is_said else f"{scope or 'u_'}{own}")

    def _declared(self, wire: Wire) -> str:
        cell = self._netlist.cells[self._cell.get(wire, 0)]
        kind = "reg" if isinstance(cell, nir.AssignmentList) else "wire"
        return f"{kind} {wire.range}{wire.name}"

    def _attributes(self, wire: Wire) -> str:
        cell = self._netlist.cells[self._cell.get(wire, 0)]
        given = cell.flop.attributes if isinstance(cell, Register) else {}
        return "".join(f"(* {escaped(k)} = {json.dumps(v)} *) " for k, v in given.items())

    def _by_scope(self, numbers: Sequence[int]) -> list[list[str]]:
        scopes: dict[str, list[str]] = {}
        for number in numbers:
            cell, scope = self._netlist.cells[number], self._netlist.scope_of(number)
            text = self._logic[number]
            if isinstance(cell, nir.Instance):
                values = ", ".join(f".{k}({_integer(v)})" for k, v in cell.parameters.items())
                module = escaped(cell.type) + f" #({values})" * bool(values)
                text = f"{module} {self._instances[number]}{text}"
            elif not isinstance(cell, nir.AssignmentList):
                # Filled alone, so that the end of a comparison does not look like an assignment.
                text = f"assign {self._own[number][''].name} = {self._filled(text)};"
            lines = scopes.setdefault(scope, [f"// Part: {scope[:-1]}"] * bool(scope))
            lines += self._filled(text).splitlines()
        return list(scopes.values())

    def _power_up(self, wires: Sequence[Wire]) -> list[str]:
        """The registers' first values. Only one that has no reset and is not 0 needs its own."""
        zeros, simulated, needed = list[str](), list[str](), list[str]()
        for wire in wires:
            number = self._cell[wire]
            if isinstance(cell := self._netlist.cells[number], Register):
                bits = self._bits[number]
                first = sum((cell.flop.init >> bit & 1) << n for n, bit in enumerate(bits))
                line = f"initial {wire.name} = {literal(first, len(bits))};"
                if not first:
                    zeros.append(wire.name)
                elif self._netlist.assigned[number].reset_less:
                    needed.append(line)
                else:
                    simulated.append(line)
        rows = textwrap.wrap(", ".join(zeros), _COLUMNS - 18, break_long_words=False)
        simulated += [f"initial {{{row.rstrip(',')}}} = 0;" for row in rows]
        texts = ["".join(map(_wrapped, needed))] * bool(needed)
        return texts + [_POWER_UP.format("".join(map(_wrapped, simulated)))] * bool(simulated)


_POWER_UP = """\
`ifndef SYNTHESIS
  // The design needs no initial value, but unknown bits would spread through a simulation.
{}`endif
"""


def _integer(value: int) -> str:
    if abs(value) < 2**31:
        return str(int(value))
    return f"{'-' * (value < 0)}{abs(value).bit_length() + 1}'sd{abs(value)}"


def _wrapped(line: str) -> str:
    if len(line) + 2 <= _COLUMNS or "\\" in line:
        return f"  {line}\n"
    indent = " " * (len(line) - len(line.lstrip()) + 6)
    wrapper = textwrap.TextWrapper(
        _COLUMNS, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
    return wrapper.fill(f"  {line}") + "\n"
