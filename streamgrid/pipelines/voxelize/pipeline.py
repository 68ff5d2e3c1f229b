"""The graph of `voxelize`, and its settings."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Literal, Self

import numpy as np

import streamgrid as sg
from streamgrid.host import (
    Arrays,
    Frames,
    Lidar,
    Settings,
    bounding_box,
    draw_cloud,
    joined,
    whole,
)
from streamgrid.pipelines.voxelize import auto, merging, scoring
from streamgrid.pipelines.voxelize.sizes import Voxel, checked_voxel, common_step

# Enough to number the points of the largest frame that can be read.
ROW_BITS = 28


@dataclass(frozen=True, kw_only=True)
class Voxelize(sg.Pipeline):
    """One point for each occupied voxel, with its first or its mean colour.

    The hardware merges a voxel's points while they recur within the window, and the host merges
    what is left. The first point is the first in the input, whatever the split. `bits` number the
    voxels along an axis. From packets there is no host, and a voxel may come more than once.
    """

    approximation: sg.Approximation = sg.Approximation(chunk=1024, window=2)
    voxel: Voxel | Literal["auto"] = "auto"
    color: str | None = "auto"
    bits: int | Literal["auto"] = "auto"

    unused: ClassVar[tuple[str, ...]] = (
        *("deadline", "engine", "leaf", "group", "banks", "elision", "resolution"),
    )
    normalizable: ClassVar[bool] = True
    takes_packets: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.voxel != "auto":
            object.__setattr__(self, "voxel", checked_voxel(self.voxel))
        if self.bits != "auto":
            whole("bits", self.bits, 2, auto.MOST_BITS)
        if self.color not in ("auto", "first", "mean", None):
            raise sg.InputError(f"color={self.color} is impossible. Use first, mean or none.")

    @property
    def size(self) -> Voxel:
        """`voxel`, once no setting is left on `auto`."""
        if self.voxel == "auto" or "auto" in (self.color, self.bits):
            raise sg.InputError("settings are still on auto. Call resolved(frames) first.")
        return self.voxel

    def graph(self) -> sg.Graph:
        step = common_step(self.size)
        if self.approximation.image:
            points = sg.source("points", self.approximation, resolution=step, bits=self.bits)
            return sg.Graph(centers=sg.voxelize(points, self.size).compact(pixels=False))
        attributes = {"row": sg.fixed(ROW_BITS)}
        if self.color:
            attributes["color"] = sg.fixed(8, count=3)
        points = sg.source(
            "points", self.approximation, attributes=attributes, resolution=step, bits=self.bits
        )
        # Sums, unlike rounded means, can be merged further without any error.
        keep = "sum" if self.color == "mean" else "first"
        # A number of chunks follows the stream, even where the split has windows of its own.
        window = self.approximation.window if isinstance(self.approximation.window, int) else None
        voxels = sg.voxelize(points, self.size, keep=keep, first_by="row", window=window)
        return sg.Graph(centers=voxels)

    def host(self, backend: sg.Backend, frames: Frames, *graphs: sg.Graph) -> Arrays:
        if self.approximation.image:
            return super().host(backend, frames, *graphs)
        emitted = merging.emitted(backend, graphs[0], frames)
        parts = [merging.merged(backend, [each], self.size, self.color) for each in emitted]
        outputs = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return outputs | {"offsets": np.cumsum([0, *(len(part["rows"]) for part in parts)])}

    def named(self, outputs: Arrays) -> Arrays:
        return sent_voxels(outputs)

    def lidar_defaults(self, lidar: Lidar, given: Settings) -> Settings:
        """A pixel takes four cycles anyway, in which four chunks can be walked."""
        return {"chunk": max(n for n in range(1, 513) if lidar.pixels % n == 0), "window": 4}

    def resolved(self, frames: Frames) -> Self:
        largest, boxes, colored = np.empty((0, 3)), [], []
        for frame in frames:
            points = self.usable_points(frame)
            boxes.append(bounding_box(points))
            colored.append("color" in frame and frame["color"].shape[1:] == (3,))
            largest = max(largest, points, key=len)
        voxel = auto.voxel_size(largest, boxes) if self.voxel == "auto" else self.voxel
        color = ("first" if all(colored) else None) if self.color == "auto" else self.color
        if color and not all(colored):
            raise sg.InputError(
                f"color={color} needs colours, and frame {colored.index(False)} has none. "
                "Use --set color=none."
            )
        chosen = replace(self.approximation, resolution=common_step(voxel))
        if chosen.image:
            # The sensor's longest range decides the bits, since no host looks at a frame.
            chosen = replace(chosen, bits=2 if self.bits == "auto" else self.bits).resolved(frames)
            return replace(self, approximation=chosen, voxel=voxel, color=color, bits=chosen.bits)
        if chosen.split == "auto":
            chosen = replace(chosen, split=auto.best_split(largest, voxel, chosen))
        bits = auto.bits_for(boxes, voxel, self.bits)
        return replace(
            self, approximation=chosen.resolved(frames), voxel=voxel, color=color, bits=bits
        )

    def space(self, frames: Frames) -> Mapping[str, Sequence[int | str]]:
        return {
            "split": ["serial"]
            if self.approximation.image
            else ["serial", "azimuth", "axis", "morton"],
            "chunk": [2**n for n in range(6, 13)],
            "window": [1, 2, 3],
        }

    def quality(self, frames: Frames, outputs: Arrays) -> dict[str, float]:
        maps = ([self.usable_points(frame)] for frame in frames)
        return scoring.scores(maps, self.size, outputs)

    def warnings(self, quality: Mapping[str, float]) -> list[str]:
        return scoring.warnings(quality, self.approximation)

    def draw(self, frames: Frames, outputs: Arrays, folder: Path) -> None:
        draw_voxels(outputs, self.size, folder / "voxels.png")

    def cloud(self, frames: Frames, outputs: Arrays) -> sg.PointCloud:
        """The centres, with their colours and counts, and all else from their first points."""
        if "rows" not in outputs:
            return sent_cloud(outputs)
        given = joined(frames)
        attributes = {name: values[outputs["rows"]] for name, values in given.attributes.items()}
        attributes["count"] = outputs["counts"]
        if "colors" in outputs:
            attributes["color"] = outputs["colors"]
        return sg.PointCloud(outputs["centers"], outputs["offsets"], attributes)


def sent_voxels(outputs: Arrays) -> Arrays:
    """The arrays of a design whose voxels no host merges."""
    offsets = outputs["centers_offsets"]
    sent = {"centers": outputs["centers"], "counts": outputs["centers_count"]}
    return sent | {"emitted": np.diff(offsets), "offsets": offsets}


def sent_cloud(outputs: Arrays) -> sg.PointCloud:
    return sg.PointCloud(outputs["centers"], outputs["offsets"], {"count": outputs["counts"]})


def draw_voxels(outputs: Arrays, voxel: Voxel, path: Path) -> None:
    """Those of the first frame."""
    count, sizes = outputs["offsets"][1], np.ravel(voxel)
    colors = outputs["colors"][:count] if "colors" in outputs else None
    title = f"{count:,} voxels of {' × '.join(f'{size:g}' for size in sizes)}"
    draw_cloud(outputs["centers"][:count], title, path, colors, sizes.min())
