"""The `voxelize` pipeline."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np

from streamgrid import Approximation, Graph, Pipeline, PointCloud, fixed, source, voxelize
from streamgrid.checks import positive, whole
from streamgrid.cloud.approximation import AUTO, window_of
from streamgrid.cloud.files import joined
from streamgrid.cloud.files.options import MAX_POINTS
from streamgrid.cloud.fixed_point import bounding_box
from streamgrid.cloud.splits import slots_of, split_named
from streamgrid.cloud.voxel_map import VoxelMap
from streamgrid.dataflow.operators.sort import ways_of
from streamgrid.dataflow.operators.voxelize import MAX_CELL_BITS
from streamgrid.errors import InputError
from streamgrid.host.pipeline import Frames
from streamgrid.sim.backend import Arrays, Backend, Lazy

POINTS_IN_AUTO_VOXEL = 3
# Up to this many tokens for each voxel, the host has next to nothing left to merge.
FEW_REPEATS = 1.05
MANY_REPEATS = 2.0
# Modelled: a cell, a colour, a count and a row, through the four passes of a radix sort.
_MERGE_BYTES = 20 * 4 * 2


@dataclass(frozen=True, kw_only=True)
class Voxelize(Pipeline):
    """One point for each occupied voxel, with its first or its mean colour.

    The hardware merges a voxel's points while they recur within the window, and the host merges
    what is left. The first point is the first in the input, whatever the split. `bits` number the
    voxels along an axis.
    """

    approximation: Approximation = Approximation(chunk=1024, window=2)
    voxel: float | str = AUTO
    color: str | None = AUTO
    bits: int | str = AUTO

    unused: ClassVar[tuple[str, ...]] = (
        *("deadline", "engine", "leaf", "group", "banks", "elision", "resolution"),
    )
    normalizable: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.voxel != AUTO:
            positive("voxel", self.voxel)
        if self.bits != AUTO:
            whole("bits", self.bits, 2, MAX_CELL_BITS)
        if self.color not in (AUTO, "first", "mean", None):
            raise InputError(f"color={self.color} is impossible. Use first, mean or none.")

    def graph(self) -> Graph:
        if AUTO in (self.voxel, self.color, self.bits):
            raise InputError("settings are still on auto. Call resolved(frames) first.")
        attributes = {"row": fixed(MAX_POINTS.bit_length())}
        if self.color:
            attributes["color"] = fixed(8, count=3)
        points = source(
            "points",
            self.approximation,
            attributes=attributes,
            resolution=self.voxel,
            bits=self.bits,
        )
        # Sums, unlike rounded means, can be merged further without any error.
        keep = "sum" if self.color == "mean" else "first"
        # A number of chunks follows the stream, even where the split has windows of its own.
        window = self.approximation.window if isinstance(self.approximation.window, int) else None
        voxels = voxelize(points, float(self.voxel), keep=keep, first_by="row", window=window)
        return Graph(centers=voxels)

    def host(self, backend: Backend, frames: Frames, *graphs: Graph) -> Arrays:
        emitted = self._emitted(backend, frames, graphs[0])
        parts = [self._merged(backend, [frame], deferred=False) for frame in emitted]
        outputs = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return outputs | {"offsets": np.cumsum([0, *(len(part["rows"]) for part in parts)])}

    def _emitted(self, backend: Backend, frames: Frames, graph: Graph) -> Iterator[Arrays]:
        """Each frame's voxels as the hardware gave them, sorted by their first packed row."""

        def numbered(frame: PointCloud) -> PointCloud:
            rows = {"row": np.arange(len(frame.points))}
            return PointCloud(frame.points, attributes=frame.attributes | rows)

        first_row = 0
        for arrays in backend.stream(graph, Lazy(frames, numbered)):
            arrays["centers_row"] += first_row
            first_row += arrays.points["points"]
            order = np.argsort(arrays["centers_row"])
            yield {name: each[order] for name, each in arrays.items()}

    def _merged(self, backend: Backend, emitted: Iterable[Arrays], deferred: bool) -> Arrays:
        """Every voxel once."""
        color: Literal["first", "mean"] = "mean" if self.color == "mean" else "first"
        voxels, rows = VoxelMap(float(self.voxel), color, deferred), []
        for part in emitted:
            held = 0 if deferred else len(voxels)
            backend.host_steps.add("merge voxels", (held + len(part["centers"])) * _MERGE_BYTES)
            colors, counts = part.get("centers_color"), part["centers_count"]
            voxels.insert(part["centers"], colors, counts, summed=color == "mean")
            rows.append(part["centers_row"])
        colors = voxels.colors
        return {
            "centers": voxels.centers,
            **({} if colors is None else {"colors": colors}),
            "counts": voxels.counts,
            "rows": np.concatenate(rows)[voxels.firsts],
            "emitted": np.array([len(each) for each in rows]),
        }

    def resolved(self, frames: Frames) -> Self:
        largest, boxes, colored = np.empty((0, 3)), [], []
        for frame in frames:
            points = self._usable(frame)
            boxes.append(bounding_box(points))
            colored.append("color" in frame and frame["color"].shape[1:] == (3,))
            largest = max(largest, points, key=len)
        voxel = _auto_voxel(largest, boxes) if self.voxel == AUTO else float(self.voxel)
        color = ("first" if all(colored) else None) if self.color == AUTO else self.color
        if color and not all(colored):
            raise InputError(
                f"color={color} needs colours, and frame {colored.index(False)} has none. "
                "Use --set color=none."
            )
        chosen = replace(self.approximation, resolution=voxel)
        if chosen.split == AUTO:
            chosen = replace(chosen, split=_best_split(largest, voxel, chosen))
        bits = self._bits(boxes, voxel)
        return replace(
            self, approximation=chosen.resolved(frames), voxel=voxel, color=color, bits=bits
        )

    def _bits(self, boxes: list[np.ndarray], voxel: float) -> int:
        """With a bit to spare, so that the design also takes somewhat larger frames."""
        reach, extent = np.abs(boxes).max(), np.ptp(boxes, axis=1).max()
        if reach >= voxel * 2**50:
            raise InputError(
                f"voxel={voxel:g} is finer than float64 can hold at coordinate {reach:g}. Use "
                "larger voxels, or skip far points with --set max_range=R."
            )
        needed = int(np.ptp(np.floor(np.divide(boxes, voxel)), axis=1).max()).bit_length()
        bits = min(max(needed + 1, 8), MAX_CELL_BITS) if self.bits == AUTO else int(self.bits)
        if needed > bits:
            more = f"--set bits={needed} or " if needed <= MAX_CELL_BITS else ""
            raise InputError(
                f"a frame spans {extent:.6g}, but {bits} bits of voxels of {voxel:g} cover "
                f"{voxel * 2**bits:.6g}. Use {more}larger voxels, or skip far points with "
                "--set max_range=R."
            )
        return bits

    def space(self, frames: Frames) -> dict[str, list[Any]]:
        return {
            "split": ["serial", "azimuth", "axis", "morton"],
            "chunk": [2**n for n in range(6, 13)],
            "window": [1, 2, 3],
        }

    def quality(self, frames: Frames, outputs: Arrays) -> dict[str, float]:
        """`agreement` is the share of voxels that both this and a plain floor give."""
        shared = either = 0
        found = np.split(outputs["centers"], outputs["offsets"][1:-1])
        for exact, centers in zip(self._exact_maps(frames), found, strict=True):
            wanted = len(exact)
            exact.insert(centers)
            shared, either = shared + wanted + len(centers) - len(exact), either + len(exact)
        voxels, emitted = len(outputs["centers"]), int(outputs["emitted"].sum())
        return {
            "agreement": shared / either if either else 1.0,
            "voxels": voxels,
            "emitted": emitted,
            "emitted_per_voxel": emitted / voxels if voxels else 1.0,
        }

    def _exact_maps(self, frames: Frames) -> Iterator[VoxelMap]:
        for frame in frames:
            exact = VoxelMap(float(self.voxel))
            exact.insert(self._usable(frame))
            yield exact

    def warnings(self, quality: Mapping[str, float]) -> list[str]:
        if quality["emitted_per_voxel"] <= MANY_REPEATS:
            return []
        return [
            f"the hardware gave each voxel {quality['emitted_per_voxel']:.1f} times, and the host "
            f"merged them. Try a larger chunk or window, or another split than "
            f"{self.approximation.split}."
        ]

    def draw(self, frames: Frames, outputs: Arrays, folder: Path) -> None:
        from streamgrid.report.pictures import draw_cloud

        count = outputs["offsets"][1]
        colors = outputs["colors"][:count] if "colors" in outputs else None
        title = f"{count:,} voxels of {self.voxel:g}"
        draw_cloud(
            outputs["centers"][:count], title, folder / "voxels.png", colors, float(self.voxel)
        )

    def cloud(self, frames: Frames, outputs: Arrays) -> PointCloud:
        """The centres, with their colours and counts, and all else from their first points."""
        given = joined(frames)
        attributes = {name: values[outputs["rows"]] for name, values in given.attributes.items()}
        attributes["count"] = outputs["counts"]
        if "colors" in outputs:
            attributes["color"] = outputs["colors"]
        return PointCloud(outputs["centers"], outputs["offsets"], attributes)

    def _usable(self, frame: PointCloud) -> np.ndarray:
        return frame.points[self.approximation.usable(frame.points)].astype(np.float64)


