"""A memory of accumulators, updated at a token a cycle, and reads of a table's line buffer."""

from __future__ import annotations

from amaranth import C, Cat, Module, Mux, Signal, Value
from amaranth.lib import data

from streamgrid.dataflow.operators.keyed import KEY, TABLE_CYCLES, LookUp, ReduceBy
from streamgrid.dataflow.types import SLOT, VALID
from streamgrid.rtl_templates.operators.reduce import COMBINE, runs_of, within_limit
from streamgrid.rtl_templates.parts.basics import (
    carried,
    counter,
    delayed,
    elements,
    register,
    shape_of,
    sram,
    strobe_after,
    taken,
    wire,
)
from streamgrid.rtl_templates.site import Site, hardware

# Counted from the cycle in which the ports show a token: its entry is read in cycle 1, updated in
# cycle 3, and written in this one.
_WRITE_CYCLE = 4


@hardware(ReduceBy)
def reduce_by_key(op: ReduceBy, site: Site) -> Module:
    m = Module()
    tokens, keys, result = site.ports["tokens"], site.ports["keys"], site.output.token
    runs = runs_of(m, site, "tokens", op.size, op.once_a_frame)
    valid = wire(m, tokens.strobe & tokens.token[VALID] & keys.token[VALID])
    counts, key = [valid], [wire(m, Mux(valid, keys.token[op.key], 0), range(max(op.count, 2)))]
    for _ in range(_WRITE_CYCLE):
        counts.append(strobe_after(m, counts[-1]))
        key.append(delayed(m, key[-1]))

    # Flags say which entries this run has written, so that no memory is ever cleared.
    used = Signal(op.count)
    leaving = Signal(op.count, reset_less=True)
    now_used = wire(m, used | Cat(counts[1] & (key[1] == i) for i in range(op.count)))
    closes = strobe_after(m, runs.ends)
    m.d.sync += used.eq(Mux(closes, 0, now_used))
    m.d.sync += leaving.eq(Mux(closes, now_used, leaving >> 1))
    is_used = delayed(m, leaving[0], TABLE_CYCLES - 3)

    reading = site.strobe(m, site.schedule.write.delayed(-2))
    place = counter(m, reading, op.count, "place")
    is_whole = Signal()
    ended = strobe_after(m, runs.ends & within_limit(m, op, runs), TABLE_CYCLES - 2)
    with m.If(strobe_after(m, runs.reports, TABLE_CYCLES - 2)):
        m.d.sync += is_whole.eq(ended)
    m.d.comb += result[VALID].eq(is_whole if op.has_zeros else is_whole & is_used)
    m.d.comb += site.output.strobe.eq(strobe_after(m, reading, 2))
    if KEY in site.stage.fields:
        m.d.comb += result[KEY].eq(delayed(m, place, 2))

    names = [name for name in site.stage.fields if name != KEY]
    if names:
        entry = _updated(m, op, site, names, counts, key, used)
        write, read = sram(m, 2 * op.count, len(Value.cast(entry)))
        half = counter(m, strobe_after(m, closes, _WRITE_CYCLE - 1), 2, "half")
        m.d.comb += [write.en.eq(counts[-1]), write.addr.eq(Cat(half, key[-1]))]
        m.d.comb += [write.data.eq(entry), read.en.eq(reading), read.addr.eq(Cat(~half, place))]
        stored = taken(m, strobe_after(m, reading), read.data)
        left = wire(m, Mux(is_used, stored, 0), entry.shape(), "entry")
        m.d.comb += [result[name].eq(left[name]) for name in names]
    return m


def _updated(
    m: Module,
    op: ReduceBy,
    site: Site,
    names: list[str],
    counts: list[Value],
    key: list[Value],
    used: Value,
) -> data.View:
    """Each token's entry after it, in `_WRITE_CYCLE`. `counts` and `key` are the token's by cycle.

    The memory does not yet have the results of the three tokens before, which are forwarded.
    """
    layout = data.StructLayout({name: shape_of(op.type.fields[name]) for name in names})
    entry = Signal(layout, reset_less=True)
    write, read = sram(m, op.count, layout.size)
    m.d.comb += [read.en.eq(counts[1]), read.addr.eq(key[1])]
    m.d.comb += [write.en.eq(counts[-1]), write.addr.eq(key[-1]), write.data.eq(entry)]
    same = {back: register(m, counts[1 + back] & (key[1 + back] == key[1])) for back in (1, 2, 3)}
    latest = Value.cast(entry)
    older = Mux(same[3], taken(m, counts[-1], latest), read.data)
    stored = taken(m, counts[2], Mux(same[2], latest, older))
    before = wire(m, Mux(delayed(m, same[1]), latest, stored), layout, "before")
    is_known = delayed(m, used.bit_select(key[1], 1), 2)
    for name in names:
        how, of = op.terms[name]
        given = site.ports["tokens"].token
        values = [C(1)] if how == "count" else elements(carried(m, given[of], counts[:-2]))
        numbers = elements(entry[name]), elements(before[name]), values
        for total, old, new in zip(*numbers, strict=True):
            with m.If(counts[-2]):
                m.d.sync += total.eq(Mux(is_known, COMBINE[how](old, new), new))
    return entry


@hardware(LookUp)
def look_up(op: LookUp, site: Site) -> Module:
    m = Module()
    table, keys, result = site.ports["table"], site.ports["keys"].token, site.output.token
    m.d.comb += table.address.eq(register(m, Mux(keys[VALID], keys[op.key], 0)))
    m.d.comb += result[VALID].eq(register(m, delayed(m, keys[VALID], 2) & table.token[VALID]))
    m.d.comb += [result[name].eq(register(m, table.token[name])) for name in table.fields]
    if SLOT in site.stage.fields:
        m.d.comb += result[SLOT].eq(delayed(m, keys[SLOT], 3))
    m.d.comb += site.output.strobe.eq(strobe_after(m, table.strobe))
    return m
