"""Passes over a chunk that lower each point's score, and find the point with the highest."""

from __future__ import annotations

from collections.abc import Sequence

from amaranth import C, Cat, Module, Mux, Signal, Value
from amaranth.lib import data

from streamgrid.dataflow.operators.sample import INDEX, SCORE_LATENCY, Sample
from streamgrid.dataflow.types import VALID, XYZ
from streamgrid.rtl_templates.parts.basics import (
    counter,
    delayed,
    register,
    shape_of,
    sram,
    strobe_after,
    strobes_from,
    taken,
    wire,
)
from streamgrid.rtl_templates.parts.distance_unit import sum_of_squares
from streamgrid.rtl_templates.site import Site, hardware


@hardware(Sample)
def sample_chunks(op: Sample, site: Site) -> Module:
    m = Module()
    port, result = site.ports["points"], site.output.token
    passes = op.passes(site.period)
    scanning = site.strobe(m, passes.each((op.words, 1)))
    deciding = site.strobe(m, passes.delayed(op.decided))
    picking = strobe_after(m, deciding)
    word = counter(m, scanning, op.words, "word")
    place = {"lane": range(max(op.units, 2)), "word": len(word)}
    best = Signal(data.StructLayout({**place, "score": op.score_bits}), reset_less=True)

    point = data.StructLayout({axis: shape_of(port.fields[axis]) for axis in XYZ})
    write, read = sram(m, op.words, op.units * point.size)
    m.d.comb += [
        write.en.eq(port.strobe),
        write.addr.eq(delayed(m, word)),
        write.data.eq(Cat(token[axis] for token in port.lanes for axis in XYZ)),
        read.en.eq((scanning & ~port.asking) | deciding),
        read.addr.eq(Mux(deciding, best.word, word)),
    ]
    points = data.ArrayLayout(point, op.units)(read.data)
    pick = wire(m, points[best.lane], point, "pick")
    origin = Signal(point, reset_less=True)
    picked = Signal.like(best, reset_less=True)
    with m.If(picking):
        m.d.sync += [origin.eq(pick), picked.eq(best)]

    distances, steps = [], strobes_from(m, scanning, 3)
    for lane in range(op.units):
        apart = [taken(m, steps[1], points[lane][a] - origin[a], name="apart") for a in XYZ]
        distances.append(taken(m, steps[3], sum_of_squares(m, steps[2], apart, op.coordinate_bits)))
    scores = _scores(m, op, site, scanning, word, distances, picked)
    score, lane = _highest(m, scores, len(best.lane))
    offered = delayed(m, word, op.decided - op.words)
    with m.If(strobe_after(m, scanning, op.decided - op.words)):
        with m.If((offered == 0) | (score > best.score)):
            m.d.sync += best.eq(Cat(lane, offered, score))

    slot = wire(m, best.word * op.units + best.lane, name="slot")
    fields = {INDEX: slot, **{axis: pick[axis] for axis in XYZ}}
    if carried := site.ports.get("carried"):
        m.d.comb += carried.address.eq(slot)
        fields |= {name: carried.token[name] for name in carried.fields}
    m.d.comb += [result[name].eq(fields[name]) for name in site.stage.fields]
    m.d.comb += [result[VALID].eq(best.score[-1]), site.output.strobe.eq(picking)]
    return m


def _scores(
    m: Module,
    op: Sample,
    site: Site,
    scanning: Value,
    word: Value,
    distances: list[Value],
    picked: data.View,
) -> list[Value]:
    """Gives a word's scores `SCORE_LATENCY` cycles after it is scanned; `distances` take 4."""
    port = site.ports["points"]
    write, read = sram(m, op.words, op.units * op.score_bits)
    m.d.comb += read.en.eq(strobe_after(m, scanning & ~port.asking, 3))
    m.d.comb += read.addr.eq(delayed(m, word, 3))
    loading, current = strobe_after(m, port.asking, 4), delayed(m, read.addr)
    scores = []
    for lane, (token, distance2) in enumerate(zip(port.lanes, distances, strict=True)):
        old = read.data.word_select(lane, op.score_bits)
        nearest = Mux(distance2 < old[:-1], distance2, old[:-1])
        free = old[-1] & ~((picked.word == current) & (picked.lane == lane))
        fresh = Cat(C(-1, len(distance2)), delayed(m, token[VALID], 3))
        scores.append(register(m, Mux(loading, fresh, Cat(nearest, free)), name="score"))
    m.d.comb += [
        write.en.eq(strobe_after(m, scanning, SCORE_LATENCY)),
        write.addr.eq(delayed(m, word, SCORE_LATENCY)),
        write.data.eq(Cat(scores)),
    ]
    return scores


def _highest(m: Module, scores: Sequence[Value], lane_bits: int) -> tuple[Value, Value]:
    """Finds the highest score and its lane, the first on a tie, in a cycle for each level."""
    entries = [Cat(C(lane, lane_bits), score) for lane, score in enumerate(scores)]
    while len(entries) > 1:
        pairs = [(entries[i], entries[i : i + 2][-1]) for i in range(0, len(entries), 2)]
        entries = [register(m, Mux(b[lane_bits:] > a[lane_bits:], b, a)) for a, b in pairs]
    return entries[0][lane_bits:], entries[0][:lane_bits]
