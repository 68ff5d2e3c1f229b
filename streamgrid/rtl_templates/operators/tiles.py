"""The `tiles` engine: a ranker of leaves, and rows of distance units that scan them."""

from __future__ import annotations

from functools import partial

from amaranth import C, Cat, Module, Mux, Signal, Value
from amaranth.lib import data

from streamgrid.dataflow.operators.tiles import LIST_LATENCY, TOTAL, RankLeaves, ScanLeaves
from streamgrid.dataflow.timing import Timing
from streamgrid.dataflow.types import SLOT, VALID, XYZ
from streamgrid.rtl_templates.parts.basics import (
    carried,
    counter,
    delayed,
    elements,
    in_turn,
    shape_of,
    strobe_after,
    strobes_from,
    taken,
    token_layout,
    wire,
)
from streamgrid.rtl_templates.parts.distance_unit import FLAGS, DistanceUnit, sum_of_squares
from streamgrid.rtl_templates.parts.list_gathering import gathered_lists, gathered_totals
from streamgrid.rtl_templates.parts.nearest_list import NearestList
from streamgrid.rtl_templates.site import ReadPort, Site, hardware


def _member_of(m: Module, address: Value, block: int, span: int) -> Value:
    """Which of `span` blocks `address` is in."""
    if block & (block - 1) == 0:
        return address[block.bit_length() - 1 :]
    member = C(0)
    for i in range(1, span):
        member = wire(m, Mux(address >= i * block, i, member), range(span), "member")
    return member


def _in_window(m: Module, op: RankLeaves | ScanLeaves, site: Site, name: str) -> Value:
    """Whether the word that port `name` shows is from a chunk in the window."""
    random, window = site.schedule.reads[name].random, op.search.window
    assert random is not None
    firings = Timing.even(site.period, op.type.chunks).delayed(random.accesses.at(0))
    member = delayed(m, _member_of(m, site.ports[name].address, random.block, window.span))
    return site.window_members(m, window, firings).bit_select(member, 1)


@hardware(RankLeaves)
def rank_leaves(op: RankLeaves, site: Site) -> Module:
    m = Module()
    lists = [_ranker(m, op, site, f"window{i}") for i in range(op.replicas)]
    finished = site.strobe(m, site.schedule.write.delayed(-1))
    result = Signal.like(lists[0], reset_less=True)
    ranked = in_turn(m, lists, finished)
    with m.If(finished):
        m.d.sync += result.eq(ranked)
    m.d.comb += [site.output.token.eq(result), site.output.strobe.eq(strobe_after(m, finished))]
    return m


def _ranker(m: Module, op: RankLeaves, site: Site, name: str) -> Value:
    """Gives a job's valid bit and best leaves, `LIST_LATENCY` cycles after its last read."""
    port, bits = site.ports[name], op.search.coordinate_bits
    place = counter(m, port.asking, op.job_cycles, "place")
    first = strobe_after(m, port.asking & (place == 0))
    m.d.comb += port.address.eq(place)
    own = Signal.like(site.ports["own"].token, reset_less=True)
    with m.If(first):
        m.d.sync += own.eq(site.ports["own"].token)
    # A box that does not count passes no register.
    counts = strobes_from(m, port.strobe & port.token[VALID] & _in_window(m, op, site, name), 3)
    box = taken(m, counts[0], port.token, name="box")
    gaps, aparts = [], []
    for axis in XYZ:
        below = wire(m, own[f"{axis}_min"] - box[f"{axis}_max"], name="below")
        above = wire(m, box[f"{axis}_min"] - own[f"{axis}_max"], name="above")
        gap = Mux(below >= 0, below, Mux(above >= 0, above, 0))
        gaps.append(taken(m, counts[1], gap, bits, "gap"))
        between = taken(m, counts[1], below) - taken(m, counts[1], above)
        aparts.append(taken(m, counts[2], abs(wire(m, between)), bits + 1, "apart"))
    apart = wire(m, aparts[0] + aparts[1] + aparts[2], bits + 3, "centres_apart")
    leaf = wire(m, carried(m, delayed(m, place), counts[:3]), op.nowhere.bit_length(), "leaf")
    key = Cat(leaf, apart, sum_of_squares(m, counts[2], gaps, bits))

    nearest = NearestList(op.visits, len(key))
    m.submodules += nearest
    m.d.comb += [
        nearest.key.eq(key),
        nearest.offer.eq(counts[3]),
        nearest.last.eq(strobe_after(m, port.asking & (place == op.job_cycles - 1), 4)),
    ]
    leaves = [wire(m, entry[: len(leaf)]) for entry in elements(nearest.keys)]
    ranked = [Mux(each.all(), op.nowhere, each)[: len(leaf)] for each in leaves]
    return wire(m, Cat(delayed(m, own[VALID], LIST_LATENCY - 2), *ranked), name="ranked")


