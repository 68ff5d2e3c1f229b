"""Banks of hashed cells, through which points and queries pass down the same pipeline.

Cycles count from a token at its port. A bank knows its cell in cycle 2 and that cell's slot in 3,
reads or writes the slot in 6, has the offsets in 9, and their key in 12.
"""

from __future__ import annotations

from dataclasses import dataclass

from amaranth import Array, C, Cat, Module, Mux, Signal, Value, signed

from streamgrid.dataflow.operator import PARAMS, groups_of
from streamgrid.dataflow.operators.cells import CLASSES
from streamgrid.dataflow.operators.compact import LOST
from streamgrid.dataflow.operators.resident import DISTANCE2, FOUND, OFFSETS, RANK, Resident
from streamgrid.dataflow.types import VALID, XYZ
from streamgrid.rtl_templates.parts.basics import (
    carried,
    counter,
    delayed,
    register,
    sram,
    strobe_after,
    strobes_from,
    taken,
    wire,
)
from streamgrid.rtl_templates.parts.cells import TEST_CYCLES, class_of, row_and_tag, was_occupied
from streamgrid.rtl_templates.parts.selection import least_of_batches, selected
from streamgrid.rtl_templates.site import Site, hardware

# From a token at its port to whether it was lost.
_LOST_CYCLES = 9


@dataclass(frozen=True)
class _Request:
    """What all banks are asked, in cycle 1.

    The cell is at `corner` for a point, and up to 3 beyond it in x and y for a query; an index has
    one more bit, which is set outside the grid. `group` has the high bits of the class. `clear`
    comes in cycle 2, the point's `place` in its cell in 6, and the query's in its window in 8.
    """

    stores: Value
    searches: Value
    corner: list[Value]
    group: Value
    clear: Value
    place: Value
    centre: list[Value]


@hardware(Resident)
def store_and_search(op: Resident, site: Site) -> Module:
    m = Module()
    request = _request(m, op, site)
    banks = (_bank(m, op, request, bank) for bank in range(op.units))
    keys, are_near, losses = zip(*banks, strict=True)
    levels = len(op.network)
    # Most cells are empty or out of reach, and a batch of none but those is not clocked through.
    present = strobes_from(m, strobe_after(m, Cat(are_near).any()), levels + op.k - 1)
    ends = strobe_after(m, site.ports["queries"].strobe, op.batch_cycles)
    batch = selected(m, keys, op.network, op.k, present)
    nearest = least_of_batches(m, batch, strobes_from(m, ends, op.k - 1), present[levels:])

    result, sending = site.output.token, site.strobe(m, site.schedule.write.delayed(-1))
    rank = counter(m, sending, op.k, "rank")
    key = register(m, Array(nearest)[rank], op.key_bits, "neighbour")
    width = op.type.fields["dx"].width
    values = {name: key.word_select(i, width) for i, name in enumerate(OFFSETS)}
    values[DISTANCE2] = key[len(OFFSETS) * width :]
    values |= {RANK: delayed(m, rank), FOUND: values[DISTANCE2] <= op.reach**2}
    values[LOST] = _lost(m, op, site, Cat(losses).any(), sending)
    m.d.comb += [result[name].eq(values[name]) for name in site.stage.fields]
    m.d.comb += [result[VALID].eq(1), site.output.strobe.eq(strobe_after(m, sending))]
    return m


