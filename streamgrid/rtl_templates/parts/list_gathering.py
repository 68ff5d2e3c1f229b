"""Puts a list's entries side by side, from units that each give theirs one a cycle.

A unit then needs wires for only one entry. With wires for all, sixteen units congest an FPGA.
"""

from __future__ import annotations

from collections.abc import Sequence

from amaranth import Cat, Module, Mux, Value
from amaranth.lib import data, wiring

from streamgrid.dataflow.operators.tiles import ScanLeaves
from streamgrid.dataflow.timing import Timing
from streamgrid.rtl_templates.buffers.line_buffer import Ring
from streamgrid.rtl_templates.parts.basics import counter, in_turn, register, strobe_after, wire
from streamgrid.rtl_templates.site import Site


def gathered_lists(
    m: Module, op: ScanLeaves, site: Site, units: Sequence[wiring.PureInterface]
) -> tuple[data.View, list[Value]]:
    """Gives a unit's `answered` and its keys, nearest first, whenever `op` writes."""
    k, keys = op.search.k, [unit.key for unit in units]
    first = site.schedule.write.delayed(-1 - k)
    arrivals = [site.strobe(m, first)]
    while len(arrivals) <= k:
        arrivals.append(strobe_after(m, arrivals[-1]))
    *arrivals, complete = arrivals
    if op.interval >= op.row + k - 1:
        words = _rotated(m, op, site, keys, first)
    else:
        words = [in_turn(m, keys, arrives) for arrives in arrivals]
    words[0] = Cat(words[0], in_turn(m, [unit.answered.as_value() for unit in units], arrivals[0]))

    rings = []
    for word, arrives, depth in zip(words, arrivals, reversed(op.waiting_entries), strict=True):
        rings.append(ring := Ring(depth, len(word)))
        m.submodules += ring
        m.d.comb += [ring.write.eq(arrives), ring.written.eq(word), ring.read.eq(complete)]
    width = len(keys[0])
    tag = units[0].answered.shape()(rings[0].word[width:])
    return tag, [ring.word[:width] for ring in reversed(rings)]


def gathered_totals(
    m: Module, op: ScanLeaves, site: Site, units: Sequence[wiring.PureInterface]
) -> tuple[data.View, Value]:
    """Gives a unit's `answered` and its `total`, whenever `op` writes."""
    begins = site.strobe(m, site.schedule.write.delayed(-1 - op.search.k))
    complete = strobe_after(m, begins, op.search.k)
    tag = in_turn(m, [unit.answered.as_value() for unit in units], begins)
    m.submodules += (tags := Ring(op.waiting_entries[-1], len(tag)))
    m.d.comb += [tags.write.eq(begins), tags.written.eq(tag), tags.read.eq(complete)]
    total = register(m, in_turn(m, [unit.total for unit in units], complete), name="total")
    return units[0].answered.shape()(tags.word), total


def _rotated(
    m: Module, op: ScanLeaves, site: Site, keys: list[Value], first: Timing
) -> list[Value]:
    """Gives the key that is due at each place, farthest first, if rows finish one at a time.

    All places then want the same rotation of one row, which takes a third of a crossbar's logic.
    """
    row, k = op.row, op.search.k
    jobs = op.job_starts(site.period).delayed(first.at(0))
    draining = site.strobe(m, jobs.each((row + k - 1, 1)))
    ends = site.strobe(m, jobs.delayed(row + k - 2))
    shift = counter(m, draining, row, "shift")
    with m.If(ends):
        m.d.sync += shift.eq(0)
    turned = [in_turn(m, keys[place::row], ends) for place in range(row)]
    for bit in range((row - 1).bit_length()):
        ahead = turned[2**bit :] + turned[: 2**bit]
        turned = [wire(m, Mux(shift[bit], *pair)) for pair in zip(ahead, turned, strict=True)]
    return [turned[-place % row] for place in range(k)]
