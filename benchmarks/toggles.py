"""Runs a netlist of standard cells from its ports' beats, and counts the toggles at every pin.

Gates have no delay, so a net toggles at most once a cycle. Memories are behavioural, and free.
A flip-flop behind a clock gate is clocked only in the cycles in which the gate is enabled.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import pairwise
from pathlib import Path

import numba
import numpy as np

MOST_INPUTS = 4
RESET_CYCLES = 2
# Nets 0 and 1 are the constants.
CONSTANTS = {"$false": 0, "$undef": 0, "$true": 1}


@dataclass(frozen=True)
class CellType:
    """`loads` are its input pins' capacitances. Bit i of `table` is its output for inputs i.

    A clock gate has an `enable`, and its output is the gated clock.
    """

    area: float
    loads: Mapping[str, float]
    output: str
    table: int = 0
    clock: str | None = None
    enable: str | None = None


@dataclass(frozen=True)
class Cell:
    kind: str
    name: str
    pins: Mapping[str, int]


@dataclass(frozen=True)
class Netlist:
    cells: Sequence[Cell]
    nets: Mapping[str, int]

    def bus(self, name: str) -> list[int]:
        return _bus(self.nets, name)


def _bus(nets: Mapping[str, int], name: str) -> list[int]:
    bits = [nets[name]] if name in nets else []
    while f"{name}[{len(bits)}]" in nets:
        bits.append(nets[f"{name}[{len(bits)}]"])
    return bits


def _library_cells(text: str) -> Iterator[tuple[str, str, dict[str, str]]]:
    """Each cell's name, its own attributes, and those of each pin."""
    _, *pieces = re.split(r'\bcell\s*\(\s*"?(\w+)"?\s*\)', text)
    for name, body in zip(pieces[::2], pieces[1::2], strict=True):
        head, *parts = re.split(r'\bpin\s*\(\s*"?(\w+)"?\s*\)', body)
        yield name, head, dict(zip(parts[::2], parts[1::2], strict=True))


def with_clock_gate(text: str) -> str:
    """osu018's Liberty text, with a clock gate made of its inverter, its latch and its AND.

    The clock reaches all three, and the enable two. The latch has no area there, so it is given
    that of a flip-flop.
    """
    cells = {name: (head, pins) for name, head, pins in _library_cells(text)}

    def load(*places: tuple[str, str]) -> float:
        return sum(float(_entry(cells[cell][1][pin], "capacitance")) for cell, pin in places)

    area = sum(float(_entry(cells[name][0], "area")) for name in ("INVX1", "DFFPOSX1", "AND2X1"))
    clock = load(("INVX1", "A"), ("LATCH", "CLK"), ("AND2X1", "A"))
    enable = load(("LATCH", "D"), ("AND2X1", "B"))
    return f"""{text[: text.rindex("}")]}
cell (CLOCK_GATE) {{ area : {area}; clock_gating_integrated_cell : "latch_posedge";
  pin(CLK) {{ direction : input; capacitance : {clock}; clock_gate_clock_pin : true; }}
  pin(E) {{ direction : input; capacitance : {enable}; clock_gate_enable_pin : true; }}
  pin(GCLK) {{ direction : output; clock_gate_out_pin : true; }} }}
}}
"""


def read_liberty(path: Path) -> dict[str, CellType]:
    """The gates of one output and up to four inputs, the plain flip-flops and the clock gates."""
    types = {}
    for name, head, pins in _library_cells(path.read_text("utf-8")):
        inputs = [pin for pin, text in pins.items() if _entry(text, "direction") == "input"]
        outputs = [pin for pin, text in pins.items() if _entry(text, "direction") == "output"]
        if len(outputs) != 1 or len(inputs) > MOST_INPUTS or re.search(r"\blatch\s*\(", head):
            continue
        loads = {pin: float(_entry(pins[pin], "capacitance")) for pin in inputs}
        area, clock = float(_entry(head, "area")), _entry(head, "clocked_on")
        if _entry(head, "clock_gating_integrated_cell"):
            clock, enable = (
                next(pin for pin in inputs if _entry(pins[pin], f"clock_gate_{role}_pin"))
                for role in ("clock", "enable")
            )
            types[name] = CellType(area, loads, outputs[0], clock=clock, enable=enable)
        elif not clock:
            table = _truth_table(_entry(pins[outputs[0]], "function"), inputs)
            types[name] = CellType(area, loads, outputs[0], table)
        elif clock in inputs and len(inputs) == 2:
            types[name] = CellType(area, loads, outputs[0], clock=clock)
    return types


