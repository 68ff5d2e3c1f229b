"""What the registers of `--control axi-lite` set and count."""

from __future__ import annotations

from collections.abc import Sequence

from amaranth import C, Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring

from streamgrid.cloud.lidar.sequencing import Count
from streamgrid.dataflow.operators.compact import LOST, OverflowOutput
from streamgrid.driver.packets import PACKETS
from streamgrid.driver.registers import EVENTS, STATUS, WORD_BITS, RegisterMap
from streamgrid.rtl_templates.parts.basics import strobe_after
from streamgrid.rtl_templates.ports.axi import PacketPort
from streamgrid.rtl_templates.ports.axi_lite import AxiLitePort
from streamgrid.rtl_templates.ports.crossing import BUS, CORE, crossed, synchronised
from streamgrid.rtl_templates.ports.register_file import RegisterFile
from streamgrid.rtl_templates.top import Top

# More frames than the queues behind one output can hold.
_QUEUED_FRAMES = 16


class Control:
    """Connects the registers to `top`. With `domain` BUS, their port and `irq` are on that clock.

    `frame_ends` has a bit for each output, set in the cycle in which its `tlast` leaves.
    """

    def __init__(
        self, m: Module, top: Top, registers: RegisterMap, domain: str, frame_ends: Sequence[Value]
    ) -> None:
        self._m, self._top = m, top
        port = AxiLitePort(m, registers.address_bits, domain)
        requests = (
            port.requests if domain == CORE else crossed(m, port.requests, BUS, "asked", 2).sink
        )
        self._file = file = RegisterFile(m, registers, requests)
        answers = file.answers if domain == CORE else crossed(m, file.answers, CORE, "told", 2).sink
        wiring.connect(m, answers, wiring.flipped(port.answers))
        self.values = values = file.values

        if top.latch:
            m.d.comb += top.latch.hold.eq(values["hold"])
            for key in top.latch.staged.fields:
                words = (values[each.name] for each in registers if each.parameter == key)
                m.d.comb += top.latch.staged.token[key].eq(Cat(words))
        events = {
            "frame_started": self._count("frames_started", top.starts_frame),
            "frame_done": self._frames_done(frame_ends),
            "packet_lost": self._packets(),
            "overflow": self._overflows(),
        }
        inlets, outlets = top.inlets.values(), top.outlets.values()
        self._count("input_stalls", Cat(inlet.takes & ~inlet.offered for inlet in inlets).any())
        self._count("output_stalls", ~Cat(outlet.has_room for outlet in outlets).all())
        is_busy = values["frames_started"] != values["frames_done"]
        status = {"tables_loaded": top.weights.loaded, "busy": is_busy}
        m.d.comb += values["status"].eq(Cat(status[name] for name in STATUS))
        m.d.comb += file.raised["irq_status"].eq(Cat(events[name] for name in EVENTS))
        pending = strobe_after(m, (values["irq_status"] & values["irq_enable"]).any())
        irq = Signal(name="irq")
        m.d.comb += irq.eq(pending if domain == CORE else synchronised(m, pending, BUS, "irq"))
        self.pins = [*port.pins, irq]

    def _count(self, name: str, event: Value) -> Value:
        """Counts `event` a cycle late, to keep the counter off its path, and gives it that late."""
        counted = strobe_after(self._m, event)
        with self._m.If(counted):
            self._m.d.sync += self.values[name].eq(self.values[name] + 1)
        return counted

    def _frames_done(self, frame_ends: Sequence[Value]) -> Value:
        m, done = self._m, self.values["frames_done"]
        bits = (self._top.plan.drain_periods + _QUEUED_FRAMES).bit_length()
        sent = [Signal(bits, name=f"frames_sent{n}") for n in range(len(frame_ends))]
        for count, ends in zip(sent, frame_ends, strict=True):
            m.d.sync += count.eq(count + ends)
        completes = Signal(name="completes_frame")
        m.d.comb += completes.eq(Cat(count != done[:bits] for count in sent).all())
        m.d.sync += done.eq(done + completes)
        return completes

    def _packets(self) -> Value:
        port = next((port for port in self._top.axi_ports if isinstance(port, PacketPort)), None)
        if port is None:
            return C(0)
        for name, counter in port.counters.items():
            self._m.d.comb += self.values[f"{PACKETS}_{name}"].eq(counter)
        missed = Cat(port.counters[name] for name in (Count.LOST, Count.OVERRUN))
        before = Signal.like(missed, name="missed_before")
        self._m.d.sync += before.eq(missed)
        return missed != before

    def _overflows(self) -> Value:
        m, total, counts = self._m, self.values["overflows"], []
        for name, outlet in self._top.outlets.items():
            stage = self._top.plan.graph.stages[name]
            if isinstance(stage.operator, OverflowOutput):
                (field,) = stage.fields.values()
                lost = Signal(field.width, name=f"tokens_{LOST}")
                m.d.sync += lost.eq(Mux(outlet.axi.transfers, outlet.axi.tdata, 0))
                counts.append(lost)
        m.d.sync += total.eq(sum(counts, total))
        return Cat(counts).any()

    def with_table_words(self, port: stream.Interface, sink: stream.Interface) -> None:
        """Feeds `sink` from `port`, and with a beat for every two words of `table_data`."""
        m, file, weights = self._m, self._file, self._top.weights
        word, has_low = self.values["table_data"], Signal(name="has_low_word")
        low = Signal(WORD_BITS, reset_less=True, name="low_word")
        restarts = file.written["table_restart"] & self.values["table_restart"]
        with m.If(restarts):
            m.d.sync += has_low.eq(0)
        with m.Elif(file.written["table_data"]):
            m.d.sync += [has_low.eq(~has_low), low.eq(word)]
        sends = file.written["table_data"] & has_low
        m.d.comb += [
            weights.restart.eq(restarts),
            file.refusing["table_data"].eq(weights.loaded),
            sink.valid.eq(sends | port.valid),
            sink.payload.data.eq(Mux(sends, Cat(low, word), port.payload.data)),
            port.ready.eq(sink.ready & ~sends),
        ]
