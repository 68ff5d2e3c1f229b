"""The sorted list that every search keeps."""

from __future__ import annotations

from amaranth import C, Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from streamgrid.rtl_templates.parts.basics import strobe_after, wire


class NearestList(wiring.Component):
    """Keeps the `k` least keys offered, least first, in registers. All ones is no key.

    Takes a key in each cycle with `offer`, and is current two cycles later. `last` ends a list with
    this cycle's key. The next list then pushes it out of the far end, an entry a cycle for `k`
    cycles, and `draining` is set for as long. Ends must be `k` cycles apart.
    """

    def __init__(self, k: int, width: int) -> None:
        self._k = k
        members = {"key": In(width), "offer": In(1), "last": In(1), "draining": Out(1)}
        super().__init__({**members, "keys": Out(data.ArrayLayout(width, k))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        entries = [Signal.like(self.key, name=f"entry{i}", reset_less=True) for i in range(self._k)]
        # After a reset all entries are old, so none needs a reset of its own.
        old = Signal(self._k, init=2**self._k - 1)
        old_next = wire(m, Mux(strobe_after(m, self.last), -1, old << 1), self._k, "old_next")
        m.d.sync += old.eq(old_next)
        # A key stays until the next, so that nothing switches, except to fill an old entry.
        key = Signal(len(self.key), init=2 ** len(self.key) - 1)
        with m.If(self.offer | old_next[-1]):
            m.d.sync += key.eq(Mux(self.offer, self.key, -1))
        offered, above, moves_above = strobe_after(m, self.offer), key, C(0)
        for i, entry in enumerate(entries):
            moves = wire(m, old[i] | (offered & (key < entry)), name="moves")
            with m.If(moves):
                m.d.sync += entry.eq(Mux(moves_above, above, key))
            above, moves_above = entry, moves
        m.d.comb += [self.keys.eq(Cat(entries)), self.draining.eq(old[-1])]
        return m
