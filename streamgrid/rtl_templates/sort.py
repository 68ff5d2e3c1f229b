"""A streaming merge sort of keys, whose result addresses the tokens' line buffer."""

from __future__ import annotations

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from streamgrid.dataflow.operators.sort import SortRuns
from streamgrid.dataflow.types import SLOT, VALID
from streamgrid.rtl_templates.parts import counter, delayed, next_count, register, sram, wire
from streamgrid.rtl_templates.site import Site, hardware


class Merge(wiring.Component):
    """Merges each two sorted runs of `2**level` entries, which arrive back to back, into one.

    An entry is its position in its run, with the key above it; the merge adds a position bit.
    Ties go to the first run. Latency is `2**level + 2`.
    """

    def __init__(self, level: int, key_bits: int) -> None:
        self._level = level
        members = {"entry": In(key_bits + level), "merged": Out(key_bits + level + 1)}
        super().__init__({"strobe": In(1), "done": Out(1), **members})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        level, run = self._level, 2**self._level
        arrived = counter(m, self.strobe, 2 * run, "arrived")
        merging, take_second = Signal(), Signal()
        finishing = counter(m, merging, 2 * run, "sent") == 2 * run - 1
        heads, spent = [], []
        for side in range(2):
            write, read = sram(m, run + 1, len(self.entry), transparent=True)
            writing = wire(m, self.strobe & (arrived[level] == side))
            taking = wire(m, merging & (take_second == side))
            head, taken = counter(m, taking, run + 1, "head"), Signal(level + 1)
            m.d.comb += [
                write.en.eq(writing),
                write.addr.eq(counter(m, writing, run + 1, "tail")),
                write.data.eq(self.entry),
                read.en.eq(merging | self.strobe),
                read.addr.eq(Mux(taking, next_count(head, run + 1), head)),
            ]
            m.d.sync += taken.eq(Mux(finishing, 0, taken + taking))
            heads.append(read.data)
            spent.append(taken[level])
        m.d.comb += take_second.eq(spent[0] | (~spent[1] & (heads[1][level:] < heads[0][level:])))
        m.d.sync += merging.eq((self.strobe & (arrived == run)) | (merging & ~finishing))
        chosen = wire(m, Mux(take_second, heads[1], heads[0]))
        m.d.comb += self.merged.eq(register(m, Cat(chosen[:level], take_second, chosen[level:])))
        m.d.sync += self.done.eq(merging)
        return m


@hardware(SortRuns)
def sort_runs(op: SortRuns, site: Site) -> Module:
    m = Module()
    keys, tokens, result = site.ports["keys"], site.ports["tokens"], site.output.token
    # A run is padded to a power of two with entries that sort last.
    strobe = site.strobe(m, op.run_starts(site.period).each((2**op.levels, 1)).delayed(2))
    rank = Mux(
        keys.strobe & keys.token[VALID], keys.token[op.key_name] - op.key.low, 1 << op.key.width
    )
    entry = register(m, rank, op.key.width + 1, "rank")
    for level in range(op.levels):
        m.submodules[f"merge{level}"] = merge = Merge(level, op.key.width + 1)
        m.d.comb += [merge.strobe.eq(strobe), merge.entry.eq(entry)]
        strobe, entry = merge.done, merge.merged
    m.d.comb += [tokens.address.eq(entry[: op.levels]), site.output.strobe.eq(tokens.strobe)]
    m.d.comb += [result[name].eq(tokens.token[name]) for name in (VALID, *tokens.fields)]
    if SLOT in site.stage.fields and SLOT not in tokens.fields:
        run_ends = tokens.asking & (counter(m, tokens.asking, op.run, "fetched") == op.run - 1)
        run = counter(m, run_ends, op.type.chunk // op.run, "run")
        m.d.comb += result[SLOT].eq(delayed(m, run * op.run + tokens.address))
    return m
