"""One lane of `blend`: from a queue of ellipses, by columns and segments, to a pixel a cycle."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from amaranth import C, Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from streamgrid.dataflow.operators.blend import COLUMN_STAGES, Blend
from streamgrid.dataflow.operators.blend_formats import (
    CHANNEL_BITS,
    COLOR_FRACTION,
    DEPTH_BITS,
    DEPTH_FRACTION,
    FAINTEST,
    OFFSET_FRACTION,
    POWER_FRACTION,
    ROOT_SKIPS,
    SEGMENT,
    SLOPE_FRACTION,
    SPREAD_FRACTION,
    SQUARES,
    WEIGHT_FRACTION,
    WEIGHT_SKIPS,
)
from streamgrid.rtl_templates.parts.accumulators import Accumulators
from streamgrid.rtl_templates.parts.basics import (
    carried,
    delayed,
    shape_of,
    sram,
    strobe_after,
    strobes_from,
    taken,
    wire,
)

# Adds a copy of the named table, and gives its word at an address a cycle after each read.
LookUp = Callable[[Module, str, Value, Value], Value]
# Numbers that move through a pipeline together.
Numbers = dict[str, Value]

TO_SLOPE = SLOPE_FRACTION - OFFSET_FRACTION
_ROW_BITS = SEGMENT.bit_length() - 1
_POWER_BITS = FAINTEST.bit_length()


@dataclass
class _Stages:
    """Registers that load valid data while `go` is set. The lane's `reset` makes them invalid."""

    m: Module
    go: Value
    reset: Value
    valids: list[Signal]

    def next(self, valid: Value, numbers: Numbers, **more: Value) -> tuple[Signal, Numbers]:
        m, later = self.m, Signal(name="valid")
        given = numbers | more
        held = {n: Signal(v.shape(), name=n, reset_less=True) for n, v in given.items()}
        with m.If(self.go):
            m.d.sync += later.eq(valid)
        with m.If(self.go & valid):
            m.d.sync += [held[name].eq(given[name]) for name in given]
        with m.If(self.reset):
            m.d.sync += later.eq(0)
        self.valids.append(later)
        return later, dict(held)


