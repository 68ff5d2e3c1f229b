"""The hash of a cell, and a table of bits that is emptied in one cycle."""

from __future__ import annotations

from collections.abc import Sequence

from amaranth import C, Cat, Module, Mux, Signal, Value

from streamgrid.dataflow.operators.cells import CellTable, occupancy
from streamgrid.rtl_templates.parts.basics import (
    register,
    sram,
    strobe_after,
    taken,
    wire,
)

# From a slot to the answer whether it was occupied.
TEST_CYCLES = 3


def class_of(x: Value, y: Value, z: Value) -> Value:
    return Cat((x[:2] + z[:2])[:2], (y[:2] + z[:2])[:2])


def row_and_tag(table: CellTable, cell: Sequence[Value]) -> tuple[Value, Value]:
    key = [cell[axis][place] for axis, place in table.key]
    low, tag = key[: table.row_bits], key[table.row_bits :]
    flips = list(zip(tag, table.mixed, strict=True))
    row = (
        Cat(own, *(bit for bit, mix in flips if mix >> i & 1)).xor() for i, own in enumerate(low)
    )
    return Cat(row), Cat(tag)


def was_occupied(m: Module, slot: Value, tests: Value, sets: Value, clear: Value) -> Value:
    """Tests a slot in each cycle with `tests`, and with `sets` too it then occupies that slot.

    The answer follows `TEST_CYCLES` later. `clear` empties all slots after this cycle's test. It
    clears only a flip-flop for each word, so the memory needs no initial content.
    """
    shape = occupancy(2 ** len(slot), 0, 0)
    bit, address = slot[: shape.width.bit_length() - 1], slot[shape.width.bit_length() - 1 :]
    written = Signal(shape.depth, name="written")
    chosen = Cat(sets & (address == word) for word in range(shape.depth))
    with m.If(sets | clear):
        m.d.sync += written.eq(Mux(clear, 0, written | chosen))

    write, read = sram(m, shape.depth, shape.width, transparent=True)
    m.d.comb += [read.en.eq(tests), read.addr.eq(address)]
    is_written = register(m, written.bit_select(address, 1), name="is_written")
    word, bit = wire(m, Mux(is_written, read.data, 0), name="word"), taken(m, tests, bit)
    m.d.comb += [
        write.en.eq(strobe_after(m, sets)),
        write.addr.eq(taken(m, tests, address)),
        write.data.eq(word | C(1) << bit),
    ]
    tested = strobe_after(m, tests)
    word, bit = taken(m, tested, word), taken(m, tested, bit)
    return register(m, word.bit_select(bit, 1), name="was_occupied")
