"""A map of occupied voxels that grows frame by frame."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from streamgrid.checks import positive
from streamgrid.cloud.arrays import Array, as_coordinates, to_numpy
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.errors import InputError

_FARTHEST_CELL = 2**51  # beyond this, float64 cannot place a centre


@dataclass(frozen=True)
class _Voxels:
    """`colors` are first colours or sums, and have no columns in a map without colour."""

    cells: np.ndarray
    colors: np.ndarray
    counts: np.ndarray
    firsts: np.ndarray


class VoxelMap:
    """Point `p` falls in the cell `floor(p / voxel)`, computed in float64.

    A voxel keeps the first colour that reached it, or the mean of all. With `deferred`, frames
    are merged only when a result is asked for: the same result, sooner but in more memory.
    Voxels are listed by their x index, then y, then z.
    """

    def __init__(
        self, voxel: float, color: Literal["first", "mean"] = "first", deferred: bool = False
    ) -> None:
        voxel = positive("voxel", voxel)
        if color not in ("first", "mean"):
            raise InputError(f"color is 'first' or 'mean', not {color!r}.")
        self.voxel, self.color, self.deferred = voxel, color, deferred
        self.skipped = 0
        """How many inserted rows were not finite."""
        self._inserted = 0
        self._parts: list[_Voxels] = []

    def insert(
        self, points: Array, colors: Array = None, counts: Array = None, *, summed: bool = False
    ) -> None:
        """Add a frame of N × 3 `points`, with `colors` in 0..255.

        If the frame has been voxelized already, `counts` says how many points each row stands
        for, so that a mean weighs points and not frames. With `summed`, `colors` are the sums over
        those points, which keeps a mean exact.
        """
        points = to_numpy(as_coordinates(points, "points")).reshape(-1, 3)
        counts = np.ones(len(points), np.int64) if counts is None else to_numpy(counts)
        if counts.shape != (len(points),) or counts.dtype.kind not in "iu" or (counts < 1).any():
            raise InputError(f"counts must be {len(points)} positive integers, one for each point.")
        if summed and self.color != "mean":
            raise InputError("sums of colours do not give a first colour. Use color='mean'.")
        colors = _checked_colors(colors, counts if summed else np.ones_like(counts))
        if self._parts and colors.shape[1] != self._parts[0].colors.shape[1]:
            raise InputError("some frames have colours and some do not. Give them for all or none.")

        finite = np.isfinite(points).all(axis=1)
        cells = np.floor(points[finite].astype(np.float64) / self.voxel)
        if abs(cells).max(initial=0) > _FARTHEST_CELL:
            raise InputError(
                f"a point lies {abs(points[finite]).max():.3g} from the origin, too far for "
                f"voxels of {self.voxel}. Remove it, or use larger voxels."
            )
        self.skipped += len(points) - len(cells)
        counts, colors = counts[finite].astype(np.int64), colors[finite].astype(np.float64)
        if self.color == "mean" and not summed:
            colors *= counts[:, None]
        rows = self._inserted + np.flatnonzero(finite)
        self._inserted += len(points)
        self._parts.append(self._reduce(_Voxels(cells.astype(np.int64), colors, counts, rows)))
        if not self.deferred:
            self._merged()

    def __len__(self) -> int:
        return len(self._merged().cells)

    @property
    def centers(self) -> np.ndarray:
        """The middle of each voxel."""
        return (self._merged().cells + 0.5) * self.voxel

    @property
    def colors(self) -> np.ndarray | None:
        """uint8, with means rounded to nearest and ties to even; None without colour."""
        voxels = self._merged()
        colors = voxels.colors / voxels.counts[:, None] if self.color == "mean" else voxels.colors
        return np.rint(colors).astype(np.uint8) if colors.shape[1] else None

    @property
    def counts(self) -> np.ndarray:
        """The number of points that fell in each voxel."""
        return self._merged().counts.copy()

    @property
    def firsts(self) -> np.ndarray:
        """The number of the first point in each voxel, counting all rows ever inserted."""
        return self._merged().firsts.copy()

    def to_cloud(self) -> PointCloud:
        """The centres, with the attributes `color` and `count`."""
        colors = self.colors
        attributes = {} if colors is None else {"color": colors}
        return PointCloud(self.centers, attributes=attributes | {"count": self.counts})

    def _merged(self) -> _Voxels:
        if not self._parts:
            nothing = np.empty(0, np.int64)
            return _Voxels(nothing.reshape(0, 3), np.empty((0, 0)), nothing, nothing)
        if len(self._parts) > 1:
            fields = zip(*(vars(part).values() for part in self._parts), strict=True)
            self._parts = [self._reduce(_Voxels(*map(np.concatenate, fields)))]
        return self._parts[0]

    def _reduce(self, rows: _Voxels) -> _Voxels:
        """Merge the rows that fall in the same cell."""
        if not len(rows.cells):
            return rows
        order = _stable_order(rows.cells)
        cells, colors = rows.cells[order], rows.colors[order]
        starts = np.flatnonzero(np.r_[True, (cells[1:] != cells[:-1]).any(axis=1)])
        colors = np.add.reduceat(colors, starts) if self.color == "mean" else colors[starts]
        counts = np.add.reduceat(rows.counts[order], starts)
        return _Voxels(cells[starts], colors, counts, rows.firsts[order[starts]])


def _stable_order(cells: np.ndarray) -> np.ndarray:
    # One key sorts far faster than three, above all when it is made of runs that are sorted.
    local = (cells - cells.min(axis=0)).T
    spans = (local.max(axis=1) + 1).tolist()
    if math.prod(spans) >= 2**63:
        return np.lexsort(local[::-1])
    return np.argsort((local[0] * spans[1] + local[1]) * spans[2] + local[2], kind="stable")


def _checked_colors(colors: Array, terms: np.ndarray) -> np.ndarray:
    """`colors` as N × 3, checked to be in range. Each row is the sum of `terms` colours."""
    count = len(terms)
    if colors is None:
        return np.empty((count, 0))
    colors = to_numpy(colors)
    if colors.shape[-1:] != (3,) or colors.size != 3 * count:
        raise InputError(f"colors has shape {colors.shape}, but needs ({count}, 3).")
    colors = colors.reshape(count, 3)
    if not ((colors >= 0) & (colors <= 255 * terms[:, None].astype(np.int64))).all():
        raise InputError("colors must be from 0 to 255. Scale them first.")
    return colors
