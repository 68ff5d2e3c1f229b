"""The slots and tags of cells, as a `CellTable` defines them."""

from __future__ import annotations

from functools import cache

import numpy as np

from streamgrid.dataflow.operators.cells import SIDE, CellTable


@cache
def _hashes(table: CellTable) -> np.ndarray:
    """What each index on each axis gives to the row, and above that to the tag. They xor."""
    indices = np.arange(2**table.index_bits)
    hashes = np.zeros((3, len(indices)), np.int64)
    flips = [0] * table.row_bits + list(table.mixed)
    for bit, (axis, place) in enumerate(table.key):
        hashes[axis] ^= (indices >> place & 1) * (1 << bit | flips[bit])
    return hashes


def slots_and_tags(
    table: CellTable, x: np.ndarray, y: np.ndarray, z: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Of the cells with these indices, which are broadcast together and wrap around the grid."""
    own = _hashes(table)
    hashed = own[0].take(x, mode="wrap") ^ own[1].take(y, mode="wrap") ^ own[2].take(z, mode="wrap")
    classes = (x + z & SIDE - 1) + SIDE * (y + z & SIDE - 1)
    return classes << table.row_bits | hashed & 2**table.row_bits - 1, hashed >> table.row_bits


def first_in_slots(slots: np.ndarray, count: int) -> np.ndarray:
    """For each of `count` slots, the first place in `slots` that names it, or else their number."""
    firsts = np.full(count, len(slots))
    np.minimum.at(firsts, slots, np.arange(len(slots)))
    return firsts
