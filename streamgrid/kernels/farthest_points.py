"""Farthest-point sampling, on integer steps or on floats."""

from __future__ import annotations

import numpy as np
from numba import njit


def farthest_points(points: np.ndarray, count: int, valid: np.ndarray | None = None) -> np.ndarray:
    """`count` rows of (N, D) `points`, each the farthest from all those picked before it.

    Starts at the first valid row, and ties go to the lower row. No row is picked twice, even among
    duplicates; once the valid rows run out, the remaining slots hold -1. Integers are compared
    exactly, provided that squared distances fit in 63 bits.
    """
    wide = np.float64 if points.dtype.kind == "f" else np.int64
    rows = np.arange(len(points)) if valid is None else np.flatnonzero(valid)
    picks = _pick(np.ascontiguousarray(points[rows].T, wide), min(count, len(rows)))
    result = np.full(count, -1, np.int64)
    result[: len(picks)] = rows[picks]
    return result


@njit(cache=True, nogil=True)
def _pick(axes: np.ndarray, count: int) -> np.ndarray:
    size = axes.shape[1]
    picks = np.empty(count, np.int64)
    nearest = np.empty(size, axes.dtype)
    distance2 = np.empty(size, axes.dtype)
    pick = 0
    for turn in range(count):
        picks[turn] = pick
        distance2[:] = 0
        for axis in range(len(axes)):
            origin = axes[axis, pick]
            for row in range(size):
                step = axes[axis, row] - origin
                distance2[row] += step * step
        # Below every distance, so a picked row loses even to its own duplicates.
        distance2[pick] = -1
        for row in range(size):
            nearest[row] = distance2[row] if turn == 0 else min(nearest[row], distance2[row])
        pick, farthest = 0, nearest[0]
        for row in range(1, size):
            if nearest[row] > farthest:
                pick, farthest = row, nearest[row]
    return picks
