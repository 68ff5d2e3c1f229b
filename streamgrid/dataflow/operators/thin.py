"""At most one point of each cell in a frame, in any order and with no sort."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import replace

from streamgrid.dataflow.operator import Memory, Operator, Read, Schedule, blaming, paced
from streamgrid.dataflow.operators.cells import CellTable, occupancy
from streamgrid.dataflow.stream import Stream
from streamgrid.dataflow.timing import Timing
from streamgrid.dataflow.types import XYZ

# From a token at its port to its result: the hash, and three cycles for the test of its slot.
THIN_CYCLES = 4


def thin(points: Stream, cell: float, *, capacity: int = 16384, name: str = "thin") -> Stream:
    """Keeps a point if it is the frame's first in its slot, and clears the others' valid bits.

    Cubes of side `cell` are hashed into `capacity` slots of one bit. So no two points that are kept
    share a cell, and a cell keeps none if another took its slot.
    """
    with blaming(name):
        table = CellTable.of(cell, capacity, points)
    return Thin(points, table, name).output


class Thin(Operator):
    """Takes a token a cycle, and forgets all slots at the start of each frame. Latency 5."""

    def __init__(self, tokens: Stream, table: CellTable, name: str) -> None:
        super().__init__(name, tokens=tokens)
        self.table = table
        self.type = replace(tokens.type, lanes=1, filtered=True)

    def needs(self, live: Set[str]) -> Mapping[str, Set[str]]:
        return {"tokens": {*live, *XYZ}}

    def schedule(self, period: int, arriving: Mapping[str, Timing]) -> Schedule:
        reads = paced(arriving["tokens"], 1)
        return Schedule({"tokens": Read.in_order("tokens", reads)}, reads.delayed(1 + THIN_CYCLES))

    def memories(self, live: Set[str]) -> list[Memory]:
        return [occupancy(self.table.slots, self.type.tokens, self.type.tokens)]

    def activity(self, live: Set[str]) -> Mapping[str, int]:
        """A token's fields wait in registers while its slot is hashed and its word is read."""
        waiting = sum(self.type.fields[name].bits for name in live) * THIN_CYCLES
        word, key = self.memories(live)[0].width, len(self.table.key)
        return {
            "add_bits": self.type.tokens * (2 * key + word),
            "register_bits": self.type.tokens * key,
            "gated_bits": self.type.tokens * (waiting + key + 2 * word),
        }
