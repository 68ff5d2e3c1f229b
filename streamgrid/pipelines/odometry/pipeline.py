"""Odometry's settings, its two graphs, and what it reports."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Literal, Self

import numpy as np

from streamgrid import Approximation, Backend, Graph, InputError, Pipeline, PointCloud
from streamgrid.geometry import transform
from streamgrid.host import Arrays, Frames, quick_backend, split_of, street_scan, whole
from streamgrid.pipelines.odometry import auto, scoring, trajectory
from streamgrid.pipelines.odometry.features import extract, features_graph
from streamgrid.pipelines.odometry.matching import matching_graph
from streamgrid.pipelines.odometry.tracking import Status, Tracker

_SCORED_SCANS = 16


@dataclass(frozen=True, kw_only=True)
class Odometry(Pipeline):
    """The pose of each LiDAR scan, by LOAM-style matching with the one before."""

    # The deadline covers the window, so no chunk is sorted: the sorts would double the memory.
    approximation: Approximation = Approximation(
        split="azimuth", chunk=128, deadline=384, min_range=1.0
    )
    k: int = 5
    spacing: int | Literal["auto"] = "auto"
    iterations: int = 30
    units: int | None = None

    unused: ClassVar[tuple[str, ...]] = ("chunks", "grid")
    least_frames: ClassVar[int] = 2

    def graphs(self) -> dict[str, Graph]:
        return {
            "features": features_graph(self.approximation, int(self.spacing)),
            "matching": matching_graph(self.approximation, self.k, self.units),
        }

    def __post_init__(self) -> None:
        whole("k", self.k, 3, 32)
        whole("iterations", self.iterations, most=1000)
        if self.spacing != "auto" and whole("spacing", self.spacing) not in auto.SPACINGS:
            raise InputError(f"spacing={self.spacing} is impossible. Use a power of two, 2 to 64.")
        split = self.approximation.split
        sorts = split_of(self.approximation).sorts_on_host
        if split != "auto" and (not sorts or split in ("grid", "balanced")):
            raise InputError(
                f"split={split} cannot place a query among another scan's "
                "points. Use azimuth, axis or morton."
            )

    def resolved(self, frames: Frames) -> Self:
        chosen, spacing = auto.settings(frames, self.approximation, self.spacing)
        return replace(self, approximation=chosen, spacing=spacing)

    def host(self, backend: Backend, frames: Frames, *graphs: Graph) -> Arrays:
        features, matching = graphs
        scans = extract(backend, features, frames, self.approximation)
        found = list(Tracker(backend, matching, self.approximation, self.iterations).track(scans))
        names = ("status", "iterations", "matches", "constraint")
        outputs = {name: np.array([getattr(each, name) for each in found]) for name in names}
        return {"poses": np.array([each.pose for each in found]), **outputs}

    def exact(self, frames: Frames) -> Arrays:
        """The outputs with exact search, in one chunk and with no deadline, on the kernels."""
        most = max(len(frame.points) for frame in frames) // int(self.spacing) + 1
        chunk = math.ceil(most / 64) * 64
        whole_scan = replace(
            self.approximation, chunk=chunk, window=1, deadline=None, engine="tiles", leaf=16
        )
        exact = replace(self, approximation=whole_scan, units=None)
        # No figure of this design is reported, so its buffers need not be minimal.
        return exact.host(quick_backend(exact), frames, *exact.graphs().values())

    def quality(self, frames: Frames, outputs: Arrays) -> dict[str, float]:
        scored = [frames[i] for i in range(min(len(frames), _SCORED_SCANS))]
        return scoring.scores(outputs, self.exact(scored)["poses"])

    def warnings(self, quality: Mapping[str, float]) -> list[str]:
        return scoring.warnings(quality)

    def scene(self, seed: int) -> Frames:
        return [street_scan(seed, advance=metres) for metres in (0.0, 0.8, 1.7)]

    def draw(self, frames: Frames, outputs: Arrays, folder: Path) -> None:
        poses, first = outputs["poses"], frames[0].points
        trajectory.write_kitti(poses, folder / "poses.txt")
        scan = first[self.approximation.usable(first)]
        trajectory.draw_path(poses, outputs["status"] != Status.TRACKED, scan, folder / "path.png")

    def cloud(self, frames: Frames, outputs: Arrays) -> PointCloud:
        """The tracked scans, in the first one's frame."""
        placed = [
            transform(frame.select(self.approximation.usable(frame.points) & (status == 0)), pose)
            for frame, pose, status in zip(frames, outputs["poses"], outputs["status"], strict=True)
        ]
        return PointCloud.concatenate(placed)
