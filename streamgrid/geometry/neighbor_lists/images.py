"""Turns periodic systems into open ones, so that no search method needs to know about cells."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numba import njit

from streamgrid.errors import InputError
from streamgrid.geometry.neighbor_lists.systems import Systems
from streamgrid.geometry.segments import running_total

_MOST_COPIES = 2**26
_MOST_CELLS_AWAY = 2**29


@dataclass(frozen=True, eq=False)
class Images:
    """Each atom wrapped into its cell, and its periodic copies that are within reach of the cell.

    Images are ordered by atom, then by shift. Only systems that have a target are here.
    """

    axes: np.ndarray
    """Coordinates, of shape (3, images)."""
    offsets: np.ndarray
    """Where each system's images start."""
    atoms: np.ndarray
    shifts: np.ndarray
    """The lattice steps from the atom's given position to the image."""
    homes: np.ndarray
    """For each target, the image that is inside the cell."""
    reach: float
    """The cutoff plus the most that rounding can have moved two images apart."""

    @classmethod
    def around(cls, systems: Systems, targets: np.ndarray, cutoff: float) -> Images:
        sizes = np.bincount(systems.system_of_atom, minlength=len(systems.cells))
        reach, active = reach_around(systems, targets, cutoff)
        margins = reach * np.linalg.norm(systems.duals, axis=1) * active[:, None]
        spans = _spans(systems.positions, systems.system_of_atom, systems.duals, margins, active)
        firsts = running_total(spans[:, 1, 0] * spans[:, 1, 1] * spans[:, 1, 2])
        axes = np.empty((3, firsts[-1]))
        shifts = np.empty((firsts[-1], 3), np.int32)
        homes = np.empty(len(spans), np.int64)
        _place(systems.positions, systems.system_of_atom, systems.cells, spans, axes, shifts, homes)
        offsets = np.unique(firsts[running_total(sizes)])
        atoms = np.repeat(np.arange(len(spans)), np.diff(firsts))
        return cls(axes, offsets, atoms, shifts, homes[targets], reach)

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The low corner and the size of each system's bounding box, of shape (3, systems)."""
        low = np.minimum.reduceat(self.axes, self.offsets[:-1], axis=1)
        return low, np.maximum.reduceat(self.axes, self.offsets[:-1], axis=1) - low

    def grid_places(self, low: np.ndarray, edges: np.ndarray) -> np.ndarray:
        """Each image's cell, on grids that start at `low` and whose cells measure `edges`."""
        places = np.repeat(low, np.diff(self.offsets), axis=1)
        np.subtract(self.axes, places, out=places)
        places /= edges
        return places.astype(np.int64)


def reach_around(systems: Systems, targets: np.ndarray, cutoff: float) -> tuple[float, np.ndarray]:
    """The cutoff with room for rounding, and which systems have a target. Refuses vast searches."""
    sizes = np.bincount(systems.system_of_atom, minlength=len(systems.cells))
    active = np.zeros(len(sizes), bool)
    active[systems.system_of_atom[targets]] = True
    rounding = 0.0
    if systems.cells.any():
        rounding = systems.farthest + np.abs(systems.cells).max()
        if systems.farthest * np.abs(systems.duals).max() > _MOST_CELLS_AWAY / 3:
            raise InputError(
                "positions lie too many cells from the origin for 32-bit shifts. "
                "Check that positions and cell have the same unit."
            )
    reach = cutoff * (1 + 1e-9) + 1e-13 * rounding
    margins = reach * np.linalg.norm(systems.duals, axis=1) * active[:, None]
    if (expected := ((1 + 2 * margins).prod(1) - 1) @ sizes) > _MOST_COPIES:
        raise InputError(
            f"cutoff {cutoff:g} reaches about {expected:.1e} periodic images, too many to "
            "hold. Check that cutoff and cell have the same unit."
        )
    return reach, active


@njit(cache=True, nogil=True)
def _spans(
    positions: np.ndarray,
    system_of_atom: np.ndarray,
    duals: np.ndarray,
    margins: np.ndarray,
    active: np.ndarray,
) -> np.ndarray:
    """For each atom and axis: the first shift to copy, how many, and the one that wraps it."""
    spans = np.empty((len(positions), 3, 3), np.int32)
    for atom in range(len(positions)):
        system = system_of_atom[atom]
        for axis in range(3):
            place = 0.0
            for component in range(3):
                place += positions[atom, component] * duals[system, component, axis]
            margin = margins[system, axis]
            home = -np.floor(place)
            first = min(home, np.ceil(-margin - place))
            last = max(home, np.floor(1 + margin - place)) if margin > 0 else home
            spans[atom, 0, axis] = first
            spans[atom, 1, axis] = last - first + 1 if active[system] else 0
            spans[atom, 2, axis] = home
    return spans


@njit(cache=True, nogil=True)
def _place(
    positions: np.ndarray,
    system_of_atom: np.ndarray,
    cells: np.ndarray,
    spans: np.ndarray,
    axes: np.ndarray,
    shifts: np.ndarray,
    homes: np.ndarray,
) -> None:
    image = 0
    for atom in range(len(positions)):
        cell = cells[system_of_atom[atom]]
        first, count, home = spans[atom, 0], spans[atom, 1], spans[atom, 2]
        for a in range(first[0], first[0] + count[0]):
            for b in range(first[1], first[1] + count[1]):
                for c in range(first[2], first[2] + count[2]):
                    for axis in range(3):
                        step = a * cell[0, axis] + b * cell[1, axis] + c * cell[2, axis]
                        axes[axis, image] = positions[atom, axis] + step
                    shifts[image, 0], shifts[image, 1], shifts[image, 2] = a, b, c
                    if a == home[0] and b == home[1] and c == home[2]:
                        homes[atom] = image
                    image += 1
