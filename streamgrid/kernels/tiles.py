"""The `tiles` engine's ranking of leaves and its scan of them."""

from __future__ import annotations

from collections.abc import Mapping, Set

import numpy as np
from numba import njit

from streamgrid.dataflow.operators.tiles import BOX, RankLeaves, ScanLeaves
from streamgrid.dataflow.types import SLOT, XYZ, Counted, Tokens
from streamgrid.kernels.evaluate import kernel, switching
from streamgrid.kernels.nearest_lists import EXACT_IN_NARROW, LANES, offer, reaches
from streamgrid.kernels.reach import ScanShape, count_in_reach

_NEVER = 2**63 - 1
_FAR_CORNER = 2**30


@njit(cache=True)
def _rank(
    own: np.ndarray,
    boxes: np.ndarray,
    filled: np.ndarray,
    members: np.ndarray,
    before: int,
    visits: int,
) -> np.ndarray:
    chunks, span = members.shape
    jobs, leaves = own.shape[1] // chunks, boxes.shape[1] // chunks
    ranked = np.full((own.shape[1], visits), span * leaves)
    gaps, aparts = np.empty(visits, np.int64), np.empty(visits, np.int64)
    for job in range(own.shape[1]):
        chunk, best = job // jobs, ranked[job]
        gaps[:] = _NEVER
        # The own chunk goes first, since its leaves keep most of the others out of the list.
        for turn in range(span):
            member = (before + turn) % span
            if not members[chunk, member]:
                continue
            for leaf in range(leaves):
                box = (chunk + member - before) * leaves + leaf
                gap = apart = 0
                for axis in range(3):
                    below = own[axis, job] - boxes[axis + 3, box]
                    above = boxes[axis, box] - own[axis + 3, job]
                    gap += max(below, above, 0) ** 2
                    apart += abs(below - above)
                if gap > gaps[-1] or not filled[box]:
                    continue
                place, i = member * leaves + leaf, visits
                while i > 0 and (gap, apart, place) < (gaps[i - 1], aparts[i - 1], best[i - 1]):
                    i -= 1
                    if i + 1 < visits:
                        gaps[i + 1], aparts[i + 1], best[i + 1] = gaps[i], aparts[i], best[i]
                if i < visits:
                    gaps[i], aparts[i], best[i] = gap, apart, place
    return ranked


@kernel(RankLeaves)
def rank_leaves(op: RankLeaves, inputs: Mapping[str, Tokens], live: Set[str]) -> Tokens:
    own, boxes, window = inputs["own"], inputs["boxes"], op.search.window
    corners = [np.stack([tokens[name] for name in BOX]) for tokens in (own, boxes)]
    members = op.type.window_members(window, len(own))
    ranked = _rank(corners[0], corners[1], boxes.valid, members, window.before, op.visits)
    return Tokens(own.valid, {"leaves": ranked})


