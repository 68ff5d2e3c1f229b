"""The settings that change results, shared by hardware and training."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from numbers import Integral, Real

import numpy as np

from streamgrid.checks import positive, whole
from streamgrid.cloud.arrays import is_tracing, to_numpy
from streamgrid.cloud.fixed_point import bounding_box, finest_resolution
from streamgrid.cloud.grids import PAPER_GRID, Grid, least_cells
from streamgrid.cloud.lidar.names import lidar_named
from streamgrid.cloud.lidar.sensor import Lidar
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.cloud.splits import Serial, Split, slots_of, split_named
from streamgrid.cloud.windows import GridWindow, Window
from streamgrid.errors import InputError

AUTO = "auto"
MAX_CHUNK = 2**20
MAX_BITS = 24
MAX_DEADLINE = 2**30

# A step, in metres, that keeps a point within a centimetre of where its sensor measured it.
_LIDAR_RESOLUTION = 0.004
_AUTO_SPLITS = ("serial", "azimuth", "axis")
_PROBES = 1024
_PROBE_NEIGHBORS = 16


@dataclass(frozen=True, kw_only=True)
class Approximation:
    """How a frame is split and quantised, and where a search stops.

    split: the order of the points; `auto` takes the one whose windows hold most true neighbours.
    chunk: points in a chunk.
    chunks: chunks in every frame, or None for frames of any length.
    grid: cells along x, y and z, for the `grid` and `balanced` splits.
    window: chunks that a search sees, or (before, after).
    deadline: steps that a query may take, one point each; or a share of a full search, as 0.25 or
        "25%", which profiling turns into steps. None searches the whole window exactly.
    engine: the search engine, `tiles`, `kdtree` or `image`.
    leaf: points in a leaf of the `tiles` engine.
    group: queries that step through the `kdtree` engine's memory together.
    banks: banks of that memory, a power of two.
    elision: levels, from the leaves up, in which the loser of a bank conflict skips the subtree.
        Higher up it tries again, at the cost of a step. With None, conflicts stall the group.
    resolution: the size of a coordinate step; `auto` takes the finest that fits in `bits`.
    min_range, max_range: points outside this distance from (0, 0, 0) are skipped and counted.
    lidar: the name of the spinning sensor whose turns are the frames, if they are.
    packets: whether the design takes that sensor's packets. If not, the host decodes them.
    """

    split: str = AUTO
    chunk: int = 512
    chunks: int | None = None
    grid: tuple[int, ...] | None = None
    window: int | tuple[int, ...] = 3
    deadline: int | float | None = 256
    engine: str = "tiles"
    leaf: int = 16
    group: int = 8
    banks: int = 32
    elision: int | None = 1
    resolution: float | str = AUTO
    bits: int = 16
    min_range: float | None = None
    max_range: float | None = None
    lidar: Lidar | str | None = None
    packets: bool = True

    def __post_init__(self) -> None:
        for name in ("grid", "window"):
            if isinstance(getattr(self, name), list):
                object.__setattr__(self, name, tuple(getattr(self, name)))
        for name in ("split", "engine"):
            if not isinstance(getattr(self, name), str):
                raise InputError(f"{name}={getattr(self, name)} is impossible. Give a name.")
        whole("chunk", self.chunk, most=MAX_CHUNK)
        whole("leaf", self.leaf, most=256)
        whole("bits", self.bits, 2, MAX_BITS)
        if self.chunks is not None:
            whole("chunks", self.chunks, most=2**24 // self.chunk)
        if self.deadline is not None:
            object.__setattr__(self, "deadline", _steps_or_share(self.deadline))
        whole("group", self.group, most=64)
        if whole("banks", self.banks, most=256) & (self.banks - 1):
            raise InputError(f"banks={self.banks} is impossible. Use a power of two.")
        if self.elision is not None:
            whole("elision", self.elision, 0, 32)
        if self.resolution != AUTO:
            positive("resolution", self.resolution)
        nearest = positive("min_range", self.min_range or 0, or_zero=True)
        if self.max_range is not None and positive("max_range", self.max_range) <= nearest:
            raise InputError(f"max_range={self.max_range} must be above min_range={nearest:g}.")
        if not isinstance(self.lidar, Lidar | None):
            object.__setattr__(self, "lidar", lidar_named(str(self.lidar)))
        if not isinstance(self.packets, bool):
            raise InputError(f"packets={self.packets} is impossible. Use true or false.")
        # torch cannot trace the import of a split. Its operator checks this when it runs.
        if not is_tracing():
            window_of(self)

    @property
    def sensor(self) -> Lidar | None:
        """The sensor that `lidar` names."""
        return self.lidar if isinstance(self.lidar, Lidar) else None

    @property
    def image(self) -> Lidar | None:
        """The sensor, if its turns stream as images: every pixel, column by column."""
        return self.sensor if self.packets or self.engine == "image" else None

    def usable(self, points: np.ndarray) -> np.ndarray:
        """Which rows of N x 3 `points` stream: the finite ones within range."""
        x, y, z = points.T
        usable = np.isfinite(x) & np.isfinite(y) & np.isfinite(z)
        if self.min_range is not None or self.max_range is not None:
            ranges = np.hypot(np.hypot(x, y, dtype=np.float64), z)
            usable &= (ranges >= (self.min_range or 0)) & (ranges <= (self.max_range or np.inf))
        return usable

    def resolved(self, frames: Iterable[PointCloud]) -> Approximation:
        """With `auto` replaced by one choice for all `frames`."""
        if self.image:
            return _for_image(self, self.image)
        # A grid takes two passes. A sequence is not copied, since it may read its frames lazily.
        frames = list(frames) if isinstance(frames, Iterator) else frames
        given = (to_numpy(frame.points) for frame in frames)
        clouds = (points[self.usable(points)] for points in given)
        if self.grid is None and isinstance(split := split_of(self), Grid):
            return self._with_fitted_grid(type(split), clouds).resolved(frames)
        if AUTO not in (self.split, self.resolution):
            return self
        largest, steps = np.empty((0, 3)), []
        for points in clouds:
            if len(points) > len(largest):
                largest = points
            if self.resolution == AUTO and np.ptp(box := bounding_box(points), axis=0).any():
                steps.append(finest_resolution(box, self.bits))
        if self.resolution == AUTO and not steps:
            steps.append(finest_resolution(bounding_box(largest), self.bits))
        return replace(
            self,
            split=self._best_split(largest) if self.split == AUTO else self.split,
            resolution=max(steps) if self.resolution == AUTO else self.resolution,
        )

    def _with_fitted_grid(self, kind: type[Grid], frames: Iterable[np.ndarray]) -> Approximation:
        """A default `chunk` grows to hold the fullest cell, and a default `deadline` with its root.

        That is because the leaves of a larger chunk are thinner.
        """
        clouds = [points.astype(np.float64) for points in frames if len(points)]
        if not clouds:
            return pinned(self)
        grid = kind(least_cells(self.window), self.leaf).fitted(max(clouds, key=len), self.chunk)
        chunk, deadline = self.chunk, self.deadline
        if chunk == Approximation.chunk:
            chunk = max(chunk, *map(grid.capacity, clouds))
        if deadline is not None and deadline == Approximation.deadline:
            deadline *= math.isqrt(chunk // self.chunk)
        return replace(self, grid=grid.cells, chunks=grid.chunks, chunk=chunk, deadline=deadline)

    def _best_split(self, points: np.ndarray) -> str:
        if len(points) <= max(self.chunk, _PROBE_NEIGHBORS):
            return _AUTO_SPLITS[0]
        from scipy.spatial import cKDTree

        points = points.astype(np.float64)
        probes = np.random.default_rng(0).integers(len(points), size=_PROBES)
        tree = cKDTree(points, balanced_tree=False, compact_nodes=False)
        neighbors = tree.query(points[probes], _PROBE_NEIGHBORS)[1]
        window = window_of(self)

        def neighbors_in_window(name: str) -> int:
            chunk_of = np.empty(len(points), np.int64)
            rows = slots_of(split_named(name), points, self.chunk)
            chunk_of[rows] = np.arange(len(rows)) // self.chunk
            offsets = chunk_of[neighbors] - chunk_of[probes, None]
            return int(((offsets >= -window.before) & (offsets <= window.after)).sum())

        # A tie goes to the first, which needs no sort on the host.
        return max(_AUTO_SPLITS, key=neighbors_in_window)


def split_of(approximation: Approximation) -> Split:
    """The split that it names, which is `serial` while that is still on `auto`."""
    split = Serial() if approximation.split == AUTO else split_named(approximation.split)
    if not isinstance(split, Grid):
        return split
    if approximation.grid is None:
        cells = tuple(map(max, PAPER_GRID, least_cells(approximation.window)))
        return type(split)(cells, approximation.leaf)
    grid = type(split)(approximation.grid, approximation.leaf)
    if approximation.chunks not in (None, grid.chunks):
        raise InputError(
            f"chunks={approximation.chunks} does not match the grid's {grid.chunks} cells. "
            "Leave chunks out: the grid sets it."
        )
    return grid


def window_of(approximation: Approximation) -> Window:
    """The chunks that a search sees around its own."""
    if isinstance(split := split_of(approximation), Grid):
        return GridWindow.on(split.cells, approximation.window)
    return Window.sliding(approximation.window)


def pinned(approximation: Approximation) -> Approximation:
    """With the `grid` and `chunks` that a grid or a sensor implies, as a source takes them."""
    if lidar := approximation.image:
        return replace(_for_image(approximation, lidar), chunks=lidar.pixels // approximation.chunk)
    if isinstance(split := split_of(approximation), Grid):
        return replace(approximation, grid=split.cells, chunks=split.chunks)
    return approximation


def _for_image(given: Approximation, lidar: Lidar) -> Approximation:
    """In the sensor's own order, and with at least the bits that its longest range needs."""
    if given.split not in (AUTO, "serial"):
        raise InputError(
            f"split={given.split} is a sort on the host, and a turn of {lidar.model} streams as "
            "an image. Leave split out, or use --set packets=false --set engine=tiles."
        )
    if lidar.pixels % given.chunk:
        raise InputError(
            f"chunk={given.chunk} must divide the {lidar.pixels:,} pixels of a turn of "
            f"{lidar.model}. Use chunk={math.gcd(lidar.pixels, 512)}."
        )
    step = _LIDAR_RESOLUTION if given.resolution == AUTO else float(given.resolution)
    reach = min(lidar.longest_range, (given.max_range or math.inf) + 1)
    needed = math.ceil(math.log2(2 * reach / step) - 1e-9)
    if needed > MAX_BITS:
        raise InputError(
            f"resolution={step:g} needs {needed} bits for ranges of {reach:g}, and the limit is "
            f"{MAX_BITS}. Use a coarser one, or --set max_range=R."
        )
    return replace(given, split="serial", resolution=step, bits=max(given.bits, needed))


def _steps_or_share(deadline: object) -> int | float:
    if isinstance(deadline, Integral):
        return whole("deadline", deadline, most=MAX_DEADLINE)
    share = deadline
    if isinstance(deadline, str) and re.fullmatch(r"\d+(\.\d+)?%", deadline):
        share = float(deadline[:-1]) / 100
    if isinstance(share, Real) and 0 < float(share) < 1:
        return float(share)
    raise InputError(
        f"deadline={deadline} is impossible. Use a whole number of steps, a share of a full "
        "search below 1, such as 0.25 or 25%, or none."
    )
