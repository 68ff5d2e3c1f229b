"""A sorted list of the best tokens so far, and a shift register that sends the last run's."""

from __future__ import annotations

from itertools import pairwise

from amaranth import C, Module, Mux, Signal
from amaranth.lib import data

from streamgrid.dataflow.operators.top_k import TopK
from streamgrid.dataflow.types import VALID
from streamgrid.rtl_templates.operators.reduce import runs_of
from streamgrid.rtl_templates.parts.basics import strobe_after, wire
from streamgrid.rtl_templates.site import Site, hardware


@hardware(TopK)
def best_tokens(op: TopK, site: Site) -> Module:
    m = Module()
    tokens, keys, result = site.ports["tokens"], site.ports["keys"], site.output.token
    runs = runs_of(m, site, "tokens", op.size, op.once_a_frame)
    offered = Signal(
        data.StructLayout({"token": result.shape(), "key": keys.token[op.key].shape()})
    )
    m.d.comb += [offered.key.eq(keys.token[op.key])]
    m.d.comb += [offered.token[name].eq(tokens.token[name]) for name in site.stage.fields]
    m.d.comb += offered.token[VALID].eq(tokens.token[VALID] & keys.token[VALID])

    entries = [Signal.like(offered, name=f"entry{i}", reset_less=True) for i in range(op.k)]
    above, moves_above = offered, C(0)
    with m.If(tokens.strobe):
        for i, entry in enumerate(entries):
            # Strictly better, so that a tie stays behind the earlier token.
            better = offered.key > entry.key if op.largest else offered.key < entry.key
            moves = wire(m, offered.token[VALID] & (better | ~entry.token[VALID]), name="moves")
            with m.If(runs.begins):
                m.d.sync += entry.eq(offered) if i == 0 else entry.token[VALID].eq(0)
            with m.Elif(moves):
                m.d.sync += entry.eq(Mux(moves_above, above, offered))
            above, moves_above = entry, moves

    leaving = [Signal.like(result, name=f"leaving{i}", reset_less=True) for i in range(op.k)]
    m.d.sync += [ahead.eq(behind) for ahead, behind in pairwise(leaving)]
    ends = strobe_after(m, runs.ends)
    with m.If(strobe_after(m, runs.reports)):
        for token, entry in zip(leaving, entries, strict=True):
            m.d.sync += [token.eq(entry.token), token[VALID].eq(entry.token[VALID] & ends)]
    m.d.comb += [result.eq(leaving[0]), site.output.strobe.eq(site.strobe(m, site.schedule.write))]
    return m
