"""The offline split of a scene into the cells of a grid, which each view then puts in order."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

# The cells of the paper's grid.
MOST_AUTO_CELLS = 80 * 60 * 75
MOST_ON_AXIS = 4096
_STRAYS = 0.002
_LEAST_MEAN_COUNT = 12
# The share of the Gaussians that count as small, and so use the finest cells.
_SMALL = 0.75
_TYPICAL_TILT = np.radians(15)


def auto_grid(points: np.ndarray, up: np.ndarray, most: int = MOST_AUTO_CELLS) -> tuple[int, ...]:
    """At `most` so many cells, shaped to be shallow for cameras that are near level."""
    # The root mean square of each axis's part in the directions of an orbit.
    level, steep = np.cos(_TYPICAL_TILT) ** 2 / 2, np.sin(_TYPICAL_TILT) ** 2
    sides = np.ptp(_bounds(points), axis=0) * np.sqrt(level * (1 - up**2) + steep * up**2)
    if not sides.any():
        return (1, 1, 1)
    along_longest = np.arange(1, MOST_ON_AXIS + 1)[:, None]
    grids = np.maximum(along_longest * (sides / sides.max()), 1).astype(np.int64)
    return tuple(grids[grids.prod(axis=1) <= most][-1].tolist())


def filled_grid(points: np.ndarray, up: np.ndarray) -> tuple[int, ...]:
    """The finest `auto_grid` whose occupied cells are each worth a transfer, on average."""
    most, rows = MOST_AUTO_CELLS, np.arange(len(points))
    while True:
        grid = auto_grid(points, up, most)
        if most == 1 or len(Cells(points, rows, grid)) * _LEAST_MEAN_COUNT <= len(points):
            return grid
        most //= 2


def _bounds(points: np.ndarray) -> np.ndarray:
    return np.quantile(points, [_STRAYS, 1 - _STRAYS], axis=0) if len(points) else np.zeros((2, 3))


class Cells:
    """The occupied cells of a `grid` over the `rows` of a scene.

    Its planes are spaced half by distance and half by count. With even spacing alone, a distant
    background would leave the subject in a handful of cells. Given their `radii`, the largest
    Gaussians get cells of their own, so that they do not widen the bounds of the others.
    """

    def __init__(
        self,
        points: np.ndarray,
        rows: np.ndarray,
        grid: Sequence[int],
        radii: np.ndarray | None = None,
    ) -> None:
        points, cell = points[rows].astype(np.float64), np.zeros(len(rows), np.int64)
        if radii is not None and len(rows):
            small = np.quantile(radii, _SMALL) or 1
            cell = np.ceil(np.log2(np.maximum(radii / small, 1))).astype(np.int64)
        for values, count, low, high in zip(points.T, grid, *_bounds(points), strict=True):
            by_distance = ((values - low) / (high - low or 1)).clip(0, 1)
            by_count = np.searchsorted(np.sort(values), values) / max(len(rows), 1)
            cell = cell * count + ((by_distance + by_count) / 2 * count).astype(np.int64)
        _, members, self._counts = np.unique(cell, return_inverse=True, return_counts=True)
        self.rows = rows[np.argsort(members, kind="stable")]
        self._starts = np.cumsum(self._counts) - self._counts
        sums = np.stack([np.bincount(members, values) for values in points.T], 1)
        self._centers = sums / self._counts[:, None]

    def __len__(self) -> int:
        return len(self._counts)

    def greatest(self, values: np.ndarray) -> np.ndarray:
        """The greatest in each cell of `values`, which are in the order of `rows`."""
        return np.maximum.reduceat(values, self._starts) if len(self) else values

    def along(self, direction: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """`cells` from the nearest."""
        return cells[np.argsort(self._centers[cells] @ direction, kind="stable")]

    def rows_of(self, cells: np.ndarray) -> np.ndarray:
        """The rows, cell by cell. Within a cell they stay as they were."""
        counts = self._counts[cells]
        moves = self._starts[cells] - (np.cumsum(counts) - counts)
        return self.rows[np.repeat(moves, counts) + np.arange(counts.sum())]

    def rows_along(self, direction: np.ndarray) -> np.ndarray:
        return self.rows_of(self.along(direction, np.arange(len(self))))
