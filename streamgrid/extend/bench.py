"""Simulates a user's block on its own, to hold it to its declaration or to stand in for a model."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from streamgrid.dataflow.types import Field
from streamgrid.errors import CheckError, InputError, ToolError
from streamgrid.extend.circuit import Circuit
from streamgrid.sim.rtl import verilator
from streamgrid.sim.rtl.harness import COCOTB_BENCH, watched_by_cocotb

Numbers = dict[str, np.ndarray]

# Among the results of a block that holds the design, the cycles for which it did.
HOLD = "hold"
_BENCH = "streamgrid_block_bench"
_TRIALS = 32
_FLAG, _COUNT = Field(0, 1), Field(0, 2**32 - 1)
_TEXT = """
module {bench};
  reg clk = 0, rst = 1, done = 0;
  reg [63:0] cycles = 0;
  reg [{taken}-1:0] taken = 1, line;
  wire [{given}-1:0] given;
  // After it asks to hold, a cycle is the block's own. One more than it declares shows a fault.
  wire hold;
  reg own = 0;
  reg [31:0] held = 0;
  wire enable = taken[0] || own, in_strobe = taken[1] && !own;
  wire asks = {holds} && hold && enable && held <= {most_held};
  integer stimulus, results;
  always #1 clk = !clk;
  {module} {parameters} dut ({pins});
  initial begin
    stimulus = $fopen("stimulus.txt", "r");
    results = $fopen("results.txt", "w");
    $fdisplay(results, {widths});
    #4 rst = 0;
  end
  always @(posedge clk) if (!rst && !done) begin
    own <= asks;
    if (own) held <= held + {{31'b0, asks}};
    else begin
      if (cycles != 0) $fdisplay(results, "%b", {{held, given}});
      if (enable) held <= {{31'b0, asks}};
      cycles <= cycles + 1;
      if ($fscanf(stimulus, "%b", line) == 1) taken <= line;
      else begin $fclose(results); done <= 1; end
    end
  end
endmodule
"""


@dataclass(frozen=True)
class Contract:
    """What a block declares. `inputs` are by port, and `outputs` by field.

    `hold` is the most cycles for which it may hold the design before a result.
    """

    stage: str
    circuit: Circuit
    inputs: Mapping[str, Field]
    outputs: Mapping[str, Field]
    latency: int
    interval: int
    group: int
    hold: int = 0

    @property
    def results(self) -> Mapping[str, Field]:
        """What a model gives, and a simulation measures."""
        return {**self.outputs, HOLD: Field(0, self.hold)} if self.hold else self.outputs

    @property
    def has_strobe(self) -> bool:
        return "out_strobe" in self.circuit.ports

    def check_ports(self, offered: Iterable[str]) -> None:
        ports, module = self.circuit.ports, self.circuit.module
        needed = {f"out_{name}" for name in self.results}
        needed |= {"enable"} if "clk" in ports else set()
        if missing := needed - ports:
            why = " The design stalls through it." * ("enable" in missing)
            raise InputError(f"module {module} needs the port {', '.join(sorted(missing))}.{why}")
        known = {"clk", "rst", "in_strobe", "in_valid", "out_strobe", "enable", *needed, *offered}
        if unknown := ports - known:
            raise InputError(
                f"nothing connects to the port {', '.join(sorted(unknown))} of module {module}. "
                f"Use {', '.join(sorted(known))}."
            )

    def failure(self, reason: str) -> CheckError:
        return CheckError(f"stage {self.stage!r} (module {self.circuit.module}): {reason}")


def results_of(contract: Contract, given: Numbers) -> Numbers:
    """The block's own results for tokens at its full rate, taken at the declared latency."""
    cycles = np.arange(len(given["in_valid"])) * contract.interval
    seen = _simulate(contract, given, cycles, contract.latency + 1)
    due = cycles[contract.group - 1 :: contract.group] + contract.latency
    return {name: seen[name][due] for name in contract.results}


def check_alone(contract: Contract, model: Callable[[Numbers], Numbers] | None) -> None:
    """Seeded groups go in far apart to measure the latency, then at full rate, then with stalls."""
    random, tokens = np.random.default_rng(0), np.arange(_TRIALS * contract.group)
    given = {
        pin: random.integers(f.low, f.high + 1, (len(tokens), f.count) if f.count else len(tokens))
        for pin, f in contract.inputs.items()
    }
    given["in_valid"] = np.ones(len(tokens), bool)
    wait = 2 * (contract.latency + contract.interval) + 64
    dense = tokens * contract.interval
    apart = dense + (tokens // contract.group + 1) * wait
    seen = _simulate(contract, given, apart, wait)
    after = apart[contract.group - 1 :: contract.group, None] + np.arange(wait)
    expected = model(given) if model else None
    latency = _latency(contract, {name: each[after] for name, each in seen.items()}, expected)
    if latency != contract.latency:
        real = f"{latency} cycles. Declare that, or change the block."
        raise contract.failure(
            f"it declares a latency of {contract.latency}, but its real latency is "
            + (real if latency is not None else f"not constant, or over {wait} cycles.")
        )
    own = {name: seen[name][after[:, latency]] for name in contract.results}
    if difference := _difference(own, expected or own, "its model"):
        raise contract.failure(difference)
    if contract.hold:
        _check_holds(contract, given, int(seen[HOLD].sum()) - int(own[HOLD].sum()))

    hurried = _simulate(contract, given, dense, wait, stalls=random)
    due = dense[contract.group - 1 :: contract.group] + latency
    if _difference({name: hurried[name][due] for name in own}, own, ""):
        if difference := _difference(results_of(contract, given), own, "with time to spare"):
            raise contract.failure(f"it cannot keep up interval={contract.interval}: {difference}")
        raise contract.failure("it goes on while `enable` is low. Every register must take it.")


def _check_holds(contract: Contract, given: Numbers, elsewhere: int) -> None:
    """`elsewhere` are the cycles that it held other than just before its results."""
    if elsewhere:
        raise contract.failure("it raises out_hold before the cycle in which a result is next due.")
    invalid = {pin: np.zeros_like(values) for pin, values in given.items()}
    if results_of(contract, invalid)[HOLD].any():
        raise contract.failure("it holds for invalid tokens. Raise out_hold only after in_valid.")


def _latency(contract: Contract, after: Numbers, expected: Numbers | None) -> int | None:
    """Measures the latency in `after`, the outputs as trials x cycles after the last token.

    With no strobe, it is where they first equal `expected`, or else where they stop changing.
    """
    if contract.has_strobe:
        first = np.flatnonzero(after["strobe"].any(axis=0))
        return int(first[0]) if len(first) == 1 and after["strobe"][:, first].all() else None

    def equal_to(results: Numbers) -> np.ndarray:
        same = [np.swapaxes(after[name], 0, 1) == values for name, values in results.items()]
        return np.logical_and.reduce([each.reshape(len(each), -1).all(axis=1) for each in same])

    if (
        expected is not None
        and (right := equal_to({n: expected[n] for n in contract.outputs})).any()
    ):
        return int(np.argmax(right))
    if all((values == values[0, 0]).all() for values in (after[n] for n in contract.outputs)):
        return contract.latency
    settled = equal_to({name: after[name][:, -1] for name in contract.outputs})
    return int(np.flatnonzero(~settled).max(initial=-1)) + 1 if settled[-2] else None


def _difference(got: Numbers, wanted: Numbers, other: str) -> str | None:
    for name, values in wanted.items():
        if len(rows := np.argwhere(got[name] != values)):
            shown = [each[rows[0, 0]].tolist() for each in (got[name], values)]
            return f"it gives {name} = {shown[0]}, and {other} {shown[1]}."
    return None


def _simulate(
    contract: Contract,
    given: Numbers,
    cycles: np.ndarray,
    tail: int,
    stalls: np.random.Generator | None = None,
) -> Numbers:
    """Gives the block's outputs in each enabled cycle, if token `n` comes in `cycles[n]`."""
    steps = np.arange(cycles[-1] + tail)
    enabled = steps if stalls is None else steps + stalls.integers(0, 2, len(steps)).cumsum()
    clocks = np.arange(enabled[-1] + 1)
    step = np.searchsorted(enabled, clocks)
    token = np.maximum(np.searchsorted(cycles, step, "right") - 1, 0)
    taken = {"enable": _FLAG, "in_strobe": _FLAG, "in_valid": _FLAG, **contract.inputs}
    values = {pin: each[token] for pin, each in given.items()}
    values |= {"enable": enabled[step] == clocks, "in_strobe": cycles[token] == step}
    made = {**contract.outputs, **({"strobe": _FLAG} if contract.has_strobe else {})}
    bits = np.hstack([_bits(values[pin], field) for pin, field in taken.items()])
    lines = _run(contract, taken, {f"out_{name}": field for name, field in made.items()}, bits)
    *parts, held = np.split(lines[enabled], np.cumsum([f.bits for f in made.values()]), axis=1)
    seen = {n: _numbers(part, f) for (n, f), part in zip(made.items(), parts, strict=True)}
    if contract.hold:
        seen[HOLD] = _numbers(held, _COUNT)
        if seen[HOLD].max() > contract.hold:
            raise contract.failure(f"it holds for longer than the hold={contract.hold} declared.")
    return seen


def _bits(values: np.ndarray, field: Field) -> np.ndarray:
    """A row of bits for each token, lowest first."""
    numbers = values.astype(np.int64).reshape(len(values), -1)
    bits = [(numbers >> bit & 1).astype(np.uint8) for bit in range(field.width)]
    return np.stack(bits, axis=2).reshape(len(values), -1)


def _numbers(bits: np.ndarray, field: Field) -> np.ndarray:
    weights = 1 << np.arange(field.width)
    weights[-1] *= -1 if field.signed else 1
    numbers = bits.reshape(len(bits), -1, field.width) @ weights
    return numbers if field.count else numbers[:, 0]


def _run(
    contract: Contract, taken: Mapping[str, Field], given: Mapping[str, Field], bits: np.ndarray
) -> np.ndarray:
    """Drives the ports `taken` with a row of `bits` a cycle, and records the ports `given`."""
    circuit = contract.circuit
    widths = {pin: f.bits for pin, f in {**taken, **given}.items() if pin in circuit.ports}
    files = watched_by_cocotb(_BENCH) | {f"{_BENCH}.sv": _bench(contract, taken, given, widths)}
    try:
        built = verilator.build({**files, circuit.file_name: circuit.text}, _BENCH, fast=False)
    except ToolError as error:
        raise ToolError(f"stage {contract.stage!r} has to be simulated alone: {error}") from error
    with tempfile.TemporaryDirectory(prefix="streamgrid-") as name:
        text = np.pad(bits[:, ::-1] + ord("0"), ((0, 0), (0, 1)), constant_values=ord("\n"))
        Path(name, "stimulus.txt").write_bytes(text.tobytes())
        verilator.run_test(built, _BENCH, COCOTB_BENCH, Path(name))
        header, _, lines = Path(name, "results.txt").read_bytes().partition(b"\n")
    for (pin, width), real in zip(widths.items(), map(int, header.split()), strict=True):
        if real != width:
            raise contract.failure(f"its port {pin} has {real} bits, but that field has {width}.")
    return np.frombuffer(lines, np.uint8).reshape(len(bits), -1)[:, -2::-1] & 1


def _bench(
    contract: Contract,
    taken: Mapping[str, Field],
    given: Mapping[str, Field],
    measured: Iterable[str],
) -> str:
    circuit, pins, sizes = contract.circuit, {"clk": "clk", "rst": "rst"}, {}
    for bus, fields in (("taken", taken), ("given", given)):
        sizes[bus] = 0
        for pin, field in fields.items():
            pins[pin] = f"{bus}[{sizes[bus]} +: {field.bits}]"
            sizes[bus] += field.bits
    pins |= {"enable": "enable", "in_strobe": "in_strobe"}
    pins |= {"out_hold": "hold"} if contract.hold else {}
    parameters = ", ".join(f".{name}({value})" for name, value in circuit.parameters.items())
    return _TEXT.format(
        bench=_BENCH,
        module=circuit.module,
        parameters=f"#({parameters})" if parameters else "",
        pins=", ".join(f".{pin}({to})" for pin, to in pins.items() if pin in circuit.ports),
        widths=', " ", '.join(f"$bits(dut.{pin})" for pin in measured),
        holds=int(contract.hold > 0),
        most_held=contract.hold,
        **sizes,
    )
