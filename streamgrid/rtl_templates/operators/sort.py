"""A streaming merge sort of keys, whose result addresses the tokens' line buffer."""

from __future__ import annotations

from amaranth import C, Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from streamgrid.cloud.windows import Window
from streamgrid.dataflow.operators.sort import MEMBER, KeySorter, Sort, SortRuns
from streamgrid.dataflow.timing import Timing
from streamgrid.dataflow.types import SLOT, VALID
from streamgrid.rtl_templates.parts.basics import counter, delayed, next_count, register, sram, wire
from streamgrid.rtl_templates.parts.window_merge import WindowMerge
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

    def elaborate(self, platform: object) -> Module:
        m = Module()
        level, run = self._level, 2**self._level
        arrived = counter(m, self.strobe, 2 * run, "arrived")
        merging = Signal()
        take_second = Signal()
        finishing = counter(m, merging, 2 * run, "sent") == 2 * run - 1
        heads, spent = [], []
        for side in range(2):
            write, read = sram(m, run + 1, len(self.entry), transparent=True)
            writing = wire(m, self.strobe & (arrived[level] == side))
            taking = wire(m, merging & (take_second == side))
            # The next address waits in a register, so that no adder follows the comparison.
            head = Signal(range(run + 1))
            ahead = Signal(range(run + 1), init=1)
            taken = Signal(level + 1)
            with m.If(taking):
                m.d.sync += [head.eq(ahead), ahead.eq(next_count(ahead, run + 1))]
                m.d.sync += taken.eq(taken + 1)
            with m.If(finishing):
                m.d.sync += taken.eq(0)
            m.d.comb += [
                write.en.eq(writing),
                write.addr.eq(counter(m, writing, run + 1, "tail")),
                write.data.eq(self.entry),
                read.en.eq(merging | self.strobe),
                read.addr.eq(Mux(taking, ahead, head)),
            ]
            heads.append(read.data)
            spent.append(taken[level])
        m.d.comb += take_second.eq(spent[0] | (~spent[1] & (heads[1][level:] < heads[0][level:])))
        m.d.sync += merging.eq((self.strobe & (arrived == run)) | (merging & ~finishing))
        chosen = wire(m, Mux(take_second, heads[1], heads[0]))
        with m.If(merging):
            merged = register(m, Cat(chosen[:level], take_second, chosen[level:]), name="merged")
        m.d.comb += self.merged.eq(merged)
        m.d.sync += self.done.eq(merging)
        return m


def sorted_entries(m: Module, op: KeySorter, site: Site, key: Value) -> Value:
    """Gives each run's slots in order, with ranks above them, from the cycle of `sorted_runs`."""
    keys = site.ports["keys"]
    # A run is padded to a power of two with entries that sort last.
    strobe = site.strobe(m, op.run_starts(site.period).each((2**op.levels, 1)).delayed(2))
    rank = Mux(keys.strobe & keys.token[VALID], key - op.key.low, 1 << op.key.width)
    entry = register(m, rank, op.key.width + 1, "rank")
    for level in range(op.levels):
        m.submodules[f"merge{level}"] = merge = Merge(level, op.key.width + 1)
        m.d.comb += [merge.strobe.eq(strobe), merge.entry.eq(entry)]
        strobe, entry = merge.done, merge.merged
    return entry


def merged_entries(
    m: Module, op: KeySorter, site: Site, entry: Value, fetches: Timing, *, rewinds: bool
) -> WindowMerge:
    """Merges the `sorted_entries` of a window. Its results come in the cycles of `fetches`."""
    chunks = op.sorted_runs(site.period)
    m.submodules.window = merge = WindowMerge(op.ways, op.run, op.key.width + 1, rewinds=rewinds)
    m.d.comb += [
        merge.write.eq(site.strobe(m, chunks.each((op.run, 1)))),
        merge.entry.eq(entry),
        merge.starts_frame.eq(~site.window_members(m, Window(before=1), chunks)[0]),
        merge.take.eq(site.strobe(m, fetches.delayed(-1))),
    ]
    return merge


def _fetch(m: Module, site: Site, address: Value) -> None:
    tokens, result = site.ports["tokens"], site.output.token
    m.d.comb += tokens.address.eq(address)
    m.d.comb += [result[name].eq(tokens.token[name]) for name in (VALID, *tokens.fields)]


@hardware(SortRuns)
def sort_runs(op: SortRuns, site: Site) -> Module:
    m = Module()
    tokens, result = site.ports["tokens"], site.output.token
    entry = sorted_entries(m, op, site, site.ports["keys"].token[op.key_name])
    _fetch(m, site, entry[: op.levels])
    m.d.comb += site.output.strobe.eq(tokens.strobe)
    if SLOT in site.stage.fields and SLOT not in tokens.fields:
        run_ends = tokens.asking & (counter(m, tokens.asking, op.run, "fetched") == op.run - 1)
        run = counter(m, run_ends, op.type.chunk // op.run, "run")
        m.d.comb += result[SLOT].eq(delayed(m, run * op.run + tokens.address))
    return m


@hardware(Sort)
def sort_window(op: Sort, site: Site) -> Module:
    m = Module()
    chunk, output = op.type.chunk, site.output
    entry = sorted_entries(m, op, site, site.ports["keys"].token[op.key_name])
    slot, member = entry[: op.levels], C(0)
    if op.ways > 1:
        fetches = site.schedule.write.delayed(-1)
        taken = merged_entries(m, op, site, entry, fetches, rewinds=False).taken
        slot, member = taken.slot, taken.age
    _fetch(m, site, member * chunk + slot)
    m.d.comb += output.strobe.eq(site.strobe(m, site.schedule.write))
    slot, member = delayed(m, slot), delayed(m, member)
    if op.window.even:
        # The window moves on in the middle of each chunk of the output.
        member += counter(m, output.strobe, chunk, "place") >= -(-chunk // 2)
    for name, value in ((MEMBER, member), (op.index, member * chunk + slot)):
        if name in site.stage.fields:
            m.d.comb += output.token[name].eq(value)
    return m
