"""One query's share of a search."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from streamgrid.dataflow.operators.tiles import REACH_DELAY
from streamgrid.dataflow.types import VALID, XYZ
from streamgrid.rtl_templates.nearest_list import NearestList
from streamgrid.rtl_templates.parts import delayed, register, wire


def sum_of_squares(m: Module, values: Sequence[Any], bits: int) -> Any:
    """Of three values whose magnitudes fit in `bits`, in `2 * bits + 2` bits, two cycles later."""
    return register(m, _summed_squares(m, values, bits), name="distance2")


def distance_key(m: Module, values: Sequence[Any], bits: int, ties: Any, valid: Any) -> Any:
    """A list's key two cycles later: `sum_of_squares` above `ties`, or no key unless `valid`.

    `ties` and `valid` come a cycle after `values`. No key is the register's synchronous set, so
    nothing stands between it and the list's comparators.
    """
    key = Cat(ties, _summed_squares(m, values, bits))
    return register(m, Mux(valid, key, -1), len(key), "key")


def _summed_squares(m: Module, values: Sequence[Any], bits: int) -> Any:
    x, y, z = (register(m, value * value, 2 * bits, "square") for value in values)
    return wire(m, x + y + z, 2 * bits + 2, "summed")


class DistanceUnit(wiring.Component):
    """Measures each `candidate` against its query, and passes it on one cycle later.

    A candidate has x, y, z, an index, `valid` and `first`; with the first it takes a new `query`.
    `keys` (index, then distance above it) is complete five cycles after the last candidate, and
    `answered` is then the query's other fields.

    It is `squaring` only a candidate that may enter the list: one whose differences have no bit that
    alone outweighs the list's worst entry, as that was `REACH_DELAY` candidates before.
    """

    def __init__(
        self, query: data.StructLayout, candidate: data.StructLayout, k: int, bits: int
    ) -> None:
        self._k, self._bits = k, bits
        self._key_bits = 2 * bits + 2 + candidate["index"].width
        tag = data.StructLayout({n: shape for n, shape in query.members.items() if n not in XYZ})
        members = {"query": In(query), "candidate": In(candidate), "passed": Out(candidate)}
        results = {"keys": Out(k * self._key_bits), "answered": Out(tag), "squaring": Out(1)}
        super().__init__({**members, **results})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        point = delayed(m, self.candidate)
        query = Signal.like(self.query, reset_less=True)
        with m.If(self.candidate.first):
            m.d.sync += query.eq(self.query)
        m.submodules.list = nearest = NearestList(self._k, self._key_bits)
        firsts = [self.candidate.first, point.first]
        while len(firsts) < REACH_DELAY:
            firsts.append(delayed(m, firsts[-1]))

        differences = [wire(m, query[axis] - point[axis], name="difference") for axis in XYZ]
        worst = nearest.keys[self._k - 1][len(point.index) :]
        too_far = _bits_beyond(m, worst, self._bits, stale=Cat(firsts).any())
        in_reach = ~(_magnitude_bits(differences, self._bits) & too_far).any()
        m.d.comb += self.squaring.eq(query[VALID] & point[VALID] & in_reach)
        # All that follows stays still for a candidate that cannot enter the list.
        held = [Signal.like(each, reset_less=True) for each in (*differences, point.index)]
        with m.If(self.squaring):
            m.d.sync += Cat(held).eq(Cat(*differences, point.index))
        *operands, index = held
        squared = delayed(m, self.squaring, 2)
        key = Cat(delayed(m, index), _summed_squares(m, operands, self._bits))
        offered = Signal.like(nearest.key, reset_less=True)
        with m.If(squared | firsts[-2]):
            m.d.sync += offered.eq(Mux(squared, key, -1))
        tag = Cat(query[name] for name in self.answered.shape().members)
        m.d.comb += [
            nearest.key.eq(offered),
            nearest.offer.eq(delayed(m, squared)),
            nearest.restart.eq(firsts[-1]),
            self.keys.eq(Value.cast(nearest.keys)),
            self.passed.eq(point),
            self.answered.eq(delayed(m, tag, 4)),
        ]
        return m


def _magnitude_bits(differences: Sequence[Any], bits: int) -> Any:
    """Each bit that any magnitude has. A negative one is taken a step short, which needs no adder."""
    x, y, z = (each[:bits] ^ each[-1].replicate(bits) for each in differences)
    return x | y | z


def _bits_beyond(m: Module, distance2: Any, bits: int, stale: Any) -> Any:
    """A cycle later, the bits of a length whose own square exceeds `distance2`; none if `stale`."""
    beyond = Cat(distance2[2 * bit :] == 0 for bit in range(bits))
    return register(m, Mux(stale, 0, beyond), name="too_far")
