"""The first valid tokens of each run, and the number of the others."""

from __future__ import annotations

from collections.abc import Mapping, Set

import numpy as np

from streamgrid.dataflow.operators.compact import LOST, Compact, Overflow
from streamgrid.dataflow.types import Tokens
from streamgrid.kernels.evaluate import kernel


@kernel(Compact)
def first_valid(op: Compact, inputs: Mapping[str, Tokens], live: Set[str]) -> Tokens:
    tokens = inputs["tokens"]
    valid_first = np.argsort(~tokens.valid.reshape(-1, op.size), axis=1, kind="stable")
    starts = np.arange(0, len(tokens), op.size)[:, None]
    return tokens.take((starts + valid_first[:, : op.capacity]).ravel())


@kernel(Overflow)
def overflow(op: Overflow, inputs: Mapping[str, Tokens], live: Set[str]) -> Tokens:
    offered = inputs["tokens"].valid.reshape(-1, op.size).sum(axis=1, dtype=np.int64)
    return Tokens(np.ones(len(offered), bool), {LOST: np.maximum(offered - op.capacity, 0)})
