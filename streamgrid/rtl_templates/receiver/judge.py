"""The hardware of `cloud.lidar.sequencing.Sequencer`, and the receiver's counters."""

from __future__ import annotations

from collections.abc import Mapping

from amaranth import Cat, Module, Mux, Signal, Value

from streamgrid.cloud.lidar.sequencing import Count, Stamps
from streamgrid.rtl_templates.parts.basics import delayed, register, strobe_after, wire
from streamgrid.rtl_templates.receiver.parser import Parser

# Cycles from a packet's `ends` until it `enters`.
VERDICT_LATENCY = 3


class Judge:
    """Decides on each whole packet that `found_room` in the FIFO.

    A packet `enters` the FIFO for good, and is then `held` if it does not follow the last one. When
    the held one is `settled`, it is `dropped`, or else is taken, perhaps after an `outage`.
    `flush` takes it at once, and makes the next packet the first.
    """

    def __init__(
        self,
        m: Module,
        stamps: Stamps,
        parser: Parser,
        found_room: Value,
        flush: Value,
        counters: Mapping[Count, Signal],
    ) -> None:
        self.held, has_last = Signal(name="held"), Signal(name="has_last")
        last, waiting, stamp = (
            Signal(stamps.bits, name=name, reset_less=True) for name in ("last", "waiting", "stamp")
        )
        with m.If(parser.ends & parser.is_ours):
            m.d.sync += stamp.eq(parser.stamp)
        since, back, after, jump = (
            register(m, later - earlier, stamps.bits, "apart")
            for earlier, later in ((last, stamp), (stamp, last), (waiting, stamp), (last, waiting))
        )

        def flag(value: Value) -> Value:
            return register(m, value, name="flag")

        ours = parser.ends & parser.is_ours
        offered = strobe_after(m, ours & found_room, VERDICT_LATENCY)
        repeated = flag((has_last & (since == 0)) | (self.held & (after == 0)))
        older = flag(has_last & (back < stamps.turn))
        beyond = ~has_last | flag(since > jump)
        near = flag((after <= stamps.near) | (has_last & (jump <= stamps.near)))
        self.enters = wire(m, offered & ~repeated & ~older, name="enters")
        self.settled = wire(m, self.held & (self.enters | flush), name="settled")
        confirmed = wire(m, self.settled & (flush | (beyond & near)), name="confirmed")
        self.dropped, self.outage = ~confirmed, flag(has_last & (jump >= stamps.turn))
        in_step = Mux(
            confirmed, flag(after <= stamps.in_step), flag(has_last & (since <= stamps.in_step))
        )

        with m.If(flush):
            m.d.sync += [self.held.eq(0), has_last.eq(0)]
        with m.Elif(self.enters):
            m.d.sync += [self.held.eq(~in_step), waiting.eq(stamp)]
            with m.If(in_step | confirmed):
                m.d.sync += [last.eq(Mux(in_step, stamp, waiting)), has_last.eq(1)]

        events = {
            Count.ACCEPTED: confirmed + (self.enters & in_step),
            Count.REPEATED: offered & repeated,
            Count.REORDERED: (offered & ~repeated & older) | (self.settled & ~confirmed),
            Count.SHORT: parser.ends & parser.is_short,
            Count.FOREIGN: parser.ends & ~parser.is_short & ~parser.is_ours,
            Count.OVERRUN: ours & ~found_room,
            Count.LOST: _lost(m, stamps, strobe_after(m, confirmed & has_last), delayed(m, jump)),
        }
        for name, more in events.items():
            added = Signal(len(more), name="added")
            m.d.sync += [added.eq(more), counters[name].eq(counters[name] + added)]


def _lost(m: Module, stamps: Stamps, begins: Value, jump: Value) -> Value:
    """`stamps.lost(jump)` for one cycle, some cycles after `begins`, by long division."""
    most = stamps.turn + stamps.step // 2
    bits = (most // stamps.step).bit_length()
    rest = Signal(range(most + 1), name="rest")
    divisor = Signal(range((stamps.step << bits) + 1), name="divisor")
    packets, steps_left = Signal(bits, name="packets"), Signal(bits + 1, name="steps_left")
    m.d.sync += steps_left.eq(Cat(steps_left[1:], begins))
    with m.If(begins):
        m.d.sync += rest.eq(Mux(jump < stamps.turn, jump + stamps.step // 2, most))
        m.d.sync += divisor.eq(stamps.step << bits - 1)
    with m.Else():
        fits = wire(m, rest >= divisor, name="fits")
        m.d.sync += [rest.eq(Mux(fits, rest - divisor, rest)), divisor.eq(divisor >> 1)]
        m.d.sync += packets.eq(Cat(fits, packets))
    between = register(m, Mux(steps_left[0] & (packets != 0), packets - 1, 0), bits, "between")
    return Mux(between >= stamps.blind, between - stamps.blind, between)[:bits]
