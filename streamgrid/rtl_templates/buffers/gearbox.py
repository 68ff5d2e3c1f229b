"""A line buffer whose writer and reader move different numbers of tokens at once."""

from __future__ import annotations

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from streamgrid.rtl_templates.buffers.banks import BankAccess, banked
from streamgrid.rtl_templates.parts.basics import next_count, wire


class Gearbox(wiring.Component):
    """Exactly `depth` cells, written `writes` at a time and read `reads` at a time, in order.

    The ring of cells is cut into rows of at least one access, and each column is a memory, so an
    access never meets a memory twice. Timing is as in `Ring`.
    """

    def __init__(self, depth: int, width: int, writes: int, reads: int) -> None:
        self._width, self._writes, self._reads = width, writes, reads
        self._rows = max(depth // max(writes, reads), 1)
        self._columns, self._long_rows = divmod(depth, self._rows)
        members = {"read": In(1), "word": Out(width * reads)}
        super().__init__({"write": In(1), "written": In(width * writes), **members})

    def _cursor(self, m: Module, step: Value, cells: int) -> list[BankAccess]:
        """Gives an access to each of the next `cells`; `step` makes them, and moves past them."""
        row = Signal(range(max(self._rows, 2)))
        column = Signal(range(self._columns + 1))
        length = wire(m, self._columns + (row < self._long_rows))
        next_row = wire(m, next_count(row, self._rows), row.shape())
        places = []
        for cell in range(cells + 1):
            wraps = wire(m, column + cell >= length)
            own = Mux(wraps, column + cell - length, column + cell)
            places.append((wire(m, Mux(wraps, next_row, row)), wire(m, own, column.shape())))
        with m.If(step):
            m.d.sync += [row.eq(places[-1][0]), column.eq(places[-1][1])]
        return [(step, *place) for place in places[:-1]]

    def elaborate(self, platform: object) -> Module:
        m = Module()
        tails = self._cursor(m, self.write, self._writes)
        heads = self._cursor(m, self.read, self._reads)
        depths = [self._rows] * self._columns + [self._long_rows] * (self._long_rows > 0)
        writes = [(tail, self.written.word_select(i, self._width)) for i, tail in enumerate(tails)]
        m.d.comb += self.word.eq(Cat(banked(m, depths, writes, heads)))
        return m
