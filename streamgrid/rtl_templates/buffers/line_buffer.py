"""Line buffers of exactly the planned depth. The schedule keeps them safe, so none has a flag."""

from __future__ import annotations

from collections.abc import Sequence

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from streamgrid.rtl_templates.parts.basics import counter, sram, strobe_after, wire


class Ring(wiring.Component):
    """`depth` words, read in the order written.

    A word may be read from the cycle after its write, and overwritten in the cycle of its read.
    It appears one cycle after the read, and stays. If `transparent`, it may be read in the cycle
    of its write instead, and overwritten from the cycle after its read.
    """

    def __init__(self, depth: int, width: int, *, transparent: bool = False) -> None:
        self._depth, self._transparent = depth, transparent
        super().__init__({"write": In(1), "written": In(width), "read": In(1), "word": Out(width)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        write, read = sram(m, self._depth, len(self.word), transparent=self._transparent)
        m.d.comb += [write.en.eq(self.write), write.data.eq(self.written)]
        m.d.comb += [read.en.eq(self.read), self.word.eq(read.data)]
        if self._depth > 1:
            m.d.comb += write.addr.eq(counter(m, self.write, self._depth, "tail"))
            m.d.comb += read.addr.eq(counter(m, self.read, self._depth, "head"))
        return m


class Chain(wiring.Component):
    """One delay line for readers that trail a steady writer; reader i needs `taps[i]` words.

    Readers come in the order in which they read a word. Each new tap adds a ring, which takes the
    word that the ring before it read last, one cycle after every write. The rings hold
    `taps[-1]` words in all.
    """

    def __init__(self, taps: Sequence[int], width: int) -> None:
        self._taps = taps
        self.rings: dict[int, Ring] = {}
        for tap in sorted(set(taps)):
            held = max(self.rings, default=0)
            self.rings[tap] = Ring(tap - held, width, transparent=held > 0)
        members = {"read": In(1).array(len(taps)), "word": Out(width).array(len(taps))}
        super().__init__({"write": In(1), "written": In(width), **members})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        write, written = self.write, self.written
        just_written = strobe_after(m, self.write)
        for tap, ring in self.rings.items():
            m.submodules += ring
            first, *later = (i for i, own in enumerate(self._taps) if own == tap)
            m.d.comb += [ring.write.eq(write), ring.written.eq(written)]
            m.d.comb += [ring.read.eq(self.read[first]), self.word[first].eq(ring.word)]
            for reader in later:
                held = Signal.like(ring.word, reset_less=True)
                together = Signal()
                with m.If(self.read[reader]):
                    m.d.sync += [held.eq(ring.word), together.eq(ring.read)]
                m.d.comb += self.word[reader].eq(Mux(together, ring.word, held))
            primed = Signal()
            m.d.sync += primed.eq(primed | ring.read)
            write, written = just_written & primed, ring.word
        return m


class WindowBuffer(wiring.Component):
    """`depth` words, written in order and read at any `address` from the oldest block's start.

    `advance` drops the oldest `block`, after this cycle's read. The first `before` blocks dropped
    were never written. Timing is as in `Ring`.
    """

    def __init__(self, depth: int, width: int, block: int, before: int, addresses: int) -> None:
        self._depth, self._block, self._before = depth, block, before
        members = {"read": In(1), "address": In(range(addresses)), "advance": In(1)}
        super().__init__({"write": In(1), "written": In(width), **members, "word": Out(width)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        depth = self._depth
        write, read = sram(m, depth, len(self.word))
        cell = cell_in_window(m, depth, self._block, self._before, self.address, self.advance)
        m.d.comb += [
            write.en.eq(self.write),
            write.addr.eq(counter(m, self.write, depth, "tail")),
            write.data.eq(self.written),
            read.en.eq(self.read),
            read.addr.eq(cell),
            self.word.eq(read.data),
        ]
        return m


def cell_in_window(
    m: Module, depth: int, block: int, before: int, address: Value, advance: Value
) -> Value:
    """Where `address` lies in a ring of `depth`, as `WindowBuffer` counts it."""
    oldest = Signal(range(depth), init=-before * block % depth)

    def wrapped(step: Value | int) -> Value:
        total = wire(m, oldest + step, name="unwrapped")
        return Mux(total >= depth, total - depth, total)

    with m.If(advance):
        m.d.sync += oldest.eq(wrapped(block % depth))
    return wrapped(address)
