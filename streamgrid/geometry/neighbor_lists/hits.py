"""What the search methods share: their result, its growing buffer, and their innermost loop."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import njit

from streamgrid.geometry.neighbor_lists.images import Images


class Hits(NamedTuple):
    """The images within reach of each target's home image, itself included.

    A method sorts the images to suit itself: slot `s` holds image `order[s]`, at `axes[:, s]`, and
    the slots near it are `slots[offsets[s]:offsets[s + 1]]`.
    """

    order: np.ndarray
    axes: np.ndarray
    offsets: np.ndarray
    slots: np.ndarray


def collect(
    images: Images,
    order: np.ndarray,
    axes: np.ndarray,
    kernel: Callable[..., int],
    *index: np.ndarray | float,
) -> Hits:
    """Runs a method's kernel to the end, giving it a longer buffer whenever it asks.

    The kernel carries on from slot `first`, and returns the first slot that it had no room for.
    Growing out here keeps reference counting out of its loops.
    """
    asking = np.zeros(len(order), bool)
    asking[images.homes] = True
    asking = asking[order]
    offsets = np.zeros(len(order) + 1, np.int64)
    slots = np.empty(128 * len(images.homes), np.uint32)  # pages that stay untouched cost nothing
    first, reach2 = 0, images.reach**2
    while (first := kernel(axes, asking, reach2, first, offsets, slots, *index)) < len(order):
        found = slots[: offsets[first]]
        slots = np.empty(4 * len(slots), slots.dtype)
        slots[: len(found)] = found
    return Hits(order, axes, offsets, slots)


@njit(cache=True, nogil=True, inline="always")
def scan(
    axes: np.ndarray, slot: int, start: int, stop: int, reach2: float, slots: np.ndarray, used: int
) -> int:
    """Appends those of `start..stop` that are near `slot`. There must be room for them all."""
    x, y, z = axes[0, slot], axes[1, slot], axes[2, slot]
    # Unsigned indices spare numba its test for negative ones, and writing every candidate spares
    # the processor a branch that it cannot predict.
    for other in range(np.uint64(start), np.uint64(stop)):
        dx, dy, dz = axes[0, other] - x, axes[1, other] - y, axes[2, other] - z
        slots[np.uint64(used)] = other
        used += dx * dx + dy * dy + dz * dz <= reach2
    return used
