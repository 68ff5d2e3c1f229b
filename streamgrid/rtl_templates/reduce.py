"""An accumulator for each number of a reduction."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from amaranth import C, Module, Mux, Signal

from streamgrid.dataflow.expressions import balanced
from streamgrid.dataflow.operators.reduce import Reduce
from streamgrid.dataflow.types import VALID
from streamgrid.rtl_templates.parts import counter, elements, strobe_after, wire
from streamgrid.rtl_templates.site import Site, hardware

_COMBINE: dict[str, Callable[[Any, Any], Any]] = {
    "sum": lambda a, b: a + b,
    "count": lambda a, b: a + b,
    "min": lambda a, b: Mux(a < b, a, b),
    "max": lambda a, b: Mux(a < b, b, a),
    "any": lambda a, b: a | b,
}


@hardware(Reduce)
def reduce_runs(op: Reduce, site: Site) -> Module:
    m = Module()
    port, result = site.ports["tokens"], site.output.token
    words = op.size // len(port.lanes)
    word = counter(m, port.strobe, words, "word")

    def accumulate(how: str, target: Any, start: int, values: list[Any]) -> None:
        def combine(a: Any, b: Any) -> Any:
            return wire(m, _COMBINE[how](a, b), target.shape(), how)

        total = Signal(target.shape(), reset_less=True)
        with_start = [Mux(t[VALID], v, start) for t, v in zip(port.lanes, values, strict=True)]
        arriving = wire(m, balanced(combine, with_start), target.shape())
        grown = combine(total, arriving)
        with m.If(port.strobe):
            m.d.sync += total.eq(Mux(word == 0, arriving, grown))
        m.d.comb += target.eq(total)

    accumulate("any", result[VALID], 0, [C(1)] * len(port.lanes))
    for name, field in site.stage.fields.items():
        how, of = op.terms[name]
        start = {"min": field.high, "max": field.low}.get(how, 0)
        for i, target in enumerate(elements(result[name])):
            values = [C(1) if how == "count" else elements(t[of])[i] for t in port.lanes]
            accumulate(how, target, start, values)
    m.d.comb += site.output.strobe.eq(strobe_after(m, port.strobe & (word == words - 1)))
    return m
