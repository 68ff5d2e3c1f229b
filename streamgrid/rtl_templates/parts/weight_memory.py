"""A table of weights or look-ups, preset or loaded, in a memory module of its own."""

from __future__ import annotations

from amaranth import Module, Signal, Value

from streamgrid.dataflow.table import Table
from streamgrid.rtl_templates.parts.basics import counter
from streamgrid.rtl_templates.parts.memories import Access, memory_instance, ram_module, rom_module
from streamgrid.rtl_templates.site import Site


def words_in_turn(m: Module, site: Site, table: Table, read: Value) -> Signal:
    """Shows the next word of `table`, cyclically, from the cycle after each `read`."""
    return word_at(m, site, table.name, table, read, counter(m, read, table.depth, "address"))


def word_at(m: Module, site: Site, part: str, table: Table, read: Value, address: Value) -> Signal:
    """Adds a copy of `table`, and shows its word at `address` from the cycle after each `read`.

    Copies with the same `part` share a module.
    """
    name, word = site.module_name(part), Signal(table.width, name=part)
    reading = Access(read & site.enable, address, word)
    writing = site.weights.writes.get((site.stage.name, table.name))
    m.submodules += memory_instance(name, table.depth, reading, writing)
    if writing:
        site.library.tables[name] = ram_module(name, table.depth, table.width)
    elif name not in site.library.tables:
        site.library.tables[name], site.library.images[f"{name}.hex"] = rom_module(name, table)
    return word
