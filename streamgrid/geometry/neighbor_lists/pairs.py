"""Pairs of atoms in compressed rows, on the host, and the one rule for what counts as a pair."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numba import njit

from streamgrid.cloud.arrays import Array, to_numpy
from streamgrid.geometry.neighbor_lists.hits import Hits
from streamgrid.geometry.neighbor_lists.images import Images
from streamgrid.geometry.neighbor_lists.systems import Systems
from streamgrid.geometry.segments import running_total, segment_of_rows

Triple: TypeAlias = tuple[float, float, float]
Room: TypeAlias = Callable[[int], tuple[Array, Array]]
"""Gives the user's own arrays for the indices and the shifts of so many pairs."""


@dataclass(frozen=True, eq=False)
class Pairs:
    """Row `r` belongs to atom `targets[r]`, and holds the pairs `offsets[r]:offsets[r + 1]`."""

    targets: Array
    offsets: Array
    indices: Array
    shifts: Array

    @classmethod
    def empty(cls, targets: np.ndarray) -> Pairs:
        offsets = np.zeros(len(targets) + 1, np.int64)
        return cls(targets, offsets, np.empty(0, np.int64), np.empty((0, 3), np.int32))

    @classmethod
    def from_hits(
        cls,
        systems: Systems,
        images: Images,
        hits: Hits,
        cutoff: float,
        half: bool,
        room: Room | None,
    ) -> Pairs:
        """Keeps the hits that are pairs, and names them by atom and shift. Overwrites `hits`."""
        atoms, shifts = images.atoms[hits.order], images.shifts.take(hits.order, axis=0)
        sure = max(cutoff - (images.reach - cutoff), 0.0)
        arrays = systems.positions, systems.system_of_atom, systems.cells, atoms, shifts
        kept = _sift(*arrays, *hits, sure * sure, cutoff * cutoff, half)
        slot_of_image = np.empty_like(hits.order)
        slot_of_image[hits.order] = np.arange(len(atoms))
        homes = slot_of_image[images.homes]
        offsets = running_total(kept[homes])
        if room is None:
            indices, steps = np.empty(offsets[-1], np.int64), np.zeros((offsets[-1], 3), np.int32)
        else:
            indices, steps = map(to_numpy, room(offsets[-1]))
            steps.fill(0)
        # Working in the method's order keeps each atom's neighbours close in memory.
        rows = np.argsort(homes)
        _write(rows, homes, atoms, shifts, hits.offsets, hits.slots, offsets, indices, steps)
        return cls(atoms[homes], offsets, indices, steps)

    def rows(self) -> Array:
        """The row of each pair."""
        return segment_of_rows(self.offsets)

    def centers(self) -> Array:
        """The first atom of each pair."""
        return self.targets[self.rows()]

    def vectors(self, systems: Systems) -> np.ndarray:
        return self._measure(systems, np.empty((len(self.indices), 3)))

    def distances2(self, systems: Systems) -> np.ndarray:
        return self._measure(systems, np.empty((len(self.indices), 1)))[:, 0]

    def within(self, systems: Systems, cutoff: float) -> Pairs:
        rows = self.offsets, self.indices, self.shifts
        offsets, indices, shifts = (np.zeros(values.shape, values.dtype) for values in rows)
        _keep(self.distances2(systems) < cutoff * cutoff, *rows, offsets, indices, shifts)
        return Pairs(self.targets, offsets, indices[: offsets[-1]], shifts[: offsets[-1]])

    def _measure(self, systems: Systems, out: np.ndarray) -> np.ndarray:
        rows = self.targets, self.offsets, self.indices, self.shifts
        _measure(systems.positions, systems.system_of_atom, systems.cells, *rows, out)
        return out


@njit(cache=True, nogil=True)
def _row(table: np.ndarray, row: int | np.uint64) -> Triple:
    """A row as plain numbers, which unlike a view needs no reference counting."""
    return table[row, 0], table[row, 1], table[row, 2]


@njit(cache=True, nogil=True)
def _vector(start: Triple, end: Triple, shift: Triple, cell: tuple[Triple, ...]) -> Triple:
    """From `start` to `end + shift @ cell`.

    Swapping the atoms negates this exactly, so a pair at the cutoff is in both rows or in neither.
    """
    (a, b, c), (u, v, w) = shift, cell
    return (
        (end[0] - start[0]) + (a * u[0] + b * v[0] + c * w[0]),
        (end[1] - start[1]) + (a * u[1] + b * v[1] + c * w[1]),
        (end[2] - start[2]) + (a * u[2] + b * v[2] + c * w[2]),
    )


