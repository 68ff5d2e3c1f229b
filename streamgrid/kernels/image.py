"""Each pixel's nearest among those at fixed offsets."""

from __future__ import annotations

from collections.abc import Mapping, Set

import numpy as np
from numba import njit

from streamgrid.dataflow.operators.image import MAX_CANDIDATES, ImageScan
from streamgrid.dataflow.operators.search import EXACT
from streamgrid.dataflow.types import XYZ, Tokens
from streamgrid.kernels.evaluate import kernel

_PLACE_BITS = MAX_CANDIDATES.bit_length()


@njit(cache=True)
def _nearest(
    points: np.ndarray, valid: np.ndarray, rows: int, visits: np.ndarray, far: int, count: int
) -> np.ndarray:
    """Keys of a distance and an offset's number. `visits` has a row, a distance and that number."""
    keys = np.full((len(points), count), far << _PLACE_BITS)
    for query in np.flatnonzero(valid):
        best, row = keys[query], query % rows
        x, y, z = points[query, 0], points[query, 1], points[query, 2]
        for visit in range(len(visits)):
            other = query + visits[visit, 1]
            if not (
                0 <= row + visits[visit, 0] < rows and 0 <= other < len(points) and valid[other]
            ):
                continue
            apart = (points[other, 0] - x) ** 2 + (points[other, 1] - y) ** 2
            key = min(apart + (points[other, 2] - z) ** 2, far) << _PLACE_BITS | visits[visit, 2]
            place = count - 1
            if key < best[place]:
                while place and key < best[place - 1]:
                    best[place] = best[place - 1]
                    place -= 1
                best[place] = key
    return keys


@kernel(ImageScan)
def image_scan(op: ImageScan, inputs: Mapping[str, Tokens], live: Set[str]) -> Tokens:
    tokens, fields, distances = inputs["tokens"], op.type.fields, np.array(op.distances)
    far, index, chunk = fields["distance2"].high, fields["index"], op.type.chunk
    assert index.unit.index is not None and index.count is not None
    visits = np.stack([op.offsets[:, 1], distances, np.arange(len(distances))], 1)
    # Likely neighbours go first, so that few later ones have to be inserted.
    spread = np.abs(op.offsets).max(axis=0) + 1
    visits = visits[np.argsort(((op.offsets / spread) ** 2).sum(1))]
    points = np.stack([tokens[axis] for axis in XYZ], 1)
    keys = _nearest(points, tokens.valid, op.lidar.rows, visits, far, op.others)[
        :, : index.count - 1
    ]

    distance2 = np.pad(keys >> _PLACE_BITS, ((0, 0), (1, 0)))
    results = {**tokens.fields, "distance2": distance2}
    if "index" in live:
        own = np.arange(len(tokens)) % chunk + index.unit.index.before * chunk
        places = np.pad(distances[keys & 2**_PLACE_BITS - 1], ((0, 0), (1, 0))) + own[:, None]
        results["index"] = np.where(distance2 == far, index.high, places)
    if EXACT in live:
        results[EXACT] = (distance2[:, -1] < inputs["bound"]["value"]).astype(np.int64)
    return Tokens(tokens.valid, results)
