"""The offline split of a scene into the cells of a grid, which each view then puts in order."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

# The cells of the paper's grid.
MOST_AUTO_CELLS = 80 * 60 * 75
MOST_ON_AXIS = 4096
_STRAYS = 0.002
_TYPICAL_TILT = np.radians(15)


def auto_grid(points: np.ndarray, up: np.ndarray) -> tuple[int, ...]:
    """At most the paper's number of cells, shaped to be shallow for cameras that are near level."""
    # The root mean square of each axis's part in the directions of an orbit.
    level, steep = np.cos(_TYPICAL_TILT) ** 2 / 2, np.sin(_TYPICAL_TILT) ** 2
    sides = np.ptp(_bounds(points), axis=0) * np.sqrt(level * (1 - up**2) + steep * up**2)
    if not sides.any():
        return (1, 1, 1)
    along_longest = np.arange(1, MOST_ON_AXIS + 1)[:, None]
    grids = np.maximum(along_longest * (sides / sides.max()), 1).astype(np.int64)
    return tuple(grids[grids.prod(axis=1) <= MOST_AUTO_CELLS][-1].tolist())


def _bounds(points: np.ndarray) -> np.ndarray:
    return np.quantile(points, [_STRAYS, 1 - _STRAYS], axis=0) if len(points) else np.zeros((2, 3))


class Cells:
    """The occupied cells of a `grid` over the `rows` of a scene.

    Its planes are spaced half by distance and half by count. With even spacing alone, a distant
    background would leave the subject in a handful of cells.
    """

    def __init__(self, points: np.ndarray, rows: np.ndarray, grid: Sequence[int]) -> None:
        points, cell = points[rows].astype(np.float64), np.zeros(len(rows), np.int64)
        for values, count, low, high in zip(points.T, grid, *_bounds(points), strict=True):
            by_distance = ((values - low) / (high - low or 1)).clip(0, 1)
            by_count = np.searchsorted(np.sort(values), values) / max(len(rows), 1)
            cell = cell * count + ((by_distance + by_count) / 2 * count).astype(np.int64)
        _, members, self._counts = np.unique(cell, return_inverse=True, return_counts=True)
        self._rows = rows[np.argsort(members, kind="stable")]
        self._starts = np.cumsum(self._counts) - self._counts
        sums = np.stack([np.bincount(members, values) for values in points.T], 1)
        self._centers = sums / self._counts[:, None]

    def __len__(self) -> int:
        return len(self._counts)

    def rows_along(self, direction: np.ndarray) -> np.ndarray:
        """The rows, cell by cell from the nearest. Within a cell they stay as they were."""
        order = np.argsort(self._centers @ direction, kind="stable")
        counts = self._counts[order]
        moves = self._starts[order] - (np.cumsum(counts) - counts)
        return self._rows[np.repeat(moves, counts) + np.arange(len(self._rows))]
