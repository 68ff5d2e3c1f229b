"""Each expression operation's range, kernel, latency and logic agree, on every small input."""

import inspect
import itertools
import math

import numpy as np
import pytest
from amaranth import C, Module, Shape, Signal
from amaranth.sim import Simulator

from streamgrid.dataflow.multiplier import Multiplier
from streamgrid.dataflow.tracing import nodes
from streamgrid.dataflow.tracing.nodes import Input, Operation
from streamgrid.dataflow.tracing.timetable import Timetable
from streamgrid.kernels.map import evaluate_nodes
from streamgrid.rtl_templates.operators.map import Pipelined
from streamgrid.rtl_templates.parts.pacing import Pace

OPERATIONS = [name for name, value in vars(nodes).items() if isinstance(value, Operation)]
NATURAL = [(0, 1), (0, 5), (3, 8), (4, 4)]
ANY = [*NATURAL, (-9, 6), (-7, -2), (-1, 0)]
# The ranges of the arguments of those operations that do not take any.
ARGUMENTS = {
    "divide": [ANY, NATURAL],
    "remainder": [ANY, NATURAL],
    "shift_right": [ANY, NATURAL],
    "root": [[*NATURAL, (0, 70), (60, 300)]],
    "shifted": [ANY, [(2, 2), (-1, -1), (-9, -9)]],
    "masked": [ANY, [(1, 1), (63, 63)]],
    "select": [[(0, 1)], ANY[3:5], ANY[1:]],
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_logic_equals_the_kernel_within_the_declared_range(name):
    operation = getattr(nodes, name)
    arguments = ARGUMENTS.get(name, [ANY[1:]] * len(inspect.signature(operation.bounds).parameters))
    m, checks = Module(), []
    m.d.sync += Signal().eq(0)
    for ranges in itertools.product(*arguments):
        args = [nodes.constant(a) if a == b else Input(a, b, "in", "field") for a, b in ranges]
        rows = np.array(list(itertools.product(*(range(a, b + 1) for a, b in ranges))))
        result = operation(*args)
        graph = nodes.in_order([result])
        columns = dict(zip(args, rows.T, strict=True))
        expected = np.broadcast_to(evaluate_nodes(graph, columns.get)[result], len(rows))
        assert result.low <= expected.min() <= expected.max() <= result.high
        pins = {arg: Signal(Shape(arg.width, arg.low < 0)) for arg in args}
        output = Pipelined(Pace(m, C(1), 1), Timetable.as_traced(graph), pins.get, None).at(
            result, result.ready
        )
        checks.append((list(pins.values()), rows.tolist(), output, result.ready, expected))

    async def bench(context):
        for cycle in range(max(len(rows) + latency for _, rows, _, latency, _ in checks)):
            for pins, rows, output, latency, expected in checks:
                if cycle < len(rows):
                    for pin, value in zip(pins, rows[cycle], strict=True):
                        context.set(pin, value)
                if 0 <= cycle - latency < len(rows):
                    assert context.get(output) == expected[cycle - latency]
            await context.tick()

    simulator = Simulator(m)
    simulator.add_clock(1e-8)
    simulator.add_testbench(bench)
    simulator.run()


def arithmetic(a, b, c):
    """The results of an expression with wide and dependent products, in nodes and in Python."""
    n, const = nodes, nodes.constant
    quotient = n.divide(n.multiply(a, b), c)
    built = [
        n.multiply(a, a),
        n.multiply(n.shift(b, 3), n.multiply(c, const(-1000))),
        n.multiply(n.shift(quotient, -12), c),
        n.remainder(a, const(77)),
        n.root(n.add(n.multiply(b, b), c)),
        n.add(n.multiply(c, const(2**20 + 2**3)), a),
    ]

    def expected(a, b, c):
        quotient = a * b // c if c else 0
        return [
            a * a,
            8 * b * c * -1000,
            (quotient >> 12) * c,
            a % 77,
            math.isqrt(b * b + c),
            c * (2**20 + 2**3) + a,
        ]

    return built, expected


@pytest.mark.parametrize(
    ("gaps", "multiplier"),
    [
        ([1], Multiplier(8, 8)),
        ([2], Multiplier(18, 18)),
        ([3, 4, 11], Multiplier(10, 7)),
        ([6, 9, 30], Multiplier(8, 8)),
        ([64], Multiplier(18, 18)),
    ],
)
def test_a_folded_expression_is_exact_however_its_tokens_are_spaced(gaps, multiplier):
    rng, m, strobe = np.random.default_rng(0), Module(), Signal()
    inputs = [Input(*bounds, "in", "field") for bounds in ((-(2**21), 2**21), (-900, 70), (0, 300))]
    results, expected = arithmetic(*inputs)
    timetable = Timetable.folded(nodes.in_order(results), multiplier, gaps[0], math.gcd(*gaps))
    assert timetable.multipliers < timetable.products or gaps == [1]
    pins = {node: Signal(Shape(node.width, node.low < 0)) for node in inputs}
    built = Pipelined(Pace(m, strobe, gaps[0]), timetable, pins.get, None)
    outputs = [built.at(result, timetable.depth) for result in results]
    rows = list(itertools.product(*((node.low, node.high) for node in inputs)))
    rows += [[int(rng.integers(node.low, node.high)) for node in inputs] for _ in range(12)]
    due = dict(zip(np.cumsum(rng.choice(gaps, len(rows))).tolist(), rows, strict=True))

    async def bench(context):
        for cycle in range(max(due) + timetable.depth + 1):
            context.set(strobe, cycle in due)
            for pin, value in zip(pins.values(), due.get(cycle, ()), strict=False):
                context.set(pin, value)
            if row := due.get(cycle - timetable.depth):
                assert [context.get(output) for output in outputs] == expected(*row)
            await context.tick()

    simulator = Simulator(m)
    simulator.add_clock(1e-8)
    simulator.add_testbench(bench)
    simulator.run()
