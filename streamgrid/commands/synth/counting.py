"""Counts what a netlist takes of an FPGA, by the rules that Yosys maps it with.

It works back from the outputs, so a bit that nothing reads costs nothing.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby, takewhile

from amaranth.hdl import _nir as nir

from streamgrid.commands.synth.fabrics import Fabric, MemoryShape
from streamgrid.commands.synth.gates import Bit, Gates
from streamgrid.rtl_templates.writer.folding import COMPARISONS, tested_by
from streamgrid.rtl_templates.writer.liveness import CARRYING
from streamgrid.rtl_templates.writer.netlist import Netlist, Nets, Register, bit_of, cell_of

# The flip-flops that have no logic of their own, and so take a cell where each has a LUT.
LONE = "lone_flip_flops"
# From this many flip-flops in a row, a LUT of six inputs stands in for them.
_LEAST_SHIFT = 3


class Count:
    """`used` has the resources of each part, and `instances` the other modules that each holds."""

    def __init__(self, netlist: Netlist, fabric: Fabric, memories: Mapping[str, MemoryShape]):
        self._netlist, self._fabric, self._memories = netlist, fabric, memories
        self.used: dict[str, Counter[str]] = defaultdict(Counter)
        self.instances: dict[str, Counter[str]] = defaultdict(Counter)
        self._gates, self._bits = Gates(), {0: 0, 1: 1}
        self._roots: dict[Bit, str] = {}
        self._waiting: list[tuple[int, int]] = []
        # The bits that are read of each cell that is more than gates.
        self._live: dict[int, set[int]] = defaultdict(set)
        self._flops: dict[tuple[str, Bit, Bit, Bit], Bit] = {}
        self._chains: set[object] = set()
        for value in netlist.nets.top.ports_o.values():
            self._need("", map(self._bit, value))
        for number, cell in enumerate(netlist.cells):
            if isinstance(cell, nir.Instance) and cell.type not in memories:
                self.instances[netlist.part_of(number)][cell.type] += 1
                self._need(netlist.part_of(number), map(self._bit, cell.input_nets()))
            elif isinstance(cell, nir.Memory) and cell.width:
                shape = MemoryShape(cell.depth, cell.width, is_written=True)
                self.used[netlist.part_of(number)] += fabric.memory(shape)
        while self._waiting:
            self._follow(*self._waiting.pop())
        for number, bits in self._live.items():
            self.used[netlist.part_of(number)] += self._cost(netlist.cells[number], number, bits)
        self._count_flops()
        for part, luts in self._gates.luts(self._roots, fabric.lut_inputs).items():
            self.used[part]["luts"] += luts

    def _need(self, part: str, bits: Iterable[Bit]) -> None:
        for bit in bits:
            self._roots.setdefault(bit, part)

    def _bit(self, net: int) -> Bit:
        if net not in self._bits:
            number, place = cell_of(net), bit_of(net)
            gate = self._logic(self._netlist.cells[number], place)
            self._bits[net] = int(net) if gate is None else gate
            if gate is None:
                self._live[number].add(place)
                self._waiting.append((number, place))
                if self._fabric.inverts_in_luts:
                    self._bits[net] = self._sum_bit(self._netlist.cells[number], place, int(net))
        return self._bits[net]

    def _sum_bit(self, cell: nir.Cell, place: int, carry: Bit) -> Bit:
        """Beside a chain that only carries, a sum's LUT has room for the logic after it."""
        if not (isinstance(cell, nir.Operator) and cell.operator in ("+", "-") and cell.inputs[1:]):
            return carry
        a, b = (self._bit(value[place]) for value in cell.inputs)
        if not any(cell.inputs[1][: place + 1]):
            return a
        if cell.operator == "+" and not any(cell.inputs[0][: place + 1]):
            return b
        return self._gates.over("^", (a, b, carry))

    def _logic(self, cell: nir.Cell, place: int) -> Bit | None:
        """The gate that gives a bit of `cell`, or None if that is no matter of gates."""
        gates, bit = self._gates, self._bit
        if isinstance(cell, nir.Operator):
            return self._operator(cell.operator, cell.inputs, place)
        if isinstance(cell, nir.Matches):
            patterns = (
                gates.over("&", (gates.combine("^", bit(net), 1 - value) for net, value in pairs))
                for pairs in tested_by(cell)
            )
            return gates.over("|", patterns)
        if isinstance(cell, nir.PriorityMatch):
            earlier = [] if self._is_case(cell) else cell.inputs[:place]
            clear = (gates.invert(bit(net)) for net in earlier)
            return gates.over("&", [bit(cell.en), *clear, bit(cell.inputs[place])])
        if isinstance(cell, nir.Part):
            return self._selected(cell.value[place :: cell.stride], cell.offset, 0)
        if isinstance(cell, nir.AssignmentList) and not isinstance(cell, Register):
            return self._assigned(bit(cell.default[place]), self._assignments(cell, place))
        return None

    def _is_case(self, cell: nir.PriorityMatch) -> bool:
        """Whether its branches test one value for different numbers, and so exclude each other."""
        tests = [self._netlist.cells[cell_of(net)] for net in cell.inputs if net > 1]
        patterns = [p for test in tests if isinstance(test, nir.Matches) for p in test.patterns]
        return len(patterns) >= len(tests) and not any("-" in pattern for pattern in patterns)

    def _operator(self, symbol: str, inputs: Sequence[Nets], place: int) -> Bit | None:
        gates, bit, (a, b) = self._gates, self._bit, (inputs[0], inputs[-1])
        match symbol:
            case "~":
                return gates.invert(bit(a[place]))
            case "&" | "|" | "^":
                return gates.combine(symbol, bit(a[place]), bit(b[place]))
            case "m":
                return gates.choose(bit(a[0]), bit(inputs[1][place]), bit(b[place]))
            case "b" | "r|" | "r&" | "r^":
                return gates.over("|" if symbol == "b" else symbol[1], map(bit, a))
            case "==" | "!=":
                pairs = dict.fromkeys(zip(a, b, strict=True))
                apart = [gates.combine("^", bit(x), bit(y)) for x, y in pairs]
                twos = (gates.over("|", apart[i : i + 2]) for i in range(0, len(apart), 2))
                is_known = max(b, default=0) <= 1
                return gates.combine(
                    "^", gates.over("|", apart if is_known else twos), symbol == "=="
                )
            case "u>>" | "s>>":
                return self._selected(a[place:], b, a[-1] if symbol == "s>>" else 0)
            case "<<":
                return self._selected(a[: place + 1][::-1], b, 0)
        read = {
            net for value in inputs for net in value[: place + 1 if symbol in CARRYING else None]
        }
        read -= {0, 1}
        is_small = symbol in COMPARISONS or (symbol in ("+", "-") and len(a) <= 2)
        if is_small and len(read) <= self._fabric.lut_inputs:
            return gates.over("^", map(bit, sorted(read)))
        return None

    def _selected(self, options: Nets, index: Nets, filler: int) -> Bit:
        """`options[index]`, or `filler` beyond them, from a tree of multiplexers."""
        level, beyond = [self._bit(net) for net in options[: 2 ** len(index)]], self._bit(filler)
        for select in map(self._bit, index):
            level += [beyond] * (len(level) % 2)
            pairs = zip(level[1::2], level[::2], strict=True)
            level = [self._gates.choose(select, *pair) for pair in pairs]
        return level[0] if level else beyond

    def _assignments(self, cell: nir.AssignmentList, place: int) -> list[tuple[int, Bit]]:
        return [
            (each.cond, self._bit(each.value[place - each.start]))
            for each in cell.assignments
            if 0 <= place - each.start < len(each.value)
        ]

    def _assigned(self, value: Bit, assignments: Sequence[tuple[int, Bit]]) -> Bit:
        """The branches of one switch are a parallel multiplexer, and later switches overrule."""
        gates = self._gates
        for _, branches in groupby(assignments, lambda each: cell_of(each[0])):
            options = [(self._bit(condition), given) for condition, given in branches]
            if len(options) > 2:
                neither = gates.invert(gates.over("|", (condition for condition, _ in options)))
                value = gates.one_of([*options, (neither, value)])
            for condition, given in options if len(options) <= 2 else ():
                value = gates.choose(condition, given, value)
        return value

    def _follow(self, number: int, place: int) -> None:
        """Asks for what a bit of a register, a memory or arithmetic depends on."""
        cell, part = self._netlist.cells[number], self._netlist.part_of(number)
        nets: Iterable[int] = ()
        if isinstance(cell, Register):
            self._flop(cell, number, place)
        elif isinstance(cell, nir.Instance) and cell.type in self._memories:
            ports = {**cell.ports_i, "written": cell.ports_i.get("written", ())[place : place + 1]}
            nets = (net for value in ports.values() for net in value)
        elif isinstance(cell, nir.Operator) and cell.operator in CARRYING:
            nets = (net for value in cell.inputs for net in value[: place + 1])
        elif not isinstance(cell, nir.Instance | nir.Top):
            nets = cell.input_nets()
        self._need(part, map(self._bit, nets))

    def _flop(self, cell: Register, number: int, place: int) -> None:
        """A flip-flop has an enable, and an input that sets or else clears it."""
        gates, own, part = self._gates, number << 16 | place, self._netlist.part_of(number)
        steps = [(1, self._bit(cell.default[place])), *self._assignments(cell, place)]
        enable = 0
        for condition, value in steps:
            when = self._bit(condition)
            when, kind = (gates.invert(when), "&") if value == own else (when, "|")
            enable = gates.combine(kind, enable, when)
        steps = [step for step in steps if step[1] != own]
        if not steps:
            return
        forced = steps[-1][1] if steps[-1][1] in (0, 1) else None
        resets = list(takewhile(lambda step: step[1] == forced, steps[:0:-1]))
        reset = gates.over("|", (self._bit(condition) for condition, _ in resets))
        data = self._assigned(steps[0][1], steps[1 : len(steps) - len(resets)])
        if gates.kinds.get(data) == "choose" and len(cell.default) > 1:
            select, *arms = gates.inputs[data]
            for arm, other in (arms, arms[::-1]):
                if arm in (0, 1) and forced in (arm, None):
                    when = select if arm == arms[0] else gates.invert(select)
                    reset, data = gates.combine("|", reset, when), other
                    break
        if data == cell.flop.init >> place & 1 and (not reset or forced == data):
            return
        self._flops.setdefault((part, data, enable, reset), own)
        self._need(part, (data, enable, reset))

    def _count_flops(self) -> None:
        before = {own: data for (_, data, _, reset), own in self._flops.items() if not reset}
        read = Counter(bit for inputs in self._gates.inputs.values() for bit in inputs)
        read.update(data for _, data, _, _ in self._flops)

        def passes_on(flop: Bit) -> bool:
            return flop in before and read[flop] == 1

        inner = {data for data in before.values() if passes_on(data)}
        for (part, data, _, _), own in self._flops.items():
            if own in inner and self._fabric.shifts_in_luts:
                continue
            row, first = 1, own
            while self._fabric.shifts_in_luts and before.get(first) in inner:
                row, first = row + 1, before[first]
            self.used[part].update(
                {"luts": -(-row // 32)} if row >= _LEAST_SHIFT else {"flip_flops": row}
            )
            is_sum = data > 1 and isinstance(self._netlist.cells[cell_of(data)], nir.Operator)
            self.used[part][LONE] += data >= 0 and not is_sum

    def _cost(self, cell: nir.Cell, number: int, bits: set[int]) -> Counter[str]:
        fabric, part = self._fabric, self._netlist.part_of(number)
        if isinstance(cell, nir.Instance) and cell.type in self._memories:
            shape, written = self._memories[cell.type], cell.ports_i.get("written")
            kept = [bit for bit in bits if written is None or written[bit] > 1]
            return fabric.memory(shape._replace(width=len(kept)))
        if not isinstance(cell, nir.Operator):
            return Counter()
        symbol, is_comparison = cell.operator, cell.operator in COMPARISONS
        width = len(cell.inputs[0]) if is_comparison else max(bits) + 1
        given = [[self._bit(net) for net in value[:width]] for value in cell.inputs]
        a, b = given if len(given) == 2 else ([0] * width, given[0])
        operands = [tuple(_trimmed(each)) for each in (a, b)]
        # A comparison and a difference of the same numbers are one carry chain.
        whole = frozenset(tuple(_trimmed(value)) for value in cell.inputs)
        chain = (part, "-" if is_comparison else symbol, whole)
        if chain in self._chains:
            return Counter()
        self._chains.add(chain)
        if symbol == "*":
            return fabric.product(_factor(a), _factor(b), width, signed=bool(a[-1] or b[-1]))
        if symbol not in ("+", "-") and not is_comparison:
            return Counter(luts=2 * len(operands[0]) * len(operands[1]))
        skipped = 0 if is_comparison else max(_low_zeros(b), _low_zeros(a) * (symbol == "+"))
        top = min(max(map(len, operands)) + (not is_comparison), width)
        columns = list(zip(a, b, strict=True))[skipped:top]
        if symbol != "+" and fabric.inverts_in_luts:
            self._need(part, (self._gates.invert(bit) for _, bit in columns))
        varying = sum(x not in (0, 1) and y not in (0, 1) for x, y in columns)
        return Counter(luts=fabric.chain_luts(len(columns), varying, compares=is_comparison))


def _trimmed(bits: Sequence[Bit]) -> Sequence[Bit]:
    """Without the zeros or the copies of its sign that only extend it."""
    size = len(bits)
    while size > 1 and bits[size - 1] == bits[size - 2]:
        size -= 1
    return bits[: size - (bits[size - 1] == 0)]


def _low_zeros(bits: Sequence[Bit]) -> int:
    return len(list(takewhile(lambda bit: bit == 0, bits)))


def _factor(bits: Sequence[Bit]) -> int:
    """The bits of a factor that take part in a product."""
    return max(len(_trimmed(bits)) - _low_zeros(bits), 0)
