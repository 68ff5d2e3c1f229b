"""A test of each point's slot, while its fields wait in registers."""

from __future__ import annotations

from amaranth import Cat, Module, Value

from streamgrid.dataflow.operators.thin import THIN_CYCLES, Thin
from streamgrid.dataflow.types import VALID, XYZ
from streamgrid.rtl_templates.parts.basics import (
    carried,
    counter,
    register,
    strobe_after,
    strobes_from,
    wire,
)
from streamgrid.rtl_templates.parts.cells import TEST_CYCLES, class_of, row_and_tag, was_occupied
from streamgrid.rtl_templates.site import Site, hardware


@hardware(Thin)
def first_of_each_slot(op: Thin, site: Site) -> Module:
    m, table = Module(), op.table
    port, result = site.ports["tokens"], site.output.token
    cell = [wire(m, port.token[axis], table.bits, axis)[table.cell_bits :] for axis in XYZ]
    slot = register(m, Cat(row_and_tag(table, cell)[0], class_of(*cell)), name="slot")
    arrives = strobe_after(m, port.strobe & port.token[VALID])

    opens = port.strobe & (counter(m, port.strobe, op.type.tokens, "place") == 0)
    begins = wire(m, opens & site.marks.is_last(m, site.start + 1, [-1])[0], name="begins")
    is_taken = was_occupied(m, slot, arrives, arrives, begins)
    m.d.comb += result[VALID].eq(strobe_after(m, arrives, TEST_CYCLES) & ~is_taken)
    *moving, leaves = strobes_from(m, port.strobe, THIN_CYCLES)
    for name in site.stage.fields:
        m.d.comb += result[name].eq(carried(m, Value.cast(port.token[name]), moving))
    m.d.comb += site.output.strobe.eq(leaves)
    return m
