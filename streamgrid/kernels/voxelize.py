"""Merges the tokens of each cell into the last of them, for as long as it recurs in the window."""

from __future__ import annotations

from collections.abc import Mapping, Set

import numpy as np

from streamgrid.dataflow.operators.voxelize import COUNT, MergeVoxels
from streamgrid.dataflow.types import XYZ, Tokens
from streamgrid.kernels.evaluate import kernel
from streamgrid.kernels.sort import chunks_in_frame, ranks_of, sorted_places

_COMBINE = {"sum": np.add, "min": np.minimum, "max": np.maximum}


def _morton(op: MergeVoxels, cells: Tokens) -> np.ndarray:
    keys = np.zeros(len(cells), np.int64)
    for axis in XYZ:
        places = [place for place, (of, _) in enumerate(op.morton) if of == axis]
        numbers = np.arange(2 ** len(places))
        spread = sum((numbers >> bit & 1) << place for bit, place in enumerate(places))
        keys |= np.take(spread, cells[axis], mode="clip")
    return keys


@kernel(MergeVoxels)
def merge_voxels(op: MergeVoxels, inputs: Mapping[str, Tokens], live: Set[str]) -> Tokens:
    cells, chunk = inputs["keys"], op.type.chunk
    ranks = ranks_of(op, _morton(op, cells), cells.valid)
    places = sorted_places(op, ranks)
    cells, ranks = cells.take(places), ranks[places]

    # The valid tokens by frame, then by cell, then as they stream.
    points = np.flatnonzero(cells.valid)
    frame_tokens = chunks_in_frame(op.type, len(cells)) * chunk
    points = points[np.lexsort((ranks[points], points // frame_tokens))]
    opens = np.ones(len(points), bool)
    opens[1:] = (np.diff(ranks[points]) != 0) | (np.diff(points // frame_tokens) != 0)
    opens[1:] |= np.diff(points // chunk) >= op.ways
    number = np.arange(len(points))
    opens = (number - np.maximum.accumulate(np.where(opens, number, 0))) % op.most == 0
    starts = np.flatnonzero(opens)
    counts = np.diff(starts, append=len(points))

    given, firsts = inputs["tokens"].take(places[points]), starts
    if op.first_by in given.fields:
        firsts = np.lexsort((given[op.first_by], np.cumsum(opens)))[starts]
    merged = {
        name: values[firsts]
        if op.terms[name] == "first"
        else _COMBINE[op.terms[name]].reduceat(values, starts)
        for name, values in given.fields.items()
    }
    survivors = points[starts + counts - 1]
    result = Tokens(np.zeros(len(cells), bool), cells.fields)
    result.valid[survivors] = True
    for name, values in (merged | {COUNT: counts}).items():
        result.fields[name] = np.zeros((len(cells), *values.shape[1:]), np.int64)
        result[name][survivors] = values
    return result
