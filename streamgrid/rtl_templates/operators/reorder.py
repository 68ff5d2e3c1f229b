"""Reordering by slot: a gather from a line buffer, or a scatter into two chunks of memory."""

from __future__ import annotations

from amaranth import Cat, Module, Mux, Value

from streamgrid.dataflow.operators.reorder import Reorder, Restore
from streamgrid.dataflow.types import SLOT, VALID
from streamgrid.rtl_templates.parts.basics import counter, delayed, sram, strobe_after
from streamgrid.rtl_templates.site import Site, hardware


@hardware(Reorder)
def reorder(op: Reorder, site: Site) -> Module:
    m = Module()
    tokens, result = site.ports["tokens"], site.output.token
    slot = delayed(m, site.ports["guide"].token[SLOT])
    m.d.comb += [tokens.address.eq(slot), site.output.strobe.eq(tokens.strobe)]
    m.d.comb += [result[name].eq(tokens.token[name]) for name in (VALID, *tokens.fields)]
    if SLOT in site.stage.fields:
        m.d.comb += result[SLOT].eq(delayed(m, slot))
    return m


@hardware(Restore)
def restore(op: Restore, site: Site) -> Module:
    m = Module()
    tokens, chunk = site.ports["tokens"], op.type.chunk
    write, read = sram(m, 2 * chunk, len(Value.cast(site.output.token)))
    reading = site.strobe(m, site.schedule.write.delayed(-1))
    in_second_half = counter(m, tokens.strobe, 2 * chunk, "written") >= chunk
    m.d.comb += [
        write.en.eq(tokens.strobe),
        write.addr.eq(tokens.token[SLOT] + Mux(in_second_half, chunk, 0)),
        write.data.eq(Cat(tokens.token[name] for name in (VALID, *site.stage.fields))),
        read.en.eq(reading),
        read.addr.eq(counter(m, reading, 2 * chunk, "taken")),
        site.output.token.eq(read.data),
        site.output.strobe.eq(strobe_after(m, reading)),
    ]
    return m
