"""A neighbour list that follows moving atoms, and searches again only when it must."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from streamgrid.cloud.arrays import Array, beside
from streamgrid.geometry.arguments import Points, length, one_of
from streamgrid.geometry.neighbor_lists.methods import SEARCHES, Finder, Method, find_pairs
from streamgrid.geometry.neighbor_lists.pairs import Pairs
from streamgrid.geometry.neighbor_lists.result import NeighborList
from streamgrid.geometry.neighbor_lists.systems import Systems
from streamgrid.geometry.segments import running_total


class VerletList:
    """Keeps the pairs within `cutoff + skin`, and draws each step's list from them.

    A system is searched again when one of its atoms is more than half the skin from where it was at
    the last search, or when its cell or `pbc` changes. Wrapping an atom into the cell is no move.
    After each `update`, `rebuilt` has a flag for each system, true if it was searched.
    """

    def __init__(
        self, cutoff: float, skin: float, *, half: bool = False, method: Method = "auto"
    ) -> None:
        one_of(method, "method", ("auto", *SEARCHES))
        self._cutoff = length("cutoff", cutoff)
        self._skin = length("skin", skin, or_zero=True)
        self._half = bool(half)
        self._method = self._method_used = str(method)
        self.rebuilt: Array = np.zeros(0, bool)
        # Where the atoms were when their pairs were found, and in which cells.
        self._anchors = np.zeros((0, 3))
        self._system_of_atom = np.zeros(0, np.int64)
        self._cells = np.zeros((0, 3, 3))
        self._pairs = Pairs.empty(np.arange(0))

    def needs_rebuild(
        self, positions: Points, cell: ArrayLike | None = None, pbc: ArrayLike | None = None
    ) -> Array:
        """For each system, whether `update` would search it again. Changes nothing."""
        systems = Systems.checked(positions, cell, pbc)
        return beside(self._compare(systems)[0], systems.user_positions)

    def update(
        self, positions: Points, cell: ArrayLike | None = None, pbc: ArrayLike | None = None
    ) -> NeighborList:
        """The same pairs as `neighbor_list` would give for these positions."""
        systems = Systems.checked(positions, cell, pbc)
        stale, wraps = self._compare(systems)
        atoms = np.flatnonzero(stale[systems.system_of_atom])
        pairs, anchors = self._pairs, self._anchors
        if wraps.any():
            steps = wraps[pairs.centers()] - wraps[pairs.indices]
            pairs = replace(pairs, shifts=pairs.shifts + steps)
            anchors = anchors + _times(wraps, systems.cells, systems)
        if stale.all() or len(atoms):
            reach = self._cutoff + self._skin
            fresh, self._method_used = find_pairs(
                systems, atoms, reach, self._half, self._method, make=Finder
            )
            if stale.all():
                pairs, anchors = fresh, systems.positions.copy()
            else:
                pairs = _with_rows(pairs, fresh)
                anchors[atoms] = systems.positions[atoms]
        self._pairs, self._anchors = pairs, anchors
        self._system_of_atom, self._cells = systems.system_of_atom, systems.cells
        self.rebuilt = beside(stale, systems.user_positions)
        current = pairs.within(systems, self._cutoff)
        return NeighborList(systems, current, self._cutoff, self._method_used)

    def _compare(self, systems: Systems) -> tuple[np.ndarray, np.ndarray]:
        """Which systems are stale, and by how many cells each atom of the others was wrapped."""
        if len(systems.cells) != len(self._cells) or not np.array_equal(
            systems.system_of_atom, self._system_of_atom
        ):
            return np.ones(len(systems.cells), bool), np.zeros((0, 3), np.int32)
        moves = systems.positions - self._anchors
        # A jump too long for 32 bits is left over as a move, and so forces a search.
        wraps = np.rint(_times(moves, systems.duals, systems)).clip(-(2**20), 2**20)
        moves -= _times(wraps, systems.cells, systems)
        stale = (systems.cells != self._cells).any((1, 2))
        stale[systems.system_of_atom[np.linalg.norm(moves, axis=1) > self._skin / 2]] = True
        wraps[stale[systems.system_of_atom]] = 0
        return stale, wraps.astype(np.int32)


def _times(rows: np.ndarray, matrices: np.ndarray, systems: Systems) -> np.ndarray:
    """Each atom's row times its own system's matrix."""
    if len(matrices) == 1:
        return rows @ matrices[0]
    return np.einsum("ai,aij->aj", rows, matrices[systems.system_of_atom])


def _with_rows(old: Pairs, fresh: Pairs) -> Pairs:
    """`old`, which has a row for every atom, with the rows of `fresh` in place of its own."""
    replaced = np.zeros(len(old.targets), bool)
    replaced[fresh.targets] = True
    counts = np.diff(old.offsets)
    stays = np.repeat(~replaced, counts)
    counts[fresh.targets] = np.diff(fresh.offsets)
    is_fresh = np.repeat(replaced, counts)
    indices, shifts = np.empty(len(is_fresh), np.int64), np.empty((len(is_fresh), 3), np.int32)
    indices[is_fresh], shifts[is_fresh] = fresh.indices, fresh.shifts
    indices[~is_fresh], shifts[~is_fresh] = old.indices[stays], old.shifts[stays]
    return Pairs(old.targets, running_total(counts), indices, shifts)
