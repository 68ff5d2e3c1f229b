"""Moves tokens within their chunks, by slot."""

from __future__ import annotations

from collections.abc import Mapping, Set

import numpy as np

from streamgrid.dataflow.operators.reorder import Reorder, Restore
from streamgrid.dataflow.types import SLOT, Tokens
from streamgrid.kernels.evaluate import kernel


def _places(slots: np.ndarray, chunk: int) -> np.ndarray:
    return np.arange(len(slots)) // chunk * chunk + slots


@kernel(Reorder)
def reorder(op: Reorder, inputs: Mapping[str, Tokens], live: Set[str]) -> Tokens:
    slots = inputs["guide"][SLOT]
    tokens = inputs["tokens"].take(_places(slots, op.type.chunk))
    return Tokens(tokens.valid, {**tokens.fields, SLOT: slots})


@kernel(Restore)
def restore(op: Restore, inputs: Mapping[str, Tokens], live: Set[str]) -> Tokens:
    tokens = inputs["tokens"]
    return tokens.take(np.argsort(_places(tokens[SLOT], op.type.chunk)))
