"""Splits into a grid of cells, a chunk each: the paper's even grid, and one of equal counts."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from streamgrid.checks import whole
from streamgrid.cloud.fixed_point import bounding_box
from streamgrid.cloud.splits import Split, stable_order
from streamgrid.cloud.windows import cell_strides
from streamgrid.errors import InputError

PAPER_GRID = (3, 3, 1)
MAX_CELLS = 2**20
# A grid that is chosen from the input stops getting finer before it has more slots a point.
_MOST_SLOTS_A_POINT = 2.5


class Grid(Split):
    """Cells of equal size over the frame's bounding box. Every frame has `chunks` of them."""

    def __init__(self, cells: Sequence[int] = PAPER_GRID, granule: int = 1) -> None:
        """`cells` are along x, y and z. Its `capacity` is always a multiple of `granule`."""
        if not isinstance(cells, tuple | list) or len(cells) not in (2, 3):
            raise InputError(f"grid={cells} is impossible. Give cells along x, y and z, as 3x3x1.")
        self.cells = (*(whole("grid", count) for count in cells), 1)[:3]
        self.chunks, self.granule = math.prod(self.cells), granule
        if self.chunks > MAX_CELLS:
            raise InputError(f"grid={cells} has over {MAX_CELLS:,} cells. Use fewer.")

    def fitted(self, points: np.ndarray, chunk: int) -> Grid:
        """Refines the widest cells until they fit in `chunk`, or would waste too many slots."""
        # Quantiles, so that a few far points do not decide which axis is cut.
        extent = np.ptp(np.quantile(points, [0.05, 0.95], axis=0), axis=0)
        best = trial = self
        wasteful = 0
        while wasteful < 4:
            fullest = trial.capacity(points)
            if trial.chunks * fullest <= _MOST_SLOTS_A_POINT * len(points):
                best = trial
            else:
                wasteful += 1
            if fullest <= max(chunk, self.granule):
                best = trial
                break
            cells = np.array(trial.cells)
            cells[np.argmax(extent / cells)] += 1
            trial = type(self)(cells.tolist(), self.granule)
        return best

    def chunk_of(self, points: np.ndarray) -> np.ndarray:
        """Each point's chunk."""
        low, high = bounding_box(points)
        chunks = np.zeros(len(points), np.int64)
        for axis, (count, stride) in enumerate(
            zip(self.cells, cell_strides(self.cells), strict=True)
        ):
            if count > 1 and high[axis] > low[axis]:
                share = (points[:, axis].astype(np.float64) - low[axis]) / (high[axis] - low[axis])
                chunks += np.minimum((share * count).astype(np.int64), count - 1) * stride
        return chunks

    def capacity(self, points: np.ndarray) -> int:
        """The least `chunk` that holds the fullest cell."""
        return self._rounded_up(int(np.bincount(self.chunk_of(points)).max()))

    def arrange(self, points: np.ndarray, chunk: int) -> np.ndarray:
        chunks = self.chunk_of(points)
        if (fullest := int(np.bincount(chunks).max())) > chunk:
            raise InputError(
                f"the fullest cell of grid={'x'.join(map(str, self.cells))} has {fullest:,} "
                f"points, but a chunk holds {chunk:,}. Use --set "
                f"chunk={self._rounded_up(fullest)}, or a finer grid."
            )
        return slots_by_chunk(chunks, self.chunks, chunk)

    def _rounded_up(self, points: int) -> int:
        return math.ceil(points / self.granule) * self.granule


class Balanced(Grid):
    """Slabs of equal counts, each cut into equal counts along the next axis: no slot is wasted."""

    def chunk_of(self, points: np.ndarray) -> np.ndarray:
        strides, total = cell_strides(self.cells), len(points)
        # The chunk at each place of the final order; every cut falls between two chunks.
        chunk_at = np.arange(total) * self.chunks // total
        order = np.arange(total)
        for axis in sorted(range(3), key=lambda axis: -strides[axis]):
            if self.cells[axis] > 1:
                part = chunk_at // (strides[axis] * self.cells[axis])
                along = stable_order(points[order, axis])
                order = order[along[np.argsort(part[along], kind="stable")]]
        chunks = np.empty(total, np.int64)
        chunks[order] = chunk_at
        return chunks

    def capacity(self, points: np.ndarray) -> int:
        return self._rounded_up(math.ceil(len(points) / self.chunks))


def slots_by_chunk(homes: np.ndarray, chunks: int, size: int) -> np.ndarray:
    """The row in each slot, or -1: row `i` goes to chunk `homes[i]`, which has `size` slots."""
    # numpy sorts narrow integers by radix.
    order = np.argsort(homes.astype(np.min_scalar_type(chunks)), kind="stable")
    counts = np.bincount(homes, minlength=chunks)
    gaps = np.arange(chunks) * size - (np.cumsum(counts) - counts)
    rows = np.full(chunks * size, -1)
    rows[np.arange(len(homes)) + gaps[homes[order]]] = order
    return rows


def least_cells(window: int | Sequence[int]) -> tuple[int, ...]:
    """The smallest grid that has this window."""
    sizes = window if isinstance(window, tuple | list) else ()
    return (*(whole("window", size) for size in sizes), 1, 1, 1)[:3]
