"""The `tiles` engine's ranking of leaves and its scan of them."""

from __future__ import annotations

from collections.abc import Mapping, Set

import numpy as np
from numba import njit

from streamgrid.dataflow.operators.tiles import BOX, RankLeaves, ScanLeaves
from streamgrid.dataflow.types import SLOT, XYZ, Tokens
from streamgrid.kernels.evaluate import kernel
from streamgrid.kernels.nearest_lists import LANES, offer

_NEVER = 2**63 - 1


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
def _scan(
    queries: tuple[np.ndarray, ...],
    points: tuple[np.ndarray, ...],
    slots: np.ndarray,
    valid: np.ndarray,
    visits: np.ndarray,
    shape: tuple[int, int, int, int, int],
    empty: tuple[int, int],
    results: tuple[np.ndarray, np.ndarray],
) -> None:
    leaf, jobs, chunk, before, span = shape
    (far, nowhere), (distances, indices) = empty, results
    x, y, z = points
    shift, k = round(np.log2(nowhere + 1)), distances.shape[1]
    lists, row = np.empty((k, LANES), np.int64), np.zeros((3, LANES), np.int32)
    for job in range(len(visits)):
        oldest = (job // jobs - before) * chunk
        for first in range(job * leaf, (job + 1) * leaf, LANES):
            lanes = min(LANES, (job + 1) * leaf - first)
            lists[:] = far << shift | nowhere
            for axis in range(3):
                for lane in range(LANES):
                    row[axis, lane] = queries[axis][first + min(lane, lanes - 1)]
            for place in visits[job]:
                if place * leaf >= span * chunk:
                    continue
                member_start = place * leaf // chunk * chunk
                for i in range(oldest + place * leaf, oldest + (place + 1) * leaf):
                    if valid[i]:
                        offer(lists, row, x[i], y[i], z[i], member_start + slots[i], shift)
            for lane in range(lanes):
                for j in range(k):
                    distances[first + lane, j] = lists[j, lane] >> shift
                    indices[first + lane, j] = lists[j, lane] & nowhere


@kernel(ScanLeaves)
def scan_leaves(op: ScanLeaves, inputs: Mapping[str, Tokens], live: Set[str]) -> Tokens:
    queries, references = inputs["queries"], inputs["references"]
    window, leaf = op.search.window, op.search.approximation.leaf
    chunk, jobs = op.inputs["references"].type.chunk, op.type.chunk // leaf
    if "visits" in inputs:
        visits = inputs["visits"]["leaves"]
    else:
        in_window = np.repeat(op.type.window_members(window, len(queries)), chunk // leaf, axis=1)
        every_leaf = np.where(in_window, np.arange(in_window.shape[1]), in_window.shape[1])
        visits = np.repeat(every_leaf, jobs, axis=0)
    distances, indices = np.empty((2, len(queries), op.search.k), np.int64)
    _scan(
        tuple(queries[axis] for axis in XYZ),
        tuple(references[axis] for axis in XYZ),
        references.fields.get(SLOT, np.zeros(len(references), np.int64)),
        references.valid,
        visits,
        (leaf, jobs, chunk, window.before, window.span),
        (op.type.fields["distance2"].high, op.type.fields["index"].high),
        (distances, indices),
    )
    return Tokens(queries.valid, {**queries.fields, "distance2": distances, "index": indices})
