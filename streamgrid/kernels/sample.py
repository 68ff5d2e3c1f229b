"""Picks each chunk's farthest points, and takes their fields."""

from __future__ import annotations

from collections.abc import Mapping, Set

import numpy as np

from streamgrid.dataflow.operators.sample import INDEX, Sample
from streamgrid.dataflow.types import XYZ, Tokens
from streamgrid.kernels.evaluate import kernel
from streamgrid.kernels.farthest_points import farthest_in_chunks


@kernel(Sample)
def sample_chunks(op: Sample, inputs: Mapping[str, Tokens], live: Set[str]) -> Tokens:
    points, chunk = inputs["points"], op.inputs["points"].type.chunk
    xyz = np.stack([points[axis] for axis in XYZ], 1).reshape(-1, chunk, 3)
    picks = farthest_in_chunks(xyz, op.count, points.valid.reshape(-1, chunk))
    slots = np.maximum(picks, 0)
    rows = (slots + np.arange(0, len(points), chunk)[:, None]).ravel()
    fields = {INDEX: slots.ravel()}
    for tokens in inputs.values():
        fields |= tokens.take(rows).fields
    return Tokens(picks.ravel() >= 0, fields)
