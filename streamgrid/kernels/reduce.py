"""Sums, extremes and counts of the valid tokens in each run."""

from __future__ import annotations

from collections.abc import Mapping, Set

import numpy as np
from numba import njit

from streamgrid.dataflow.operators.reduce import Reduce
from streamgrid.dataflow.types import Tokens
from streamgrid.kernels.evaluate import kernel
from streamgrid.threads import in_pieces

_SUM, _MIN, _MAX = range(3)


@njit(cache=True, nogil=True)
def _reduce_runs(values: np.ndarray, valid: np.ndarray, how: int, start: int) -> np.ndarray:
    results = np.empty(len(values), np.int64)
    for run in range(len(values)):
        total = start
        for i in range(values.shape[1]):
            value = values[run, i] if valid[run, i] else start
            if how == _SUM:
                total += value
            else:
                total = min(total, value) if how == _MIN else max(total, value)
        results[run] = total
    return results


@kernel(Reduce)
def reduce_runs(op: Reduce, inputs: Mapping[str, Tokens], live: Set[str]) -> Tokens:
    tokens = inputs["tokens"]
    valid = np.ascontiguousarray(tokens.valid).reshape(
        -1, len(tokens) if op.once_a_frame else op.size
    )
    counts = np.count_nonzero(valid, axis=1)
    fields, names = {}, sorted(live)

    def total(name: str) -> None:
        (how, of), field = op.terms[name], op.type.fields[name]
        if how == "count":
            fields[name] = counts
            return
        code, start = {"sum": (_SUM, 0), "min": (_MIN, field.high), "max": (_MAX, field.low)}[how]
        if field.count:
            # Whole rows at a time: a wide vector's columns lie far apart in memory.
            runs = tokens[of].reshape(*valid.shape, field.count)
            combine = (np.add, np.minimum, np.maximum)[code]
            fields[name] = combine.reduce(runs, axis=1, where=valid[:, :, None], initial=start)
        else:
            runs = np.ascontiguousarray(tokens[of]).reshape(valid.shape)
            fields[name] = _reduce_runs(runs, valid, code, start)

    in_pieces(lambda start, stop: [*map(total, names[start:stop])], len(names), len(tokens))
    totals = Tokens(counts > 0, fields)
    if op.once_a_frame:
        periods = len(tokens) // op.size
        totals = totals.take(np.zeros(periods, np.int64))
        totals.valid[:-1] = False
        totals.valid[-1] &= periods <= (op.most_periods or periods)
    return totals
