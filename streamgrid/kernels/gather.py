"""Lists as runs of tokens, and the tokens that indices point to."""

from __future__ import annotations

from collections.abc import Mapping, Set

import numpy as np

from streamgrid.dataflow.operators.gather import Gather, Unroll
from streamgrid.dataflow.types import Tokens
from streamgrid.kernels.evaluate import kernel


@kernel(Unroll)
def unroll_lists(op: Unroll, inputs: Mapping[str, Tokens], live: Set[str]) -> Tokens:
    lists = inputs["lists"]
    return Tokens(np.repeat(lists.valid, op.k), {name: lists[name].ravel() for name in live})


@kernel(Gather)
def gather_tokens(op: Gather, inputs: Mapping[str, Tokens], live: Set[str]) -> Tokens:
    indices, place = inputs["indices"], op.place
    filled = indices.valid if op.empty is None else indices.valid & (indices[op.field] != op.empty)
    addresses = indices[op.field]
    oldest = (np.arange(len(indices)) // op.type.chunk - place.before) * place.chunk
    found = inputs["references"].take(np.where(filled, oldest + addresses, 0))
    for name in live:
        was, now = op.inputs["references"].type.fields[name].unit, op.type.fields[name].unit
        if was.index and was != now:
            moved = (found[name].T + addresses // place.chunk * was.index.chunk).T
            empty = now.empty or 0
            found.fields[name] = np.where(found[name] == was.empty, empty, moved)
    return Tokens(found.valid & filled, found.fields)
