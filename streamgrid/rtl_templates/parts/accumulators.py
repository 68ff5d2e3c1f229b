"""Sums in memory, any of which can be added to in every cycle."""

from __future__ import annotations

from amaranth import Array, Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from streamgrid.rtl_templates.parts.basics import (
    delayed,
    register,
    sram,
    strobe_after,
    taken,
    wire,
)


class Accumulators(wiring.Component):
    """`banks × words` entries of `count` sums, which saturate at 0 and at their `bits`.

    `add` names an `address`, whose low bits are its bank. Two cycles later the entry shows as
    `before` and takes `terms`; a cycle after that it shows as `after`. Additions to one entry may
    follow each other at once.

    `clear` sets the word `cleared` of every bank to `initial`. What was there shows as `removed` in
    the next cycle. It may come four cycles after the last `add`.
    """

    def __init__(self, banks: int, words: int, count: int, bits: int, term_bits: int) -> None:
        self._banks, self._words, self._bits = banks, words, bits
        entry = data.ArrayLayout(bits, count)
        super().__init__(
            {
                "add": In(1),
                "address": In(range(banks * words)),
                "terms": In(data.ArrayLayout(signed(term_bits), count)),
                "before": Out(entry),
                "after": Out(entry),
                "clear": In(1),
                "cleared": In(range(words)),
                "initial": In(entry),
                "removed": Out(data.ArrayLayout(entry, banks)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, low = Module(), self._banks.bit_length() - 1
        adds, addresses = [self.add], [self.address]
        for _ in range(3):
            adds.append(strobe_after(m, adds[-1]))
            addresses.append(taken(m, adds[-2], addresses[-1]))
        after = self.after.as_value()

        for bank in range(self._banks):
            write, read = sram(m, self._words, len(after))
            m.d.comb += [
                read.en.eq(self.clear | (self.add & (self.address[:low] == bank))),
                read.addr.eq(Mux(self.clear, self.cleared, self.address[low:])),
                self.removed[bank].eq(read.data),
                write.en.eq(self.clear | (adds[3] & (addresses[3][:low] == bank))),
                write.addr.eq(Mux(self.clear, self.cleared, addresses[3][low:])),
                write.data.eq(Mux(self.clear, self.initial.as_value(), after)),
            ]

        # The three additions before this one are not in memory when it reads.
        one, two, three = (
            register(m, adds[age] & (addresses[age] == self.address), name="follows")
            for age in (1, 2, 3)
        )
        stored = Array(word.as_value() for word in self.removed)[addresses[1][:low]]
        newest = Mux(two, after, Mux(three, taken(m, adds[3], after), stored))
        m.d.comb += self.before.eq(
            Mux(delayed(m, one), after, taken(m, adds[1], newest, name="read"))
        )
        sums = [wire(m, old + term) for old, term in zip(self.before, self.terms, strict=True)]
        m.d.comb += self.after.eq(taken(m, adds[2], Cat(map(self._saturated, sums)), name="sums"))
        return m

    def _saturated(self, total: Signal) -> Value:
        bits = self._bits
        return Mux(total[-1], 0, total[:bits] | total[bits:].any().replicate(bits))
