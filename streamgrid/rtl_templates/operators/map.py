"""An expression graph as a pipeline, with a register after every operation."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any

from amaranth import C, Cat, Module, Mux, Shape, Value

from streamgrid.dataflow.operator import PARAMS
from streamgrid.dataflow.operators.map import Map
from streamgrid.dataflow.tracing.nodes import Node
from streamgrid.dataflow.types import VALID
from streamgrid.rtl_templates.parts.basics import delayed, register, strobe_after, wire
from streamgrid.rtl_templates.site import Site, hardware

_LOGIC: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "less": operator.lt,
    "equal": operator.eq,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "select": Mux,
    "minimum": lambda a, b: Mux(a < b, a, b),
    "maximum": lambda a, b: Mux(a < b, b, a),
    "absolute": abs,
}


class Pipelined:
    """Builds `nodes`, which come arguments first; `leaf` gives inputs and parameters in cycle 0."""

    def __init__(self, m: Module, nodes: Iterable[Node], leaf: Callable[[Node], Any]) -> None:
        self._m = m
        self._delays: dict[Node, list[Any]] = {}
        for node in nodes:
            args = [self.at(arg, node.ready - node.latency) for arg in node.args]
            shape = Shape(node.width, node.low < 0)
            if node.op == "constant":
                value = C(node.low, shape)
            elif node.op == "shift":
                value = wire(m, args[0].shift_left(node.detail), shape, "shifted")
            elif node.op == "slice":
                value = wire(m, args[0], shape, "sliced")
            elif node.op == "divide":
                value = register(
                    m, _quotient(m, args[0], args[1], node.latency - 1), shape, "quotient"
                )
            elif args:
                value = register(m, _LOGIC[node.op](*args), shape, f"{node.op}_result")
            else:
                value = wire(m, leaf(node), shape, "operand")
            self._delays[node] = [value]

    def at(self, node: Node, cycle: int) -> Any:
        """`node`'s value, delayed until `cycle`."""
        line = self._delays[node]
        if node.op == "constant":
            return line[0]
        while len(line) <= cycle - node.ready:
            line.append(delayed(self._m, line[-1]))
        return line[cycle - node.ready]


def _quotient(m: Module, top: Any, bottom: Any, width: int) -> Any:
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

        def leaf(node: Node, tokens: dict[str, Any] = tokens) -> Any:
            if node.op == "parameter":
                return tokens[PARAMS][node.detail.key]
            port, name, element = node.detail
            return tokens[port][name] if element is None else tokens[port][name][element]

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
