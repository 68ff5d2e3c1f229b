"""Rows of multipliers, each with an adder tree, an accumulator and a requantiser."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable

from amaranth import Array, C, Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from streamgrid.dataflow.operator import groups_of
from streamgrid.dataflow.operators.dense import SEGMENT_PASSES, Dense
from streamgrid.dataflow.operators.rounding import rounded_shift
from streamgrid.dataflow.operators.tiling import TREE_RADIX
from streamgrid.dataflow.types import SLOT, VALID, Field, width_of
from streamgrid.rtl_templates.parts.basics import (
    Signals,
    carried,
    counter,
    delayed,
    elements,
    in_turn,
    register,
    shape_of,
    strobe_after,
    strobes_from,
    taken,
    wire,
)
from streamgrid.rtl_templates.parts.weight_memory import words_in_turn
from streamgrid.rtl_templates.site import Site, hardware


class Row(wiring.Component):
    """Computes one output channel at a time, from `operands` and `weights` that come together.

    Their sum meets the accumulator `1 + levels` cycles later. If `first` is set then, it starts
    from the bias in `channel`, which stays until the next `first`. `result` follows the
    accumulator by 3 cycles, or at once where nothing is requantised.

    Each level of registers loads only with its bit of `loads`: the products, the tree's levels,
    the accumulator, and then the requantiser's four, whose first is beside the accumulator.

    With a `reuse`, that many tokens take turns, one a cycle, and each has its own sum.
    """

    def __init__(self, op: Dense) -> None:
        self._op, columns = op, op.tiling.columns
        channel = data.StructLayout({name: shape_of(f) for name, f in op.layer.formats().items()})
        # Plain ports: a layout would add a Verilog wire for each number of each copy.
        super().__init__(
            {
                "operands": In(columns * op.operand.width),
                "weights": In(columns * op.layer.weight.width),
                "channel": In(channel),
                "first": In(1),
                "loads": In(2 + op.tiling.levels + 4 * op.layer.requantises),
                "result": Out(op.type.fields[op.field].width),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        op = self._op
        total = Signal(shape_of(op.sums), reset_less=True)
        adds, term = self.loads[1 + op.tiling.levels], self._dot_product(m)
        so_far = _sum_in_turn(m, total, adds, op.reuse) if op.tiling.steps > 1 else total
        with m.If(adds):
            m.d.sync += total.eq(Mux(self.first, self.channel.bias, so_far) + term)
        if op.layer.requantises:
            m.d.comb += self.result.eq(self._requantised(m, total))
        else:
            m.d.comb += self.result.eq(Mux(total < 0, 0, total) if op.layer.relu else total)
        return m

    def _dot_product(self, m: Module) -> Value:
        operand, layer = self._op.operand, self._op.layer
        product = layer.products(operand)

        loads = iter(self.loads)

        def level(values: Iterable[Value], count: int, name: str) -> list[Value]:
            width = width_of(count * product.low, count * product.high)
            with m.If(next(loads)):
                return [register(m, value, width, name).as_signed() for value in values]

        def numbers(port: Signal, field: Field) -> list[Value]:
            return elements(data.ArrayLayout(shape_of(field), self._op.tiling.columns)(port))

        pairs = zip(
            numbers(self.operands, operand), numbers(self.weights, layer.weight), strict=True
        )
        terms, count = level((x * w for x, w in pairs), 1, "product"), 1
        while len(terms) > 1:
            count = min(count * TREE_RADIX, self._op.tiling.columns)
            groups = [terms[i : i + TREE_RADIX] for i in range(0, len(terms), TREE_RADIX)]
            terms = level((functools.reduce(operator.add, g) for g in groups), count, "sum")
        return terms[0]

    def _requantised(self, m: Module, total: Value) -> Value:
        field = self._op.type.fields[self._op.field]
        ends, scales, rounds, saturates = self.loads[-4:]
        factor = taken(m, ends, self.channel.multiplier)
        if "leak" in self._op.layer.channels:
            leak = taken(m, ends, self.channel.leak)
            factor = wire(m, Mux(total < 0, leak, factor), name="factor")
        scaled = taken(m, scales, total * factor, name="scaled")
        shift = carried(m, self.channel.shift, (ends, scales))
        value = taken(m, rounds, rounded_shift(scaled, shift), name="rounded")
        saturated = Mux(value < field.low, field.low, Mux(value > field.high, field.high, value))
        return taken(m, saturates, saturated, field.width, "saturated")


def _sum_in_turn(m: Module, total: Signal, adds: Value, reuse: int) -> Value:
    """What `total` was `reuse - 1` additions before. Only one waiting sum is written in each."""
    if reuse == 1:
        return total
    waiting = Array(Signal.like(total, name="waiting", reset_less=True) for _ in range(reuse - 1))
    oldest = waiting[counter(m, adds, reuse - 1, "oldest")]
    with m.If(adds):
        m.d.sync += oldest.eq(total)
    return wire(m, oldest, total.shape(), "so_far")


@hardware(Dense)
def dense_layer(op: Dense, site: Site) -> Module:
    m = Module()
    tiling, port, token = op.tiling, site.ports["tokens"], site.output.token
    # The port shows its tokens for all the cycles of their work.
    starts = groups_of(site.schedule.reads["tokens"].first, op.reuse)[0].delayed(1)
    working = site.strobe(m, starts.each((tiling.cycles * op.reuse, 1)))
    turn = counter(m, working, op.reuse, "turn")
    step = counter(m, working & (turn == op.reuse - 1), tiling.steps, "step")
    opening = strobe_after(m, working & (step == 0) & (turn == 0), 1 + tiling.levels)
    first = strobe_after(m, working & (step == 0), 2 + tiling.levels)
    *ending, finished = strobes_from(m, working & (step == tiling.steps - 1), op.depth - 1)
    loads = strobes_from(m, working, 2 + tiling.levels)[1:]
    loads += ending[2 + tiling.levels :] if op.layer.requantises else []

    weight_table, channel_table = op.tables()
    weights = words_in_turn(m, site, weight_table, working & (turn == 0))
    channels = words_in_turn(m, site, channel_table, opening)
    shown = port.token
    if op.reuse > 1:
        shown = port.token.shape()(in_turn(m, [each.as_value() for each in port.lanes], working))
    operands = taken(m, working, _operands(m, op, shown, step), name="operands")
    rows = [site.shared(m, "row", lambda: Row(op)) for _ in range(tiling.rows)]
    m.d.comb += Cat(row.weights for row in rows).eq(weights)
    m.d.comb += Cat(row.channel for row in rows).eq(channels)
    for row in rows:
        m.d.comb += [row.operands.eq(operands), row.first.eq(first), row.loads.eq(Cat(loads))]

    m.d.comb += site.output.strobe.eq(site.strobe(m, site.schedule.write))
    if op.field in site.stage.fields:
        arriving = wire(m, Cat(row.result for row in rows), name="arriving")
        results = _collected(m, op, arriving, finished)
        leaving = in_turn(m, results, site.output.strobe) if op.reuse > 1 else results[0]
        m.d.comb += Value.cast(token[op.field]).eq(leaving)
    for name in (VALID, *(site.stage.live & {SLOT})):
        m.d.comb += token[name].eq(delayed(m, shown[name], op.depth))
    return m


def _collected(m: Module, op: Dense, arriving: Value, finished: Value) -> list[Value]:
    """Each of `reuse` tokens' results. They shift in by segments, so that the others stay still."""
    passes, whose = op.tiling.passes, counter(m, finished, op.reuse, "whose")
    filling = C(0)
    if passes > SEGMENT_PASSES:
        done = counter(m, finished & (whose == op.reuse - 1), passes, "done")
        filling = done[SEGMENT_PASSES.bit_length() - 1 :]

    def segment(token: int, first: int) -> Signal:
        width = min(SEGMENT_PASSES, passes - first) * len(arriving)
        own = Signal(width, name="results", reset_less=True)
        with m.If(finished & (whose == token) & (filling == first // SEGMENT_PASSES)):
            m.d.sync += own.eq(Cat(own[len(arriving) :], arriving))
        return own

    firsts = range(0, passes, SEGMENT_PASSES)
    return [Cat(segment(token, first) for first in firsts) for token in range(op.reuse)]


def _operands(m: Module, op: Dense, token: data.View, step: Signal) -> Signal:
    """Gives the inputs of one `step` side by side."""
    width, columns = op.operand.width, op.tiling.columns

    def widened(name: str) -> Signals:
        field = op.inputs["tokens"].type.fields[name]
        if field.width == width:
            return token[name]
        # Slices of a named signal are far quicker to emit than slices of slices of the token.
        numbers = elements(wire(m, token[name], shape_of(field), name))
        return Cat(
            Cat(n, (n[-1] if field.signed else C(0)).replicate(width - len(n))) for n in numbers
        )

    inputs = wire(m, Cat(widened(name) for name in op.inputs["tokens"].names), name="inputs")
    chosen = wire(m, 0, width * columns, "chosen")
    with m.Switch(step):
        for i in range(op.tiling.steps):
            with m.Case(i):
                m.d.comb += chosen.eq(inputs[i * len(chosen) : (i + 1) * len(chosen)])
    return chosen
