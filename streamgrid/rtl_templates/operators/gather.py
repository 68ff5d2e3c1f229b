"""A list's slots in turn, and a window's tokens by address."""

from __future__ import annotations

from amaranth import C, Module, Mux, Value

from streamgrid.dataflow.operators.gather import Gather, Unroll
from streamgrid.dataflow.types import VALID
from streamgrid.rtl_templates.parts.basics import (
    counter,
    delayed,
    elements,
    register,
    strobe_after,
    taken,
    wire,
)
from streamgrid.rtl_templates.site import Site, hardware


@hardware(Unroll)
def unroll_lists(op: Unroll, site: Site) -> Module:
    m = Module()
    lists, result = site.ports["lists"].token, site.output.token
    choosing = site.strobe(m, site.schedule.write.delayed(-1))
    slot = counter(m, choosing, op.k, "slot")
    m.d.comb += result[VALID].eq(delayed(m, lists[VALID]))
    for name, field in site.stage.fields.items():
        chosen = Value.cast(lists[name]).word_select(slot, field.width)
        m.d.comb += result[name].eq(taken(m, choosing, chosen, name="chosen"))
    m.d.comb += site.output.strobe.eq(strobe_after(m, choosing))
    return m


@hardware(Gather)
def gather_tokens(op: Gather, site: Site) -> Module:
    m = Module()
    index, window, result = site.ports["indices"].token, site.ports["references"], site.output.token
    filled = index[VALID] if op.empty is None else index[VALID] & (index[op.field] != op.empty)
    filled = wire(m, filled, name="filled")
    m.d.comb += window.address.eq(register(m, Mux(filled, index[op.field], 0), name="address"))
    m.d.comb += result[VALID].eq(window.token[VALID] & delayed(m, filled, 2))
    for name, field in site.stage.fields.items():
        was = window.fields[name].unit
        if was.index is None or was == field.unit:
            m.d.comb += result[name].eq(window.token[name])
            continue
        offset = delayed(m, _chunk_offset(m, op, window.address, was.index.chunk))
        for old, new in zip(elements(window.token[name]), elements(result[name]), strict=True):
            moved = old + offset
            m.d.comb += new.eq(moved if was.empty is None else Mux(old == was.empty, -1, moved))
    m.d.comb += site.output.strobe.eq(window.strobe)
    return m


def _chunk_offset(m: Module, op: Gather, address: Value, size: int) -> Value:
    """Gives `size` times the number of the window's chunk that holds `address`."""
    offset = C(0)
    for member in range(1, op.place.before + 1 + op.place.after):
        offset = wire(m, Mux(address >= member * op.place.chunk, member * size, offset))
    return offset
