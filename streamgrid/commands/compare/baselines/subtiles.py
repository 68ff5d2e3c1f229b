"""What a renderer with small tiles and subtiles does for the ellipses of one of our tiles."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import njit

from streamgrid.dataflow.operators.blend import Blend
from streamgrid.dataflow.operators.blend_formats import FINISHED
from streamgrid.kernels.blend import DEPTH, LEFT, RIGHT, blend_fragment, column_of

TILE, SUBTILE = 16, 4


class TileWork(NamedTuple):
    """Pairs of an ellipse and a tile that it touches, and those `fetched` before the tile finished.

    `subtiles` are those that an ellipse touched before they finished, and `fragments` were blended.
    """

    pairs: int
    fetched: int
    subtiles: int
    fragments: int


@njit(cache=True)
def _count(
    ellipses: np.ndarray, width: int, height: int, lanes: int, subtile: int
) -> tuple[int, ...]:
    pixels = np.zeros((height, width, DEPTH + 1), np.int64)
    # For each tile and subtile: its unfinished pixels, and the last ellipse that touched it.
    tiles = np.full((height // TILE, width // TILE, 2), -1)
    parts = np.full((height // subtile, width // subtile, 2), -1)
    tiles[:, :, 0], parts[:, :, 0] = TILE**2, subtile**2
    pairs = fetched = subtiles = fragments = 0
    for number, ellipse in enumerate(ellipses):
        for x in range(ellipse[LEFT], ellipse[RIGHT] + 1):
            power, v, first, last = column_of(ellipse, x, lanes, height)
            for y in range(first, last + 1):
                tile, part = tiles[y // TILE, x // TILE], parts[y // subtile, x // subtile]
                pairs += tile[1] != number
                fetched += tile[1] != number and tile[0] > 0
                subtiles += part[1] != number and part[0] > 0
                tile[1] = part[1] = number
                if blend_fragment(pixels[y, x], ellipse, power, v, y):
                    fragments += 1
                    tile[0] -= pixels[y, x, DEPTH] >= FINISHED
                    part[0] -= pixels[y, x, DEPTH] >= FINISHED
    return pairs, fetched, subtiles, fragments


def tile_work(op: Blend, ellipses: np.ndarray) -> TileWork:
    """Its tests are exact: an ellipse touches what has a pixel of its own."""
    return TileWork(*_count(ellipses.astype(np.int64), op.width, op.height, op.lanes, SUBTILE))