@njit(cache=True)
def _leaf_boxes(points: tuple[np.ndarray, ...], valid: np.ndarray, leaf: int) -> np.ndarray:
    boxes = np.zeros((len(valid) // leaf, 6), np.int64)
    for axis in range(3):
        for box in range(len(boxes)):
            low, high = _FAR_CORNER, -_FAR_CORNER
            for i in range(box * leaf, (box + 1) * leaf):
                if valid[i]:
                    low, high = min(low, points[axis][i]), max(high, points[axis][i])
            boxes[box, axis], boxes[box, axis + 3] = low, high
    return boxes


@njit(cache=True, inline="always")
def _fill_lists(lists: np.ndarray, row: np.ndarray, shift: int, job: tuple, window: tuple) -> None:
    """Skipping a leaf that can change no list is the kernel's shortcut; RTL reads it anyway."""
    (visits, oldest), ((x, y, z), slots, valid, boxes, leaf, leaves, nowhere) = job, window
    lists.fill(-1)
    for place in visits:
        if place == nowhere:
            continue
        box = boxes[oldest + place]
        if reaches(lists, row, shift, (box[0], box[1], box[2], box[3], box[4], box[5])):
            member_start = place // leaves * leaves * leaf
            for i in range((oldest + place) * leaf, (oldest + place + 1) * leaf):
                if valid[i]:
                    offer(lists, row, shift, (x[i], y[i], z[i], member_start + slots[i]))


@njit(cache=True, inline="always")
def _copy_out(
    lists: np.ndarray, first: int, lanes: int, shift: int, far: int, results: tuple
) -> None:
    distances, indices = results
    for lane in range(lanes):
        for j in range(len(lists)):
            key = np.int64(lists[j, lane])
            distances[first + lane, j] = key >> shift & far
            indices[first + lane, j] = key & (1 << shift) - 1


@njit(cache=True)
def _scan(
    queries: tuple[np.ndarray, ...],
    points: tuple[np.ndarray, ...],
    slots: np.ndarray,
    valid: np.ndarray,
    visits: np.ndarray,
    shape: ScanShape,
    widths: tuple[int, int],
    results: tuple[np.ndarray, np.ndarray],
) -> None:
    leaf, jobs, leaves, before, span = shape
    far, shift, k = 2 ** widths[0] - 1, widths[1], results[0].shape[1]
    window = (points, slots, valid, _leaf_boxes(points, valid, leaf), leaf, leaves, span * leaves)
    narrow, wide = np.empty((k, LANES), np.uint32), np.empty((k, LANES), np.uint64)
    row = np.empty((3, LANES), np.int32)
    for number in range(len(visits)):
        job = (visits[number], (number // jobs - before) * leaves)
        for first in range(number * leaf, (number + 1) * leaf, LANES):
            lanes = min(LANES, (number + 1) * leaf - first)
            for axis in range(3):
                for lane in range(LANES):
                    row[axis, lane] = queries[axis][first + min(lane, lanes - 1)]
            _fill_lists(narrow, row, shift, job, window)
            if narrow[k - 1].max() >> shift < min(2**32 - 1 >> shift, EXACT_IN_NARROW):
                _copy_out(narrow, first, lanes, shift, far, results)
            else:
                _fill_lists(wide, row, shift, job, window)
                _copy_out(wide, first, lanes, shift, far, results)


def _visits(op: ScanLeaves, inputs: Mapping[str, Tokens]) -> tuple[np.ndarray, ScanShape]:
    """For each leaf of queries the places of the leaves that it scans, and the window's shape."""
    window, leaf = op.search.window, op.search.approximation.leaf
    leaves, jobs = op.inputs["references"].type.chunk // leaf, op.type.chunk // leaf
    shape = (leaf, jobs, leaves, window.before, window.span)
    if "visits" in inputs:
        return inputs["visits"]["leaves"], shape
    in_window = np.repeat(op.type.window_members(window, len(inputs["queries"])), leaves, axis=1)
    every_leaf = np.where(in_window, np.arange(in_window.shape[1]), in_window.shape[1])
    return np.repeat(every_leaf, jobs, axis=0), shape


@kernel(ScanLeaves)
def scan_leaves(op: ScanLeaves, inputs: Mapping[str, Tokens], live: Set[str]) -> Tokens:
    queries, references = inputs["queries"], inputs["references"]
    slots = references.fields.get(SLOT)
    if slots is None:
        slots = np.arange(len(references)) % op.inputs["references"].type.chunk
    distances, indices = np.empty((2, len(queries), op.search.k), np.int64)
    _scan(
        tuple(queries[axis] for axis in XYZ),
        tuple(references[axis] for axis in XYZ),
        slots,
        references.valid,
        *_visits(op, inputs),
        (op.type.fields["distance2"].width, op.type.fields["index"].width),
        (distances, indices),
    )
    counted = Counted({"distance_evaluations": int(queries.valid.sum()) * op.job_cycles})
    fields = {**queries.fields, "distance2": distances, "index": indices}
    return Tokens(queries.valid, fields, counted)


@switching(ScanLeaves)
def scan_switching(op: ScanLeaves, inputs: Mapping[str, Tokens], live: Set[str]) -> dict[str, int]:
    queries, references = inputs["queries"], inputs["references"]
    squared = count_in_reach(
        (*(queries[axis] for axis in XYZ), queries.valid),
        (*(references[axis] for axis in XYZ), references.valid),
        *_visits(op, inputs),
        op.search.k,
    )
    logic = op.unit_logic(live, len(queries) * op.job_cycles, squared)
    return {"distances_squared": squared, **logic}
