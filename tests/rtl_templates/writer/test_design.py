"""The written Verilog in Icarus, against Amaranth's own simulator."""

import operator
import re

import numpy as np
import pytest
from amaranth import Array, C, Cat, Module, Mux, Print, Shape, Signal, Value
from amaranth.hdl._nir import CombinationalCycle
from amaranth.lib.memory import Memory
from amaranth.sim import Simulator

from streamgrid.rtl_templates.verilog import convert
from streamgrid.rtl_templates.writer.design import Design
from tests.rtl_templates.designs import needs_icarus, output_of, write

BINARY = "add sub mul and_ or_ xor eq ne lt le gt ge"
UNARY = [operator.neg, operator.invert, abs, Value.any, Value.all, Value.xor, Value.as_signed]
CYCLES = 60


def random_value(rng, known, depth):
    def pick(choices):
        return choices[rng.integers(len(choices))]

    def another():
        return random_value(rng, known, depth - 1)

    def index():
        return another()[: rng.integers(1, 4)]

    if depth == 0:
        constant = C(pick([0, 1, -1, 7, int(rng.integers(-99, 99))]))
        return constant if rng.random() < 0.2 else pick(known)
    a = another()
    makers = [
        *[lambda: getattr(operator, pick(BINARY.split()))(a, another())] * 7,
        lambda: pick(UNARY)(a),
        lambda: pick([operator.lshift, operator.rshift])(a, index()),
        lambda: pick([operator.floordiv, operator.mod])(a.as_unsigned(), index()),
        lambda: a[rng.integers(len(a)) :],
        lambda: Cat(a, another()),
        lambda: Mux(another(), a, another()),
        # Amaranth's simulator misreads the bits past the end of anything but a signal.
        lambda: pick([Value.bit_select, Value.word_select])(pick(known), index(), pick([1, 3])),
        lambda: Value.cast(Array([a, another(), another()])[index()]),
        lambda: Cat(a, another())[:2].matches("1-", "01"),
    ]
    value = pick(makers)()
    return value if len(value) < 40 else value[:40]


def random_statements(rng, m, known, targets, depth):
    def block():
        random_statements(rng, m, known, targets, depth - 1)

    for _ in range(rng.integers(1, 3)):
        kind = rng.integers(3) if depth else 0
        if kind == 0:
            domain, target = targets[rng.integers(len(targets))]
            start = rng.integers(len(target)) * (rng.random() < 0.3)
            m.d[domain] += target[start:].eq(random_value(rng, known, 2))
        elif kind == 1:
            with m.If(random_value(rng, known, 1)[0]):
                block()
            with m.Elif(random_value(rng, known, 1)[-1]):
                block()
            with m.Else():
                block()
        else:
            with m.Switch(Cat(random_value(rng, known, 1), known[0])[:2]):
                for patterns in [(0,), (1, 3), ("1-",)][rng.integers(2) : rng.integers(2, 4)]:
                    with m.Case(*patterns):
                        block()
                with m.Default():
                    block()


def random_design(rng):
    """Three parts, each of which reads the ones before it."""

    def signal(name, **options):
        return Signal(Shape(int(rng.integers(1, 10)), rng.random() < 0.5), name=name, **options)

    top, inputs = Module(), [signal(f"in{n}") for n in range(4)]
    known, outputs = list(inputs), []
    for part in "abc":
        top.submodules[part] = m = Module()
        for _ in range(4):
            state = [signal("wire"), signal("reg", reset_less=True)]
            shown = signal("value")
            known += state
            targets = [("comb", shown), *(("sync", each) for each in state)]
            m.d.comb += shown.eq(random_value(rng, known, 3))
            random_statements(rng, m, known, targets, 2)
            known.append(shown)
    for n, each in enumerate(known[len(inputs) :]):
        outputs.append(Signal(len(each) - n % 2 or 1, name=f"out{n}"))
        top.d.comb += outputs[-1].eq(each >> n % 2)
    return top, inputs, outputs


