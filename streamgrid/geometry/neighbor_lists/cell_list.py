"""Sorts images into columns one cutoff wide, and searches a stretch of the nine nearest columns.

The grid exists only as sort keys, so empty space costs nothing. As the search walks up the keys,
each of the nine stretches only ever moves forwards.
"""

from __future__ import annotations

import numpy as np
from numba import njit

from streamgrid.geometry.neighbor_lists.hits import Hits, collect, scan
from streamgrid.geometry.neighbor_lists.images import Images
from streamgrid.geometry.segments import segment_of_rows

LAYERS = 8
"""Cells to a cutoff along a column. Thin cells keep the stretches short."""


def search(images: Images) -> Hits:
    low, sizes = images.bounds()
    extent = sizes.max(1)
    edges = images.reach * (1 + 1e-6) / np.array([1, 1, LAYERS])
    # Cells grow if there would be too many to number in 63 bits.
    edges = np.maximum(edges, extent / np.cbrt(2.0**61 / sizes.shape[1]))
    x, y, z = images.grid_places(low, edges[:, None])
    # Empty cells at the end of each axis keep a stretch out of the next column or system.
    nx, ny, nz = (extent / edges).astype(np.int64) + np.array([2, 2, LAYERS + 1])
    keys = ((segment_of_rows(images.offsets) * nx + x) * ny + y) * nz + z
    order = np.argsort(keys)
    columns = np.array([(dx * ny + dy) * nz for dx in (-1, 0, 1) for dy in (-1, 0, 1)])
    starts, stops = np.zeros((2, len(columns)), np.int64)
    axes = images.axes.take(order, axis=1)
    return collect(images, order, axes, _search, keys[order], columns, starts, stops)


@njit(cache=True, nogil=True)
def _search(
    axes: np.ndarray,
    asking: np.ndarray,
    reach2: float,
    first: int,
    offsets: np.ndarray,
    slots: np.ndarray,
    keys: np.ndarray,
    columns: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
) -> int:
    used = offsets[first]
    for slot in range(first, len(keys)):
        if asking[slot]:
            for column in range(len(columns)):
                level = keys[slot] + columns[column]
                start, stop = starts[column], stops[column]
                while start < len(keys) and keys[start] < level - LAYERS:
                    start += 1
                while stop < len(keys) and keys[stop] <= level + LAYERS:
                    stop += 1
                starts[column], stops[column] = start, stop
                if used + stop - start > len(slots):
                    return slot
                used = scan(axes, slot, start, stop, reach2, slots, used)
        offsets[slot + 1] = used
    return len(asking)
