"""Sorts each run by key, then by position; invalid tokens go last."""

from __future__ import annotations

from collections.abc import Mapping, Set

import numpy as np

from streamgrid.dataflow.operators.sort import SortRuns
from streamgrid.dataflow.types import SLOT, Tokens
from streamgrid.kernels.evaluate import kernel


@kernel(SortRuns)
def sort_runs(op: SortRuns, inputs: Mapping[str, Tokens], live: Set[str]) -> Tokens:
    keys = inputs["keys"]
    ranks = np.where(keys.valid, keys[op.key_name] - op.key.low, 1 << op.key.width)
    words = ranks.reshape(-1, op.run) << op.levels | np.arange(op.run)
    if op.key.width + 1 + op.levels < 32:
        words = words.astype(np.int32)
    words.sort(axis=1)
    starts = np.arange(0, len(keys), op.run)[:, None]
    places = ((words & (2**op.levels - 1)) + starts).ravel()
    tokens = inputs["tokens"].take(places)
    if SLOT in live and SLOT not in tokens.fields:
        tokens.fields[SLOT] = places % op.type.chunk
    return tokens