@njit(cache=True, nogil=True)
def _cell(cells: np.ndarray, system: int) -> tuple[Triple, ...]:
    cell = cells[system]
    return _row(cell, 0), _row(cell, 1), _row(cell, 2)


@njit(cache=True, nogil=True)
def _sift(
    positions: np.ndarray,
    system_of_atom: np.ndarray,
    cells: np.ndarray,
    atoms: np.ndarray,
    shifts: np.ndarray,
    order: np.ndarray,
    axes: np.ndarray,
    offsets: np.ndarray,
    slots: np.ndarray,
    sure2: float,
    cutoff2: float,
    half: bool,
) -> np.ndarray:
    """Moves each slot's pairs to the front of its hits, and counts them.

    Wrapping rounds coordinates, so a hit beyond `sure2` is measured again on the given positions.
    """
    kept = np.zeros(len(atoms), np.int64)
    for slot in range(len(atoms)):
        x, y, z, image = axes[0, slot], axes[1, slot], axes[2, slot], order[slot]
        end = offsets[slot]
        for at in range(np.uint64(offsets[slot]), np.uint64(offsets[slot + 1])):
            other = slots[at]
            dx, dy, dz = axes[0, other] - x, axes[1, other] - y, axes[2, other] - z
            if dx * dx + dy * dy + dz * dz >= sure2:
                a = shifts[other, 0] - shifts[slot, 0]
                b = shifts[other, 1] - shifts[slot, 1]
                c = shifts[other, 2] - shifts[slot, 2]
                i, j = atoms[slot], atoms[other]
                cell = _cell(cells, system_of_atom[i])
                dx, dy, dz = _vector(_row(positions, i), _row(positions, j), (a, b, c), cell)
                if dx * dx + dy * dy + dz * dz >= cutoff2:
                    continue
            slots[np.uint64(end)] = other
            # Of a pair's two directions, exactly one leads to a later image.
            end += order[other] > image if half else order[other] != image
        kept[slot] = end - offsets[slot]
    return kept


@njit(cache=True, nogil=True)
def _write(
    rows: np.ndarray,
    homes: np.ndarray,
    atoms: np.ndarray,
    shifts: np.ndarray,
    hit_offsets: np.ndarray,
    slots: np.ndarray,
    offsets: np.ndarray,
    pair_indices: np.ndarray,
    pair_shifts: np.ndarray,
) -> None:
    for row in rows:
        slot = homes[row]
        a, b, c = shifts[slot, 0], shifts[slot, 1], shifts[slot, 2]
        first_hit, first_pair = hit_offsets[slot], offsets[row]
        for rank in range(offsets[row + 1] - first_pair):
            other, pair = slots[np.uint64(first_hit + rank)], np.uint64(first_pair + rank)
            pair_indices[pair] = atoms[other]
            da, db, dc = shifts[other, 0] - a, shifts[other, 1] - b, shifts[other, 2] - c
            if da | db | dc:  # most stay zero, and memory is the bottleneck
                pair_shifts[pair, 0], pair_shifts[pair, 1], pair_shifts[pair, 2] = da, db, dc


@njit(cache=True, nogil=True)
def _measure(
    positions: np.ndarray,
    system_of_atom: np.ndarray,
    cells: np.ndarray,
    targets: np.ndarray,
    offsets: np.ndarray,
    indices: np.ndarray,
    shifts: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fills three columns of `out` with vectors, or one with squared distances."""
    for row in range(len(targets)):
        start, cell = _row(positions, targets[row]), _cell(cells, system_of_atom[targets[row]])
        for pair in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            end = _row(positions, np.uint64(indices[pair]))
            x, y, z = _vector(start, end, _row(shifts, pair), cell)
            if out.shape[1] == 1:
                out[pair, 0] = x * x + y * y + z * z
            else:
                out[pair, 0], out[pair, 1], out[pair, 2] = x, y, z


@njit(cache=True, nogil=True)
def _keep(
    keep: np.ndarray,
    offsets: np.ndarray,
    indices: np.ndarray,
    shifts: np.ndarray,
    new_offsets: np.ndarray,
    new_indices: np.ndarray,
    new_shifts: np.ndarray,
) -> None:
    used = 0
    for row in range(len(offsets) - 1):
        for pair in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            at = np.uint64(used)
            new_indices[at] = indices[pair]
            for axis in range(3):
                new_shifts[at, axis] = shifts[pair, axis]
            used += keep[pair]
        new_offsets[row + 1] = used
