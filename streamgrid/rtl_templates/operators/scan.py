"""The pipeline of a map, with its results fed back to it."""

from __future__ import annotations

from amaranth import Module, Mux, Shape, Signal

from streamgrid.dataflow.operators.scan import Scan
from streamgrid.dataflow.tracing.recurrence import State
from streamgrid.dataflow.types import VALID
from streamgrid.rtl_templates.operators.map import pipelines
from streamgrid.rtl_templates.operators.reduce import runs_of
from streamgrid.rtl_templates.parts.basics import register, strobe_after, wire
from streamgrid.rtl_templates.site import Site, hardware


@hardware(Scan)
def scan_runs(op: Scan, site: Site) -> Module:
    m = Module()
    port = site.ports["in0"]
    states = [node for node in op.nodes(site.stage.fields) if isinstance(node, State)]
    met = {state: Signal(Shape(state.width, state.low < 0), name="state") for state in states}
    (values,) = pipelines(m, op, site, dict(met.items()))
    if not states:
        return m

    counts = wire(m, port.strobe & port.token[VALID])
    started = Signal()
    continues = wire(m, started & ~runs_of(m, site, "in0", op.size, op.whole_frames).begins)
    m.d.sync += started.eq(continues | counts)
    entry = states[0].entry
    is_first = strobe_after(m, counts & ~continues, entry)
    is_back = strobe_after(m, counts, entry + op.interval)
    for state, signal in met.items():
        result = values.at(op.feedback[state], entry + op.interval)
        latest = Mux(is_back, result, register(m, signal))
        m.d.comb += signal.eq(Mux(is_first, values.at(state.args[0], entry), latest))
    return m
