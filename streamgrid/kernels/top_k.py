"""The best valid tokens of each run."""

from __future__ import annotations

from collections.abc import Mapping, Set

import numpy as np

from streamgrid.dataflow.operators.top_k import TopK
from streamgrid.dataflow.types import Tokens
from streamgrid.kernels.evaluate import kernel


@kernel(TopK)
def best_tokens(op: TopK, inputs: Mapping[str, Tokens], live: Set[str]) -> Tokens:
    tokens, keys = inputs["tokens"], inputs["keys"][op.key]
    valid = tokens.valid & inputs["keys"].valid
    size = len(tokens) if op.once_a_frame else op.size
    ranks = np.where(valid, ~keys if op.largest else keys, np.iinfo(np.int64).max)
    order = np.argsort(ranks.reshape(-1, size), axis=1, kind="stable")[:, : op.k]
    rows = np.full((len(tokens) // op.size, op.k), -1)
    rows[-len(order) :, : order.shape[1]] = order + size * np.arange(len(order))[:, None]
    best = rows.ravel()
    return Tokens(valid[best] & (best >= 0), tokens.take(best).fields)
