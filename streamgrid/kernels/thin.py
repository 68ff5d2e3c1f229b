"""The first point of each slot in a frame."""

from __future__ import annotations

from collections.abc import Mapping, Set

import numpy as np

from streamgrid.dataflow.operators.thin import Thin
from streamgrid.dataflow.types import XYZ, Tokens
from streamgrid.kernels.cells import first_in_slots, slots_and_tags
from streamgrid.kernels.evaluate import kernel


@kernel(Thin)
def first_of_each_slot(op: Thin, inputs: Mapping[str, Tokens], live: Set[str]) -> Tokens:
    tokens, table = inputs["tokens"], op.table
    rows = np.flatnonzero(tokens.valid)
    slots, _ = slots_and_tags(table, *(tokens[axis][rows] >> table.cell_bits for axis in XYZ))
    firsts = first_in_slots(slots, table.slots)
    kept = np.zeros(len(tokens), bool)
    kept[rows[firsts[firsts < len(rows)]]] = True
    return Tokens(kept, tokens.fields)