def _request(m: Module, op: Resident, site: Site) -> _Request:
    table, points, queries = op.table, site.ports["references"], site.ports["queries"]
    asked = site.schedule.reads["queries"].first
    scanning = site.strobe(m, asked.delayed(1).each((op.steps, 1)))
    step, groups = counter(m, scanning, op.steps, "step"), (CLASSES // op.units).bit_length() - 1
    given = [wire(m, points.token[axis], table.bits, axis) for axis in XYZ]
    own_class = class_of(*(value[table.cell_bits :] for value in given))
    group = Mux(scanning, step[:groups], own_class[len(own_class) - groups :])
    # The layers of a window are taken from the lowest up.
    lowered = [queries.token[axis] - op.reach for axis in XYZ]
    lowered[2] += step[groups:] << table.cell_bits
    places = [
        register(m, Mux(scanning, query, point), table.bits + 1, "corner")
        for query, point in zip(lowered, given, strict=True)
    ]
    within = delayed(m, Cat(place[: table.cell_bits] for place in places), 5)
    layer = delayed(m, step[groups:], 7)
    later = delayed(m, within)
    centre = [later.word_select(i, table.cell_bits) + op.reach for i in range(len(XYZ))]
    centre[2] -= layer << table.cell_bits

    # The filler periods between frames must leave the set as it is.
    params, cycle, was_real = site.ports[PARAMS], site.start + 1, Signal(name="was_real")
    is_real = wire(m, Mux(params.strobe, site.marks.real.taps(m, cycle, [0])[0], was_real))
    m.d.sync += was_real.eq(is_real)
    begins = is_real & site.marks.is_last(m, cycle, [-1])[0]
    return _Request(
        stores=strobe_after(m, points.strobe & points.token[VALID] & is_real),
        searches=strobe_after(m, scanning & queries.token[VALID]),
        corner=[place[table.cell_bits :] for place in places],
        group=register(m, group, name="group")[:groups],
        clear=strobe_after(m, params.strobe & begins & params.token[op.parameters[0].key], 2),
        place=within,
        centre=[register(m, each, signed(table.cell_bits + 3), "centre") for each in centre],
    )


def _bank(m: Module, op: Resident, request: _Request, bank: int) -> tuple[Value, Value, Value]:
    """Gives what `_key` does for its candidate, and whether it lost a point."""
    table, (x, y, z) = op.table, request.corner
    wanted = Cat(C(bank, op.units.bit_length() - 1), request.group)
    beyond = [
        wire(m, a - z[:2] - b[:2], 2, "beyond") for a, b in ((wanted[:2], x), (wanted[2:], y))
    ]
    stores = wire(m, request.stores & (Cat(beyond) == 0), name="stores")
    asked, stores = (
        strobes_from(m, stores | request.searches, TEST_CYCLES + 3),
        strobe_after(m, stores, 2),
    )
    cell = [taken(m, asked[0], each, len(x), "cell") for each in (x + beyond[0], y + beyond[1], z)]
    inside = ~Cat(index[-1] for index in cell).any()
    searches = strobe_after(m, strobe_after(m, request.searches) & inside)
    row, tag = row_and_tag(table, cell)
    slot = taken(m, asked[1], Cat(row, delayed(m, request.group)), name="slot")
    occupied = was_occupied(m, slot, stores | searches, stores, request.clear)

    stores, searches = (strobe_after(m, each, TEST_CYCLES) for each in (stores, searches))
    slot, tag = carried(m, slot, asked[2:-2]), carried(m, tag, asked[1:-2])
    write, read = sram(m, table.slots // op.units, op.entry_bits)
    m.d.comb += [
        write.en.eq(stores & ~occupied),
        write.addr.eq(slot),
        write.data.eq(Cat(request.place, tag)),
        read.en.eq((stores | searches) & occupied),
        read.addr.eq(slot),
    ]
    stores, searches = (strobe_after(m, each & occupied, 2) for each in (stores, searches))
    entry = taken(m, strobe_after(m, read.en), read.data, name="entry")
    is_same = wire(m, entry[len(request.place) :] == carried(m, tag, asked[-2:]), name="is_same")

    cells = [*(carried(m, each, asked) for each in beyond), C(0, 0)]
    offsets = [Signal(signed(table.cell_bits + 3), name=name, reset_less=True) for name in OFFSETS]
    with m.If(searches & is_same):
        for i, offset in enumerate(offsets):
            place = Cat(entry.word_select(i, table.cell_bits), cells[i])
            m.d.sync += offset.eq(place - request.centre[i])
    key, is_near = _key(m, op, offsets, strobe_after(m, searches & is_same))
    return key, is_near, strobe_after(m, stores & ~is_same)


def _key(m: Module, op: Resident, offsets: list[Signal], is_there: Value) -> tuple[Value, Value]:
    """Three cycles later, the squared length above the offsets, or all ones if out of reach.

    A cycle before that comes whether it is within reach.
    """
    there = strobes_from(m, is_there, 2)
    squares = [taken(m, is_there, each * each, 2 * len(each) - 1, "square") for each in offsets]
    distance2 = taken(m, there[1], squares[0] + squares[1] + squares[2], name="distance2")
    width = op.type.fields["dx"].width
    key = Cat(carried(m, Cat(offset[:width] for offset in offsets), there[:2]), distance2)
    is_near = wire(m, there[2] & (distance2 <= op.reach**2), name="is_near")
    return register(m, Mux(is_near, key, -1), op.key_bits, "key"), is_near


def _lost(m: Module, op: Resident, site: Site, loses: Value, sending: Value) -> Value:
    """The count of a chunk's lost points beside its last token, and otherwise 0.

    A short chunk's tokens may leave after later chunks are stored, so the counts wait in a row.
    """
    chunk = op.inputs["references"].type.chunk
    points = groups_of(site.schedule.reads["references"].first, chunk)[0]
    counted = points.delayed(chunk + _LOST_CYCLES)
    closes, so_far = site.strobe(m, counted), Signal(range(chunk + 1), name="lost")
    m.d.sync += so_far.eq(Mux(closes, 0, so_far + loses))
    due = site.schedule.write.at(op.type.chunk - 1) - 1
    totals = [Signal.like(so_far, name="total") for _ in range(counted.moved_before(due) + 1)]
    tail = counter(m, closes, len(totals), "tail")
    for i, total in enumerate(totals):
        with m.If(closes & (tail == i)):
            m.d.sync += total.eq(so_far + loses)
    is_last = wire(m, sending & (counter(m, sending, op.type.chunk, "sent") == op.type.chunk - 1))
    head = counter(m, is_last, len(totals), "head")
    return register(m, Mux(is_last, Array(totals)[head], 0), name="lost_in_chunk")
