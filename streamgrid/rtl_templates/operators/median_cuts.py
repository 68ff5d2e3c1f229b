"""Finds each run's widest axis through one port, and marks the run's points through the other."""

from __future__ import annotations

from amaranth import Module, Mux, Signal, Value

from streamgrid.dataflow.operators.median_cuts import AXIS, KEY, ChooseCuts
from streamgrid.dataflow.types import VALID, XYZ
from streamgrid.rtl_templates.parts.basics import (
    counter,
    register,
    shape_of,
    strobe_after,
    wire,
)
from streamgrid.rtl_templates.site import Site, hardware


@hardware(ChooseCuts)
def choose_cuts(op: ChooseCuts, site: Site) -> Module:
    m = Module()
    behind, result = site.ports["behind"], site.output.token
    axis = _widest_axis(m, op, site)
    point = behind.token
    key = Mux(axis == 0, point.x, Mux(axis == 1, point.y, point.z))
    marked = {AXIS: axis, KEY: key}
    if op.keeps_first:
        first = wire(m, counter(m, behind.strobe, op.run, "marked") == 0, name="first")
        marked = {
            AXIS: Mux(first, point[AXIS], axis),
            KEY: Mux(first, op.type.fields[KEY].low, key),
        }
    for name, field in site.stage.fields.items():
        value = marked[name] if name in marked else point[name]
        m.d.comb += result[name].eq(register(m, value, shape_of(field), name))
    # Padding is whatever the port last showed, but invalid.
    m.d.comb += result[VALID].eq(strobe_after(m, behind.strobe & point[VALID]))
    m.d.comb += site.output.strobe.eq(site.strobe(m, site.schedule.write))
    return m


def _widest_axis(m: Module, op: ChooseCuts, site: Site) -> Value:
    """Gives a run's widest axis, from the cycle in which `behind` shows its first point."""
    ahead = site.ports["ahead"]
    place = counter(m, ahead.strobe, op.taken, "place")
    first = wire(m, place == 0, name="first")
    counts = wire(m, ahead.token[VALID] & ~(first & op.keeps_first), name="counts")
    extents = []
    for axis in XYZ:
        field, value = ahead.fields[axis], ahead.token[axis]
        low, high = (Signal(shape_of(field), name=n, reset_less=True) for n in ("low", "high"))
        with m.If(ahead.strobe & counts & (first | (value < low))):
            m.d.sync += low.eq(value)
        with m.Elif(ahead.strobe & first):
            m.d.sync += low.eq(field.high)
        with m.If(ahead.strobe & counts & (first | (value > high))):
            m.d.sync += high.eq(value)
        with m.Elif(ahead.strobe & first):
            m.d.sync += high.eq(field.low)
        extents.append(register(m, high - low, name="extent"))
    x, y, z = extents
    widest = Signal(2, reset_less=True)
    with m.If(strobe_after(m, ahead.strobe & (place == op.taken - 1), 2)):
        m.d.sync += widest.eq(Mux((x >= y) & (x >= z), 0, Mux(y >= z, 1, 2)))
    return widest
