"""A FIFO, for the places that have a handshake."""

from __future__ import annotations

from amaranth import Array, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from streamgrid.rtl_templates.parts.basics import counter, next_count, sram


class Queue(wiring.Component):
    """A FIFO of `depth` registers, or words of a memory. `head` and `level` are registered."""

    def __init__(self, depth: int, width: int, *, in_sram: bool = False) -> None:
        self.depth, self._in_sram = depth, in_sram
        members = {"push": In(1), "pushed": In(width), "pop": In(1), "head": Out(width)}
        super().__init__({**members, "level": Out(range(depth + 1))})

    def elaborate(self, platform: None) -> Module:
        m = Module()
        tail = counter(m, self.push, self.depth, "tail")
        (self._in_memory if self._in_sram else self._in_registers)(m, tail)
        m.d.sync += self.level.eq(self.level + self.push - self.pop)
        return m

    def _in_registers(self, m: Module, tail: Signal) -> None:
        slots = Array(Signal(len(self.head), reset_less=True) for _ in range(self.depth))
        for i, slot in enumerate(slots):
            with m.If(self.push & (tail == i)):
                m.d.sync += slot.eq(self.pushed)
        m.d.comb += self.head.eq(slots[counter(m, self.pop, self.depth, "first")])

    def _in_memory(self, m: Module, tail: Signal) -> None:
        """Reads the next cycle's head, which may be the word that is being written."""
        write, read = sram(m, self.depth, len(self.head), transparent=True)
        first = counter(m, self.pop, self.depth, "first")
        m.d.comb += [write.en.eq(self.push), write.addr.eq(tail), write.data.eq(self.pushed)]
        m.d.comb += [
            read.en.eq(self.pop | (self.push & (self.level == 0))),
            read.addr.eq(Mux(self.pop, next_count(first, self.depth), first)),
            self.head.eq(read.data),
        ]