def _cell_numbers(points: np.ndarray, voxel: float) -> np.ndarray:
    """A number for each point's voxel. A rare collision only sways the choice of a setting."""
    cells = np.floor((points / voxel).clip(-(2.0**62), 2.0**62)).astype(np.int64)
    return cells @ np.array([1, 2**21, 2**42])


def _auto_voxel(points: np.ndarray, boxes: list[np.ndarray]) -> float:
    """The finest round size at which a voxel holds a few distinct points, on average."""
    extent = float(np.ptp(boxes, axis=1).max())
    if extent == 0:
        return 1.0
    if not 1e-100 < extent < 1e100:
        raise InputError(
            f"a frame spans {extent:g}, which no real cloud does. Check the file's format, or "
            "skip far points with --set max_range=R."
        )
    finest = max(extent / 2 ** (MAX_CELL_BITS - 1), float(np.abs(boxes).max()) / 2**48)
    exponents = range(
        math.floor(math.log10(finest)), math.ceil(math.log10(max(extent, finest))) + 1
    )
    sizes = [float(f"{digit}e{e}") for e, digit in itertools.product(exponents, (1, 2, 5))]
    sizes = [size for size in sizes if size >= finest]

    def occupied(voxel: float) -> int:
        return len(np.unique(_cell_numbers(points, voxel)))

    # Eight voxels meet at the origin, so no size need give fewer.
    most = max(occupied(sizes[0]) / POINTS_IN_AUTO_VOXEL, 8)
    candidates = [size for size in sizes if size >= extent / 10] if most == 8 else sizes
    place = bisect.bisect_left(candidates[:-1], True, key=lambda size: occupied(size) <= most)
    return candidates[place]


def _best_split(points: np.ndarray, voxel: float, approximation: Approximation) -> str:
    """The input's own order if it keeps voxels together, or else the split that does so best."""
    cells, chunk = _cell_numbers(points, voxel), approximation.chunk
    ways = ways_of(window_of(approximation))

    def emitted(split: str) -> int:
        streamed = cells[slots_of(split_named(split), points, chunk)]
        order = np.argsort(streamed, kind="stable")
        opens = (np.diff(streamed[order]) != 0) | (np.diff(order // chunk) >= ways)
        return 1 + int(opens.sum())

    if len(points) == 0 or emitted("serial") <= FEW_REPEATS * len(np.unique(cells)):
        return "serial"
    return min(("serial", "azimuth", "axis"), key=emitted)
