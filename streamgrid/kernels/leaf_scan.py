"""Scans leaves for the nearest points, for `LANES` queries at a time."""

from __future__ import annotations

import numpy as np
from numba import njit

from streamgrid.kernels.leaf_ranking import NEVER, fill_gaps
from streamgrid.kernels.nearest_lists import BATCH, EXACT_IN_NARROW, LANES, hold, merge, reaches


@njit(cache=True, nogil=True)
def scan(
    queries: tuple[np.ndarray, ...],
    points: tuple[np.ndarray, ...],
    boxes: np.ndarray,
    visits: np.ndarray,
    members: np.ndarray,
    shape: tuple[int, ...],
    results: np.ndarray,
    first_job: int,
    last_job: int,
) -> None:
    """Fills the distances and indices in `results` for the valid queries of these leaves.

    `points` are x, y, z, valid and slot. `queries` are x, y, z, valid and their rows in `results`.
    If those rows are given, the rest of the window follows the `visits`. If not, a query's row is
    its place.
    """
    (x, y, z, asks, rows), (leaf, chunk, before, distance_bits, shift) = queries, shape
    k, far = results.shape[2], 2**distance_bits - 1
    jobs, leaves = len(visits) // len(members), boxes.shape[1] // len(members)
    depth, places = -(-k // BATCH) * BATCH, members.shape[1] * leaves
    narrow, wide = _lists(depth, k, np.uint32), _lists(depth, k, np.uint64)
    row, gaps = np.empty((3, LANES), np.int32), np.empty(places if len(rows) else 0, np.int64)
    lanes = np.empty(LANES + 1, np.int64)
    window = (points, boxes, leaf, leaves, places, chunk, shift)
    for job in range(first_job, last_job):
        own = job // jobs
        for first in range(job * leaf, (job + 1) * leaf, LANES):
            count = 0
            for query in range(first, min(first + LANES, (job + 1) * leaf)):
                lanes[count] = query
                count += asks[np.uint64(query)]
            if not count:
                continue
            for lane in range(LANES):
                at = np.uint64(lanes[min(lane, count - 1)])
                row[0, lane], row[1, lane], row[2, lane] = x[at], y[at], z[at]
            if len(rows):
                fill_gaps(_box_of(row), boxes, members, own, before, gaps)
                for lane in range(count):
                    lanes[lane] = rows[lanes[lane]]
            turn = (visits, job, (own - before) * leaves, gaps)
            worst = _fill_lists(narrow, row, turn, window)
            if worst < min(2**32 - 1 >> shift, EXACT_IN_NARROW):
                _copy_out(narrow[1], lanes, count, shift, far, results)
            else:
                _fill_lists(wide, row, turn, window)
                _copy_out(wide[1], lanes, count, shift, far, results)


@njit(cache=True, nogil=True, inline="always")
def _lists(depth: int, k: int, key: type) -> tuple[np.ndarray, ...]:
    """Room for lists in whole batches, the `k` rows of it that count, and room for a batch."""
    room: np.ndarray = np.empty((depth + BATCH, LANES), key)
    return room[:depth], room[:k], room[depth:]


@njit(cache=True, nogil=True)
def _box_of(row: np.ndarray) -> tuple[int, ...]:
    x, y, z = row[0], row[1], row[2]
    return x.min(), y.min(), z.min(), x.max(), y.max(), z.max()


@njit(cache=True, nogil=True)
def _fill_lists(room: tuple[np.ndarray, ...], row: np.ndarray, turn: tuple, window: tuple) -> int:
    """Gives the greatest distance in the lists.

    Skipping a leaf that can change no list is the kernel's shortcut; RTL reads it anyway.
    """
    (deep, lists, held), (visits, job, oldest, gaps) = room, turn
    (x, y, z, valid, slots), boxes, leaf, leaves, nowhere, chunk, shift = window
    deep.fill(-1)
    count, ranked, worst = 0, visits.shape[1], NEVER - 1
    for step in range(ranked + len(gaps)):
        if step < ranked:
            place = visits[job, step]
            if place == nowhere:
                break
        else:
            place = step - ranked
            if gaps[np.uint64(place)] > worst or _is_among(place, visits, job):
                continue
        at = np.uint64(oldest + place)
        box = (boxes[0, at], boxes[1, at], boxes[2, at], boxes[3, at], boxes[4, at], boxes[5, at])
        if reaches(lists, row, shift, box):
            first_index = np.int64(np.uint32(place) // np.uint32(leaves)) * chunk
            for i in range(at * np.uint64(leaf), np.uint64((oldest + place + 1) * leaf)):
                point = (x[i], y[i], z[i], first_index + slots[i])
                count += hold(lists, row, shift, point, held, count) & valid[i]
                if count == BATCH:
                    merge(deep, held)
                    count = 0
        if len(gaps):
            # Narrow lists saturate and so may skip too much, but are then filled again as wide.
            worst = min(_worst(lists, shift), NEVER - 1)
    if count:
        for spare in range(count, BATCH):
            for lane in range(LANES):
                held[spare, lane] = -1
        merge(deep, held)
    return _worst(lists, shift)


@njit(cache=True, nogil=True, inline="always")
def _is_among(place: int, visits: np.ndarray, job: int) -> bool:
    found = False
    for step in range(visits.shape[1]):
        found |= visits[job, step] == place
    return found


@njit(cache=True, nogil=True, inline="always")
def _worst(lists: np.ndarray, shift: int) -> int:
    key = lists[len(lists) - 1, 0]
    for lane in range(LANES):
        key = max(key, lists[len(lists) - 1, lane])
    return int(np.int64(np.uint64(key) >> np.uint64(shift)))


@njit(cache=True, nogil=True, inline="always")
def _copy_out(
    lists: np.ndarray, rows: np.ndarray, count: int, shift: int, far: int, results: np.ndarray
) -> None:
    for lane in range(count):
        row = np.uint64(rows[lane])
        for j in range(len(lists)):
            key = np.int64(lists[j, lane])
            results[0, row, j], results[1, row, j] = key >> shift & far, key & (1 << shift) - 1
