"""An expression graph as a pipeline, with a register after every operation."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable

from amaranth import C, Cat, Module, Mux, Shape, Value

from streamgrid.dataflow.operators.map import Map
from streamgrid.dataflow.tracing import nodes
from streamgrid.dataflow.tracing.nodes import Computed, Constant, Input, Node, Operation
from streamgrid.dataflow.types import VALID
from streamgrid.rtl_templates.parts.basics import delayed, register, strobe_after, wire
from streamgrid.rtl_templates.site import Site, hardware


def _quotient(m: Module, width: int, top: Value, bottom: Value) -> Value:
    """`top // bottom`, or 0 for a zero `bottom`, if it fits in `width`; one bit a cycle."""
    # The floor of a negative quotient is the complement of its complement's.
    negative = top[-1] if top.shape().signed else C(0)
    dividend = wire(m, Mux(negative, ~top, top), len(top))
    bits, remainder = dividend[:width], wire(m, dividend >> width, len(bottom))
    for _ in range(width):
        grown = wire(m, Cat(bits[-1], remainder))
        fits = wire(m, grown >= bottom)
        remainder = register(m, Mux(fits, grown - bottom, grown), len(bottom), "remainder")
        bits = register(m, Cat(fits, bits[:-1]), name="digits")
        bottom, negative = (v if isinstance(v, C) else delayed(m, v) for v in (bottom, negative))
    magnitude = Cat(bits, C(0, 1)).as_signed()
    return Mux(bottom == 0, 0, Mux(negative, ~magnitude, magnitude))


# Operations of at most one cycle, as logic of their arguments.
LOGIC: dict[Operation, Callable[..., Value]] = {
    nodes.add: operator.add,
    nodes.subtract: operator.sub,
    nodes.product: operator.mul,
    nodes.shifted: lambda a, left: a.shift_left(left.value),
    nodes.masked: lambda a, mask: a,
    nodes.less: operator.lt,
    nodes.equal: operator.eq,
    nodes.bit_and: operator.and_,
    nodes.bit_or: operator.or_,
    nodes.bit_xor: operator.xor,
    nodes.select: Mux,
    nodes.minimum: lambda a, b: Mux(a < b, a, b),
    nodes.maximum: lambda a, b: Mux(a < b, b, a),
    nodes.magnitude: abs,
}
# Longer ones, as `f(m, cycles, *arguments)`, which builds all their cycles but the last.
PIPELINES: dict[Operation, Callable[..., Value]] = {nodes.divide: _quotient}


class Pipelined:
    """Builds `graph`, which comes arguments first; `leaf` gives its inputs in cycle 0."""

    def __init__(self, m: Module, graph: Iterable[Node], leaf: Callable[[Input], Value]) -> None:
        self._m = m
        self._delays: dict[Node, list[Value]] = {}
        for node in graph:
            args = [self.at(arg, node.ready - node.latency) for arg in node.args]
            shape = Shape(node.width, node.low < 0)
            if isinstance(node, Computed):
                if node.operation in PIPELINES:
                    value = PIPELINES[node.operation](m, node.latency - 1, *args)
                else:
                    value = LOGIC[node.operation](*args)
                value = (register if node.latency else wire)(m, value, shape, "result")
            elif isinstance(node, Input):
                value = wire(m, leaf(node), shape, "operand")
            else:
                value = C(node.low, shape)
            self._delays[node] = [value]

    def at(self, node: Node, cycle: int) -> Value:
        """`node`'s value, delayed until `cycle`."""
        line = self._delays[node]
        if isinstance(node, Constant):
            return line[0]
        while len(line) <= cycle - node.ready:
            line.append(delayed(self._m, line[-1]))
        return line[cycle - node.ready]


@hardware(Map)
def map_tokens(op: Map, site: Site) -> Module:
    m = Module()
    copies = {name: source for name in site.stage.fields if (source := op.copied(name))}
    computed = [name for name in site.stage.fields if name not in copies]
    for lane, result in enumerate(site.output.lanes):
        tokens = {name: port.lanes[lane % len(port.lanes)] for name, port in site.ports.items()}
        # Slices of a named signal are far quicker to emit than slices of slices of the token.
        tokens = {
            name: {f: wire(m, token[f], token[f].shape(), f) for f in token.shape().members}
            for name, token in tokens.items()
        }

        def leaf(node: Input, tokens: dict[str, dict[str, Value]] = tokens) -> Value:
            field = tokens[node.port][node.name]
            return field if node.element is None else field[node.element]

        values = Pipelined(m, op.nodes(computed), leaf)
        valid = delayed(m, Cat(tokens[port][VALID] for port in op.inputs).all(), op.depth)
        m.d.comb += result[VALID].eq(valid & values.at(op.keep, op.depth) if op.keep else valid)
        for name, (port, field) in copies.items():
            m.d.comb += result[name].eq(delayed(m, Value.cast(tokens[port][field]), op.depth))
        for name in computed:
            width = site.stage.fields[name].width
            numbers = [wire(m, values.at(node, op.depth), width) for node in op.results[name]]
            m.d.comb += result[name].eq(Cat(numbers))
    m.d.comb += site.output.strobe.eq(strobe_after(m, site.ports["in0"].strobe, op.depth))
    return m
