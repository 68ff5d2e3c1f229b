"""Each query against its whole window: the nearest, or the first within a radius."""

from __future__ import annotations

from collections.abc import Mapping, Set
from functools import partial

import numpy as np
from numba import njit

from streamgrid.dataflow.operators.window_search import WindowSearch
from streamgrid.dataflow.types import Tokens
from streamgrid.kernels.evaluate import kernel
from streamgrid.threads import in_pieces


@kernel(WindowSearch)
def search_windows(op: WindowSearch, inputs: Mapping[str, Tokens], live: Set[str]) -> Tokens:
    queries, references, given = (
        inputs["queries"],
        inputs["references"],
        op.inputs["references"].type,
    )
    asking, offered = (
        np.vstack([each[name].T for name in op.inputs["queries"].names]).copy()
        for each in (queries, references)
    )
    ranks = references[op.rank] if op.rank else np.arange(len(references)) % given.chunk
    index = np.full((len(queries), op.k), op.type.fields["index"].high)
    members = given.window_members(op.window, len(references))
    within = -1 if op.within is None else min(op.within, 2**op.distance_bits)
    window = (references.valid, ranks, members, op.window.before)
    work = partial(_fill, index, asking, offered, *window, within)
    in_pieces(work, len(queries), given.chunk * op.window.span * len(asking))
    return Tokens(queries.valid, {"index": index})


@njit(cache=True, nogil=True)
def _fill(
    index: np.ndarray,
    queries: np.ndarray,
    references: np.ndarray,
    valid: np.ndarray,
    ranks: np.ndarray,
    members: np.ndarray,
    before: int,
    within: int,
    first: int,
    last: int,
) -> None:
    """`queries` and `references` have a row for each channel, so that distances vectorise."""
    chunk, k = references.shape[1] // len(members), index.shape[1]
    scores, distances = np.empty(k, np.int64), np.empty(chunk, np.int64)
    for query in range(first, last):
        own = query // (queries.shape[1] // len(members))
        scores[:] = np.iinfo(np.int64).max
        for member in range(members.shape[1]):
            if not members[own, member]:
                continue
            start = (own - before + member) * chunk
            distances[:] = 0
            for channel in range(len(queries)):
                value, values = queries[channel, query], references[channel, start : start + chunk]
                for slot in range(chunk):
                    distances[slot] += (values[slot] - value) * (values[slot] - value)
            for slot in range(chunk):
                if distances[slot] >= (scores[k - 1] if within < 0 else within):
                    continue
                score = distances[slot] if within < 0 else ranks[start + slot]
                if not valid[start + slot] or score >= scores[k - 1]:
                    continue
                place = k - 1
                while place and score < scores[place - 1]:
                    scores[place], index[query, place] = scores[place - 1], index[query, place - 1]
                    place -= 1
                scores[place], index[query, place] = score, member * chunk + slot
