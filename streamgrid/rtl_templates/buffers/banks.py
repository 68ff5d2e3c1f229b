"""Line buffers that serve several reads in a cycle, from memories with one read port each.

Cell `a` lies in bank `a % banks`. The schedule is static, so the distances between cells that are
accessed together are known, and there are as few banks as keep those apart. Timing is as in `Ring`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import count

from amaranth import Array, C, Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from streamgrid.rtl_templates.buffers.line_buffer import cell_in_window
from streamgrid.rtl_templates.parts.basics import counter, next_count, sram, wire

# An enable, a row and a bank.
BankAccess = tuple[Value, Value, Value]


def banks_apart(depth: int, distances: Iterable[int]) -> int:
    """The fewest banks in which cells at these distances round a ring of `depth` never meet."""
    gaps = {sign * distance % depth for distance in distances for sign in (1, -1)} - {0}
    return next(banks for banks in count(1) if all(gap % banks for gap in gaps))


def _interleaved(depth: int, banks: int) -> list[int]:
    return [len(range(number, depth, banks)) for number in range(banks)]


def banked(
    m: Module,
    depths: Sequence[int],
    writes: Sequence[tuple[BankAccess, Value]],
    reads: Sequence[BankAccess],
) -> list[Value]:
    """Builds a bank of each of `depths`, and gives the cell of each read in the cycle after it."""
    cells = []
    for number, depth in enumerate(depths):
        write, read = sram(m, depth, len(writes[0][1]))
        for (enable, row, bank), data in writes:
            with m.If(enable & (bank == number)):
                m.d.comb += [write.en.eq(1), write.addr.eq(row), write.data.eq(data)]
        m.d.comb += read.en.eq(0)
        for enable, row, bank in reads:
            with m.If(enable & (bank == number)):
                m.d.comb += [read.en.eq(1), read.addr.eq(row)]
        cells.append(read.data)
    found = []
    for enable, _, bank in reads:
        came_from = Signal(range(len(depths) + 1))
        with m.If(enable):
            m.d.sync += came_from.eq(bank)
        found.append(wire(m, Array(cells)[came_from], name="cell"))
    return found


class SharedRing(wiring.Component):
    """`depth` words, which each of `readers` reads in order, in step with a bursty writer.

    Readers that read in the same cycle are one of `distances` words apart.
    """

    def __init__(self, depth: int, width: int, readers: int, distances: Iterable[int]) -> None:
        self._depth, self._banks = depth, banks_apart(depth, distances)
        members = {"read": In(1).array(readers), "word": Out(width).array(readers)}
        super().__init__({"write": In(1), "written": In(width), **members})

    def _cursor(self, m: Module, step: Value) -> BankAccess:
        last_row, last_bank = divmod(self._depth - 1, self._banks)
        row = Signal(range(last_row + 2))
        bank = Signal(range(self._banks + 1))
        with m.If(step & (row == last_row) & (bank == last_bank)):
            m.d.sync += [row.eq(0), bank.eq(0)]
        with m.Elif(step):
            m.d.sync += row.eq(row + (bank == self._banks - 1))
            m.d.sync += bank.eq(next_count(bank, self._banks))
        return step, row, bank

    def elaborate(self, platform: object) -> Module:
        m = Module()
        writes = [(self._cursor(m, self.write), self.written)]
        reads = [self._cursor(m, read) for read in self.read]
        cells = banked(m, _interleaved(self._depth, self._banks), writes, reads)
        _show(m, self.read, self.word, cells)
        return m


def _show(m: Module, reads: Sequence[Value], words: Sequence[Value], cells: list[Value]) -> None:
    for read, word, cell in zip(reads, words, cells, strict=True):
        # Another reader may take the bank next, and the word must stay.
        fresh = Signal()
        held = Signal.like(word, reset_less=True)
        m.d.sync += [fresh.eq(read), held.eq(word)]
        m.d.comb += word.eq(Mux(fresh, cell, held))


class SharedWindow(wiring.Component):
    """`depth` words in one or two `banks`, for readers that never ask one bank in the same cycle.

    Each reader has a `WindowBuffer`'s port, with the (block, before, addresses) in `windows`.
    """

    def __init__(
        self, depth: int, width: int, banks: int, windows: Sequence[tuple[int, int, int]]
    ) -> None:
        self._depth, self._banks, self._windows = depth, banks, windows
        address = range(max(addresses for _, _, addresses in windows))
        ports = {"read": In(1), "address": In(address), "advance": In(1), "word": Out(width)}
        members = {name: port.array(len(windows)) for name, port in ports.items()}
        super().__init__({"write": In(1), "written": In(width), **members})

    def elaborate(self, platform: object) -> Module:
        m = Module()

        def access(enable: Value, cell: Value) -> BankAccess:
            cell = wire(m, cell, range(self._depth), "cell")
            return enable, cell[self._banks - 1 :], cell[: self._banks - 1]

        reads = [
            access(self.read[i], cell_in_window(m, self._depth, *window[:2], self.address[i], step))
            for i, (window, step) in enumerate(zip(self._windows, self.advance, strict=True))
        ]
        writes = [(access(self.write, counter(m, self.write, self._depth, "tail")), self.written)]
        depths = _interleaved(self._depth, self._banks)
        _show(m, self.read, self.word, banked(m, depths, writes, reads))
        return m


class WideWindowBuffer(wiring.Component):
    """A `WindowBuffer` of `depth` cells, written `writes` at a time and read `reads` at a time."""

    def __init__(
        self, depth: int, width: int, block: int, before: int, addresses: int, lanes: Sequence[int]
    ) -> None:
        self._depth, self._width, self._block, self._before = depth, width, block, before
        self._writes, self._reads = lanes
        self._banks = banks_apart(depth, range(max(lanes)))
        members = {"read": In(1), "address": In(range(addresses)), "advance": In(1)}
        members |= {"write": In(1), "written": In(width * self._writes)}
        super().__init__({**members, "word": Out(width * self._reads)})

    def _wrapped(self, m: Module, cell: Value) -> Value:
        cell = wire(m, cell, name="unwrapped")
        return wire(m, Mux(cell >= self._depth, cell - self._depth, cell), range(self._depth + 1))

    def _access(self, m: Module, enable: Value, cell: Value) -> BankAccess:
        """Divides by multiplying with a reciprocal that is exact for every cell."""
        cell, shift = self._wrapped(m, cell), (self._depth * self._banks).bit_length()
        row = wire(m, (cell * C(-(-(2**shift) // self._banks))) >> shift, cell.shape(), "row")
        return enable, row, wire(m, cell - row * self._banks, range(self._banks + 1), "bank")

    def elaborate(self, platform: object) -> Module:
        m = Module()
        depth = self._depth
        tail = Signal(range(depth + 1))
        oldest = Signal(range(depth + 1), init=-self._before * self._block % depth)
        for step, cursor, cells in (
            (self.write, tail, self._writes),
            (self.advance, oldest, self._block),
        ):
            moved = self._wrapped(m, cursor + cells % depth)
            with m.If(step):
                m.d.sync += cursor.eq(moved)
        writes = [
            (self._access(m, self.write, tail + i), self.written.word_select(i, self._width))
            for i in range(self._writes)
        ]
        reads = [self._access(m, self.read, oldest + self.address + i) for i in range(self._reads)]
        m.d.comb += self.word.eq(Cat(banked(m, _interleaved(depth, self._banks), writes, reads)))
        return m
