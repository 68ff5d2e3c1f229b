"""The `tiles` engine's ranking of leaves and its scan of them."""

from __future__ import annotations

from collections.abc import Mapping, Set
from functools import partial

import numpy as np

from streamgrid.dataflow.operators.tiles import BOX, TOTAL, RankLeaves, ScanLeaves
from streamgrid.dataflow.types import SLOT, XYZ, Counted, Tokens
from streamgrid.kernels.evaluate import kernel, switching
from streamgrid.kernels.leaf_ranking import leaf_boxes, ranked_leaves
from streamgrid.kernels.leaf_scan import scan
from streamgrid.kernels.nearest_lists import LANES
from streamgrid.kernels.reach import ScanShape, count_in_reach
from streamgrid.kernels.widest_sorts import sorted_in_runs
from streamgrid.threads import in_pieces

# With no deadline, this many of the nearest leaves go first, and keep most of the others out.
_FIRST_VISITS = 8


@kernel(RankLeaves)
def rank_leaves(op: RankLeaves, inputs: Mapping[str, Tokens], live: Set[str]) -> Tokens:
    own, boxes, window = inputs["own"], inputs["boxes"], op.search.window
    mine, theirs = (np.stack([*(each[name] for name in BOX), each.valid]) for each in (own, boxes))
    members = op.type.window_members(window, len(own))
    ranked = ranked_leaves(mine, theirs, members, window.before, op.visits)
    return Tokens(own.valid, {"leaves": ranked})


@kernel(ScanLeaves)
def scan_leaves(op: ScanLeaves, inputs: Mapping[str, Tokens], live: Set[str]) -> Tokens:
    queries, references, window = inputs["queries"], inputs["references"], op.search.window
    chunk, members = (
        op.inputs["references"].type.chunk,
        op.type.window_members(window, len(queries)),
    )
    if "visits" in inputs:
        asking, offered, leaf, rows = queries, references, op.search.approximation.leaf, None
        boxes, visits = leaf_boxes(offered, leaf), inputs["visits"]["leaves"]
    else:
        # The hardware sorts nothing here. No order changes a result, but a good one saves work.
        (offered, places), leaf = _in_leaves(references, chunk), LANES
        boxes = own = leaf_boxes(offered, leaf)
        asking, rows = offered, places
        if (
            any(queries[axis] is not references[axis] for axis in XYZ)
            or queries.valid is not references.valid
        ):
            asking, rows = _in_leaves(queries, op.type.chunk)
            own = leaf_boxes(asking, leaf)
        if SLOT in references.fields:
            offered.fields[SLOT] = references[SLOT].take(places)
        visits = ranked_leaves(own, boxes, members, window.before, _FIRST_VISITS)
    slots = offered[SLOT] if SLOT in offered.fields else np.arange(len(offered)) % chunk
    lists = np.empty((2, len(queries), op.search.k), np.int64)
    widths = 2 * op.search.coordinate_bits + 2, op.type.fields["index"].width
    work = partial(
        scan,
        (*_positions(asking), np.empty(0, np.int64) if rows is None else rows),
        (*_positions(offered), np.require(slots, None, ["C", "W"])),
        boxes,
        visits,
        members,
        (leaf, chunk, window.before, *widths),
        lists,
    )
    in_pieces(work, len(visits), 200 * leaf)
    # No scan writes these rows, and new memory holds anything.
    lists[:, np.flatnonzero(~queries.valid)] = 0
    if op.distance_bits < widths[0]:
        far, nowhere = (op.type.fields[name].high for name in ("distance2", "index"))
        lists[1][lists[0] > far] = nowhere
        np.minimum(lists[0], far, out=lists[0])
    counted = Counted({"distance_evaluations": int(queries.valid.sum()) * op.job_cycles})
    fields = {**queries.fields, "distance2": lists[0], "index": lists[1]}
    if TOTAL in live:
        fields[TOTAL] = lists[0].sum(1)
    return Tokens(queries.valid, fields, counted)


def _positions(tokens: Tokens) -> list[np.ndarray]:
    return [
        np.require(each, None, ["C", "W"]) for each in (*(tokens[a] for a in XYZ), tokens.valid)
    ]


def _in_leaves(points: Tokens, chunk: int) -> tuple[Tokens, np.ndarray]:
    """Pads each chunk to whole leaves of `LANES`, and sorts it so that their boxes are small."""
    padded = -(-chunk // LANES) * LANES
    slabs = [LANES * 4**level for level in range(10, 0, -1) if 2 * LANES * 4**level < padded]
    return sorted_in_runs(points, chunk, padded, [padded, *slabs])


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


@switching(ScanLeaves)
def scan_switching(op: ScanLeaves, inputs: Mapping[str, Tokens], live: Set[str]) -> dict[str, int]:
    queries, references = inputs["queries"], inputs["references"]
    squared = count_in_reach(
        (*(queries[axis] for axis in XYZ), queries.valid),
        (*(references[axis] for axis in XYZ), references.valid),
        *_visits(op, inputs),
        op.search.k,
        2 ** -(-op.distance_bits // 2),
    )
    logic = op.unit_logic(live, len(queries) * op.job_cycles, squared)
    return {"distances_squared": squared, **logic}
