"""How much of an exact search an approximate one found."""

from __future__ import annotations

import numpy as np
from scipy.spatial import KDTree

_ROWS_AT_ONCE = 50_000


def found_slots(
    points: np.ndarray,
    usable: np.ndarray,
    neighbors: np.ndarray,
    step: float,
    radius: float = np.inf,
) -> tuple[int, int]:
    """Of one frame's exact neighbour slots, how many `neighbors` fills, and how many there are.

    A slot is filled by a distinct point no farther than the exact k-th neighbour plus a tolerance,
    in float64 on the original coordinates. The tolerance is `step`, but at most the spacing of the
    points around the query, so a coarse step excuses nothing. With a `radius`, only neighbours
    within it are slots.
    """
    points, rows = np.asarray(points, np.float64), np.flatnonzero(usable)
    if len(rows) == 0:
        return 0, 0
    tree, k = KDTree(points[rows], balanced_tree=False), min(neighbors.shape[1], len(rows))
    found = slots = 0
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        asking = rows[start : start + _ROWS_AT_ONCE]
        exact = tree.query(points[asking], k)[0].reshape(-1, k)
        wanted = (exact <= radius).sum(1)
        spacing = exact[:, -1] / np.sqrt(k)
        reach = np.where(exact <= radius, exact, 0).max(1) + np.minimum(step, spacing)
        given = np.sort(neighbors[asking], axis=1)
        distinct = np.diff(given, axis=1, prepend=-1) > 0
        near = np.linalg.norm(points[given] - points[asking, None], axis=2) <= reach[:, None]
        found += int(np.minimum((distinct & near).sum(1), wanted).sum())
        slots += int(wanted.sum())
    return found, slots
