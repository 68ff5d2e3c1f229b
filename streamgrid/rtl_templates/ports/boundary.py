"""AXI4-Stream at the edge of a design that has no handshake inside.

Inlets run one cycle ahead of the core. When all of them have their beats and every outlet has
room, they `advance`, and that bit, registered, is the enable of the whole core.
"""

from __future__ import annotations

from amaranth import Array, C, Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from streamgrid.dataflow.graph import Stage
from streamgrid.dataflow.timing import Timing
from streamgrid.dataflow.types import VALID
from streamgrid.driver.beats import comes_once_a_frame, port_of
from streamgrid.rtl_templates.parts.basics import counter, wire
from streamgrid.rtl_templates.parts.marks import FrameMarks, Mark
from streamgrid.rtl_templates.parts.sequencer import strobe_at
from streamgrid.rtl_templates.ports.axi import AxiPort
from streamgrid.rtl_templates.site import Link, ReadPort

INPUT_QUEUE = 2
# One beat may wait while two more are on their way, behind the registered enable.
OUTPUT_QUEUE = 3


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


class Inlet:
    """Feeds a source's `link` on schedule, and pads with invalid tokens after `tlast`.

    Logic in `ungated` runs in every cycle, and logic in `on_advance` only when the design advances.
    A frame `begins` in the first cycle of a period in which `start` is set and the last frame's
    beats are all in.
    """

    def __init__(
        self, ungated: Module, on_advance: Module, stage: Stage, timing: Timing, link: Link
    ) -> None:
        self.axi = AxiPort(port_of(stage))
        self.start = Signal()
        self.queue = self._queue(ungated, link)
        self.offered = self.queue.level != 0

        words = timing.tokens // timing.lanes
        tick = strobe_at(on_advance, timing)
        word = counter(on_advance, tick, words, "word")
        first, last = (
            wire(on_advance, tick & (word == 0)),
            wire(on_advance, tick & (word == words - 1)),
        )
        in_frame = Signal()
        self.between_frames = wire(on_advance, first & ~in_frame)
        begins = wire(on_advance, self.between_frames & self.start)
        self.takes = wire(on_advance, begins | (tick & in_frame))
        # A frame of fixed chunks ends with its period; beats beyond it start the next frame.
        ends = self.queue.head[-1] | (last & (not stage.operator.type.open_frames))
        one_beat = stage.operator.once_a_frame
        stays = wire(on_advance, C(0) if one_beat else Mux(self.takes, ~ends, in_frame))
        on_advance.d.sync += [in_frame.eq(stays), link.strobe.eq(tick)]
        with on_advance.If(self.takes):
            on_advance.d.sync += link.word.eq(self.queue.head[:-1])
        if not one_beat:
            with on_advance.Else():
                on_advance.d.sync += [token[VALID].eq(0) for token in link.lanes]

        self.begins = Mark(first, begins, timing.at(0), timing.period)
        shown = [Signal(name=name) for name in ("opens", "real", "closes", "is_last")]
        on_advance.d.sync += Cat(shown).eq(Cat(first, self.takes, last, ~stays))
        self.real = Mark(shown[0], shown[1], timing.at(0), timing.period)
        self.ends = Mark(shown[2], shown[3], timing.at(timing.tokens - 1), timing.period, init=1)

    def _queue(self, m: Module, link: Link) -> Queue:
        beat = Link(link.fields, len(link.lanes), "beat")
        m.d.comb += [number.eq(data) for number, data, _ in self.axi.places(beat.lanes)]
        queue = Queue(INPUT_QUEUE, len(Value.cast(beat.word)) + 1)
        m.submodules += queue
        m.d.comb += [
            self.axi.tready.eq(queue.level < INPUT_QUEUE),
            queue.push.eq(self.axi.transfers),
            queue.pushed.eq(Cat(beat.word, self.axi.tlast)),
        ]
        return queue


class Outlet:
    """Sends what `port` reads in the periods that belong to a frame.

    Logic in `ungated` runs in every cycle, and logic in `core` only while `enable` is set.
    """

    def __init__(
        self,
        ungated: Module,
        core: Module,
        stage: Stage,
        timing: Timing,
        port: ReadPort,
        marks: FrameMarks,
        enable: Signal,
    ) -> None:
        self.axi = AxiPort(port_of(stage))
        words = timing.tokens // timing.lanes
        word = counter(core, port.strobe, words, "word")
        was_real = Signal()
        is_real = marks.real.taps(core, timing.at(0), [0])[0]
        if comes_once_a_frame(stage):
            is_real &= marks.is_last(core, timing.at(0), [0])[0]
        real = wire(core, Mux(word == 0, is_real, was_real))
        with core.If(port.strobe):
            core.d.sync += was_real.eq(real)
        last = word == words - 1
        if stage.operator.type.open_frames:
            last &= marks.is_last(core, timing.at(timing.tokens - 1), [0])[0]

        beat = Link(port.fields, len(port.lanes), "beat")
        queue = Queue(OUTPUT_QUEUE, len(Value.cast(beat.word)) + 1)
        ungated.submodules += queue
        ungated.d.comb += [
            queue.push.eq(enable & port.strobe & real),
            queue.pushed.eq(Cat(port.word, last)),
            queue.pop.eq(self.axi.transfers),
            self.axi.tvalid.eq(queue.level != 0),
            Cat(beat.word, self.axi.tlast).eq(queue.head),
        ]
        ungated.d.comb += [
            data.eq(Mux(valid, n, 0)) for n, data, valid in self.axi.places(beat.lanes)
        ]
        self.has_room = queue.level <= OUTPUT_QUEUE - 2
