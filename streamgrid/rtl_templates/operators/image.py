"""The `image` engine: distance units, each on its own segment of the window, and a selection."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from amaranth import C, Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data

from streamgrid.dataflow.operators.image import INDEX_LATENCY, KEY_LATENCY, ImageScan
from streamgrid.dataflow.operators.search import EXACT
from streamgrid.dataflow.types import VALID, XYZ
from streamgrid.rtl_templates.operators.pixels import place_counters
from streamgrid.rtl_templates.parts.basics import (
    constant_at,
    counter,
    delayed,
    register,
    sram,
    strobe_after,
    strobes_from,
    taken,
    wire,
)
from streamgrid.rtl_templates.parts.selection import least_of_batches, selected
from streamgrid.rtl_templates.site import Site, hardware


class _Job:
    """One query's cycles, from the read of its first candidates. Queries are `pace` apart."""

    def __init__(self, m: Module, begins: Value, pace: int) -> None:
        self._m, self._pace, self._strobes = m, pace, [begins]

    def at(self, cycle: int) -> Value:
        while len(self._strobes) <= cycle:
            self._strobes.append(strobe_after(self._m, self._strobes[-1]))
        return self._strobes[cycle]

    def held(self, value: Value, since: int, until: int) -> Value:
        """`value`, which stays for a query's time from cycle `since`, as it is still at `until`."""
        while since + self._pace <= until:
            since += self._pace
            later = Signal.like(value, name="held", reset_less=True)
            with self._m.If(self.at(since - 1)):
                self._m.d.sync += later.eq(value)
            value = later
        return value


