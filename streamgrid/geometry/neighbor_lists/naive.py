"""Tests every image of a system against every other. It has no set-up, so small systems like it."""

from __future__ import annotations

import numpy as np
from numba import njit

from streamgrid.geometry.neighbor_lists.hits import Hits, collect, scan
from streamgrid.geometry.neighbor_lists.images import Images


def search(images: Images) -> Hits:
    return collect(images, np.arange(len(images.atoms)), images.axes, _search, images.offsets)


@njit(cache=True, nogil=True)
def _search(
    axes: np.ndarray,
    asking: np.ndarray,
    reach2: float,
    first: int,
    offsets: np.ndarray,
    slots: np.ndarray,
    systems: np.ndarray,
) -> int:
    used = offsets[first]
    for system in range(len(systems) - 1):
        start, stop = systems[system], systems[system + 1]
        for slot in range(max(start, first), stop):
            if asking[slot]:
                if used + stop - start > len(slots):
                    return slot
                used = scan(axes, slot, start, stop, reach2, slots, used)
            offsets[slot + 1] = used
    return len(asking)