class BlendingLane(wiring.Component):
    """Queues each `ellipse` that is pushed, and blends them unless it `waits`.

    It spends a cycle on each unfinished pixel in an ellipse, or on a column or segment that has
    none. `busy` comes a cycle late. `reset` empties the queue and drops what has not begun to
    blend. `clear` sets a word of each bank to `background`, and shows it as `pixels` a cycle later.
    `kernels/blend.py` has the same stages.
    """

    def __init__(self, op: Blend, look_up: LookUp) -> None:
        self._op, self._look_up = op, look_up
        ellipse = data.StructLayout({n: shape_of(f) for n, f in op.queued_fields.items()})
        color = data.ArrayLayout(CHANNEL_BITS, 3)
        super().__init__(
            {
                **{name: In(1) for name in ("push", "waits", "reset", "clear")},
                "ellipse": In(ellipse),
                "busy": Out(1),
                "cleared": In(range(op.words)),
                "background": In(color),
                "pixels": Out(data.ArrayLayout(color, op.banks)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, valids = Module(), list[Signal]()
        by_column = _Stages(m, Signal(name="next_column"), self.reset, valids)
        by_segment = _Stages(m, Signal(name="next_segment"), self.reset, valids)
        has_queued, valid, column = self._walk(by_column)
        valid, column = self._spans(by_column, valid, column)
        valid, segment = self._segments(by_column, by_segment, valid, column)
        finishes, finished = Signal(name="finishes"), Signal(self._pixel_bits, name="finished")
        rows, segment = self._unfinished(by_segment, valid, segment, finishes, finished)
        m.d.sync += self.busy.eq(has_queued | Cat(valids).any() | rows.any())
        self._blend(m, *self._fragment(m, rows, segment), finishes, finished)
        return m

    @property
    def _pixel_bits(self) -> int:
        """A pixel's address is its column among the lane's, and above that its row."""
        return (self._op.words * self._op.banks - 1).bit_length()

    @property
    def _column_bits(self) -> int:
        return (self._op.width // self._op.lanes - 1).bit_length()

    def _walk(self, stages: _Stages) -> tuple[Value, Value, Numbers]:
        """Gives each column of each queued ellipse, and whether the queue holds any more."""
        m, op = stages.m, self._op
        write, read = sram(m, op.chunk, len(self.ellipse.as_value()))
        pushed, popped = (Signal(range(op.chunk + 1), name=n) for n in ("pushed", "popped"))
        has_head, loads = Signal(name="has_head"), Signal(name="loads")
        has_more = wire(m, pushed != popped, name="has_more")
        pops = wire(m, has_more & ~self.waits & (~has_head | loads), name="pops")
        m.d.comb += [write.en.eq(self.push), write.addr.eq(pushed), write.data.eq(self.ellipse)]
        m.d.comb += [read.en.eq(pops), read.addr.eq(popped)]
        m.d.sync += has_head.eq(pops | (has_head & ~loads))
        for pointer, steps in ((pushed, self.push), (popped, pops)):
            with m.If(steps):
                m.d.sync += pointer.eq(pointer + 1)
        with m.If(self.reset):
            m.d.sync += Cat(pushed, popped, has_head).eq(0)

        head = self.ellipse.shape()(read.data)
        given = {name: Value.cast(head[name]) for name in op.queued_fields}
        valid, own = _Stages(m, loads, self.reset, stages.valids).next(has_head, given)
        column, is_last = own.pop("left"), Signal(name="is_last")
        right, steps = own.pop("right"), {n: own.pop(f"{n}_by_x") * op.lanes for n in "uv"}
        m.d.comb += loads.eq(stages.go & (~valid | is_last))
        for name in steps:
            own[name] = Signal(signed(len(given[name]) + TO_SLOPE), name=name, reset_less=True)
        with m.If(loads):
            m.d.sync += is_last.eq(head.left == head.right)
            m.d.sync += [own[name].eq(given[name] << TO_SLOPE) for name in steps]
        with m.Elif(stages.go):
            m.d.sync += [column.eq(column + 1), is_last.eq(column + 1 == right)]
            m.d.sync += [own[name].eq(own[name] + step) for name, step in steps.items()]
        return has_more | has_head, valid, own | {"column": column[: self._column_bits]}

    def _square(self, m: Module, read: Value, offset: Value) -> Value:
        """The power of an offset that has a slope's fraction, a cycle after `read`."""
        floor, bits = offset[SLOPE_FRACTION - POWER_FRACTION :], len(SQUARES).bit_length() - 1
        size = wire(m, floor ^ floor[-1].replicate(len(floor)), name="size")
        return self._look_up(m, "squares", read, size[:bits] | size[bits:].any().replicate(bits))

    def _spans(self, stages: _Stages, valid: Value, own: Numbers) -> tuple[Value, Numbers]:
        """Gives each column's power, and the `first` and `last` rows in which it shows."""
        m, bottom, before = stages.m, self._op.height - 1, len(stages.valids)
        square = self._square(m, stages.go, own.pop("u"))
        valid, own = stages.next(valid, own, v=own["v"].shift_right(TO_SLOPE))
        power = wire(m, square + own.pop("faintness"))
        power = power[:_POWER_BITS] | power[_POWER_BITS].replicate(_POWER_BITS)
        valid, own = stages.next(valid, own, power=power)
        reach = self._look_up(m, "roots", stages.go, own["power"][ROOT_SKIPS:])
        valid, own = stages.next(valid, own)
        coarse = own["v"].shift_right(OFFSET_FRACTION - POWER_FRACTION)
        valid, own = stages.next(valid, own, up=reach + coarse, down=reach - coarse)
        spread, places = own.pop("spread"), POWER_FRACTION + SPREAD_FRACTION
        lengths = {way: (own[way] * spread).shift_right(places) for way in ("up", "down")}
        valid, own = stages.next(valid, own | lengths)
        first, last = own["row"] - own.pop("up"), own["row"] + own.pop("down")
        valid, own = stages.next(valid, own, first=first, last=last)
        first, last, bits = own["first"], own["last"], bottom.bit_length()
        below, beyond = (end[bits:].any() & ~end[-1] for end in (first, last))
        valid, own = stages.next(
            valid,
            own,
            first=Mux(first[-1], 0, first[:bits]),
            last=Mux(beyond, bottom, last[:bits]),
            outside=below | last[-1] | own["power"].all(),
        )
        assert len(stages.valids) - before == COLUMN_STAGES
        return valid, own

    def _segments(
        self, by_column: _Stages, stages: _Stages, valid: Value, own: Numbers
    ) -> tuple[Value, Numbers]:
        """Gives each segment of a column's span, with a bit for each of its `rows` in that."""
        m, given = stages.m, own
        shows = valid & ~own.pop("outside") & (own["first"] <= own["last"])
        valid, own = by_column.next(shows, own)
        first, last, is_last = own.pop("first"), own.pop("last"), Signal(name="is_last")
        segment = first[_ROW_BITS:]
        m.d.comb += by_column.go.eq(stages.go & (~valid | is_last))
        with m.If(by_column.go):
            m.d.sync += is_last.eq(given["first"][_ROW_BITS:] == given["last"][_ROW_BITS:])
        with m.Elif(stages.go):
            m.d.sync += first.eq(segment + 1 << _ROW_BITS)
            m.d.sync += is_last.eq(segment + 1 == last[_ROW_BITS:])
        rows = Cat(
            (first[:_ROW_BITS] <= row) & (~is_last | (last[:_ROW_BITS] >= row))
            for row in range(SEGMENT)
        )
        return valid, own | {"segment": segment, "rows": rows}

    def _unfinished(
        self, stages: _Stages, valid: Value, own: Numbers, finishes: Value, finished: Value
    ) -> tuple[Value, Numbers]:
        """Gives a segment with its unfinished rows, less the lowest in each cycle.

        The pixel at the address `finished` is marked if `finishes` is set a cycle later. That needs
        its word to be read too, so there are two copies of the marks.
        """
        m, words, low = stages.m, 2**self._pixel_bits // SEGMENT, self._column_bits
        write, read = sram(m, words, SEGMENT)
        rewrite, reread = sram(m, words, SEGMENT, transparent=True)
        word = Cat(finished[:low], finished[low + _ROW_BITS :])
        marked = delayed(m, finished[low : low + _ROW_BITS])
        m.d.comb += [reread.en.eq(1), reread.addr.eq(word)]
        address = wire(m, Mux(self.clear, self.cleared, delayed(m, word)), len(word), "address")
        marks = wire(m, Mux(self.clear, 0, reread.data | C(1) << marked), SEGMENT, "marks")
        for port in (write, rewrite):
            m.d.comb += [port.en.eq(self.clear | finishes), port.addr.eq(address)]
            m.d.comb += port.data.eq(marks)

        m.d.comb += [read.en.eq(stages.go), read.addr.eq(Cat(own["column"], own["segment"]))]
        valid, own = stages.next(valid, own)
        rows = Signal(SEGMENT, name="rows")
        others = wire(m, Cat(rows[i] & rows[:i].any() for i in range(SEGMENT)), name="others")
        m.d.comb += stages.go.eq(~others.any())
        fresh = Mux(valid, own.pop("rows") & ~read.data, 0)
        m.d.sync += rows.eq(Mux(self.reset, 0, Mux(stages.go, fresh, others)))
        return rows, _Stages(m, stages.go, self.reset, []).next(valid, own)[1]

    def _fragment(self, m: Module, rows: Value, own: Numbers) -> tuple[Value, Value, Value, Value]:
        """The lowest of `rows` five cycles later: whether it shows, its pixel, power and colour."""
        lowest = [rows[i] & ~rows[:i].any() for i in range(SEGMENT)]
        within = Cat(
            Cat(is_it for i, is_it in enumerate(lowest) if i >> bit & 1).any()
            for bit in range(_ROW_BITS)
        )
        y = wire(m, Cat(within, own["segment"]), name="y")
        *moves, is_there = strobes_from(m, wire(m, rows.any(), name="has_row"), 5)
        down, slope = (taken(m, moves[0], each) for each in (y - own["row"], own["v_by_y"]))
        rise = taken(m, moves[1], down * slope, name="rise")
        v = taken(m, moves[2], carried(m, own["v"], moves[:2]).shift_left(TO_SLOPE) + rise)
        power = self._square(m, moves[3], v) + carried(m, own["power"], moves[:4])
        power = taken(m, moves[4], power, name="power")
        shows = wire(m, is_there & (power < FAINTEST), name="shows")
        pixel, color = (carried(m, each, moves) for each in (Cat(own["column"], y), own["color"]))
        return shows, pixel, power[:_POWER_BITS], color

    def _blend(
        self,
        m: Module,
        shows: Value,
        pixel: Value,
        power: Value,
        color: Value,
        finishes: Signal,
        finished: Signal,
    ) -> None:
        banks, words = self._op.banks, self._op.words
        m.submodules.depths = depths = Accumulators(banks, words, 1, DEPTH_BITS, DEPTH_BITS)
        m.submodules.colors = colors = Accumulators(banks, words, 3, CHANNEL_BITS, CHANNEL_BITS + 3)
        for each in (depths, colors):
            m.d.comb += [each.clear.eq(self.clear), each.cleared.eq(self.cleared)]
        m.d.comb += [colors.initial.eq(self.background), self.pixels.eq(colors.removed)]

        shown = strobes_from(m, shows, 2)
        absorbed = taken(m, shown[1], self._look_up(m, "absorbed", shows, power))
        m.d.comb += [depths.add.eq(shows), depths.address.eq(pixel), depths.terms[0].eq(absorbed)]
        depth = depths.before[0]
        blends, weighs, scales, rounds = strobes_from(m, strobe_after(m, shown[2] & ~depth[-1]), 3)
        pixel, power = (carried(m, each, shown[:2]) for each in (pixel, power))
        m.d.comb += [finished.eq(pixel), finishes.eq(blends & depths.after[0][-1])]
        behind = taken(m, shown[2], power + depth[DEPTH_FRACTION - POWER_FRACTION : -1])

        mantissa = self._look_up(m, "weights", blends, behind[:POWER_FRACTION])
        halvings = taken(m, blends, behind[POWER_FRACTION:])
        weight = taken(m, weighs, mantissa.shift_left(WEIGHT_SKIPS) >> halvings, name="weight")
        m.d.comb += colors.add.eq(scales)
        m.d.comb += colors.address.eq(carried(m, finished, (shown[2], blends, weighs)))
        channels = self.ellipse.color.shape()(carried(m, color, (*shown, blends, weighs)))
        for term, channel in zip(colors.terms, channels, strict=True):
            halves = (weight * channel).shift_right(WEIGHT_FRACTION - COLOR_FRACTION - 1)
            halves = taken(m, scales, halves, name="halves")
            m.d.comb += term.eq(taken(m, rounds, (halves + 1).shift_right(1), name="term"))