@hardware(ImageScan)
def image_scan(op: ImageScan, site: Site) -> Module:
    m = Module()
    port = site.ports["tokens"]
    job = _Job(m, port.asking, site.period // op.lidar.pixels)
    reading = site.strobe(m, op.pace(site.period).each((op.steps, 1)))
    step = counter(m, reading, op.steps, "step")
    inside = _inside_image(m, op, job, reading, step)

    # The pixel after the query is a candidate, and then becomes the query.
    following, query = (
        Signal.like(port.token, name=name, reset_less=True) for name in ("following", "query")
    )
    with m.If(job.at(1)):
        m.d.sync += query.eq(following)
    passed, distances = delayed(m, port.token), list[Value]()
    for unit in reversed(range(op.units)):
        word = _segment(m, op, unit, job, reading, step, passed)
        if unit == op.distances.index(1) // op.steps:
            with m.If(job.at(op.distances.index(1) % op.steps + 1)):
                m.d.sync += following.eq(word)
        passed = register(m, word, port.token.shape(), "candidate")
        distances.insert(0, _distance(m, op, query, passed, inside[unit]))

    indexed = "index" in site.stage.live
    lane_bits = (op.units - 1).bit_length() * indexed
    keys = [
        Cat(C(unit, lane_bits) if lane_bits else C(0, 0), d) for unit, d in enumerate(distances)
    ]
    sorted_at = KEY_LATENCY + len(op.network)
    step_then = delayed(m, step, sorted_at) if indexed else C(0, 0)
    batch = [Cat(step_then, key) for key in selected(m, keys, op.network, op.others)]
    first_last = sorted_at + op.steps - 1
    entries = least_of_batches(m, batch, [job.at(first_last + i) for i in range(op.others)])
    entries = [job.held(e, first_last + i + 1, op.list_latency) for i, e in enumerate(entries)]
    _answer(m, op, site, job, query, entries)
    return m


def _inside_image(m: Module, op: ImageScan, job: _Job, reading: Value, step: Value) -> list[Value]:
    """For each unit, whether the candidate in its register lies within the image."""
    lidar = op.lidar
    row, column = place_counters(m, lidar, job.at(0), -op.lead)
    tests: list[dict[int, Value]] = []
    for place, size, offsets in zip(
        (column, row), (lidar.columns, lidar.rows), op.offsets.T, strict=True
    ):
        tests.append({})
        for offset in sorted(set(offsets.tolist())):
            tests[-1][offset] = fits = Signal(name="fits", reset_less=True)
            with m.If(job.at(0)):
                m.d.sync += fits.eq(place >= -offset if offset < 0 else place < size - offset)
    was_reading, was_step = strobe_after(m, reading), delayed(m, step)
    inside = []
    for unit in range(op.units):
        own = op.offsets[unit * op.steps : (unit + 1) * op.steps].tolist()
        by_step = Cat(tests[0][across] & tests[1][down] for across, down in own)
        inside.append(strobe_after(m, was_reading & by_step.bit_select(was_step, 1)))
    return inside


def _segment(
    m: Module, op: ImageScan, unit: int, job: _Job, reading: Value, step: Value, newest: data.View
) -> Value:
    """Reads a unit's candidates, oldest first. `newest` takes the oldest's place in cycle 2."""
    depth, own = op.depths[unit], op.distances[unit * op.steps : (unit + 1) * op.steps]
    places = [*own, *own[-1:] * (op.steps - len(own)), own[0] + 1]
    moves = [(after - before) % depth for before, after in pairwise(places)]
    write, read = sram(m, depth, len(newest.as_value()))
    address = Signal(range(max(depth, 2)), name="address")
    moved = wire(m, address + constant_at(moves, step), name="moved")
    with m.If(reading):
        m.d.sync += address.eq(Mux(moved >= depth, moved - depth, moved))
    m.d.comb += [read.en.eq(reading), read.addr.eq(address)]
    m.d.comb += [write.en.eq(job.at(2)), write.addr.eq(delayed(m, address, 2))]
    m.d.comb += write.data.eq(newest)
    return read.data


def _distance(m: Module, op: ImageScan, query: data.View, point: data.View, inside: Value) -> Value:
    """The squared distance six cycles later, or all ones if it is too far or has no point."""
    bits, squares, near = op.bits, [], []
    counting = strobes_from(m, inside & point[VALID], 4)
    for axis in XYZ:
        apart = taken(m, counting[0], query[axis] - point[axis], name="apart")
        near.append((apart[bits:] == 0) | apart[bits:].all())
        short = taken(m, counting[1], apart, signed(bits + 1), "short")
        square = taken(m, counting[2], short * short, 2 * bits + 1, "square")
        squares.append(taken(m, counting[3], square))
    counts = delayed(m, counting[1] & Cat(near).all(), 4)
    total = taken(m, counting[4], squares[0] + squares[1] + squares[2], 2 * bits + 2, "total")
    return register(m, Mux(counts & (total[-2:] == 0), total, -1), 2 * bits, "distance2")


def _answer(
    m: Module, op: ImageScan, site: Site, job: _Job, query: data.View, entries: Sequence[Value]
) -> None:
    """Drives the output, from the `entries` of a finished list and its `query`."""
    result, fields, ready = site.output.token, site.stage.fields, op.list_latency
    leaves = ready + INDEX_LATENCY
    m.d.comb += site.output.strobe.eq(site.strobe(m, site.schedule.write))
    own = [name for name in (VALID, *XYZ) if name == VALID or name in fields]
    asked = wire(m, Cat(query[name] for name in own), name="asked")
    m.d.comb += Cat(result[name] for name in own).eq(job.held(asked, 2, leaves))

    count = op.type.fields["distance2"].count or 1
    split = len(entries[0]) - 2 * op.bits
    entries = entries[: count - 1]
    distances = [C(0, 2 * op.bits), *(entry[split:] for entry in entries)]
    if "distance2" in fields:
        m.d.comb += result.distance2.eq(delayed(m, Cat(distances), INDEX_LATENCY))
    if EXACT in fields:
        proved = distances[-1] < site.ports["bound"].token.value
        m.d.comb += result[EXACT].eq(delayed(m, proved, INDEX_LATENCY))
    if "index" in fields:
        field, spare = fields["index"], 2 ** (op.steps - 1).bit_length()
        assert field.unit.index is not None
        middle = field.unit.index.before * op.type.chunk
        places = [middle] * (op.units * spare)
        for number, distance in enumerate(op.distances):
            places[number // op.steps * spare + number % op.steps] += distance
        slot = counter(m, site.output.strobe, op.type.chunk, "slot")
        indices = [register(m, slot + middle, field.width, "index")]
        for entry in entries:
            place = register(m, constant_at(places, entry[:split]), name="place")
            empty = register(m, entry[split:].all(), name="empty")
            indices.append(register(m, Mux(empty, field.high, slot + place), field.width, "index"))
        m.d.comb += result.index.eq(Cat(indices))