def _entry(text: str, key: str) -> str:
    found = re.search(rf'\b{key}\s*:\s*"?([^";]*)', text)
    return found[1].strip() if found else ""


def _truth_table(function: str, inputs: Sequence[str]) -> int:
    if not re.fullmatch(r"[\w\s!&*|+^()]+", function):
        raise ValueError(f"cannot read the function {function!r}")
    # In Liberty, a space between two terms is an AND.
    text = re.sub(r"(?<=[\w)])\s+(?=[\w(!])", "&", function).translate(str.maketrans("!*+", "~&|"))
    rows = ({pin: row >> i & 1 for i, pin in enumerate(inputs)} for row in range(2**MOST_INPUTS))
    return sum((eval(text, {"__builtins__": {}}, row) & 1) << i for i, row in enumerate(rows))


def read_blif(text: str) -> Netlist:
    """Reads what Yosys's `write_blif -cname` gives for a flat design."""
    lines = [line.split() for line in text.splitlines() if line.startswith(".")]
    aliases = {words[2]: words[1] for words in lines if words[0] == ".names" and len(words) == 3}
    nets, cells = dict(CONSTANTS), []

    def net(name: str) -> int:
        if name not in nets:
            nets[name] = net(aliases[name]) if name in aliases else len(nets)
        return nets[name]

    for (keyword, *words), following in pairwise(lines):
        if keyword in (".inputs", ".outputs"):
            for name in words:
                net(name)
        elif keyword == ".subckt":
            pins = dict(each.split("=", 1) for each in words[1:])
            cells.append(Cell(words[0], following[1], {p: net(n) for p, n in pins.items()}))
    return Netlist(cells, nets)


@numba.njit(cache=True)
def _settle(values, gates, toggles):
    # Unpacking a row would make an array of it, which takes longer than the gate.
    for i in range(len(gates)):
        a, b, c, d = gates[i, 1], gates[i, 2], gates[i, 3], gates[i, 4]
        row = values[a] | values[b] << 1 | values[c] << 2 | values[d] << 3
        values[gates[i, 0]] = gates[i, 5] >> row & 1
    counts, before = toggles
    for net in range(len(values)):
        counts[net] += values[net] ^ before[net]
        before[net] = values[net]


@numba.njit(cache=True)
def _clock(values, before, pulses, clocks, flops, memories, pins, contents):
    for clock, enable in clocks:
        pulses[clock] += before[enable]
    for out, data, enable in flops:
        if before[enable]:
            values[out] = before[data]
    for first, bits, width, depth, start in memories:
        read, write, address, written = pins[first], pins[first + 1], 0, 0
        for bit in range(bits):
            address |= np.int64(before[pins[first + 2 + bit]]) << bit
            written |= np.int64(before[pins[first + 2 + bits + bit]]) << bit
        words = first + 2 + 2 * bits
        for bit in range(width * before[read]):
            stored = contents[start + address * width + bit] if address < depth else 0
            values[pins[words + bit]] = stored
        for bit in range(width * before[write] * (written < depth)):
            contents[start + written * width + bit] = before[pins[words + width + bit]]


