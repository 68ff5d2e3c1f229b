"""Compulsory splitting: the order in which a frame's points stream, and its cuts into chunks."""

from __future__ import annotations

import numpy as np

from streamgrid import plugins
from streamgrid.cloud.fixed_point import bounding_box
from streamgrid.errors import InputError
from streamgrid.threads import in_pieces

BUNDLED = {
    "serial": f"{__name__}:Serial",
    "azimuth": f"{__name__}:Azimuth",
    "axis": f"{__name__}:Axis",
    "morton": f"{__name__}:Morton",
    "grid": "streamgrid.cloud.grids:Grid",
    "balanced": "streamgrid.cloud.grids:Balanced",
}


class Split:
    """An order, cut every `chunk` points. A subclass gives `order`, or `arrange` for own cuts.

    `sorts_on_host` says whether reports charge the host for a sort.
    """

    sorts_on_host = True

    def order(self, points: np.ndarray) -> np.ndarray:
        """The rows of `points` (finite, N x 3, N > 0) in streaming order."""
        raise InputError(f"split {type(self).__name__} needs an order() or an arrange() method.")

    def arrange(self, points: np.ndarray, chunk: int) -> np.ndarray:
        """The row that each slot holds, or -1 for an empty slot."""
        return self.order(points)


class Serial(Split):
    """As given: what a live sensor delivers, with no sort on the host."""

    sorts_on_host = False

    def order(self, points: np.ndarray) -> np.ndarray:
        return np.arange(len(points))


class Azimuth(Split):
    """By angle around the z axis: wedges of a spinning sensor's scan."""

    def order(self, points: np.ndarray) -> np.ndarray:
        def angles(start: int, stop: int) -> np.ndarray:
            return np.arctan2(points[start:stop, 1], points[start:stop, 0])

        return stable_order(np.concatenate(in_pieces(angles, len(points), 10)))


class Axis(Split):
    """Along the frame's widest axis: slabs of an object or a room."""

    def order(self, points: np.ndarray) -> np.ndarray:
        low, high = bounding_box(points)
        return stable_order(points[:, np.argmax(high - low)])


class Morton(Split):
    """Along the Z-order curve through the frame's bounding cube, with 2**21 cells a side."""

    def order(self, points: np.ndarray) -> np.ndarray:
        low, high = bounding_box(points)
        cells = (points - low) / ((high - low).max() or 1.0) * 2**21
        x, y, z = map(every_third_bit, np.minimum(cells.astype(np.int64), 2**21 - 1).T)
        return np.argsort(x | y << 1 | z << 2, kind="stable")


def every_third_bit(values: np.ndarray) -> np.ndarray:
    """Moves bit `i` of 21 to bit `3 * i`."""
    for group in (16, 8, 4, 2, 1):
        mask = sum(1 << bit // group * 3 * group + bit % group for bit in range(21))
        values = (values | values << 2 * group) & mask
    return values


def stable_order(keys: np.ndarray) -> np.ndarray:
    """Argsort of `keys` rounded to 32 bits of their range; ties keep their order.

    Sorting keys and rows as one word is several times faster than a stable argsort.
    """
    levels = keys.astype(np.float64)
    levels -= levels.min()
    levels /= levels.max() or 1.0
    levels *= 2**32 - 1
    words = levels.astype(np.int64).view(np.uint64)
    words <<= np.uint64(32)
    words |= np.arange(len(keys), dtype=np.uint64)
    words.sort()
    words &= np.uint64(2**32 - 1)
    return words.view(np.int64)


def split_named(name: str) -> Split:
    found = plugins.find("split", name, BUNDLED)
    split = found() if isinstance(found, type) else found
    if not isinstance(split, Split):
        raise InputError(f"split={name} is not a subclass of streamgrid.Split.")
    return split


def slots_of(split: Split, points: np.ndarray, chunk: int) -> np.ndarray:
    """`split.arrange`, checked to hold each point exactly once."""
    if len(points) == 0:
        return np.empty(0, np.int64)
    rows = np.asarray(split.arrange(points, chunk))
    if rows.ndim == 1 and rows.dtype.kind in "iu":
        rows = rows.astype(np.int64, copy=False)
        used, seen = rows[rows >= 0], np.zeros(len(points), bool)
        if len(used) == len(points) > used.max():
            seen[used] = True
        if seen.all():
            return rows if len(used) == len(rows) else np.maximum(rows, -1)
    raise InputError(f"split {type(split).__name__} must give each row number exactly once.")
