"""Each token's neighbours in a line or in rows, and whether they are there."""

from __future__ import annotations

from collections.abc import Mapping, Set

import numpy as np

from streamgrid.dataflow.operators.stencil import Taps
from streamgrid.dataflow.types import Tokens
from streamgrid.kernels.evaluate import kernel


@kernel(Taps)
def window_taps(op: Taps, inputs: Mapping[str, Tokens], live: Set[str]) -> Tokens:
    tokens = inputs["tokens"]
    frame = len(tokens) if op.type.open_frames else op.type.tokens
    place = np.arange(len(tokens)) % frame
    fields = {}
    for name in live:
        tap, field = op.origins[name]
        distance = op.distance(tap)
        if field is not None:
            fields[name] = np.roll(tokens[field], -distance, axis=0)
            continue
        there = np.roll(tokens.valid, -distance) & (place >= -distance) & (place < frame - distance)
        if op.width is not None:
            column = place % op.width + tap.right
            there &= (column >= 0) & (column < op.width)
        fields[name] = there.astype(np.int64)
    return Tokens(tokens.valid, fields)
