"""An expression graph as a pipeline, with a register after every operation."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence

from amaranth import C, Cat, Module, Mux, Shape, Value

from streamgrid.dataflow.operators.map import Map
from streamgrid.dataflow.tracing import nodes
from streamgrid.dataflow.tracing.lookups import Lookup, LookupTable, tables_read
from streamgrid.dataflow.tracing.nodes import Call, Input, Node, Operation
from streamgrid.dataflow.tracing.timetable import SHARED_LATENCY, Timetable
from streamgrid.dataflow.types import VALID, width_of
from streamgrid.rtl_templates.parts.basics import wire
from streamgrid.rtl_templates.parts.pacing import Held, Pace, SharedMultiplier, Steps
from streamgrid.rtl_templates.parts.weight_memory import word_at
from streamgrid.rtl_templates.site import Site, hardware


def _long_division(steps: Steps, top: Value, bottom: Value) -> tuple[Value, Value]:
    """`divmod(top, bottom)`, or 0 for a zero `bottom`, by one bit in each of `steps`."""
    m, width = steps.m, steps.count

    def step(bits: Value, remainder: Value, bottom: Value, _: Value) -> list[Value]:
        grown = wire(m, Cat(bits[-1], remainder))
        fits = wire(m, grown >= bottom)
        return [Cat(fits, bits[:-1]), Mux(fits, grown - bottom, grown)]

    # The floor of a negative quotient is the complement of its complement's.
    negative = top[-1] if top.shape().signed else C(0)
    dividend = wire(m, Mux(negative, ~top, top), len(top))
    state = [dividend[:width], wire(m, dividend >> width, len(bottom))]
    widths = [len(each) for each in state]
    bits, remainder, bottom, negative = steps.run(step, state, lambda _: widths, bottom, negative)
    magnitude = Cat(bits, C(0, 1)).as_signed()
    quotient = Mux(negative, ~magnitude, magnitude)
    rest = Mux(negative, bottom + ~remainder, remainder)
    return Mux(bottom == 0, 0, quotient), Mux(bottom == 0, 0, rest)


def _root(steps: Steps, square: Value) -> Value:
    """Takes two bits of `square` for each bit of its root: one in each of `steps`, and one more."""
    m, width = steps.m, 2 * steps.count + 2

    def step(pairs: Value, root: Value, rest: Value) -> list[Value]:
        grown = wire(m, Cat(pairs[-2:], rest))
        lessened = wire(m, grown - Cat(C(1, 2), root))
        fits = ~lessened[-1]
        return [Cat(C(0, 2), pairs[:-2]), Cat(fits, root), Mux(fits, lessened, grown)]

    state = [wire(m, square, width), C(0, 0), C(0, 0)]
    return step(*steps.run(step, state, lambda done: [width, done, done + 1]))[1]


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
# Longer ones, as `f(steps, *arguments)`, which builds all their cycles but the last.
PIPELINES: dict[Operation, Callable[..., Value]] = {
    nodes.divide: lambda *args: _long_division(*args)[0],
    nodes.remainder: lambda *args: _long_division(*args)[1],
    nodes.root: _root,
}


class Pipelined:
    """Builds an expression by its `timetable`; `leaf` gives its inputs from cycle 0 of `pace`.

    `read` adds a memory that holds a table, and gives the word at an address a cycle later.
    """

    def __init__(
        self,
        pace: Pace,
        timetable: Timetable,
        leaf: Callable[[Input], Value],
        read: Callable[[LookupTable, Value], Value],
    ) -> None:
        m, self._built = pace.m, timetable.built
        self._values: dict[Node, Held] = {}
        multipliers: dict[Node, SharedMultiplier] = {}
        for products in timetable.shared:
            operands = [_operands(node) for node in products]
            shapes = (_common_shape(side) for side in zip(*operands, strict=True))
            multipliers |= dict.fromkeys(products, SharedMultiplier(pace, len(products), *shapes))
        words: dict[tuple[LookupTable, Node], Value] = {}
        for node, start in timetable.starts.items():
            args = [self._values[arg].at(start) for arg in node.args]
            shape, ready = _common_shape([node]), start + node.latency
            if node in multipliers:
                operands = [self._values[arg].at(start) for arg in _operands(node)]
                product = wire(m, multipliers[node].product(start, *operands), shape, "product")
                held = Held(pace, product, start + SHARED_LATENCY, start + SHARED_LATENCY)
            elif isinstance(node, Call) and not node.latency:
                until = min(self._values[arg].until(start) for arg in node.args)
                held = Held(
                    pace, wire(m, LOGIC[node.operation](*args), shape, "result"), start, until
                )
            elif isinstance(node, Call):
                if node.operation in PIPELINES:
                    value = PIPELINES[node.operation](Steps(pace, start, node.latency - 1), *args)
                else:
                    value = LOGIC[node.operation](*args)
                held = Held(pace, pace.register(value, ready - 1, shape, "result"), ready)
            elif isinstance(node, Lookup):
                if node.read not in words:
                    words[node.read] = read(node.table, *args)
                low = sum(column.width for column in node.table.columns[: node.column])
                entry = words[node.read][low : low + node.width]
                held = Held(pace, pace.register(entry, ready - 1, shape, "entry"), ready)
            elif isinstance(node, Input):
                held = Held(pace, wire(m, leaf(node), shape, "operand"), ready)
            else:
                held = Held(pace, C(node.low, shape), ready, math.inf)
            self._values[node] = held

    def at(self, node: Node, cycle: int) -> Value:
        """The value of the traced `node`, kept until `cycle`."""
        return self._values[self._built[node]].at(cycle)


def _operands(product: Node) -> list[Node]:
    """The wider one first."""
    return sorted(product.args, key=lambda arg: -arg.width - (arg.low >= 0))


def _common_shape(numbers: Sequence[Node]) -> Shape:
    low, high = min(node.low for node in numbers), max(node.high for node in numbers)
    return Shape(width_of(low, high), low < 0)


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
    graph, depth = op.nodes(computed), op.latency
    timetable = op.timetable or Timetable.as_traced(graph)
    pace = Pace(m, site.ports["in0"].strobe, timetable.interval)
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

        values = Pipelined(pace, timetable, leaf, read)
        lanes.append(values)
        valid = Held(pace, Cat(tokens[port][VALID] for port in op.inputs).all(), 0).at(depth)
        m.d.comb += result[VALID].eq(valid & values.at(op.keep, depth) if op.keep else valid)
        for name, (port, field) in copies.items():
            m.d.comb += result[name].eq(Held(pace, Value.cast(tokens[port][field]), 0).at(depth))
        for name in computed:
            width = site.stage.fields[name].width
            numbers = [wire(m, values.at(node, depth), width) for node in op.results[name]]
            m.d.comb += result[name].eq(Cat(numbers))
    m.d.comb += site.output.strobe.eq(pace.in_cycle(depth))
    return lanes
