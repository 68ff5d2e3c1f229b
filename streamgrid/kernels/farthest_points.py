"""Farthest-point sampling, on integer steps or on floats."""

from __future__ import annotations

import numpy as np
from numba import njit

from streamgrid.threads import in_pieces


def farthest_points(points: np.ndarray, count: int, valid: np.ndarray | None = None) -> np.ndarray:
    """`count` rows of (N, D) `points`, each the farthest from all those picked before it.

    Starts at the first valid row, and ties go to the lower row. No row is picked twice, even among
    duplicates; once the valid rows run out, the remaining slots hold -1. Integers are compared
    exactly, provided that squared distances fit in 63 bits.
    """
    usable = np.ones(len(points), bool) if valid is None else valid
    return farthest_in_chunks(points[None], count, usable[None])[0]


def farthest_in_chunks(points: np.ndarray, count: int, valid: np.ndarray) -> np.ndarray:
    """`farthest_points` of each chunk of (chunks, N, D) `points`, as slots within the chunk."""
    wide = np.float64 if points.dtype.kind == "f" else np.int64
    given, usable = np.ascontiguousarray(points, wide), np.array(valid, bool, order="C")

    def pick(start: int, stop: int) -> np.ndarray:
        return _pick_in_chunks(given[start:stop], count, usable[start:stop])

    return np.concatenate(in_pieces(pick, len(given), 1.5 * count * given.shape[1]))


@njit(cache=True, nogil=True)
def _pick_in_chunks(points: np.ndarray, count: int, valid: np.ndarray) -> np.ndarray:
    slots = np.full((len(points), count), -1, np.int64)
    for chunk in range(len(points)):
        rows = np.flatnonzero(valid[chunk])
        axes = np.empty((points.shape[2], len(rows)), points.dtype)
        for axis in range(len(axes)):
            for i, row in enumerate(rows):
                axes[axis, i] = points[chunk, row, axis]
        for turn, pick in enumerate(_pick(axes, min(count, len(rows)))):
            slots[chunk, turn] = rows[pick]
    return slots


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
