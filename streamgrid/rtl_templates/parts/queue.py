"""A short FIFO of registers, for the places that have a handshake."""

from __future__ import annotations

from amaranth import Array, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from streamgrid.rtl_templates.parts.basics import counter


class Queue(wiring.Component):
    """A FIFO of `depth` registers, whose `head` and `level` come straight from registers."""

    def __init__(self, depth: int, width: int) -> None:
        self._depth = depth
        members = {"push": In(1), "pushed": In(width), "pop": In(1), "head": Out(width)}
        super().__init__({**members, "level": Out(range(depth + 1))})

    def elaborate(self, platform: None) -> Module:
        m = Module()
        slots = Array(Signal(len(self.head), reset_less=True) for _ in range(self._depth))
        tail = counter(m, self.push, self._depth, "tail")
        for i, slot in enumerate(slots):
            with m.If(self.push & (tail == i)):
                m.d.sync += slot.eq(self.pushed)
        m.d.comb += self.head.eq(slots[counter(m, self.pop, self._depth, "first")])
        m.d.sync += self.level.eq(self.level + self.push - self.pop)
        return m
