"""Odometry's settings, its two designs, and what it reports."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np

from streamgrid import Approximation, Backend, Graph, InputError, Pipeline, PointCloud
from streamgrid.geometry import transform
from streamgrid.host import (
    Arrays,
    Frames,
    Lazy,
    Settings,
    positive,
    quick_backend,
    split_of,
    street_recording,
    street_scan,
    whole,
)
from streamgrid.pipelines.odometry import auto, scoring, trajectory
from streamgrid.pipelines.odometry.features import extract, features_graph
from streamgrid.pipelines.odometry.matching import matching_graph
from streamgrid.pipelines.odometry.resident import auto as resident_auto
from streamgrid.pipelines.odometry.resident.matching import Matching
from streamgrid.pipelines.odometry.resident.scans import thinned, thinning_graph
from streamgrid.pipelines.odometry.resident.tracking import MapTracker
from streamgrid.pipelines.odometry.tracking import Estimate, Status, Tracker

_SCORED_SCANS = 16
_NEIGHBORS = {"resident": 6, "streamed": 5}
_MOST_UNITS = 16
# The settings that only one design has.
_OWN_SETTINGS = {
    "resident": ("deskew", "cell", "capacity"),
    "streamed": (
        *("spacing", "split", "chunk", "window", "deadline"),
        *("engine", "leaf", "group", "banks", "elision"),
    ),
}


@dataclass(frozen=True, kw_only=True)
class Odometry(Pipeline):
    """The pose of each LiDAR scan, by matching it with a map on the chip."""

    # The deadline covers the window, so no chunk is sorted: the sorts would double the memory.
    approximation: Approximation = Approximation(
        split="azimuth", chunk=128, deadline=384, min_range=1.0
    )
    references: Literal["resident", "streamed"] = "resident"
    deskew: bool = False
    cell: float | Literal["auto"] = "auto"
    capacity: int = 16384
    k: int | Literal["auto"] = "auto"
    spacing: int | Literal["auto"] = "auto"
    iterations: int = 30
    units: int | None = None

    unused: ClassVar[tuple[str, ...]] = ("chunks", "grid")
    least_frames: ClassVar[int] = 2
    older_settings: ClassVar[Settings] = {"references": "streamed"}
    takes_packets: ClassVar[bool] = True

    def graphs(self) -> dict[str, Graph]:
        if self.references == "streamed":
            return {
                "features": features_graph(self.approximation, int(self.spacing)),
                "matching": matching_graph(self.approximation, int(self.k), self.units),
            }
        thinning, scan = thinning_graph(
            self.approximation, float(self.cell), self.capacity, self.deskew
        )
        units = self.units and min(2 ** (int(self.units).bit_length() - 1), _MOST_UNITS)
        matching = self._matching().graph(scan, self.capacity, units)
        return {"features": thinning, "matching": matching}

    def __post_init__(self) -> None:
        if self.references not in ("resident", "streamed"):
            raise InputError(f"references={self.references} is unknown. Use resident or streamed.")
        if not isinstance(self.deskew, bool):
            raise InputError(f"deskew={self.deskew} is impossible. Use true or false.")
        if self.k != "auto":
            whole("k", self.k, 3, 32)
        if self.cell != "auto":
            positive("cell", self.cell)
        if self.units is not None:
            whole("units", self.units)
        if whole("capacity", self.capacity, 2**7, 2**18).bit_count() != 1:
            raise InputError(f"capacity={self.capacity} is impossible. Use a power of two.")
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

    def with_settings(self, settings: Settings) -> Self:
        """A setting of the streamed design alone chooses that, unless `references` is given."""
        usual = type(self)().settings()

        def changed(design: str, values: Settings) -> list[str]:
            given = (name for name in _OWN_SETTINGS[design] if name in values)
            return [name for name in given if values[name] not in (usual[name], "auto")]

        implied = "streamed" if changed("streamed", settings) else self.references
        chosen = super().with_settings({"references": implied, **settings})
        other = "streamed" if chosen.references == "resident" else "resident"
        if foreign := changed(other, settings):
            raise InputError(
                f"{foreign[0]} is a setting of references={other}, and the other settings choose "
                f"references={chosen.references}. Leave it out, or those."
            )
        if chosen.references == "resident":
            return chosen
        return replace(chosen, approximation=replace(chosen.approximation, lidar=None))

    def resolved(self, frames: Frames) -> Self:
        k = _NEIGHBORS[self.references] if self.k == "auto" else self.k
        if self.references == "streamed":
            chosen, spacing = auto.settings(frames, self.approximation, self.spacing)
            return replace(self, approximation=chosen, spacing=spacing, k=k)
        chosen, cell = resident_auto.settings(frames, self.approximation, self.cell)
        return replace(self, approximation=chosen, cell=cell, k=k)

    def host(self, backend: Backend, frames: Frames, *graphs: Graph) -> Arrays:
        track = self._streamed if self.references == "streamed" else self._resident
        found = list(track(backend, frames, *graphs))
        names = ("status", "iterations", "matches", "constraint")
        outputs = {name: np.array([getattr(each, name) for each in found]) for name in names}
        return {"poses": np.array([each.pose for each in found]), **outputs}

    def _resident(
        self, backend: Backend, frames: Frames, thinning: Graph, matching: Graph
    ) -> Iterator[Estimate]:
        tracker = MapTracker(backend, matching, self._matching(), self.iterations)
        sends_times = self.deskew and not self.approximation.image
        # No motion is known to correct the first scan by, so files give the first two twice.
        trial = [0, 1] if sends_times and len(frames) > 1 else []
        numbers = [*trial, *range(len(frames))]
        scans = thinned(backend, thinning, Lazy(numbers, frames.__getitem__), sends_times)
        for _ in trial:
            tracker.track(next(scans))
        tracker.restart()
        return map(tracker.track, scans)

    def _streamed(
        self, backend: Backend, frames: Frames, features: Graph, matching: Graph
    ) -> Iterator[Estimate]:
        scans = extract(backend, features, frames, self.approximation)
        return Tracker(backend, matching, self.approximation, self.iterations).track(scans)

    def _matching(self) -> Matching:
        step, bits = float(self.approximation.resolution), self.approximation.bits
        return Matching(step, bits, float(self.cell), int(self.k), self.deskew)

    def exact(self, frames: Frames) -> Arrays:
        """The outputs with exact search, on the kernels: if streamed, in one chunk."""
        exact = self
        if self.references == "streamed":
            most = max(len(frame.points) for frame in frames) // int(self.spacing) + 1
            chunk = math.ceil(most / 64) * 64
            whole_scan = replace(
                self.approximation, chunk=chunk, window=1, deadline=None, engine="tiles", leaf=16
            )
            exact = replace(self, approximation=whole_scan, units=None)
        # No figure of this design is reported, so its buffers need not be minimal.
        return exact.host(quick_backend(exact), frames, *exact.graphs().values())

    def quality(self, frames: Frames, outputs: Arrays) -> dict[str, float]:
        if self.references == "streamed":
            scored = [frames[i] for i in range(min(len(frames), _SCORED_SCANS))]
            return scoring.scores(outputs, self.exact(scored)["poses"])
        # The map's search is exact, so these poses are those of exact search.
        scores = scoring.scores(outputs, outputs["poses"])
        untimed = {"times_assumed": float("time" not in frames[0])} if self.deskew else {}
        return {"tracked": float(np.mean(outputs["status"] == Status.TRACKED)), **scores, **untimed}

    def space(self, frames: Frames) -> Mapping[str, Sequence[Any]]:
        if self.references == "streamed":
            return super().space(frames)
        return {"capacity": [2048, 4096, 8192, 16384, 32768]}

    def warnings(self, quality: Mapping[str, float]) -> list[str]:
        return scoring.warnings(quality)

    def scene(self, seed: int) -> Frames:
        if lidar := self.approximation.sensor:
            return street_recording(lidar, seed, turns=3, advance=0.8)[:]
        return [street_scan(seed, advance=metres) for metres in (0.0, 0.8, 1.7)]

    def draw(self, frames: Frames, outputs: Arrays, folder: Path) -> None:
        poses, first = outputs["poses"], frames[0].points
        trajectory.write_kitti(poses, folder / "poses.txt")
        trajectory.write_tum(poses, trajectory.timestamps(frames), folder / "poses_tum.txt")
        scan = first[self.approximation.usable(first)]
        trajectory.draw_path(poses, outputs["status"] != Status.TRACKED, scan, folder / "path.png")

    def cloud(self, frames: Frames, outputs: Arrays) -> PointCloud:
        """The tracked scans, in the first one's frame."""
        tracked, usable = outputs["status"] == Status.TRACKED, self.approximation.usable
        placed = [
            transform(frame.select(usable(frame.points) & is_tracked), pose)
            for frame, pose, is_tracked in zip(frames, outputs["poses"], tracked, strict=True)
        ]
        return PointCloud.concatenate(placed)
