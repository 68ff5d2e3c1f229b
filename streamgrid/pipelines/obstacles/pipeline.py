"""The graph of `obstacles`, and its settings."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

import streamgrid as sg
from streamgrid.host import Arrays, Frames, Lidar, Settings, bounding_box, whole
from streamgrid.pipelines.denoise.exact import Sensor, stays
from streamgrid.pipelines.denoise.pipeline import Denoise
from streamgrid.pipelines.ground.exact import ground_flags
from streamgrid.pipelines.ground.pipeline import Ground
from streamgrid.pipelines.ground.rule import is_ground, sector_pixels
from streamgrid.pipelines.ground.scoring import mounting_scores, sectors_of
from streamgrid.pipelines.obstacles import cells
from streamgrid.pipelines.obstacles.boxes import Cropping
from streamgrid.pipelines.voxelize import scoring
from streamgrid.pipelines.voxelize.auto import FEW_REPEATS
from streamgrid.pipelines.voxelize.pipeline import draw_voxels, sent_cloud, sent_voxels
from streamgrid.pipelines.voxelize.sizes import Voxel, checked_voxel, common_step

POOR_AGREEMENT = 0.9
# In metres. `auto` halves a voxel until its step is nearest to this.
_STEP = 0.004
# A voxel is remembered for about this many pixels, in at most so many chunks.
_MERGED_PIXELS, _MOST_CHUNKS = 2048, 8


@dataclass(frozen=True, kw_only=True)
class Obstacles(Cropping, Denoise, Ground):
    """The voxels of what stands on the ground: crop, denoise, remove the ground and voxelize.

    It has the settings of `denoise` and `ground`. No host merges its voxels, so one that is not
    seen for `merge_window` chunks comes out again.
    """

    voxel: Voxel = 0.25
    merge_window: int = 4
    sensor: Sensor = (0, 0, 0)

    unused: ClassVar[tuple[str, ...]] = ()
    monotone: ClassVar[bool] = False

    def graph(self) -> sg.Graph:
        chosen = self.approximation
        if chosen.resolution == "auto":
            raise sg.InputError("resolution is still on auto. Call resolved(frames) first.")
        points = self.cropped(sg.source("points", chosen), chosen.bits)
        points = self.survivors(points)
        ground = is_ground(points, self, float(chosen.resolution))
        standing = points.filter(lambda _, is_low: ~is_low, ground, name="standing")
        voxels = sg.voxelize(standing, self.voxel, window=self.merge_window)
        sent = cells.packed(voxels, self.voxel, chosen) if chosen.image else voxels
        return sg.Graph(centers=sent.compact(pixels=False))

    def __post_init__(self) -> None:
        for part in (Cropping, Denoise, Ground):
            part.__post_init__(self)
        object.__setattr__(self, "voxel", checked_voxel(self.voxel))
        whole("merge_window", self.merge_window, most=_MOST_CHUNKS)

    def lidar_defaults(self, lidar: Lidar, given: Settings) -> Settings:
        """The other engines need a chunk of whole leaves, which a sector seldom is."""
        is_image = given.get("engine", "image") == "image"
        chunk = sector_pixels(lidar) if is_image else math.gcd(lidar.pixels, 512)
        merging = {"chunk": chunk, "merge_window": min(-(-_MERGED_PIXELS // chunk), _MOST_CHUNKS)}
        return {**super().lidar_defaults(lidar, given), **merging}

    def parameters(self, frame: sg.PointCloud) -> Mapping[str, ArrayLike]:
        corners = self.corners(self.usable_points(frame), self.approximation)
        return {**super().parameters(frame), **corners}

    def resolved(self, frames: Frames) -> Self:
        if self.approximation.resolution != "auto":
            return super().resolved(frames)
        stepped = replace(self.approximation, resolution=self._step(frames))
        return replace(self, approximation=stepped).resolved(frames)

    def _step(self, frames: Frames) -> float:
        """A voxel over a power of two, so that cells need no divider, and at which frames fit."""
        unit, given = common_step(self.voxel), self.approximation
        halvings = round(math.log2(unit / _STEP))
        if not given.image:
            extent = max(np.ptp(bounding_box(self.usable_points(f)), axis=0).max() for f in frames)
            finest = (extent + 2 * np.max(self.voxel)) / 2**given.bits
            if unit < finest:
                raise sg.InputError(
                    f"a frame spans {extent:.6g}, too much for voxel={self.voxel} in {given.bits} "
                    "bits. Use larger voxels or more bits, or skip far points with max_range=R."
                )
            halvings = min(halvings, math.floor(math.log2(unit / finest)))
        return math.ldexp(unit, -max(halvings, 0))

    def named(self, outputs: Arrays) -> Arrays:
        if not self.approximation.image:
            return sent_voxels(outputs)
        centers = cells.centers_of(outputs["centers_cell"], self.voxel, self.approximation)
        return sent_voxels({**outputs, "centers": centers})

    def space(self, frames: Frames) -> Mapping[str, Sequence[int]]:
        deadlines = [65, 129, 193, 385] if self.approximation.engine == "image" else [64, 128, 256]
        return {"deadline": deadlines, "merge_window": [2, 4, 8]}

    def exact(self, frame: sg.PointCloud) -> np.ndarray:
        """The points that the same rules leave standing, in floats and with an exact search."""
        rows, sectors = sectors_of(frame, self.approximation)
        points = frame.points[rows].astype(np.float64)
        kept = self.uncropped(points)
        rule = (self.k, self.sensor, float(self.slack), float(self.near), self.farthest)
        kept[kept] = stays(points[kept], *rule)
        return points[kept][~ground_flags(points[kept], sectors[kept], self)]

    def quality(self, frames: Frames, outputs: Arrays) -> dict[str, float]:
        voxels = scoring.scores(([self.exact(frame)] for frame in frames), self.voxel, outputs)
        return voxels | mounting_scores(frames, self, self.approximation)

    def warnings(self, quality: Mapping[str, float]) -> list[str]:
        found = Ground.warnings(self, quality)
        if not quality["voxels"]:
            found.append("no voxel is left. Check crop and exclude, and try a larger slack.")
        if quality["agreement"] < POOR_AGREEMENT:
            found.append(
                f"only {quality['agreement']:.1%} of the voxels agree with the same rules on an "
                "exact search. Try a longer deadline, or a finer resolution."
            )
        if quality["emitted_per_voxel"] > FEW_REPEATS:
            found.append(
                f"the hardware gave each voxel {quality['emitted_per_voxel']:.2f} times. Try a "
                "larger merge_window or chunk, or smaller voxels."
            )
        return found

    def draw(self, frames: Frames, outputs: Arrays, folder: Path) -> None:
        draw_voxels(outputs, self.voxel, folder / "obstacles.png")

    def cloud(self, frames: Frames, outputs: Arrays) -> sg.PointCloud:
        return sent_cloud(outputs)