class Simulator:
    """`memories` gives each memory module's first content, as bits by word."""

    def __init__(
        self, netlist: Netlist, types: Mapping[str, CellType], memories: Mapping[str, np.ndarray]
    ) -> None:
        self._netlist = netlist
        # The last net takes the outputs of memories that nothing reads.
        size = len(netlist.nets) + 1
        self.values, self._before = np.zeros((2, size), np.uint8)
        self.values[1] = 1
        (self.toggles, self.pulses), self.cycles = np.zeros((2, size), np.int64), 0
        enables = {netlist.nets["clk"]: 1}
        for cell in netlist.cells:
            if (kind := types.get(cell.kind)) and kind.enable:
                enables[cell.pins[kind.output]] = cell.pins[kind.enable]
        gates, flops, shapes = {}, [], []
        pins: list[int] = []
        contents = [np.zeros(0, np.uint8)]
        for cell in netlist.cells:
            if cell.kind in memories:
                depth, width = memories[cell.kind].shape
                bits = len(_bus(cell.pins, "address"))
                shapes.append((len(pins), bits, width, depth, sum(map(len, contents))))
                contents.append(memories[cell.kind].ravel())
                sizes = {"read": 1, "write": 1, "address": bits, "write_address": bits}
                for name, count in (sizes | {"word": width, "written": width}).items():
                    pins += _bus(cell.pins, name) or [size - 1 if name == "word" else 0] * count
                continue
            kind = types[cell.kind]
            output = cell.pins[kind.output]
            inputs = [cell.pins[pin] for pin in kind.loads if pin != kind.clock]
            if kind.clock and not kind.enable:
                flops.append((output, *inputs, enables[cell.pins[kind.clock]]))
            elif not kind.clock:
                gates[output] = (*inputs, *[0] * (MOST_INPUTS - len(inputs)), kind.table)
        order = TopologicalSorter({out: gate[:-1] for out, gate in gates.items()}).static_order()
        self._gates = _rows([(out, *gates[out]) for out in order if out in gates], MOST_INPUTS + 2)
        self._state = (
            _rows(list(enables.items()), 2),
            _rows(flops, 3),
            _rows(shapes, 5),
            np.array(pins, np.int32),
            np.concatenate(contents),
        )

    def settle(self) -> None:
        _settle(self.values, self._gates, (self.toggles, self._before))

    def clock(self) -> None:
        _clock(self.values, self._before, self.pulses, *self._state)
        self.cycles += 1

    def reset(self) -> None:
        for level in [1] * RESET_CYCLES + [0]:
            self.values[self._netlist.nets["rst"]] = level
            self.settle()
            if level:
                self.clock()

    def stream(
        self, inputs: Mapping[str, np.ndarray], outputs: Mapping[str, np.ndarray], limit: int
    ) -> None:
        """Counts anew, with no pauses, until every beat is through. Refuses a wrong output.

        A port's beats are rows of bits: `tdata`, and then `tlast`.
        """
        self.toggles[:], self.pulses[:], self.cycles = 0, 0, 0
        values, beats, at = self.values, {**inputs, **outputs}, defaultdict[str, int](int)
        bus = self._netlist.bus
        data = {port: np.array(bus(f"{port}_tdata") + bus(f"{port}_tlast")) for port in beats}
        shake = {port: (*bus(f"{port}_tvalid"), *bus(f"{port}_tready")) for port in beats}
        for port in outputs:
            values[shake[port][1]] = 1
        while any(at[port] < len(beats[port]) for port in outputs or inputs):
            if self.cycles > limit:
                raise RuntimeError(f"the netlist hung; it had {limit:,} cycles")
            for port, rows in inputs.items():
                values[shake[port][0]] = at[port] < len(rows)
                values[data[port]] = rows[min(at[port], len(rows) - 1)]
            self.settle()
            for port, (valid, ready) in shake.items():
                if values[valid] and values[ready]:
                    due = beats[port][at[port] : at[port] + 1]
                    if not np.array_equal(values[data[port]][None], due):
                        raise RuntimeError(f"beat {at[port]} of {port} is not the kernels'")
                    at[port] += 1
            self.clock()
        for port in inputs:
            values[shake[port][0]] = 0

    def switched(self, cell: Cell, kind: CellType) -> tuple[float, float]:
        """The capacitance that toggled at a cell's data pins, and at its clock pin."""
        loads = {pin: load for pin, load in kind.loads.items() if pin != kind.clock}
        data = sum(load * self.toggles[cell.pins[pin]] for pin, load in loads.items())
        clock = 2 * self.pulses[cell.pins[kind.clock]] * kind.loads[kind.clock] if kind.clock else 0
        return float(data), float(clock)


def _rows(rows: Sequence[Sequence[int]], width: int) -> np.ndarray:
    return np.array(rows, np.int32).reshape(-1, width)
