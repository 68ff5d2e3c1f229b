"""An expression graph as a pipeline, with a register after every operation."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any

from amaranth import C, Cat, Module, Mux, Shape

from streamgrid.dataflow.nodes import Node
from streamgrid.dataflow.operator import PARAMS
from streamgrid.dataflow.operators.map import Map
from streamgrid.dataflow.types import VALID
from streamgrid.rtl_templates.parts import delayed, elements, register, strobe_after, wire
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
                value = register(m, _quotient(m, *args), shape, "quotient")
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


def _quotient(m: Module, top: Any, bottom: Any) -> Any:
    """`top // bottom`, or 0 for a zero `bottom`, by long division at one bit a cycle."""
    width = len(top)
    # The floor of a negative quotient is the complement of its complement's.
    negative = top[-1] if top.shape().signed else C(0)
    bits = wire(m, Mux(negative, ~top, top), width)
    remainder = C(0, len(bottom))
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
    for lane, result in enumerate(site.output.lanes):
        tokens = {name: port.lanes[lane % len(port.lanes)] for name, port in site.ports.items()}

        def leaf(node: Node, tokens: dict[str, Any] = tokens) -> Any:
            if node.op == "parameter":
                return tokens[PARAMS][node.detail.key]
            port, name, element = node.detail
            return elements(tokens[port][name])[element or 0]

        values = Pipelined(m, op.nodes(site.stage.live), leaf)
        valid = delayed(m, Cat(tokens[port][VALID] for port in op.inputs).all(), op.depth)
        m.d.comb += result[VALID].eq(valid & values.at(op.keep, op.depth) if op.keep else valid)
        for name in site.stage.fields:
            for element, node in zip(elements(result[name]), op.results[name], strict=True):
                m.d.comb += element.eq(values.at(node, op.depth))
    m.d.comb += site.output.strobe.eq(strobe_after(m, site.ports["in0"].strobe, op.depth))
    return m
