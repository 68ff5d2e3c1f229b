"""AXI4-Stream at the edge of a design that has no handshake inside.

Inlets run one cycle ahead of the core. When all of them have their beats and every outlet has
room, they `advance`, and that bit, registered, is the enable of the whole core.
"""

from __future__ import annotations

from amaranth import C, Cat, Module, Mux, Signal, Value
from amaranth.lib.data import View

from streamgrid.dataflow.graph import Stage, has_pixels, is_compact, is_held
from streamgrid.dataflow.operators.hand_over import ReplaySource
from streamgrid.dataflow.operators.output import PIXEL
from streamgrid.dataflow.operators.packets import PacketSource
from streamgrid.dataflow.timing import Timing
from streamgrid.dataflow.types import SLOT, VALID, token_bits
from streamgrid.driver.beats import comes_once_a_frame, port_of
from streamgrid.rtl_templates.parts.basics import counter, wire
from streamgrid.rtl_templates.parts.marks import FrameMarks, Mark
from streamgrid.rtl_templates.parts.queue import Queue
from streamgrid.rtl_templates.parts.sequencer import strobe_at
from streamgrid.rtl_templates.ports.axi import AxiPort
from streamgrid.rtl_templates.ports.latched import ParameterLatch
from streamgrid.rtl_templates.ports.replay import Replay
from streamgrid.rtl_templates.receiver.receiver import Receiver
from streamgrid.rtl_templates.site import Link, ReadPort

INPUT_QUEUE = 2
# One beat may wait while two more are on their way, behind the registered enable.
OUTPUT_QUEUE = 3


def queue_width(stage: Stage) -> int:
    """The bits of a beat in a port's queue, with its `tlast`."""
    port = port_of(stage)
    return port.lanes * token_bits(port.fields) + 1


class Inlet:
    """Feeds a source's `link` on schedule, and pads with invalid tokens after `tlast`.

    Logic in `ungated` runs in every cycle, and logic in `on_advance` only when the design advances.
    A frame `begins` in the first cycle of a period in which `start` is set and the last frame's
    beats are all in. A `latch` takes the place of the port and its queue, and a `buffer` of so
    many beats that of the queue.
    """

    def __init__(
        self,
        ungated: Module,
        on_advance: Module,
        stage: Stage,
        timing: Timing,
        link: Link,
        latch: ParameterLatch | None = None,
        buffer: int = 0,
    ) -> None:
        operator = stage.operator
        self.receiver = Receiver(ungated, operator) if isinstance(operator, PacketSource) else None
        self.axi: AxiPort | None = None
        self.replay: Replay | None = None
        self.queue: Queue | ParameterLatch
        if self.receiver:
            self.axi, self.queue = self.receiver.axi, self.receiver.queue
        elif isinstance(operator, ReplaySource):
            self.axi = AxiPort(port_of(stage))
            self.replay = Replay(ungated, operator, self.axi)
            self.queue = self.replay.queue
        elif latch:
            self.queue = latch
        else:
            self.axi = AxiPort(port_of(stage))
            self.queue = _input_queue(ungated, self.axi, link, buffer)
        self.start = Signal(name=f"{link.name}_start")
        self.has_beat = wire(ungated, self.queue.level != 0, name=f"{link.name}_has_beat")
        has_taken = Signal(name="has_taken")
        self.offered = self.has_beat | has_taken if is_held(stage) else self.has_beat

        words = timing.tokens // timing.lanes
        tick = strobe_at(on_advance, timing)
        word = counter(on_advance, tick, words, "word")
        first, last = (
            wire(on_advance, tick & (word == 0), name=f"{link.name}_opening"),
            wire(on_advance, tick & (word == words - 1), name=f"{link.name}_closing"),
        )
        in_frame = Signal()
        self.between_frames = wire(
            on_advance, first & ~in_frame, name=f"{link.name}_between_frames"
        )
        begins = wire(on_advance, self.between_frames & self.start, name=f"{link.name}_begins")
        self.takes = wire(on_advance, begins | (tick & in_frame), name=f"{link.name}_takes")
        # A frame of fixed chunks ends with its period; beats beyond it start the next frame.
        ends = self.queue.head[-1] | (last & (not stage.operator.type.open_frames))
        one_beat = stage.operator.once_a_frame
        stays = wire(
            on_advance, C(0) if one_beat else Mux(self.takes, ~ends, in_frame), name="stays"
        )
        on_advance.d.sync += [in_frame.eq(stays), link.strobe.eq(tick)]
        self.pops = self.takes & self.has_beat if is_held(stage) else self.takes
        with on_advance.If(self.pops):
            on_advance.d.sync += [link.word.eq(self.queue.head[:-1]), has_taken.eq(1)]
        if not one_beat:
            with on_advance.Else():
                on_advance.d.sync += [token[VALID].eq(0) for token in link.lanes]

        self.begins = Mark(first, begins, timing.at(0), timing.period)
        shown = [Signal(name=f"{link.name}_{n}") for n in ("opens", "real", "closes", "is_last")]
        on_advance.d.sync += Cat(shown).eq(Cat(first, self.takes, last, ~stays))
        self.real = Mark(shown[0], shown[1], timing.at(0), timing.period)
        self.ends = Mark(shown[2], shown[3], timing.at(timing.tokens - 1), timing.period, init=1)


