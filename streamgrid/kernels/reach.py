"""How many candidates pass the test that lets a distance unit's multipliers rest."""

from __future__ import annotations

import numpy as np
from numba import njit

from streamgrid.dataflow.operators.tiles import REACH_DELAY
from streamgrid.kernels.nearest_lists import LANES, offer

# Beyond any difference of coordinates.
FULL_REACH = 2**31
# Points in a leaf, leaves of queries and of points in a chunk, the window's `before` and `span`.
ScanShape = tuple[int, int, int, int, int]


@njit(cache=True, inline="always")
def tightened(reach: int, worst: np.uint64) -> int:
    """The least power of two up to `reach` whose square is above `worst`."""
    while np.uint64((reach >> 1) ** 2) > worst:
        reach >>= 1
    return reach


@njit(cache=True, inline="always")
def magnitude_bits(x: int, y: int, z: int) -> int:
    """ORs three magnitudes as `DistanceUnit` does, to compare with a list's reach."""
    return (x ^ x >> 63) | (y ^ y >> 63) | (z ^ z >> 63)


@njit(cache=True, inline="always")
def _lanes_in_reach(row: np.ndarray, asks: np.ndarray, reaches: np.ndarray, point: tuple) -> int:
    (x, y, z), count = point, 0
    for lane in range(len(asks)):
        bits = magnitude_bits(row[0, lane] - x, row[1, lane] - y, row[2, lane] - z)
        count += asks[lane] & (bits < reaches[lane])
    return count


@njit(cache=True)
def count_in_reach(
    queries: tuple[np.ndarray, ...],
    points: tuple[np.ndarray, ...],
    visits: np.ndarray,
    shape: ScanShape,
    k: int,
    first_reach: int,
) -> int:
    """Counts the candidates that a scan squares. `queries` and `points` are x, y, z and valid."""
    (leaf, jobs, leaves, before, span), (x, y, z, valid) = shape, points
    lists, row = np.empty((k, LANES), np.uint64), np.zeros((3, LANES), np.int32)
    # Each of the last candidates left a reach for the one that comes `REACH_DELAY` after it.
    reaches, count = np.empty((REACH_DELAY, LANES), np.int64), 0
    for number in range(len(visits)):
        oldest = (number // jobs - before) * leaves
        for first in range(number * leaf, (number + 1) * leaf, LANES):
            lanes = min(LANES, (number + 1) * leaf - first)
            asks = queries[3][first : first + lanes]
            if not asks.any():
                continue
            for lane in range(lanes):
                for axis, values in enumerate((queries[0], queries[1], queries[2])):
                    row[axis, lane] = values[first + lane]
            lists.fill(-1)
            reaches.fill(first_reach)
            turn = 0
            for place in visits[number]:
                for i in range((oldest + place) * leaf, (oldest + place + 1) * leaf):
                    if place != span * leaves and valid[i]:
                        count += _lanes_in_reach(row, asks, reaches[turn], (x[i], y[i], z[i]))
                        offer(lists, row, 0, (x[i], y[i], z[i], 0))
                    for lane in range(LANES):
                        reaches[turn, lane] = tightened(reaches[turn - 1, lane], lists[k - 1, lane])
                    turn = turn + 1 if turn + 1 < REACH_DELAY else 0
    return count
