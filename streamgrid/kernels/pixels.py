"""A pixel's place in the image, and the image with its rows lined up."""

from __future__ import annotations

from collections.abc import Mapping, Set

import numpy as np

from streamgrid.dataflow.operators.pixels import COLUMN, DELAY, ROW, Destagger, Places
from streamgrid.dataflow.types import Tokens
from streamgrid.kernels.evaluate import kernel


@kernel(Places)
def places(op: Places, inputs: Mapping[str, Tokens], live: Set[str]) -> Tokens:
    tokens = inputs["tokens"]
    column, row = np.divmod(np.arange(len(tokens)), op.lidar.rows)
    return Tokens(tokens.valid, {**tokens.fields, ROW: row, COLUMN: column})


@kernel(Destagger)
def destagger(op: Destagger, inputs: Mapping[str, Tokens], live: Set[str]) -> Tokens:
    tokens, lidar = inputs["tokens"], op.lidar
    later = (lidar.stagger - tokens[DELAY]) * lidar.rows
    return tokens.take((np.arange(len(tokens)) + later) % len(tokens))
