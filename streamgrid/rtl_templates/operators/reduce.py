"""An accumulator for each number of a reduction."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from amaranth import C, Cat, Module, Mux, Shape, ShapeLike, Signal, Value

from streamgrid.dataflow.operators.reduce import Reduce
from streamgrid.dataflow.types import VALID
from streamgrid.rtl_templates.parts.basics import (
    counter,
    elements,
    strobe_after,
    strobes_from,
    taken,
    wire,
)
from streamgrid.rtl_templates.site import Site, hardware

COMBINE: dict[str, Callable[[Value, Value], Value]] = {
    "sum": lambda a, b: a + b,
    "count": lambda a, b: a + b,
    "min": lambda a, b: Mux(a < b, a, b),
    "max": lambda a, b: Mux(a < b, b, a),
    "any": lambda a, b: a | b,
}


@dataclass(frozen=True)
class Runs:
    """Says where the word that a port shows lies in its run.

    It `begins` a run, `ends` one, or `reports`, if a result is due after it. A run over a frame of
    any length reports in every period.
    """

    begins: Value
    reports: Value
    ends: Value


def runs_of(m: Module, site: Site, name: str, size: int, once_a_frame: bool) -> Runs:
    port, reads = site.ports[name], site.schedule.reads[name].first
    words = size // len(port.lanes)
    word = counter(m, port.strobe, words, "word")
    first, last = (wire(m, port.strobe & (word == i)) for i in (0, words - 1))
    if not once_a_frame:
        return Runs(first, last, last)
    ends = wire(m, last & site.marks.is_last(m, site.start + reads.at(size - 1) + 1, [0])[0])
    ended = Signal(init=1)
    with m.If(last):
        m.d.sync += ended.eq(ends)
    return Runs(wire(m, first & ended), last, ends)


@hardware(Reduce)
def reduce_runs(op: Reduce, site: Site) -> Module:
    m = Module()
    port, result = site.ports["tokens"], site.output.token
    runs = runs_of(m, site, "tokens", op.size, op.once_a_frame)
    *joining, arrives = strobes_from(m, port.strobe, op.levels)
    begins = strobe_after(m, runs.begins, op.levels)

    def accumulated(how: str, shape: ShapeLike, start: int, values: list[Value]) -> Value:
        pairs = zip(port.lanes, values, strict=True)
        level = [wire(m, Mux(token[VALID], value, start), shape) for token, value in pairs]
        for joins in joining:
            joined = [*map(COMBINE[how], level[::2], level[1::2]), *level[len(level) // 2 * 2 :]]
            level = [taken(m, joins, value, shape, how) for value in joined]
        total = Signal(shape, reset_less=True)
        with m.If(arrives):
            m.d.sync += total.eq(Mux(begins, level[0], COMBINE[how](total, level[0])))
        return total

    valid = accumulated("any", 1, 0, [C(1)] * len(port.lanes))
    if op.once_a_frame:
        valid &= strobe_after(m, runs.ends & within_limit(m, op, runs), op.levels + 1)
    m.d.comb += result[VALID].eq(valid)
    for name, field in site.stage.fields.items():
        how, of = op.terms[name]
        start = {"min": field.high, "max": field.low}.get(how, 0)
        # Slices of a named signal are far quicker to emit than slices of slices of the token.
        lanes = [
            [C(1)] if how == "count" else elements(wire(m, token[of], token[of].shape(), of))
            for token in port.lanes
        ]
        shape = Shape(field.width, field.signed)
        totals = [accumulated(how, shape, start, [*values]) for values in zip(*lanes, strict=True)]
        m.d.comb += result[name].eq(Cat(totals))
    m.d.comb += site.output.strobe.eq(strobe_after(m, runs.reports, op.levels + 1))
    return m


def within_limit(m: Module, op: Reduce, runs: Runs) -> Value:
    """Whether the frame so far is short enough that no sum can have wrapped."""
    if op.most_periods is None:
        return C(1)
    left = Signal(range(op.most_periods + 1), init=op.most_periods)
    with m.If(runs.reports):
        m.d.sync += left.eq(Mux(runs.ends, op.most_periods, left - (left != 0)))
    return left != 0
