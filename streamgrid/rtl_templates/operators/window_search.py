"""A row of units that each hold a query, and all measure the same candidate."""

from __future__ import annotations

import functools
import operator

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from streamgrid.dataflow.operators.tiling import TREE_RADIX
from streamgrid.dataflow.operators.window_search import WindowSearch
from streamgrid.dataflow.timing import Timing
from streamgrid.dataflow.types import VALID
from streamgrid.rtl_templates.parts.basics import (
    counter,
    delayed,
    elements,
    strobe_after,
    strobes_from,
    taken,
    token_layout,
    wire,
)
from streamgrid.rtl_templates.parts.nearest_list import NearestList
from streamgrid.rtl_templates.site import Site, hardware


class WindowUnit(wiring.Component):
    """Takes `query` when it `loads`, and shows it as `held`, for the next unit to take.

    A `candidate` comes with `measures`. Its `place` (the address, and a rank above it), `offer`
    and `last` follow by `2 + levels` cycles. Two cycles after `last`, `found` has a valid bit and
    the addresses.
    """

    def __init__(
        self, op: WindowSearch, query: data.StructLayout, candidate: data.StructLayout
    ) -> None:
        self._op, index = op, op.type.fields["index"]
        self._layouts = query, candidate
        super().__init__(
            {
                "query": In(query.size),
                "loads": In(1),
                "held": Out(query.size),
                "candidate": In(candidate.size),
                "measures": In(1),
                "place": In(index.width + (0 if op.within is None else op.score_bits)),
                "offer": In(1),
                "last": In(1),
                "found": Out(1 + index.bits),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        op, width = self._op, self._op.type.fields["index"].width
        query = Signal(self._layouts[0], reset_less=True)
        with m.If(self.loads):
            m.d.sync += query.eq(self.query)
        distance = self._distance(m, query, self._layouts[1](self.candidate))
        m.submodules.list = nearest = NearestList(op.k, width + op.score_bits)
        if op.within is None:
            m.d.comb += [nearest.key.eq(Cat(self.place, distance)), nearest.offer.eq(self.offer)]
        else:
            inside = distance < op.within
            m.d.comb += [nearest.key.eq(self.place), nearest.offer.eq(self.offer & inside)]
        addresses = [key[:width] for key in elements(nearest.keys)]
        m.d.comb += [
            nearest.last.eq(self.last),
            self.held.eq(query),
            self.found.eq(Cat(delayed(m, query[VALID], op.levels + 4), *addresses)),
        ]
        return m

    def _distance(self, m: Module, query: data.View, candidate: data.View) -> Value:
        op, terms = self._op, []
        subtracts, squares, *adds = strobes_from(m, self.measures, 1 + op.levels)
        for name in op.inputs["queries"].names:
            own, other = (elements(wire(m, each[name], name=name)) for each in (query, candidate))
            for a, b in zip(own, other, strict=True):
                apart = taken(m, subtracts, a - b, name="difference")
                terms.append(taken(m, squares, apart * apart, 2 * op.difference_bits, "square"))
        for level in adds:
            groups = [terms[i : i + TREE_RADIX] for i in range(0, len(terms), TREE_RADIX)]
            bits = min(len(terms[0]) + (TREE_RADIX - 1).bit_length(), op.distance_bits)
            terms = [
                taken(m, level, functools.reduce(operator.add, g), bits, "sum") for g in groups
            ]
        return terms[0]


@hardware(WindowSearch)
def search_window(op: WindowSearch, site: Site) -> Module:
    m = Module()
    queries, port = site.ports["queries"], site.ports["references"]
    place, offer, last = _candidates(m, op, site)
    layouts = token_layout(queries.fields), token_layout(port.fields)
    query = queries.token.as_value()
    lists: list[Value] = []
    for _ in range(op.units):
        unit = site.shared(m, "window_unit", lambda: WindowUnit(op, *layouts))
        m.d.comb += [unit.query.eq(query), unit.loads.eq(queries.strobe)]
        m.d.comb += [unit.candidate.eq(port.token), unit.place.eq(place)]
        m.d.comb += [unit.offer.eq(offer), unit.last.eq(last), unit.measures.eq(port.strobe)]
        query, lists = unit.held, [unit.found, *lists]

    # The first query has moved to the far end of the row, and its list leaves first.
    leaving = Signal(len(Cat(lists)), reset_less=True)
    m.d.sync += leaving.eq(Mux(strobe_after(m, last, 2), Cat(lists), leaving[len(lists[0]) :]))
    m.d.comb += site.output.token.eq(leaving)
    m.d.comb += site.output.strobe.eq(site.strobe(m, site.schedule.write))
    return m


def _candidates(m: Module, op: WindowSearch, site: Site) -> tuple[Value, Value, Value]:
    """Reads the window in order, and gives the units' `place`, `offer` and `last`."""
    port, chunk, lag = site.ports["references"], op.inputs["references"].type.chunk, op.levels + 2
    address = counter(m, port.asking, op.candidates, "address")
    slot = counter(m, port.asking, chunk, "slot")
    member = counter(m, port.asking & (slot == chunk - 1), op.window.span, "member")
    m.d.comb += port.address.eq(address)
    firings = Timing.even(site.period, op.type.chunks).delayed(op.units)
    in_window = site.window_members(m, op.window, firings).bit_select(delayed(m, member), 1)
    shown = [wire(m, delayed(m, address), op.type.fields["index"].width)]
    if op.within is not None:
        shown.append(port.token[op.rank] if op.rank else delayed(m, slot))
    return (
        delayed(m, wire(m, Cat(shown), name="place"), lag),
        strobe_after(m, port.strobe & port.token[VALID] & in_window, lag),
        strobe_after(m, port.asking & (address == op.candidates - 1), lag + 1),
    )
