"""Odometry's settings, its two graphs, and what it reports."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import ClassVar, Self

import numpy as np

from streamgrid import Approximation, Graph, InputError, Pipeline, PointCloud
from streamgrid.checks import whole
from streamgrid.cloud.approximation import AUTO, split_of
from streamgrid.cloud.fixed_point import bounding_box, finest_resolution
from streamgrid.cloud.grids import Grid
from streamgrid.cloud.scenes import street_scan
from streamgrid.dataflow.schedule.plan import Plan, schedule
from streamgrid.host.pipeline import Frames
from streamgrid.pipelines.odometry import trajectory
from streamgrid.pipelines.odometry.features import extract, features_graph
from streamgrid.pipelines.odometry.matching import THICKNESS, matching_graph
from streamgrid.pipelines.odometry.rings import rings_of
from streamgrid.pipelines.odometry.tracking import Status, Tracker
from streamgrid.sim.backend import Arrays, Backend

# A step agrees with exact search if it is this close.
CLOSE_METRES, CLOSE_DEGREES = 0.005, 0.01
_SCORED_SCANS = 16
_SPACINGS = (2, 4, 8, 16, 32, 64)
_REFERENCES_A_RING = 128
_FLAGS = {
    Status.TOO_FEW_FEATURES: "too few features to match",
    Status.DEGENERATE: "a degenerate scene, such as one plane or a tunnel",
    Status.NO_MATCH: "no pose fits; the scans are too far apart, or need more iterations",
}


@dataclass(frozen=True, kw_only=True)
class Odometry(Pipeline):
    """The pose of each LiDAR scan, by LOAM-style matching with the one before."""

    # The deadline covers the window, so no chunk is sorted: the sorts would double the memory.
    approximation: Approximation = Approximation(
        split="azimuth", chunk=128, deadline=384, min_range=1.0
    )
    k: int = 5
    spacing: int | str = AUTO
    iterations: int = 30
    units: int | None = None

    unused: ClassVar[tuple[str, ...]] = ("chunks", "grid")
    least_frames: ClassVar[int] = 2

    def __post_init__(self) -> None:
        whole("k", self.k, 3, 32)
        whole("iterations", self.iterations, most=1000)
        if self.spacing != AUTO and whole("spacing", self.spacing) not in _SPACINGS:
            raise InputError(f"spacing={self.spacing} is impossible. Use a power of two, 2 to 64.")
        split = split_of(self.approximation)
        places_queries = split.sorts_on_host and not isinstance(split, Grid)
        if self.approximation.split != AUTO and not places_queries:
            raise InputError(
                f"split={self.approximation.split} cannot place a query among another scan's "
                "points. Use azimuth, axis or morton."
            )

    def resolved(self, frames: Frames) -> Self:
        chosen, boxes, ring = self.approximation, [np.zeros((2, 3))], 0.0
        for frame in frames:
            usable = chosen.usable(frame.points)
            boxes.append(bounding_box(frame.points[usable]))
            # One full scan tells how long the sensor's rings are.
            if self.spacing == AUTO and ring < _REFERENCES_A_RING:
                ring = max(ring, rings_of(frame, usable).length)
        if chosen.resolution == AUTO:
            # Two scans share an origin when they are matched, so the step must cover them all.
            step = finest_resolution(bounding_box(np.concatenate(boxes)), chosen.bits)
            chosen = replace(chosen, resolution=max(step, 0.001))
        if float(chosen.resolution) > THICKNESS / 2:
            raise InputError(
                f"resolution={chosen.resolution:g} is too coarse to match scans. Odometry takes "
                "scans in metres from the sensor; skip far points with --set max_range=R."
            )
        spacing = min(_SPACINGS, key=lambda n: abs(math.log((ring + 1) / n / _REFERENCES_A_RING)))
        return replace(
            self,
            approximation=replace(chosen, split="azimuth") if chosen.split == AUTO else chosen,
            spacing=spacing if self.spacing == AUTO else self.spacing,
        )

    def plan(self, backend: Backend, frames: Frames) -> list[Plan]:
        return [backend.plan(graph) for graph in self._graphs()]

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
        return exact.host(Backend(planner=partial(schedule, seconds=0)), frames, *exact._graphs())

    def quality(self, frames: Frames, outputs: Arrays) -> dict[str, float]:
        scored = [frames[i] for i in range(min(len(frames), _SCORED_SCANS))]
        metres, degrees = trajectory.step_differences(
            outputs["poses"][: len(scored)], self.exact(scored)["poses"]
        )
        close, status = (metres <= CLOSE_METRES) & (degrees <= CLOSE_DEGREES), outputs["status"]
        return {
            "agreement": close.mean() if len(close) else 1.0,
            "worst_step_metres": metres.max(initial=0),
            "worst_step_degrees": degrees.max(initial=0),
            "tracked_scans": np.sum(status == Status.TRACKED),
            **{flag.name.lower(): np.sum(status == flag) for flag in _FLAGS},
        }

    def warnings(self, quality: Mapping[str, float]) -> list[str]:
        scans = sum(quality[flag.name.lower()] for flag in _FLAGS) + quality["tracked_scans"]
        found = [
            f"{quality[flag.name.lower()]:.0f} of {scans:.0f} scans flagged: {cause}. Their poses "
            f"are only predicted; they have status {flag.value} in outputs.npz."
            for flag, cause in _FLAGS.items()
            if quality[flag.name.lower()]
        ]
        if scans < 2:
            found.append("one scan has no motion to find. Give two or more, or their folder.")
        if quality["agreement"] < 1:
            found.append(
                f"a step is up to {1000 * quality['worst_step_metres']:.1f} mm and "
                f"{quality['worst_step_degrees']:.3f} degrees from that of exact search. Try a "
                "larger chunk, with deadline=none."
            )
        return found

    def scene(self, seed: int) -> Frames:
        return [street_scan(seed, advance=metres) for metres in (0.0, 0.8, 1.7)]

    def draw(self, frames: Frames, outputs: Arrays, folder: Path) -> None:
        poses, first = outputs["poses"], frames[0].points
        trajectory.write_kitti(poses, folder / "poses.txt")
        scan = first[self.approximation.usable(first)]
        trajectory.draw_path(poses, outputs["status"] != Status.TRACKED, scan, folder / "path.png")

    def cloud(self, frames: Frames, outputs: Arrays) -> PointCloud:
        """The tracked scans, in the first one's frame."""
        from streamgrid.geometry import transform

        placed = [
            transform(frame.select(self.approximation.usable(frame.points) & (status == 0)), pose)
            for frame, pose, status in zip(frames, outputs["poses"], outputs["status"], strict=True)
        ]
        return PointCloud.concatenate(placed)

    def _graphs(self) -> tuple[Graph, Graph]:
        return (
            features_graph(self.approximation, int(self.spacing)),
            matching_graph(self.approximation, self.k, self.units),
        )
