"""An expression graph as a pipeline, with a register after every operation."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping

from amaranth import C, Cat, Module, Mux, Shape, Value

from streamgrid.dataflow.operators.map import Map
from streamgrid.dataflow.tracing import nodes
from streamgrid.dataflow.tracing.lookups import Lookup, LookupTable, tables_read
from streamgrid.dataflow.tracing.nodes import Call, Constant, Input, Node, Operation
from streamgrid.dataflow.types import VALID
from streamgrid.rtl_templates.parts.basics import delayed, register, strobe_after, wire
from streamgrid.rtl_templates.parts.weight_memory import word_at
from streamgrid.rtl_templates.site import Site, hardware


def _long_division(m: Module, width: int, top: Value, bottom: Value) -> tuple[Value, Value]:
    """`divmod(top, bottom)`, or 0 for a zero `bottom`, by one of `width` bits a cycle."""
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
    quotient = Mux(negative, ~magnitude, magnitude)
    rest = Mux(negative, bottom + ~remainder, remainder)
    return Mux(bottom == 0, 0, quotient), Mux(bottom == 0, 0, rest)


def _root(m: Module, cycles: int, square: Value) -> Value:
    """Takes two bits of `square` for each of the `cycles + 1` bits of its root."""
    pairs, root, rest = wire(m, square, 2 * cycles + 2), C(0, 0), C(0, 0)
    for done in range(cycles + 1):
        grown = wire(m, Cat(pairs[-2:], rest))
        lessened = wire(m, grown - Cat(C(1, 2), root))
        fits = ~lessened[-1]
        root = Cat(fits, root)
        if done < cycles:
            rest = register(m, Mux(fits, lessened, grown), done + 2, "remainder")
            root, pairs = register(m, root, name="digits"), delayed(m, pairs[:-2])
    return root


# Operations of at most one cycle, as logic of their arguments.
LOGIC: dict[Operation, Callable[..., Value]] = {
    nodes.add: operator.add,
    nodes.subtract: operator.sub,
    nodes.product: operator.mul,
    nodes.shift_right: operator.rshift,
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
PIPELINES: dict[Operation, Callable[..., Value]] = {
    nodes.divide: lambda *args: _long_division(*args)[0],
    nodes.remainder: lambda *args: _long_division(*args)[1],
    nodes.root: _root,
}


class Pipelined:
    """Builds `graph`, which comes arguments first; `leaf` gives its inputs in cycle 0.

    `read` adds a memory that holds a table, and gives the word at an address a cycle later.
    """

    def __init__(
        self,
        m: Module,
        graph: Iterable[Node],
        leaf: Callable[[Input], Value],
        read: Callable[[LookupTable, Value], Value],
    ) -> None:
        self._m = m
        self._delays: dict[Node, list[Value]] = {}
        words: dict[tuple[LookupTable, Node], Value] = {}
        for node in graph:
            args = [self.at(arg, node.ready - node.latency) for arg in node.args]
            shape = Shape(node.width, node.low < 0)
            if isinstance(node, Call):
                if node.operation in PIPELINES:
                    value = PIPELINES[node.operation](m, node.latency - 1, *args)
                else:
                    value = LOGIC[node.operation](*args)
                value = (register if node.latency else wire)(m, value, shape, "result")
            elif isinstance(node, Lookup):
                if node.read not in words:
                    words[node.read] = read(node.table, *args)
                start = sum(column.width for column in node.table.columns[: node.column])
                value = register(m, words[node.read][start : start + node.width], shape, "entry")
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
    pipelines(m, op, site, {})
    return m


def pipelines(m: Module, op: Map, site: Site, known: Mapping[Node, Value]) -> list[Pipelined]:
    """Drives each lane of the output. The caller drives the leaves that are `known`."""
    lanes = []
    copies = {name: source for name in site.stage.fields if (source := op.copied(name))}
    computed = [name for name in site.stage.fields if name not in copies]
    graph = op.nodes(computed)
    contents = {table: table.contents(op.step) for table in dict.fromkeys(tables_read(graph))}

    def read(table: LookupTable, address: Value) -> Value:
        part = f"table{list(contents).index(table)}"
        return word_at(m, site, part, contents[table], C(1), address)

    for lane, result in enumerate(site.output.lanes):
        tokens = {name: port.lanes[lane % len(port.lanes)] for name, port in site.ports.items()}
        # Slices of a named signal are far quicker to emit than slices of slices of the token.
        tokens = {
            name: {f: wire(m, token[f], token[f].shape(), f) for f in token.shape().members}
            for name, token in tokens.items()
        }

        def leaf(node: Input, tokens: dict[str, dict[str, Value]] = tokens) -> Value:
            if node in known:
                return known[node]
            field = tokens[node.port][node.name]
            return field if node.element is None else field[node.element]

        values = Pipelined(m, graph, leaf, read)
        lanes.append(values)
        valid = delayed(m, Cat(tokens[port][VALID] for port in op.inputs).all(), op.depth)
        m.d.comb += result[VALID].eq(valid & values.at(op.keep, op.depth) if op.keep else valid)
        for name, (port, field) in copies.items():
            m.d.comb += result[name].eq(delayed(m, Value.cast(tokens[port][field]), op.depth))
        for name in computed:
            width = site.stage.fields[name].width
            numbers = [wire(m, values.at(node, op.depth), width) for node in op.results[name]]
            m.d.comb += result[name].eq(Cat(numbers))
    m.d.comb += site.output.strobe.eq(strobe_after(m, site.ports["in0"].strobe, op.depth))
    return lanes
