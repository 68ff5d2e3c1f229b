"""Each expression operation's range, kernel, latency and logic agree, on every small input."""

import inspect
import itertools

import numpy as np
import pytest
from amaranth import Module, Shape, Signal
from amaranth.sim import Simulator

from streamgrid.dataflow.tracing import nodes
from streamgrid.dataflow.tracing.nodes import Input, Operation
from streamgrid.kernels.map import evaluate_nodes
from streamgrid.rtl_templates.operators.map import Pipelined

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
        output = Pipelined(m, graph, pins.get, None).at(result, result.ready)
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