def simulated(design, inputs, outputs, stimulus):
    shown = []

    async def bench(context):
        for number in stimulus:
            context.set(Cat(inputs), number)
            shown.append(context.get(Cat(outputs)))
            await context.tick()

    simulator = Simulator(design)
    simulator.add_clock(1e-6)
    simulator.add_testbench(bench)
    simulator.run()
    return shown


def in_icarus(modules, inputs, outputs, stimulus, folder):
    def listed(signals):
        return ", ".join(each.name for each in reversed(signals))

    pins = ", ".join(f".{each.name}({each.name})" for each in (*inputs, *outputs))
    lines = ["module bench; reg clk = 0;", f"top dut (.clk(clk), .rst(1'b0), {pins});"]
    lines[1:1] = [f"reg [{len(each) - 1}:0] {each.name};" for each in inputs]
    lines[1:1] = [f"wire [{len(each) - 1}:0] {each.name};" for each in outputs]
    step = '#1 {{{}}} = 64\'d{}; #1 $display("%h", {{{}}}); clk = 1; #1 clk = 0;'
    lines += ["initial begin", *(step.format(listed(inputs), n, listed(outputs)) for n in stimulus)]
    write({"bench.v": "\n".join([*lines, "end endmodule"]), "top.v": "".join(modules)}, folder)
    output_of(["iverilog", "-g2005", "bench.v", "top.v"], folder)
    return [int(line, 16) for line in output_of(["vvp", "-n", "a.out"], folder).split()]


@needs_icarus
@pytest.mark.parametrize("seed", [0, 2, 3])
def test_random_logic_computes_what_amaranth_simulates_and_passes_lint(seed, tmp_path):
    stimulus = np.random.default_rng(seed).integers(2**36, size=CYCLES).tolist()
    expected = simulated(*random_design(np.random.default_rng(seed)), stimulus)
    top, inputs, outputs = random_design(np.random.default_rng(seed))
    design = Design(top, "top", [*inputs, *outputs], {(part,): part for part in "abc"})
    modules = design.write().modules
    assert len(modules) == 4 and len(set(expected)) > CYCLES // 2
    assert in_icarus(modules.values(), inputs, outputs, stimulus, tmp_path) == expected
    # Random logic does compare what only a deeper analysis shows to be constant.
    lint = ["verilator", "--lint-only", "-Wno-UNSIGNED", "-Wno-CMPCONST"]
    output_of([*lint, "--top-module", "top", "top.v"], tmp_path)


def test_what_reaches_no_output_is_not_written():
    m, given, shown = Module(), Signal(8, name="given"), Signal(2, name="shown")
    kept, unread = Signal(8, name="kept"), Signal(8, name="unread")
    m.d.sync += [kept.eq(given), unread.eq(unread + given)]
    m.d.comb += shown.eq(kept[4:6] + (given >= 0))
    text = convert(m, "top", [given, shown])
    assert re.findall(r"^  (?:reg|wire) .*", text, re.M) == ["  reg [5:4] kept;"]
    assert "assign shown = kept + 2'd1;" in text


@needs_icarus
@pytest.mark.parametrize("feature", ["memory", "print", "division"])
def test_amaranth_writes_what_the_writer_lacks(feature, tmp_path):
    m, given, shown = Module(), Signal(2, name="given"), Signal(8, name="shown")
    if feature == "memory":
        m.submodules.cells = cells = Memory(shape=8, depth=4, init=[0, 255, 0, 255])
        read = cells.read_port(domain="comb")
        m.d.comb += read.addr.eq(given)
        value = read.data
    elif feature == "print":
        with m.If(shown == 3):
            m.d.sync += Print("never")
        value = -given[0]
    else:
        value = -given[0] // C(2).as_unsigned()
    m.d.sync += shown.eq(value)
    text = convert(m, "top", [given, shown])
    assert in_icarus([text], [given], [shown], [1, 2, 3, 0], tmp_path) == [0, 255, 0, 255]


@pytest.mark.parametrize("through", [lambda value: value, operator.invert])
def test_a_combinational_loop_is_refused(through):
    m, one, other = Module(), Signal(name="one"), Signal(name="other")
    m.d.comb += [one.eq(other), other.eq(through(one))]
    with pytest.raises(CombinationalCycle):
        convert(m, "top", [one])
