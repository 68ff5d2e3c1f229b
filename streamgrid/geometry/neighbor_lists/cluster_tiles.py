"""Cuts the images into tiles along a Morton curve, and searches the tiles whose boxes are near.

Boxes follow the cutoff sphere more closely than grid cells do, which pays when a sphere holds many
tiles.
"""

from __future__ import annotations

import numpy as np
from numba import njit

from streamgrid.cloud.splits import every_third_bit
from streamgrid.geometry.neighbor_lists.hits import Hits, collect, scan
from streamgrid.geometry.neighbor_lists.images import Images
from streamgrid.geometry.segments import segment_of_rows

TILE = 32


def search(images: Images) -> Hits:
    system = segment_of_rows(images.offsets)
    order = np.argsort(_morton_keys(images, system))
    axes = images.axes.take(order, axis=1)
    starts = np.flatnonzero((np.arange(len(order)) - images.offsets[system]) % TILE == 0)
    # A fourth coordinate puts the systems out of each other's reach.
    low, high = _box_tree(np.vstack([axes, system * 2 * images.reach]), starts)
    tiles = np.append(starts, len(order))
    return collect(images, order, axes, _search, tiles, low, high, np.empty_like(starts))


def _morton_keys(images: Images, system: np.ndarray) -> np.ndarray:
    low, sizes = images.bounds()
    bits = (63 - sizes.shape[1].bit_length()) // 3
    places = images.grid_places(low, np.maximum(sizes.max(), images.reach) / (2**bits - 1))
    x, y, z = every_third_bit(places)
    return system << 3 * bits | x | y << 1 | z << 2


def _box_tree(axes: np.ndarray, starts: np.ndarray) -> list[np.ndarray]:
    """Low and high corners in a heap: node `n` bounds `2n` and `2n + 1`, and leaves are tiles."""
    leaves = 1 << (len(starts) - 1).bit_length()
    corners = []
    for pick, nothing in (np.minimum, np.inf), (np.maximum, -np.inf):
        corner = np.full((2 * leaves, len(axes)), nothing)
        corner[leaves : leaves + len(starts)] = pick.reduceat(axes, starts, axis=1).T
        level = leaves
        while level > 1:
            children = corner[level : 2 * level]
            corner[level // 2 : level] = pick(children[::2], children[1::2])
            level //= 2
        corners.append(corner)
    return corners


@njit(cache=True, nogil=True)
def _near_leaves(
    low: np.ndarray, high: np.ndarray, leaf: int, reach2: float, near: np.ndarray
) -> int:
    """Fills `near` with the leaves whose boxes are within reach of `leaf`'s, and counts them."""
    count, node = 0, 1
    while node:
        gap2 = 0.0
        for axis in range(4):
            gap = max(low[node, axis] - high[leaf, axis], low[leaf, axis] - high[node, axis], 0.0)
            gap2 += gap * gap
        if gap2 <= reach2:
            if 2 * node < len(low):
                node *= 2
                continue
            near[count] = node
            count += 1
        while node & 1:
            node >>= 1
        if node:
            node += 1
    return count


@njit(cache=True, nogil=True)
def _search(
    axes: np.ndarray,
    asking: np.ndarray,
    reach2: float,
    first: int,
    offsets: np.ndarray,
    slots: np.ndarray,
    tiles: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    near: np.ndarray,
) -> int:
    leaves = len(low) // 2
    used = offsets[first]
    for tile in range(len(tiles) - 1):
        count = 0
        for slot in range(max(tiles[tile], first), tiles[tile + 1]):
            if asking[slot]:
                if count == 0:
                    count = _near_leaves(low, high, leaves + tile, reach2, near)
                if used + count * TILE > len(slots):
                    return slot
                for at in range(count):
                    leaf, gap2 = near[at], 0.0
                    for axis in range(3):
                        place = axes[axis, slot]
                        gap = max(low[leaf, axis] - place, place - high[leaf, axis], 0.0)
                        gap2 += gap * gap
                    if gap2 <= reach2:
                        start, stop = tiles[leaf - leaves], tiles[leaf - leaves + 1]
                        used = scan(axes, slot, start, stop, reach2, slots, used)
            offsets[slot + 1] = used
    return len(asking)