@hardware(ScanLeaves)
def scan_leaves(op: ScanLeaves, site: Site) -> Module:
    m = Module()
    queries, k, bits = site.ports["queries"], op.search.k, op.search.coordinate_bits
    units, sums = [], TOTAL in site.stage.fields
    for replica in range(op.replicas):
        candidate = _candidates(m, op, site, f"window{replica}")
        layouts = token_layout(queries.fields), candidate.shape()
        build = partial(DistanceUnit, *layouts, k, bits, op.distance_bits, sums=sums)
        for _ in range(op.row):
            unit = site.shared(m, "distance_unit", build)
            m.d.comb += [unit.query.eq(queries.token), unit.candidate.eq(candidate)]
            candidate = unit.passed
            units.append(unit)

    token = site.output.token
    if sums:
        tag, total = gathered_totals(m, op, site, units)
        m.d.comb += token[TOTAL].eq(total)
    else:
        tag, entries = gathered_lists(m, op, site, units)
        key = data.StructLayout({"index": len(candidate.index), "distance2": op.distance_bits})
        for name in [name for name in site.stage.fields if name != SLOT]:
            m.d.comb += [token[name][i].eq(key(entry)[name]) for i, entry in enumerate(entries)]
    m.d.comb += site.output.strobe.eq(site.strobe(m, site.schedule.write))
    m.d.comb += [token[name].eq(tag[name]) for name in tag.shape().members]
    return m


def _candidates(m: Module, op: ScanLeaves, site: Site, name: str) -> data.View:
    """Addresses port `name` through a job's leaves, and gives its points as candidates."""
    port, chunk = site.ports[name], op.inputs["references"].type.chunk
    step = counter(m, port.asking, op.job_cycles, "step")
    if "visits" in site.ports:
        counts = _follow_visits(m, op, site, name)
    else:
        m.d.comb += port.address.eq(step)
        counts = _in_window(m, op, site, name)
    # Without indices, ties need no order: equal distances look the same.
    index_bits = op.type.fields["index"].width if "index" in site.stage.live else 0
    coordinates = {axis: shape_of(port.fields[axis]) for axis in XYZ}
    candidate = Signal(
        data.StructLayout({**coordinates, "index": index_bits, **dict.fromkeys(FLAGS, 1)})
    )
    m.d.comb += [candidate[axis].eq(port.token[axis]) for axis in XYZ]
    m.d.comb += candidate[VALID].eq(port.strobe & port.token[VALID] & counts)
    m.d.comb += candidate.first.eq(strobe_after(m, port.asking & (step == 0)))
    m.d.comb += candidate.last.eq(strobe_after(m, port.asking & (step == op.job_cycles - 1)))
    if index_bits and SLOT not in port.fields:
        m.d.comb += candidate.index.eq(delayed(m, port.address))
    elif index_bits:
        member = _member_of(m, port.address, chunk, op.search.window.span)
        m.d.comb += candidate.index.eq(delayed(m, member * chunk) + port.token[SLOT])
    return candidate


def _follow_visits(m: Module, op: ScanLeaves, site: Site, name: str) -> Value:
    """Reads each ranked leaf in turn; gives whether the word shown is from a real one."""
    port: ReadPort = site.ports[name]
    leaf, random = op.search.approximation.leaf, site.schedule.reads[name].random
    assert random is not None
    jobs = (op.jobs // op.replicas, op.interval * op.replicas)
    loading = Timing.even(site.period, op.type.chunks).each(jobs).delayed(random.accesses.at(0) - 1)
    leaves = Signal.like(site.ports["visits"].token["leaves"], reset_less=True)
    point = counter(m, port.asking, leaf, "point")
    with m.If(site.strobe(m, loading)):
        m.d.sync += leaves.eq(site.ports["visits"].token["leaves"])
    with m.Elif(port.asking & (point == leaf - 1)):
        m.d.sync += leaves.eq(Cat(*elements(leaves)[1:], leaves[0]))
    real = wire(m, leaves[0] != random.addresses // leaf, name="real")
    m.d.comb += port.address.eq(Mux(real, leaves[0], 0) * leaf + point)
    return delayed(m, real)
