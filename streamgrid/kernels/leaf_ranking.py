"""The boxes of leaves, and for each leaf of queries the nearest leaves of its window.

A table of boxes has a column for each leaf: its low corner, its high corner, and whether it has
any point.
"""

from __future__ import annotations

from functools import partial

import numpy as np
from numba import njit

from streamgrid.dataflow.types import XYZ, Tokens
from streamgrid.threads import in_pieces

FILLED = 6
NEVER = 2**62
# Beyond this many candidates, sorting them beats counting the nearer ones for each.
_MOST_COUNTED = 256


def leaf_boxes(points: Tokens, leaf: int) -> np.ndarray:
    boxes = np.zeros((FILLED + 1, len(points) // leaf), np.int64)
    x, y, z, valid = (
        np.require(a, None, ["C", "W"]) for a in (*(points[a] for a in XYZ), points.valid)
    )
    in_pieces(partial(_bound, (x, y, z), valid, leaf, boxes), boxes.shape[1], 3 * leaf)
    return boxes


@njit(cache=True, nogil=True)
def _bound(
    points: tuple[np.ndarray, ...],
    valid: np.ndarray,
    leaf: int,
    boxes: np.ndarray,
    first: int,
    last: int,
) -> None:
    for axis in range(3):
        values = points[axis]
        for box in range(first, last):
            low, high = NEVER, -NEVER
            for i in range(np.uint64(box * leaf), np.uint64((box + 1) * leaf)):
                if valid[i]:
                    low, high = min(low, values[i]), max(high, values[i])
            if low <= high:
                boxes[axis, box], boxes[axis + 3, box], boxes[FILLED, box] = low, high, 1


def ranked_leaves(
    own: np.ndarray, boxes: np.ndarray, members: np.ndarray, before: int, visits: int
) -> np.ndarray:
    """The places of the `visits` nearest leaves, in `RankLeaves`' order, and then of none."""
    places = members.shape[1] * (boxes.shape[1] // len(members))
    ranked = np.full((own.shape[1], visits), places)
    work = partial(_rank, own, boxes, members, before, ranked)
    in_pieces(work, len(ranked), 3 * places + 20 * visits)
    return ranked


@njit(cache=True, nogil=True)
def fill_gaps(
    box: tuple[int, ...],
    boxes: np.ndarray,
    members: np.ndarray,
    chunk: int,
    before: int,
    gaps: np.ndarray,
) -> None:
    """The squared gap from `box` to each place of a chunk's window, or `NEVER` if that is empty."""
    leaves = boxes.shape[1] // len(members)
    for member in range(members.shape[1]):
        first, offset = np.uint64((chunk + member - before) * leaves), np.uint64(member * leaves)
        if not members[chunk, member]:
            gaps[member * leaves : (member + 1) * leaves] = NEVER
            continue
        for leaf in range(np.uint64(leaves)):
            at = first + leaf
            # Through 32 bits, for which there are vector instructions to compare and multiply.
            x = _gap(box[0] - boxes[3, at], boxes[0, at] - box[3])
            y = _gap(box[1] - boxes[4, at], boxes[1, at] - box[4])
            z = _gap(box[2] - boxes[5, at], boxes[2, at] - box[5])
            gaps[offset + leaf] = x * x + y * y + z * z if boxes[FILLED, at] else NEVER


@njit(cache=True, nogil=True, inline="always")
def _gap(below: int, above: int) -> np.int64:
    return np.int64(np.uint32(max(np.int32(below), np.int32(above), np.int32(0))))


@njit(cache=True, nogil=True, inline="always")
def _count_up_to(gaps: np.ndarray, bound: int) -> int:
    count = 0
    for place in range(len(gaps)):
        count += gaps[place] <= bound
    return count


@njit(cache=True, nogil=True)
def _rank(
    own: np.ndarray,
    boxes: np.ndarray,
    members: np.ndarray,
    before: int,
    ranked: np.ndarray,
    first: int,
    last: int,
) -> None:
    """Finds a gap within which little more than the wanted leaves lie, and orders only those."""
    (chunks, span), visits = members.shape, ranked.shape[1]
    jobs, leaves = own.shape[1] // chunks, boxes.shape[1] // chunks
    gaps, near_gaps = np.empty(span * leaves, np.int64), np.empty(span * leaves, np.int64)
    near, ties = np.empty(span * leaves + 1, np.int64), np.empty(span * leaves, np.int64)
    bound = 0
    for job in range(first, last):
        if not own[FILLED, job]:
            continue
        chunk = job // jobs
        box = (own[0, job], own[1, job], own[2, job], own[3, job], own[4, job], own[5, job])
        fill_gaps(box, boxes, members, chunk, before, gaps)
        wanted = min(visits, _count_up_to(gaps, NEVER - 1))
        # The last job's bound is a good first guess.
        while bound and _count_up_to(gaps, bound >> 1) >= wanted:
            bound >>= 1
        while _count_up_to(gaps, bound) < wanted:
            bound = min(2 * bound + 1, NEVER - 1)
        count = 0
        for place in range(len(gaps)):
            near[np.uint64(count)] = place
            count += gaps[place] <= bound
        for i in range(count):
            at, apart = np.uint64((chunk - before) * leaves + near[i]), 0
            for axis in range(3):
                apart += abs(box[axis] + box[axis + 3] - boxes[axis, at] - boxes[axis + 3, at])
            near_gaps[i], ties[i] = gaps[np.uint64(near[i])], apart * count + i
        if count > _MOST_COUNTED:
            _keep_least(near_gaps, ties, near, count, ranked[job])
            continue
        for i in range(count):
            gap, tie, nearer = near_gaps[i], ties[i], 0
            for other in range(count):
                nearer += near_gaps[other] < gap + (ties[other] < tie)
            if nearer < visits:
                ranked[job, np.uint64(nearer)] = near[i]


@njit(cache=True, nogil=True)
def _keep_least(
    gaps: np.ndarray, ties: np.ndarray, places: np.ndarray, count: int, best: np.ndarray
) -> None:
    """Fills `best` by an insertion sort that works in place, on only as many as it holds."""
    for i in range(count):
        gap, tie, place, at = gaps[i], ties[i], places[i], min(i, len(best))
        while at and (gap, tie) < (gaps[at - 1], ties[at - 1]):
            gaps[at], ties[at], places[at] = gaps[at - 1], ties[at - 1], places[at - 1]
            at -= 1
        gaps[at], ties[at], places[at] = gap, tie, place
    for i in range(min(count, len(best))):
        best[i] = places[i]
