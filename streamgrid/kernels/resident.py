"""A set of points that outlives its frame: what a frame adds to it, and finds in it."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import dataclass

import numpy as np

from streamgrid.dataflow.operator import PARAMS
from streamgrid.dataflow.operators.cells import SIDE
from streamgrid.dataflow.operators.compact import LOST
from streamgrid.dataflow.operators.resident import DISTANCE2, FOUND, OFFSETS, RANK, Resident
from streamgrid.dataflow.types import XYZ, Counted, Tokens
from streamgrid.kernels.cells import first_in_slots, slots_and_tags
from streamgrid.kernels.evaluate import kernel

_EMPTY = -1
_QUERIES_AT_ONCE = 1024


@dataclass(frozen=True, eq=False)
class Stored:
    """Each slot's tag, which is -1 if it is empty, and its point."""

    tags: np.ndarray
    slots: np.ndarray

    @property
    def points(self) -> np.ndarray:
        return self.slots[self.tags != _EMPTY]


@kernel(Resident)
def store_and_search(
    op: Resident, inputs: Mapping[str, Tokens], live: Set[str], state: Stored | None
) -> tuple[Tokens, Stored]:
    size, points, queries = op.table.slots, inputs["references"], inputs["queries"]
    if state is None or inputs[PARAMS][op.parameters[0].key][0]:
        state = Stored(np.full(size, _EMPTY), np.zeros((size, 3), np.int64))
    rows = np.flatnonzero(points.valid)
    chunks = rows // op.inputs["references"].type.chunk
    state, since, is_lost = _added(op, state, _coordinates(points, rows), chunks)

    count = len(queries) * op.k
    fields = {name: np.zeros(count, np.int64) for name in (*OFFSETS, DISTANCE2, FOUND, LOST)}
    fields[RANK] = np.arange(count) % op.k
    np.add.at(fields[LOST], (chunks[is_lost] + 1) * op.type.chunk - 1, 1)
    asking, added = np.flatnonzero(queries.valid), int(np.count_nonzero(since >= 0))
    counts = np.array([len(rows), len(rows) - added, 0, 0])
    for start in range(0, len(asking), _QUERIES_AT_ONCE):
        counts += _search(op, state, since, queries, asking[start:][:_QUERIES_AT_ONCE], fields)
    tested, occupied, measured, batches = counts.tolist()
    accesses = {
        "occupancy_reads": tested,
        "occupancy_writes": len(rows),
        "points_reads": occupied,
        "points_writes": added,
    }
    counted = Counted(op.logic(tested, occupied, measured, batches) | accesses)
    return Tokens(np.ones(count, bool), fields, counted), state


def _coordinates(tokens: Tokens, rows: np.ndarray) -> np.ndarray:
    return np.stack([tokens[axis][rows] for axis in XYZ], 1)


def _added(
    op: Resident, state: Stored, points: np.ndarray, chunks: np.ndarray
) -> tuple[Stored, np.ndarray, np.ndarray]:
    """The set with `points`, the chunk in which each slot filled or -1, and the points lost."""
    slots, tags = slots_and_tags(op.table, *(points >> op.table.cell_bits).T)
    firsts = first_in_slots(slots, op.table.slots)
    filled = np.flatnonzero((firsts < len(points)) & (state.tags == _EMPTY))
    after, since = Stored(state.tags.copy(), state.slots.copy()), np.full(len(firsts), -1)
    for own, given in ((after.tags, tags), (after.slots, points), (since, chunks)):
        own[filled] = given[firsts[filled]]
    return after, since, after.tags[slots] != tags


def _search(
    op: Resident,
    state: Stored,
    since: np.ndarray,
    queries: Tokens,
    rows: np.ndarray,
    fields: Mapping[str, np.ndarray],
) -> tuple[int, int, int, int]:
    """Fills in the lists of `rows`. Gives the counts that `op.logic` takes."""
    table, places = op.table, _coordinates(queries, rows)
    x, y, z = (places - op.reach >> table.cell_bits).T[:, :, None] + np.arange(SIDE)
    x, y, z = x[:, :, None, None], y[:, None, :, None], z[:, None, None, :]
    slots, tags = (each.reshape(len(rows), -1) for each in slots_and_tags(table, x, y, z))
    inside = ((x | y | z) >> table.index_bits == 0).reshape(len(rows), -1)
    held, chunks = state.tags.take(slots), rows // op.inputs["queries"].type.chunk
    occupied = inside & (held != _EMPTY) & (since.take(slots) <= chunks[:, None])
    query, cell = np.nonzero(occupied & (held == tags))

    offsets = state.slots[slots[query, cell]] - places[query]
    distance2 = (offsets**2).sum(axis=1)
    near = np.flatnonzero(distance2 <= op.reach**2)
    # A cycle takes one layer of a query's window, and of its classes as many as there are units.
    groups = (slots[query[near], cell[near]] >> table.row_bits) // op.units
    batches = len(np.unique((query[near] * SIDE + cell[near] % SIDE) * SIDE**2 + groups))
    # Ties go by the offsets' bits in two's complement, with dz the most significant.
    bits = offsets[near].T % 2 ** op.type.fields["dx"].width
    near = near[np.lexsort((*bits, distance2[near], query[near]))]
    ranks = np.arange(len(near)) - np.searchsorted(query[near], query[near])
    near, ranks = near[ranks < op.k], ranks[ranks < op.k]
    tokens = rows[query[near]] * op.k + ranks
    found = {**dict(zip(OFFSETS, offsets[near].T, strict=True)), DISTANCE2: distance2[near]}
    for name, values in (found | {FOUND: np.ones(len(near), np.int64)}).items():
        fields[name][tokens] = values
    return int(inside.sum()), int(occupied.sum()), len(query), batches
