"""The `splat` pipeline."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import ClassVar, Literal, Self

import numpy as np

from streamgrid import Approximation, Backend, Graph, InputError, Pipeline, PointCloud
from streamgrid.host import Arrays, Frames, joined, positive, whole
from streamgrid.pipelines.splat import cameras as optics
from streamgrid.pipelines.splat import images
from streamgrid.pipelines.splat.blending import BLACK, exact_order, render
from streamgrid.pipelines.splat.cameras import Camera
from streamgrid.pipelines.splat.cells import MOST_ON_AXIS, auto_grid
from streamgrid.pipelines.splat.gaussians import check_gaussians, knot_scene
from streamgrid.pipelines.splat.ordering import ELLIPSE_NUMBERS, SplitScene, splat_graph

MAX_PIXELS = 2**28


@dataclass(frozen=True, kw_only=True)
class Splat(Pipeline):
    """Render a Gaussian scene, with its depth sort split into cells and chunks.

    The host orders the cells of `grid` for each view. The hardware transforms and culls the
    Gaussians, and sorts them within its window. Projection and blending are declared stages: they
    are scheduled with the rest, and computed in software.
    """

    approximation: Approximation = Approximation(split="serial", chunk=512, window=4, bits=18)
    grid: tuple[int, ...] | Literal["auto"] = "auto"
    sort: bool = True
    blend_cycles: int = 4
    cameras: str | None = None
    orbit: int = 1
    eye: tuple[float, ...] | None = None
    target: tuple[float, ...] | None = None
    up: tuple[float, ...] = optics.UP
    fov: float = 50.0
    near: float | None = None
    width: int | None = None
    height: int | None = None
    background: tuple[float, ...] = BLACK

    unused: ClassVar[tuple[str, ...]] = (
        *("split", "chunks", "deadline", "engine", "leaf", "group", "banks", "elision"),
    )

    def graph(self) -> Graph:
        return splat_graph(self.approximation, self.sort, self.blend_cycles)

    def __post_init__(self) -> None:
        if self.grid != "auto":
            if not isinstance(self.grid, tuple | list) or len(self.grid) != 3:
                raise InputError(f"grid={self.grid} is impossible. Give three counts, as 80,60,75.")
            for count in self.grid:
                whole("grid", count, most=MOST_ON_AXIS)
        if self.sort not in (True, False):
            raise InputError(f"sort={self.sort} is impossible. Use true or false.")
        whole("blend_cycles", self.blend_cycles, most=4096)
        whole("orbit", self.orbit)
        for name in ("width", "height"):
            if getattr(self, name) is not None:
                whole(name, getattr(self, name), most=optics.MAX_SIDE)
        if self.near is not None:
            positive("near", self.near)
        if (abs(optics.point("background", self.background) - 0.5) > 0.5).any():
            raise InputError(f"background={self.background} is impossible. Use R,G,B in 0..1.")
        if self.cameras is None:
            return
        if not isinstance(self.cameras, str | PathLike):
            raise InputError(f"cameras={self.cameras} is not a file. For N views use orbit=N.")
        if self.orbit != 1 or self.eye is not None or self.target is not None:
            raise InputError("cameras gives the views. Leave out orbit, eye and target.")

    def resolved(self, frames: Frames) -> Self:
        largest = np.empty((0, 3))
        for scene in frames:
            check_gaussians(scene)
            largest = max(largest, scene.points[self.approximation.usable(scene.points)], key=len)
        grid = auto_grid(largest, optics.upward(self.up)) if self.grid == "auto" else self.grid
        # Every view of every scene has the first one's size, so that they stack.
        views = self.views(frames[0])
        width, height = views[0].width, views[0].height
        if (pixels := len(frames) * len(views) * width * height) > MAX_PIXELS:
            raise InputError(
                f"the views have {pixels:,} pixels, and the limit is {MAX_PIXELS:,}. Use fewer, or "
                "a smaller --set width=W."
            )
        path = None if self.cameras is None else str(Path(self.cameras).resolve())
        return replace(
            super().resolved(frames), grid=grid, cameras=path, width=width, height=height
        )

    def views(self, scene: PointCloud) -> list[Camera]:
        """The cameras that the settings give for `scene`."""
        if self.cameras is not None:
            given = optics.read_cameras(self.cameras)
            views = [camera.resized(self.width, self.height) for camera in given]
        else:
            usable = self.approximation.usable(scene.points)
            views = optics.orbit(
                scene.points[usable],
                self.orbit,
                radii=2 * np.exp(scene["scale"][usable].max(axis=1), dtype=np.float64),
                **{name: getattr(self, name) for name in ("eye", "target", "up", "fov")},
                width=self.width,
                height=self.height,
            )
        return views if self.near is None else [replace(view, near=self.near) for view in views]

    def split(self, scene: PointCloud) -> SplitScene:
        """`scene` in its cells. The settings must have been resolved."""
        assert not isinstance(self.grid, str)
        return SplitScene(scene.points, self.approximation, self.grid)

    def host(self, backend: Backend, frames: Frames, *graphs: Graph) -> Arrays:
        drawn, exact = [], []
        orders: list[np.ndarray] = []
        for scene in frames:
            split, views = self.split(scene), self.views(scene)
            backend.host_steps.add_sort("grid the scene (once)", len(scene.points))
            orders += split.orders(backend, graphs[0], scene["scale"], views)
            usable = self.approximation.usable(scene.points)
            for camera, order in zip(views, orders[-len(views) :], strict=True):
                drawn.append(render(scene, camera, order, background=self.background))
                _count_rendering(backend, scene, len(order), drawn[-1])
                rows = exact_order(scene.points, camera)
                exact.append(render(scene, camera, rows[usable[rows]], background=self.background))
        return {
            "image": np.stack(drawn),
            "image_exact": np.stack(exact),
            "order": np.concatenate(orders),
            "order_offsets": np.cumsum([0, *map(len, orders)]),
        }

    def quality(self, frames: Frames, outputs: Arrays) -> dict[str, float]:
        return images.scores(outputs["image"], outputs["image_exact"], self.background)

    def warnings(self, quality: Mapping[str, float]) -> list[str]:
        return images.warnings(quality, self.approximation.chunk)

    def space(self, frames: Frames) -> Mapping[str, Sequence[int]]:
        return {"chunk": [2**n for n in range(6, 13)], "window": [1, 2, 4]}

    def scene(self, seed: int) -> Frames:
        return [knot_scene(seed)]

    def draw(self, frames: Frames, outputs: Arrays, folder: Path) -> None:
        views = [camera for scene in frames for camera in self.views(scene)]
        images.write_views(outputs["image"], outputs["image_exact"], folder)
        optics.write_cameras(folder / "cameras.json", views)

    def cloud(self, frames: Frames, outputs: Arrays) -> PointCloud:
        """Rendering makes no points, so this is the scene itself."""
        return joined(frames)


def _count_rendering(backend: Backend, scene: PointCloud, drawn: int, image: np.ndarray) -> None:
    """Counts the least traffic in float32: each Gaussian, ellipse and pixel once for each use."""
    numbers = 3 + 1 + 3 + 4 + math.prod(scene["sh"].shape[1:])
    steps = backend.host_steps
    steps.add("project (declared stage)", 4 * drawn * (numbers + ELLIPSE_NUMBERS))
    steps.add("blend (declared stage)", 4 * (drawn * ELLIPSE_NUMBERS + image.size))
