"""The memory of a source that replays its frames, between its port and its inlet."""

from __future__ import annotations

from amaranth import Array, Cat, Module, Mux, Signal, Value

from streamgrid.dataflow.operators.hand_over import NEXT, ReplaySource
from streamgrid.dataflow.types import VALID
from streamgrid.rtl_templates.parts.basics import sram, strobe_after, token_layout
from streamgrid.rtl_templates.parts.queue import Queue
from streamgrid.rtl_templates.ports.axi import AxiPort

# Tokens on their way to the inlet, and runs that have been asked for but have not begun.
_AHEAD, _REQUESTS = 2, 2


class Replay:
    """Writes each frame from `axi` to one of two halves, and reads the other into `queue`.

    It runs in every cycle, outside the design's enable. A run of the graph may begin before its
    frame is whole, and then follows the writer. After a reset it holds an empty frame.
    """

    def __init__(self, ungated: Module, op: ReplaySource, axi: AxiPort) -> None:
        # By this name, synthesis counts its memory with its source's stage.
        ungated.submodules.receiver = self._m = m = Module()
        beat = Signal(token_layout(op.type.fields), name="beat")
        m.d.comb += [number.eq(data) for number, data, _ in axi.places([beat])]
        fields = Value.cast(beat)[1:]
        write, read = sram(m, 2 * op.capacity, len(fields))
        self._requests = m.submodules.requests = requests = Queue(_REQUESTS, 1)
        self.queue = m.submodules.tokens = queue = Queue(_AHEAD, len(fields) + 2)

        counts = Array(Signal(range(op.capacity + 1), name=f"count{i}") for i in range(2))
        is_whole = Array(Signal(init=i, name=f"is_whole{i}") for i in range(2))
        filling, held = Signal(name="filling"), Signal(init=1, name="held")
        m.d.comb += [
            axi.tready.eq(~is_whole[filling]),
            write.en.eq(axi.transfers & beat[VALID] & (counts[filling] != op.capacity)),
            write.addr.eq(Cat(filling, counts[filling])),
            write.data.eq(fields),
        ]
        with m.If(write.en):
            m.d.sync += counts[filling].eq(counts[filling] + 1)
        with m.If(axi.transfers & axi.tlast):
            m.d.sync += [is_whole[filling].eq(1), filling.eq(~filling)]

        is_running, place = Signal(name="is_running"), Signal.like(counts[0], name="place")
        on_their_way = Signal(range(_AHEAD + 1), name="on_their_way")
        gives, at_end = Signal(name="gives"), place == counts[held]
        m.d.comb += [
            requests.pop.eq(~is_running & (requests.level != 0)),
            gives.eq(is_running & (on_their_way != _AHEAD) & (~at_end | is_whole[held])),
            read.en.eq(gives & ~at_end),
            read.addr.eq(Cat(held, place)),
        ]
        m.d.sync += on_their_way.eq(on_their_way + gives - queue.pop)
        with m.If(requests.pop):
            m.d.sync += is_running.eq(1)
            with m.If(requests.head):
                m.d.sync += [counts[held].eq(0), is_whole[held].eq(0), held.eq(~held)]
        with m.Elif(gives):
            m.d.sync += [is_running.eq(~at_end), place.eq(Mux(at_end, 0, place + 1))]
        is_valid = strobe_after(m, read.en)
        m.d.comb += queue.push.eq(strobe_after(m, gives))
        m.d.comb += queue.pushed.eq(Cat(is_valid, read.data, ~is_valid))

    def follow(self, params: AxiPort) -> None:
        """Each beat of `params` asks for a run."""
        self._m.d.comb += [
            self._requests.push.eq(params.transfers),
            self._requests.pushed.eq(params.tdata[8 * params.format.offsets[NEXT]]),
        ]
