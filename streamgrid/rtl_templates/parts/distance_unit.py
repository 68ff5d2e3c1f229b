"""One query's share of a search."""

from __future__ import annotations

from collections.abc import Sequence

from amaranth import C, Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from streamgrid.dataflow.operators.tiles import REACH_DELAY
from streamgrid.dataflow.types import VALID, XYZ
from streamgrid.rtl_templates.parts.basics import (
    carried,
    register,
    strobe_after,
    strobes_from,
    taken,
    wire,
)
from streamgrid.rtl_templates.parts.nearest_list import NearestList

FLAGS = (VALID, "first", "last")


def sum_of_squares(m: Module, when: Value, values: Sequence[Value], bits: int) -> Value:
    """Sums the squares of three values whose magnitudes fit in `bits`, a cycle after `when`."""
    x, y, z = (taken(m, when, value * value, 2 * bits, "square") for value in values)
    return wire(m, x + y + z, 2 * bits + 2, "distance2")


class DistanceUnit(wiring.Component):
    """Measures each `candidate` against its query, and passes it on one cycle later.

    A candidate has x, y, z, an index, `valid`, `first` and `last`; with the first the unit takes a
    new `query`. From five cycles after the last, `key` (index, then distance above it) shows each
    entry of the list in turn, the worst first. With that one, `answered` has the query's other
    fields.

    It is `squaring` only a candidate that may enter the list: one whose differences have no bit
    that alone outweighs the list's worst entry, as that was `REACH_DELAY` candidates before.
    A distance that needs more than `distance_bits` never enters. If it `sums`, `total` has the sum
    of a list's distances in the cycle after the last of them.
    """

    def __init__(
        self,
        query: data.StructLayout,
        candidate: data.StructLayout,
        k: int,
        bits: int,
        distance_bits: int,
        *,
        sums: bool = False,
    ) -> None:
        self._k, self._bits, self._distance_bits, self._sums = k, bits, distance_bits, sums
        tag = data.StructLayout({n: shape for n, shape in query.members.items() if n not in XYZ})
        members = {"query": In(query), "candidate": In(candidate), "passed": Out(candidate)}
        key = Out(distance_bits + candidate["index"].width)
        if sums:
            members["total"] = Out(range(k << distance_bits))
        super().__init__({**members, "key": key, "answered": Out(tag), "squaring": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        point = self.passed
        query = Signal.like(self.query, reset_less=True)
        for name in (*XYZ, "index"):
            m.d.comb += point[name].eq(taken(m, self.candidate[VALID], self.candidate[name]))
        m.d.comb += [point[name].eq(strobe_after(m, self.candidate[name])) for name in FLAGS]
        with m.If(self.candidate.first):
            m.d.sync += query.eq(self.query)
        m.submodules.list = nearest = NearestList(self._k, len(self.key))
        m.d.comb += self.key.eq(nearest.keys[self._k - 1])

        differences = [wire(m, query[axis] - point[axis], name="difference") for axis in XYZ]
        # Until a query's first candidates have reached the list, that is still another's.
        firsts = [self.candidate.first, *strobes_from(m, point.first, REACH_DELAY - 2)]
        stale = Cat(*firsts, nearest.draining).any()
        too_far = _bits_beyond(m, self.key[len(point.index) :], self._bits, stale)
        in_reach = ~(_magnitude_bits(differences, self._bits) & too_far).any()
        m.d.comb += self.squaring.eq(query[VALID] & point[VALID] & in_reach)

        # All that follows stays still for a candidate that is out of reach.
        reach_bits = min(-(-self._distance_bits // 2), self._bits)
        operands = [Signal(signed(reach_bits + 1), name="held", reset_less=True) for _ in XYZ]
        index = Signal.like(point.index, reset_less=True)
        with m.If(self.squaring):
            m.d.sync += [held.eq(new) for held, new in zip(operands, differences, strict=True)]
            m.d.sync += index.eq(point.index)
        _, squares, offers = strobes_from(m, self.squaring, 2)
        distance2 = sum_of_squares(m, squares, operands, min(reach_bits + 1, self._bits))
        fits = distance2[self._distance_bits :] == 0
        tag = Cat(query[name] for name in self.answered.shape().members)
        m.d.comb += [
            nearest.key.eq(Cat(taken(m, squares, index), distance2)),
            nearest.offer.eq(offers & fits),
            nearest.last.eq(strobe_after(m, point.last, 2)),
            self.answered.eq(carried(m, tag, firsts[1:5])),
        ]
        if self._sums:
            total = Signal.like(self.total, reset_less=True)
            with m.If(strobe_after(m, nearest.last)):
                m.d.sync += total.eq(0)
            with m.Elif(nearest.draining):
                m.d.sync += total.eq(total + self.key[len(index) :])
            m.d.comb += self.total.eq(total)
        return m


def _magnitude_bits(differences: Sequence[Value], bits: int) -> Value:
    """ORs the magnitudes. A negative difference counts one less, which saves an adder."""
    x, y, z = (each[:bits] ^ each[-1].replicate(bits) for each in differences)
    return x | y | z


def _bits_beyond(m: Module, distance2: Value, bits: int, stale: Value) -> Value:
    """Marks the bits of a length whose square exceeds `distance2`, a cycle on.

    While that is `stale`, it marks only those whose square no `distance2` can hold.
    """
    reach_bits = min(-(-len(distance2) // 2), bits)
    beyond = Cat(distance2[2 * bit :] == 0 for bit in range(reach_bits))
    return Cat(register(m, Mux(stale, 0, beyond), name="too_far"), ~C(0, bits - reach_bits))
