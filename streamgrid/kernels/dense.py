"""A dense layer on whole frames, through BLAS wherever floats are exact."""

from __future__ import annotations

from collections.abc import Mapping, Set

import numpy as np

from streamgrid.dataflow.operators.dense import Dense
from streamgrid.dataflow.operators.rounding import requantise
from streamgrid.dataflow.types import SLOT, Tokens
from streamgrid.kernels.evaluate import kernel

# Numbers in a block of tokens: enough for BLAS, and few enough to stay in the cache.
_BLOCK = 2**15


@kernel(Dense)
def dense_tokens(op: Dense, inputs: Mapping[str, Tokens], live: Set[str]) -> Tokens:
    tokens, layer = inputs["tokens"], op.layer
    parts = [tokens[name].reshape(len(tokens), -1) for name in op.inputs["tokens"].names]
    exact = _exact_type(op)
    weights = layer.weights.T.astype(exact)
    results = np.zeros((len(tokens), layer.outputs), np.int64)
    valid, size = np.flatnonzero(tokens.valid), max(_BLOCK // layer.outputs, 64)
    for start in range(0, len(valid), size):
        rows = valid[start : start + size]
        operands = np.concatenate([p[rows] for p in parts], axis=1, dtype=exact, casting="unsafe")
        sums = (operands @ weights).astype(np.int64) + layer.channels["bias"]
        if layer.requantises:
            scaling = layer.channels["multiplier"], layer.channels["shift"]
            leak = layer.channels.get("leak")
            results[rows] = requantise(sums, *scaling, layer.bits, layer.relu, leak)
        else:
            results[rows] = np.maximum(sums, 0) if layer.relu else sums
    return Tokens(tokens.valid, {op.field: results, **tokens.only(live & {SLOT}).fields})


def _exact_type(op: Dense) -> type[np.number]:
    """The fastest type that holds every partial sum exactly, in whatever order they are made."""
    largest = max(-op.operand.low, op.operand.high)
    bound = int(np.abs(op.layer.weights.astype(np.int16)).sum(axis=1).max()) * largest
    return np.float32 if bound <= 2**24 else np.float64 if bound <= 2**53 else np.int64
