"""The graph of `ground`, and its settings."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Self

import streamgrid as sg
from streamgrid.host import Arrays, Frames, Lidar, Settings, draw_cloud
from streamgrid.pipelines.ground import scoring
from streamgrid.pipelines.ground.rule import REACH, GroundRule, is_ground, sector_pixels

# In metres, the finest step that `auto` takes. Heights are kept to about this anyway.
_FINEST_STEP = 0.004


@dataclass(frozen=True, kw_only=True)
class Ground(GroundRule, sg.Pipeline):
    """Flag the points of a LiDAR scan that lie on the ground.

    Each chunk is a sector. The lowest point of each of its rings becomes the ground's level if it
    can be reached from the level before, and the points just above that level are ground.
    """

    unused: ClassVar[tuple[str, ...]] = (
        *("grid", "window", "deadline", "engine", "leaf", "group", "banks", "elision"),
    )
    normalizable: ClassVar[bool] = False

    def graph(self) -> sg.Graph:
        if self.approximation.resolution == "auto":
            raise sg.InputError("resolution is still on auto. Call resolved(frames) first.")
        points = sg.source("points", self.approximation)
        return sg.Graph(ground=is_ground(points, self, float(self.approximation.resolution)))

    def lidar_defaults(self, lidar: Lidar, given: Settings) -> Settings:
        return {"chunk": sector_pixels(lidar)} if given.get("packets", True) else {}

    def resolved(self, frames: Frames) -> Self:
        given = self.approximation
        if given.image:
            return super().resolved(frames)
        points = self.usable_points(frames[0])
        if len(points) and abs(points).max(axis=1).min() > REACH:
            raise sg.InputError(
                f"no point lies within {REACH} m of (0, 0, 0), where the sensor must be. Give a "
                "scan in metres and in the sensor's own axes, not in a map's."
            )
        split = self._split(frames[0]) if given.split == "auto" else given.split
        chosen = replace(given, split=split).resolved(frames)
        if given.resolution == "auto":
            chosen = replace(chosen, resolution=max(float(chosen.resolution), _FINEST_STEP))
        return replace(self, approximation=chosen)

    def _split(self, frame: sg.PointCloud) -> str:
        """The input's own order, if its chunks are nearly as narrow as a sort would make them."""

        def width(split: str) -> float:
            rows, sectors = scoring.sectors_of(frame, replace(self.approximation, split=split))
            return scoring.sector_width(frame.points[rows].astype(float), sectors)

        return "serial" if width("serial") <= 2 * width("azimuth") else "azimuth"

    def space(self, frames: Frames) -> Mapping[str, Sequence[float]]:
        chunk = self.approximation.chunk
        return {
            "chunk": [chunk] if self.approximation.image else [256, 512, 1024],
            "slope": [0.2, 0.3, 0.4, 0.6],
            "thickness": [0.14, 0.18, 0.22, 0.26, 0.3],
        }

    def quality(self, frames: Frames, outputs: Arrays) -> dict[str, float]:
        flagged = ((frame, flags) for frame, _, flags in self.per_frame(frames, outputs["ground"]))
        mounting = scoring.mounting_scores(frames, self, self.approximation)
        return scoring.scores(flagged, self, self.approximation) | mounting

    def warnings(self, quality: Mapping[str, float]) -> list[str]:
        return scoring.warnings(quality, self)

    def draw(self, frames: Frames, outputs: Arrays, folder: Path) -> None:
        usable = self.approximation.usable(frames[0].points)
        flags = outputs["ground"][: len(usable)][usable]
        title = f"ground (1): {flags.sum():,} of {len(flags):,} points"
        draw_cloud(frames[0].points[usable], title, folder / "ground.png", flags)
