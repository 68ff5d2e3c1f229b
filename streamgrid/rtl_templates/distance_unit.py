"""One query's share of a search."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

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
    """

    def __init__(
        self, query: data.StructLayout, candidate: data.StructLayout, k: int, bits: int
    ) -> None:
        self._k, self._bits = k, bits
        self._key_bits = 2 * bits + 2 + candidate["index"].width
        tag = data.StructLayout({n: shape for n, shape in query.members.items() if n not in XYZ})
        members = {"query": In(query), "candidate": In(candidate), "passed": Out(candidate)}
        super().__init__({**members, "keys": Out(k * self._key_bits), "answered": Out(tag)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        point = delayed(m, self.candidate)
        query = Signal.like(self.query, reset_less=True)
        with m.If(self.candidate.first):
            m.d.sync += query.eq(self.query)
        differences = [register(m, query[axis] - point[axis], name="difference") for axis in XYZ]
        index, valid = (delayed(m, point[name], 2) for name in ("index", VALID))
        m.submodules.list = nearest = NearestList(self._k, self._key_bits)
        tag = Cat(query[name] for name in self.answered.shape().members)
        m.d.comb += [
            nearest.key.eq(distance_key(m, differences, self._bits, index, valid)),
            nearest.restart.eq(delayed(m, point.first, 3)),
            self.keys.eq(Value.cast(nearest.keys)),
            self.passed.eq(point),
            self.answered.eq(delayed(m, tag, 4)),
        ]
        return m
