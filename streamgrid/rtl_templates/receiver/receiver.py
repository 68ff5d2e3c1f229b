"""The FIFO of whole packets, between the parser that fills it and the reader that drains it."""

from __future__ import annotations

from amaranth import C, Cat, Module, Mux, Signal, Value
from amaranth.lib import data

from streamgrid.cloud.lidar.sequencing import Stamps
from streamgrid.dataflow.operators.packets import ANGLE, RANGE, PacketSource
from streamgrid.dataflow.types import VALID
from streamgrid.rtl_templates.parts.basics import (
    constant_at,
    counter,
    delayed,
    register,
    sram,
    strobe_after,
    token_layout,
    wire,
)
from streamgrid.rtl_templates.parts.queue import Queue
from streamgrid.rtl_templates.ports.axi import PacketPort
from streamgrid.rtl_templates.receiver.columns import ColumnReader
from streamgrid.rtl_templates.receiver.judge import VERDICT_LATENCY, Judge
from streamgrid.rtl_templates.receiver.parser import Parser

# A packet is written this late, so that the one before it has been judged, and its slot is known.
_WRITE_DELAY = VERDICT_LATENCY + 2
# Pixels on their way out, which hide the cycles in which the next column is placed.
_PIXELS_AHEAD = 4


class Receiver:
    """Takes every beat that a sensor sends, and fills `queue` with each pixel of each turn.

    It runs in every cycle, outside the design's enable. A packet that finds no free slot is
    counted as an overrun. Once it is `drained`, the design may run out its last turn.
    """

    def __init__(self, ungated: Module, op: PacketSource) -> None:
        # By this name, synthesis counts its FIFO with its source's stage.
        ungated.submodules.receiver = m = Module()
        self._op, lidar = op, op.lidar
        self.axi = port = PacketPort(lidar.layout.bus_bytes)
        m.d.comb += port.tready.eq(1)
        parser = Parser(m, lidar, port, op.record_fields)

        used, found_room = Signal(range(op.slots + 1), name="used"), Signal(name="found_room")
        # A flush waits for the verdict on the packet before it.
        flush = strobe_after(m, port.flush, 2 * _WRITE_DELAY)
        judge = Judge(m, Stamps.of(lidar), parser, found_room, flush, port.counters)
        starts = strobe_after(m, parser.starts, _WRITE_DELAY)
        with m.If(starts):
            m.d.sync += found_room.eq(used != op.slots)
        # There is no room to promise until the last packet has been judged.
        quiet = Signal(range(2 * _WRITE_DELAY), name="quiet")
        m.d.sync += quiet.eq(Mux(port.tvalid, 2 * _WRITE_DELAY - 1, quiet - (quiet != 0)))
        m.d.sync += port.room.eq((used != op.slots) & (quiet == 0) & ~port.tvalid)

        self.queue = m.submodules.pixels = Queue(
            _PIXELS_AHEAD, token_layout(op.type.fields).size + 1
        )
        on_their_way = Signal(range(_PIXELS_AHEAD + 1), name="on_their_way")
        flushed = strobe_after(m, flush, 2) & (used == 0)
        reader = ColumnReader(m, lidar, on_their_way != _PIXELS_AHEAD, flushed)
        m.d.sync += on_their_way.eq(on_their_way + reader.reads - self.queue.pop)
        m.d.sync += used.eq(used + judge.enters - reader.releases)
        self.drained = strobe_after(m, reader.drained & (on_their_way == 0))

        self._tail = counter(m, judge.enters, op.slots, "tail")
        self._head = counter(m, reader.releases, op.slots, "head")
        self._verdicts(m, judge, reader, used)
        self._blocks(m, parser, reader, starts, found_room)
        self._pixels(m, parser, reader, starts, found_room)

    def _verdicts(self, m: Module, judge: Judge, reader: ColumnReader, used: Signal) -> None:
        """Keeps for each slot whether its packet was dropped, or follows an outage."""
        dropped, outage = (Signal(self._op.slots, name=name) for name in ("dropped", "outage"))
        for slot in range(self._op.slots):
            verdict = Cat(dropped[slot], outage[slot])
            with m.If(judge.enters & (self._tail == slot)):
                m.d.sync += verdict.eq(0)
            with m.Elif(judge.settled & (self._tail == (slot + 1) % self._op.slots)):
                m.d.sync += verdict.eq(Cat(judge.dropped, judge.outage))
        m.d.comb += reader.is_ready.eq(used > judge.held)
        m.d.comb += reader.dropped.eq(dropped.bit_select(self._head, 1))
        m.d.comb += reader.outage.eq(outage.bit_select(self._head, 1))

    def _store(
        self, m: Module, size: int, word: Value, shown: Value, starts: Value, found_room: Value
    ) -> tuple[Signal, Signal, Signal, Value]:
        """Writes each packet's `size` words to its slot.

        Gives the enable, address and data of the read port, and the oldest slot's first address.
        """
        write, read = sram(m, self._op.slots * size, len(word))
        firsts = [slot * size for slot in range(self._op.slots)]
        address = Signal.like(write.addr)
        shown = strobe_after(m, shown, _WRITE_DELAY)
        with m.If(starts):
            m.d.sync += address.eq(constant_at(firsts, self._tail))
        with m.Elif(shown):
            m.d.sync += address.eq(address + 1)
        m.d.comb += [write.en.eq(shown & found_room), write.addr.eq(address)]
        m.d.comb += write.data.eq(delayed(m, word, _WRITE_DELAY))
        return read.en, read.addr, read.data, constant_at(firsts, self._head)

    def _blocks(
        self, m: Module, parser: Parser, reader: ColumnReader, starts: Value, found_room: Value
    ) -> None:
        word, size = Cat(parser.filled, parser.angle), self._op.lidar.layout.blocks
        enable, address, shown, first = self._store(
            m, size, word, parser.has_block, starts, found_room
        )
        m.d.comb += [enable.eq(reader.is_ready), address.eq(first + reader.block)]
        m.d.comb += Cat(reader.filled, reader.angle).eq(shown)

    def _pixels(
        self, m: Module, parser: Parser, reader: ColumnReader, starts: Value, found_room: Value
    ) -> None:
        """A pixel is addressed a cycle after the reader's `reads`, and queued three after."""
        op, layout = self._op, self._op.lidar.layout
        word = wire(m, parser.word, name="parsed")
        enable, address, shown, first = self._store(
            m, layout.pixels, word, parser.has_word, starts, found_room
        )
        m.d.comb += enable.eq(strobe_after(m, reader.reads & ~reader.is_empty))
        m.d.comb += address.eq(register(m, delayed(m, first) + reader.word, name="address"))
        is_empty = delayed(m, reader.is_empty, 2)
        stored = data.StructLayout({name: op.type.fields[name].width for name in op.record_fields})
        pixel = register(m, Mux(is_empty, 0, shown), stored, "pixel")

        token, arrives = (
            Signal(token_layout(op.type.fields), name="token"),
            strobe_after(m, reader.reads, 3),
        )
        values = {VALID: C(1), **{name: pixel[name] for name in op.record_fields}}
        if ANGLE in op.type.fields:
            values[ANGLE] = delayed(m, Mux(reader.is_empty, 0, reader.column_angle), 3)
        if layout.paired:
            first_range = Signal.like(pixel[RANGE], name="first_range", reset_less=True)
            with m.If(arrives):
                m.d.sync += first_range.eq(pixel[RANGE])
            is_copy = delayed(m, reader.row[0], 3) & (pixel[RANGE] == first_range)
            values[RANGE] = Mux(is_copy, 0, pixel[RANGE])
        m.d.comb += [token[name].eq(value) for name, value in values.items()]
        m.d.comb += [self.queue.push.eq(arrives), self.queue.pushed.eq(Cat(token, C(0)))]
