"""The hardware of `cloud.lidar.sequencing.Placer`: it reads packets out as a turn's columns."""

from __future__ import annotations

from amaranth import C, Module, Mux, Signal, Value

from streamgrid.cloud.lidar.sensor import PLACE_FRACTION, Lidar
from streamgrid.rtl_templates.parts.basics import constant_at, next_count, register, wire


class ColumnReader:
    """Walks the oldest packet's columns, and puts empty ones in for those that never came.

    A packet `is_ready`, and may be `dropped` or follow an `outage`. `block` addresses its block,
    whose `filled` and `angle` come back a cycle later. With `reads`, a pixel is at `word` of the
    packet, in `row` of a column at `column_angle`, unless it `is_empty`. That waits for `has_room`.
    With `flush` and no packet it completes the turn, and is then `drained`.
    """

    def __init__(self, m: Module, lidar: Lidar, has_room: Value, flush: Value) -> None:
        layout = lidar.layout
        self.is_ready, self.dropped, self.outage, self.filled = (
            Signal(name=name) for name in ("is_ready", "dropped", "outage", "filled")
        )
        self.angle = Signal(layout.greatest_angle.bit_length(), name="angle")
        self.reads, self.is_empty, self.releases, self.drained = (
            Signal(name=name) for name in ("reads", "is_empty", "releases", "drained")
        )
        self.row = Signal(range(max(lidar.rows, 2)), name="row")
        index = Signal(range(max(layout.columns, 2)), name="index")
        column = Signal(range(lidar.columns), name="column")
        self.block = constant_at(layout.column_blocks.tolist(), index)
        first_word = register(
            m, constant_at(layout.column_words().tolist(), index), name="first_word"
        )
        self.word = first_word + constant_at(layout.row_words(lidar.lasers).tolist(), self.row)
        self.column_angle, is_due, settling = self._placing(m, lidar, index, column)

        # After an outage the turn is completed once, before the packet's first column.
        begun, wait = Signal(name="begun"), Signal(range(settling + 1), name="wait")

        def next_column() -> None:
            m.d.sync += index.eq(next_count(index, layout.columns))
            with m.If(index == layout.columns - 1):
                m.d.comb += self.releases.eq(1)
                m.d.sync += begun.eq(0)

        with m.FSM(name="reader"):
            with m.State("idle"):
                m.d.sync += [self.is_empty.eq(1), wait.eq(settling)]
                with m.If(self.is_ready & self.dropped):
                    m.d.comb += self.releases.eq(1)
                with m.Elif(Mux(self.is_ready, self.outage & ~begun, flush) & (column != 0)):
                    m.next = "sending"
                with m.Elif(self.is_ready):
                    m.d.sync += begun.eq(1)
                    m.next = "placing"
                with m.Else():
                    m.d.comb += self.drained.eq(flush)
            with m.State("placing"):
                m.d.sync += [wait.eq(wait - 1), self.is_empty.eq(~is_due)]
                with m.If((wait == 0) & self.filled):
                    m.next = "sending"
                with m.Elif(wait == 0):
                    next_column()
                    m.next = "idle"
            with m.State("sending"), m.If(has_room):
                m.d.comb += self.reads.eq(1)
                m.d.sync += self.row.eq(next_count(self.row, lidar.rows))
                with m.If(self.row == lidar.rows - 1):
                    m.d.sync += column.eq(next_count(column, lidar.columns))
                    with m.If(~self.is_empty):
                        next_column()
                    m.next = "idle"

    def _placing(
        self, m: Module, lidar: Lidar, index: Signal, column: Signal
    ) -> tuple[Value, Value, int]:
        """The column's angle, whether its place has come, and the cycles that those take."""
        layout = lidar.layout
        if lidar.numbers_columns:
            return self.angle, register(m, self.angle == column, name="is_due"), 1
        steps = [n % layout.firings * lidar.firing_steps for n in range(layout.columns)]
        later = register(m, self.angle + constant_at(steps, index), name="later")
        wrapped = Mux(later >= layout.angle_steps, later - layout.angle_steps, later)
        angle = register(m, wrapped, range(layout.angle_steps), "wrapped")
        wanted = register(
            m, angle * C(lidar.place_factor) >> PLACE_FRACTION, column.shape(), "wanted"
        )
        behind = wire(m, column - wanted, name="behind")
        is_due = ((behind >= 0) & (behind <= lidar.lag)) | (behind <= lidar.lag - lidar.columns)
        return angle, register(m, is_due, name="is_due"), 4
