"""Sums, extremes and counts for each key in each run, and look-ups in them."""

from __future__ import annotations

from collections.abc import Mapping, Set

import numpy as np

from streamgrid.dataflow.operators.keyed import KEY, LookUp, ReduceBy
from streamgrid.dataflow.types import SLOT, Tokens
from streamgrid.kernels.evaluate import kernel

_COMBINE = {"min": np.minimum, "max": np.maximum, "sum": np.add, "count": np.add}


@kernel(ReduceBy)
def reduce_by_key(op: ReduceBy, inputs: Mapping[str, Tokens], live: Set[str]) -> Tokens:
    tokens, keys = inputs["tokens"], inputs["keys"]
    runs, rows = len(tokens) // op.size, np.flatnonzero(tokens.valid & keys.valid)
    # A frame of any length has a table in each period, of which only the last is valid.
    entries = (runs - 1 if op.once_a_frame else rows // op.size) * op.count + keys[op.key][rows]
    valid = np.full(runs * op.count, op.has_zeros)
    valid[entries] = True
    if op.once_a_frame:
        valid[: -op.count] = False
        valid &= runs <= (op.most_periods or runs)
    fields = {KEY: np.tile(np.arange(op.count), runs)}
    for name in live - {KEY}:
        (how, of), field = op.terms[name], op.type.fields[name]
        start = {"min": field.high, "max": field.low}.get(how, 0)
        shape = (len(valid), field.count) if field.count else (len(valid),)
        fields[name] = np.full(shape, start, np.int64)
        _COMBINE[how].at(fields[name], entries, 1 if how == "count" else tokens[of][rows])
    return Tokens(valid, fields)


@kernel(LookUp)
def look_up(op: LookUp, inputs: Mapping[str, Tokens], live: Set[str]) -> Tokens:
    keys = inputs["keys"]
    tables = np.arange(len(keys)) // op.size * op.count
    found = inputs["table"].take(tables + np.where(keys.valid, keys[op.key], 0))
    return Tokens(found.valid & keys.valid, found.fields | keys.only(live & {SLOT}).fields)
