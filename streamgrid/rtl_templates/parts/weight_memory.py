"""A table of weights or look-ups, preset or loaded, in a memory module of its own."""

from __future__ import annotations

import numpy as np
from amaranth import Module, Signal, Value

from streamgrid.dataflow.table import Table
from streamgrid.rtl_templates.parts.basics import counter
from streamgrid.rtl_templates.parts.memories import Access, memory_module
from streamgrid.rtl_templates.site import Site

# Verilator and Yosys both limit the length of a literal.
_LITERAL_BITS = 2**15
# Left as a loop, a block is one constant array in Verilator's C++, and not a statement a word.
_BLOCK = """  localparam [{bits}-1:0] BLOCK{start} = {bits}'h{digits};
  initial begin : fill{start}
    integer i;
    /*verilator unroll_disable*/
    for (i = 0; i < {words}; i = i + 1) cells[{start} + i] = BLOCK{start}[i * {stride} +: {width}];
  end
"""


def words_in_turn(m: Module, site: Site, table: Table, read: Value) -> Signal:
    """Shows the next word of `table`, cyclically, from the cycle after each `read`."""
    return word_at(m, site, table.name, table, read, counter(m, read, table.depth, "address"))


def word_at(m: Module, site: Site, part: str, table: Table, read: Value, address: Value) -> Signal:
    """Adds a copy of `table`, and shows its word at `address` from the cycle after each `read`.

    Copies with the same `part` share a module.
    """
    name, word = site.module_name(part), Signal(table.width, name=part)
    reading = Access(read & site.enable, address, word)
    filling = site.weights.writes.get((site.stage.name, table.name)) or _preset(table)
    instance, site.library.tables[name] = memory_module(name, table.depth, reading, filling)
    m.submodules += instance
    return word


def _preset(table: Table) -> str:
    stride = 8 * table.words.shape[1]
    size = max(_LITERAL_BITS // stride, 1)

    def block(start: int, words: np.ndarray) -> str:
        return _BLOCK.format(
            start=start,
            words=len(words),
            bits=len(words) * stride,
            digits=words.tobytes()[::-1].hex(),
            stride=stride,
            width=table.width,
        )

    return "".join(block(i, table.words[i : i + size]) for i in range(0, table.depth, size))
