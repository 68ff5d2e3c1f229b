"""Each query against its whole window: the nearest, or the first within a radius."""

from __future__ import annotations

from collections.abc import Mapping, Set

import numpy as np
from numba import njit

from streamgrid.dataflow.operators.window_search import WindowSearch
from streamgrid.dataflow.types import Tokens
from streamgrid.kernels.evaluate import kernel


@kernel(WindowSearch)
def search_windows(op: WindowSearch, inputs: Mapping[str, Tokens], live: Set[str]) -> Tokens:
    queries, references, given = (
        inputs["queries"],
        inputs["references"],
        op.inputs["references"].type,
    )
    asking, offered = (
        np.column_stack([each[name] for name in op.inputs["queries"].names])
        for each in (queries, references)
    )
    ranks = references[op.rank] if op.rank else np.arange(len(references)) % given.chunk
    index = np.full((len(queries), op.k), op.type.fields["index"].high)
    members = given.window_members(op.window, len(references))
    within = -1 if op.within is None else min(op.within, 2**op.distance_bits)
    _fill(index, asking, offered, references.valid, ranks, members, op.window.before, within)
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
) -> None:
    chunk, k = len(references) // len(members), index.shape[1]
    scores = np.empty(k, np.int64)
    for query in range(len(queries)):
        own = query // (len(queries) // len(members))
        scores[:] = np.iinfo(np.int64).max
        for member in np.flatnonzero(members[own]):
            for address in range(member * chunk, (member + 1) * chunk):
                row = (own - before) * chunk + address
                distance = 0
                for channel in range(queries.shape[1]):
                    distance += (queries[query, channel] - references[row, channel]) ** 2
                score = distance if within < 0 else ranks[row]
                if not valid[row] or distance >= within >= 0 or score >= scores[-1]:
                    continue
                place = k - 1
                while place and score < scores[place - 1]:
                    scores[place], index[query, place] = scores[place - 1], index[query, place - 1]
                    place -= 1
                scores[place], index[query, place] = score, address
