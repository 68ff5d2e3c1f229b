"""The sorted list that every search keeps."""

from __future__ import annotations

from typing import Any

from amaranth import C, Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from streamgrid.rtl_templates.parts import wire


class NearestList(wiring.Component):
    """Keeps the `k` least keys offered since `restart`, least first, in registers.

    Takes a key in each cycle with `offer` or `restart`, and is current one cycle later. All ones is
    no key, and fills the rest.
    """

    def __init__(self, k: int, width: int) -> None:
        self._k = k
        members = {"key": In(width), "offer": In(1, init=1), "restart": In(1)}
        super().__init__({**members, "keys": Out(data.ArrayLayout(width, k))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        entries = [Signal.like(self.key, name=f"entry{i}", reset_less=True) for i in range(self._k)]
        above, moves_above = self.key, C(0)
        for i, entry in enumerate(entries):
            moves = wire(m, self.key < entry, name="moves")
            with m.If(self.restart):
                m.d.sync += entry.eq(self.key if i == 0 else -1)
            with m.Elif(self.offer & moves):
                m.d.sync += entry.eq(Mux(moves_above, above, self.key))
            above, moves_above = entry, moves
        m.d.comb += self.keys.eq(Cat(entries))
        return m
