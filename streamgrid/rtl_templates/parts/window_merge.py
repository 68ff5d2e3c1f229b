"""A merge of the last few sorted chunks, one entry a cycle."""

from __future__ import annotations

from itertools import combinations

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from streamgrid.dataflow.tracing.expressions import balanced
from streamgrid.rtl_templates.parts.basics import counter, next_count, sram, strobe_after, wire


class WindowMerge(wiring.Component):
    """Holds `ways` chunks of sorted entries, each a slot with its rank above it, in as many banks.

    A chunk is written in one burst, over the oldest, and `starts_frame` follows its first entry by
    a cycle. From the cycle after that, each `take` gives the least entry of the oldest frame one
    cycle later, with `done`. Ties go to the older chunk.

    If it `rewinds`, all banks start again with each new chunk, and every entry must be taken
    before the next. Otherwise an entry is taken once, in bursts of `chunk`. The oldest chunk then
    goes first when it would not finish in time, as do the invalid entries of the oldest unfinished.
    """

    def __init__(self, ways: int, chunk: int, rank_bits: int, *, rewinds: bool) -> None:
        self._ways, self._chunk, self._rewinds = ways, chunk, rewinds
        self._slot_bits = (chunk - 1).bit_length()
        # `age` is 0 for the oldest chunk, and `position` counts in the sorted chunk.
        taken = {"slot": self._slot_bits, "rank": rank_bits, "frame": range(ways)}
        taken |= {"age": range(ways), "bank": range(ways), "position": range(chunk)}
        written = {"write": In(1), "entry": In(self._slot_bits + rank_bits), "starts_frame": In(1)}
        super().__init__(
            {**written, "take": In(1), "done": Out(1), "taken": Out(data.StructLayout(taken))}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        chunk = self._chunk
        written = counter(m, self.write, chunk, "written")
        filling = counter(m, self.write & (written == chunk - 1), self._ways, "filling")
        admit = strobe_after(m, self.write & (written == 0))
        last_frame = Signal.like(self.taken.frame)
        frame = wire(m, last_frame + self.starts_frame, last_frame.shape(), "frame")
        with m.If(admit):
            m.d.sync += last_frame.eq(frame)

        wins = Signal(self._ways)
        heads, holds = [], []
        for bank in range(self._ways):
            writing = wire(m, self.write & (filling == bank))
            head, holding = self._bank(m, bank, writing, written, admit, frame, wins[bank])
            heads.append(head)
            holds.append(holding)
        m.d.comb += wins.eq(self._choice(m, heads, holds, admit) & self.take.replicate(len(wins)))
        m.d.sync += [self.done.eq(wins.any()), self.taken.eq(_chosen(wins, heads))]
        return m

    def _bank(
        self,
        m: Module,
        bank: int,
        writing: Value,
        address: Value,
        admit: Value,
        frame: Value,
        wins: Value,
    ) -> tuple[data.View, Value]:
        """Holds the bank's next entry in a register, so that no comparison waits for a memory."""
        chunk = self._chunk
        head = Signal(self.taken.shape(), init={"age": bank, "bank": bank}, name="head")
        holding = Signal()
        filled = Signal()
        is_new = wire(m, admit & (head.age == 0))
        restarts = wire(m, is_new | (admit & filled)) if self._rewinds else is_new
        is_last = wire(m, head.position == chunk - 1)
        loads = wire(m, restarts | (wins & ~is_last))
        pointer = counter(m, loads, chunk, "pointer")
        write, read = sram(m, chunk, len(self.entry), transparent=True)
        m.d.comb += [write.en.eq(writing), write.addr.eq(address), write.data.eq(self.entry)]
        m.d.comb += read.en.eq(loads | writing)
        m.d.comb += read.addr.eq(Mux(loads, next_count(pointer, chunk), pointer))
        with m.If(loads):
            m.d.sync += [Cat(head.slot, head.rank).eq(read.data), head.position.eq(pointer)]
        with m.If(admit):
            m.d.sync += head.age.eq(Mux(is_new, self._ways - 1, head.age - 1))
        with m.If(is_new):
            m.d.sync += [head.frame.eq(frame), filled.eq(1)]
        m.d.sync += holding.eq(restarts | (holding & ~(wins & is_last)))
        return head, holding

    def _choice(self, m: Module, heads: list[data.View], holds: list[Value], admit: Value) -> Value:
        """A bit for each bank, set for the one whose head goes next."""
        older, less = {}, {}
        for i, j in combinations(range(self._ways), 2):
            older[i, j] = wire(m, heads[i].age < heads[j].age, name="older")
            tied = Cat(~older[i, j], heads[i].rank), Cat(older[i, j], heads[j].rank)
            less[i, j] = wire(m, tied[0] < tied[1], name="less")
            older[j, i], less[j, i] = ~older[i, j], ~less[i, j]

        def foremost(present: list[Value], beats: dict[tuple[int, int], Value]) -> Value:
            unbeaten = [
                Cat(beats[i, j] | ~other for j, other in enumerate(present) if j != i).all()
                for i in range(self._ways)
            ]
            return wire(m, Cat(present) & Cat(unbeaten), name="foremost")

        first = foremost(holds, older)
        oldest = self.taken.shape()(wire(m, _chosen(first, heads), name="oldest"))
        in_frame = [wire(m, holds[i] & (h.frame == oldest.frame)) for i, h in enumerate(heads)]
        least = foremost(in_frame, less)
        if self._rewinds:
            return least
        elapsed = Signal(range(self._chunk + 1))
        m.d.sync += elapsed.eq(Mux(admit, 0, elapsed + 1))
        urgent = Cat(h.rank[-1] | ((h.age == 0) & (h.position == elapsed)) for h in heads)
        return Mux((first & urgent).any(), first, least)


def _chosen(one_hot: Value, heads: list[data.View]) -> Value:
    masked = [Mux(one_hot[i], head.as_value(), 0) for i, head in enumerate(heads)]
    return balanced(lambda a, b: a | b, masked)