def _input_queue(m: Module, axi: AxiPort, link: Link, buffer: int) -> Queue:
    beat = Link(link.fields, len(link.lanes), "beat")
    m.d.comb += [number.eq(data) for number, data, _ in axi.places(beat.lanes)]
    queue = Queue(buffer or INPUT_QUEUE, len(Value.cast(beat.word)) + 1, in_sram=buffer > 0)
    m.submodules[axi.name] = queue
    m.d.comb += [
        axi.tready.eq(queue.level < queue.depth),
        queue.push.eq(axi.transfers),
        queue.pushed.eq(Cat(beat.word, axi.tlast)),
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
        buffer: int = 0,
    ) -> None:
        self.axi = AxiPort(port_of(stage))
        words = timing.tokens // timing.lanes
        word = counter(core, port.strobe, words, "word")
        was_real = Signal()
        is_real = marks.real.taps(core, timing.at(0), [0])[0]
        if comes_once_a_frame(stage):
            is_real &= marks.is_last(core, timing.at(0), [0])[0]
        real = wire(core, Mux(word == 0, is_real, was_real), name=f"{self.axi.name}_in_frame")
        with core.If(port.strobe):
            core.d.sync += was_real.eq(real)
        last = word == words - 1
        if stage.operator.type.open_frames:
            last &= marks.is_last(core, timing.at(timing.tokens - 1), [0])[0]
        last = wire(core, last, name=f"{self.axi.name}_is_last")

        beat = Link(self.axi.format.fields, len(port.lanes), "beat")
        queue = Queue(buffer or OUTPUT_QUEUE, len(Value.cast(beat.word)) + 1, in_sram=buffer > 0)
        ungated.submodules[self.axi.name] = queue
        self.has_room = wire(ungated, queue.level <= queue.depth - 2, name=f"{self.axi.name}_room")
        if is_compact(stage):
            token = self._as_sent(core, stage, port, last | ~real)
            arrives = enable & port.strobe & real & (token[VALID] | last)
            ungated.d.comb += [queue.push.eq(arrives), queue.pushed.eq(Cat(token, last))]
            self._send_valid(ungated, queue, beat)
            return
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

    def _as_sent(self, core: Module, stage: Stage, port: ReadPort, restarts: Value) -> View:
        """The token that `port` shows, with its place in the frame if that is sent."""
        given, token = stage.operator.type, Link(self.axi.format.fields, 1, self.axi.name).token
        own = (name for name in (VALID, *stage.fields) if name != SLOT)
        core.d.comb += [token[name].eq(port.token[name]) for name in own]
        if not has_pixels(stage):
            return token
        within = counter(core, port.strobe, given.chunk, "within")
        chunk_start = Signal.like(token[PIXEL], name="chunk_start")
        with core.If(port.strobe & (within == given.chunk - 1)):
            core.d.sync += chunk_start.eq(Mux(restarts, 0, chunk_start + given.chunk))
        core.d.comb += token[PIXEL].eq(
            chunk_start + (port.token[SLOT] if given.shuffled else within)
        )
        return token

    def _send_valid(self, m: Module, queue: Queue, beat: Link) -> None:
        """A frame's last entry takes a cycle for its token, valid or not, and one for the count."""
        axi, token = self.axi, beat.token
        is_last, closing = queue.head[-1], Signal(name="closing")
        m.d.comb += [
            beat.word.eq(queue.head),
            axi.tvalid.eq((queue.level != 0) & (token[VALID] | closing)),
            axi.tlast.eq(closing),
            queue.pop.eq(axi.transfers & (closing | ~is_last)),
        ]
        with m.If(axi.transfers):
            m.d.sync += closing.eq(is_last & ~closing)
        with m.Elif((queue.level != 0) & ~token[VALID]):
            m.d.sync += closing.eq(1)
        places = list(axi.places(beat.lanes))
        if axi.format.kept:
            count = Signal.like(token[PIXEL], name="count")
            with m.If(axi.transfers):
                m.d.sync += count.eq(Mux(closing, 0, count + 1))
            m.d.comb += places.pop()[1].eq(Mux(closing, count, token[PIXEL]))
        m.d.comb += [data.eq(Mux(closing, 0, number)) for number, data, _ in places]
