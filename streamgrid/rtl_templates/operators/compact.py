"""A count of each run's valid tokens, which addresses a double buffer or gives the overflow."""

from __future__ import annotations

from amaranth import Cat, Module, Mux, Signal, Value

from streamgrid.dataflow.operators.compact import LOST, Compact, Overflow
from streamgrid.dataflow.types import VALID
from streamgrid.rtl_templates.parts.basics import counter, delayed, sram, strobe_after, wire
from streamgrid.rtl_templates.site import Site, hardware


def _valid_counts(m: Module, site: Site, size: int) -> tuple[Value, Value, Value]:
    """Gives the valid tokens so far in this run, those of the last run, and where a run ends."""
    tokens = site.ports["tokens"]
    so_far = Signal(range(size + 1))
    total = Signal(range(size + 1))
    ends = wire(m, tokens.strobe & (counter(m, tokens.strobe, size, "place") == size - 1))
    with m.If(ends):
        m.d.sync += [so_far.eq(0), total.eq(so_far + tokens.token[VALID])]
    with m.Elif(tokens.strobe):
        m.d.sync += so_far.eq(so_far + tokens.token[VALID])
    return so_far, total, ends


@hardware(Compact)
def first_valid(op: Compact, site: Site) -> Module:
    m = Module()
    tokens, result = site.ports["tokens"], site.output.token
    so_far, total, ends = _valid_counts(m, site, op.size)
    reading = site.strobe(m, site.schedule.write.delayed(-1))
    slot = counter(m, reading, op.capacity, "slot")
    m.d.comb += result[VALID].eq(delayed(m, slot < total))
    m.d.comb += site.output.strobe.eq(strobe_after(m, reading))
    if site.stage.fields:
        payload = Cat(tokens.token[name] for name in site.stage.fields)
        write, read = sram(m, 2 * op.capacity, len(payload))
        m.d.comb += [
            write.en.eq(tokens.strobe & tokens.token[VALID] & (so_far < op.capacity)),
            write.addr.eq(so_far + Mux(counter(m, ends, 2, "half"), op.capacity, 0)),
            write.data.eq(payload),
            read.en.eq(reading),
            read.addr.eq(counter(m, reading, 2 * op.capacity, "taken")),
            Cat(result[name] for name in site.stage.fields).eq(read.data),
        ]
    return m


@hardware(Overflow)
def overflow(op: Overflow, site: Site) -> Module:
    m = Module()
    _, total, ends = _valid_counts(m, site, op.size)
    m.d.comb += [
        site.output.token[VALID].eq(1),
        site.output.token[LOST].eq(Mux(total > op.capacity, total - op.capacity, 0)),
        site.output.strobe.eq(strobe_after(m, ends)),
    ]
    return m
