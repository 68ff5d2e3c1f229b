"""The `splat` pipeline."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import ClassVar, Literal, Self

import numpy as np

from streamgrid import Approximation, Backend, Graph, InputError, Pipeline, PointCloud
from streamgrid.host import Arrays, Frames, Settings, joined, positive, quick_backend, whole
from streamgrid.pipelines.splat import cameras as optics
from streamgrid.pipelines.splat import images
from streamgrid.pipelines.splat.blending import BLACK, exact_order, render
from streamgrid.pipelines.splat.cameras import Camera
from streamgrid.pipelines.splat.cells import MOST_ON_AXIS, auto_grid, filled_grid
from streamgrid.pipelines.splat.chip.graph import Chip, auto_tile
from streamgrid.pipelines.splat.chip.packing import PackedScene, step_reaching
from streamgrid.pipelines.splat.chip.views import NO_DEADLINE, View
from streamgrid.pipelines.splat.gaussians import (
    check_gaussians,
    floats_of,
    knot_scene,
    without_impossible,
)
from streamgrid.pipelines.splat.ordering import ELLIPSE_NUMBERS, SplitScene, splat_graph

MAX_PIXELS = 2**28
MOST_DEGREE = 3
# The pixels that the smallest Gaussians blend on average, where half of them are hidden.
_LEAST_FRAGMENTS = 6
_DECLARED_CYCLES = 4


@dataclass(frozen=True, kw_only=True)
class Splat(Pipeline):
    """Render a Gaussian scene, with its depth sort split into cells and chunks.

    For each view the host orders the cells of `grid`, and says which of them each tile needs. The
    hardware projects their Gaussians, sorts them within its window, and blends them into pixels.
    With `render=host` it only culls and sorts, and software does the rest.
    """

    approximation: Approximation = Approximation(split="serial", chunk=512, window=4, bits=18)
    grid: tuple[int, ...] | Literal["auto"] = "auto"
    sort: bool = True
    blend_cycles: int | Literal["auto"] = "auto"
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
    render: Literal["chip", "host"] = "chip"
    lanes: int = 2
    tile: tuple[int, ...] | Literal["auto"] = "auto"
    degree: int | Literal["auto"] = "auto"
    deadline: int | None = None

    unused: ClassVar[tuple[str, ...]] = (
        *("split", "chunks", "deadline", "engine", "leaf", "group", "banks", "elision"),
    )
    older_settings: ClassVar[Settings] = {"render": "host"}

    def graph(self) -> Graph:
        if self.render == "chip":
            return self.chip().graph()
        return splat_graph(self.approximation, self.sort, self._cycles)

    @property
    def _cycles(self) -> int:
        """The scheduled cycles for a Gaussian. In fewer than two the lanes could not catch up."""
        if self.blend_cycles != "auto":
            return self.blend_cycles
        return max(_LEAST_FRAGMENTS // self.lanes, 2) if self.render == "chip" else _DECLARED_CYCLES

    def chip(self) -> Chip:
        """The hardware of `render=chip`."""
        slots = self.approximation.chunk * self._cycles
        width, height = auto_tile(slots * self.lanes) if self.tile == "auto" else self.tile
        degree = MOST_DEGREE if self.degree == "auto" else self.degree
        folding = self.lanes, self._cycles
        serial = replace(self.approximation, split="serial")
        return Chip(serial, degree, (width, height), *folding, self.sort)

    def __post_init__(self) -> None:
        if self.grid != "auto":
            if not isinstance(self.grid, tuple | list) or len(self.grid) != 3:
                raise InputError(f"grid={self.grid} is impossible. Give three counts, as 80,60,75.")
            for count in self.grid:
                whole("grid", count, most=MOST_ON_AXIS)
        if self.sort not in (True, False):
            raise InputError(f"sort={self.sort} is impossible. Use true or false.")
        if self.blend_cycles != "auto":
            whole("blend_cycles", self.blend_cycles, most=4096)
        self._check_chip()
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

    def _check_chip(self) -> None:
        if self.render not in ("chip", "host"):
            raise InputError(f"render={self.render} is impossible. Use chip or host.")
        if self.lanes not in (1, 2, 4, 8, 16):
            raise InputError(f"lanes={self.lanes} is impossible. Use 1, 2, 4, 8 or 16.")
        sides = self.tile if isinstance(self.tile, tuple | list) else ()
        if self.tile != "auto" and not (len(sides) == 2 and set(sides) <= {16, 32, 64, 128, 256}):
            raise InputError(
                f"tile={self.tile} is impossible. Give WIDTH,HEIGHT, powers of two from 16 to 256."
            )
        if self.degree != "auto":
            whole("degree", self.degree, 0, MOST_DEGREE)
        if self.deadline is not None:
            whole("deadline", self.deadline, most=NO_DEADLINE)
            if self.render == "host":
                raise InputError("deadline is the cycles for a tile on chip. Use render=chip.")

    def drawable(self, scene: PointCloud) -> PointCloud:
        """`scene` without the Gaussians that the chip skips. The host's renderer refuses those."""
        if self.render == "chip":
            return without_impossible(scene)
        check_gaussians(scene)
        return scene

    def resolved(self, frames: Frames) -> Self:
        largest, terms = np.empty((0, 3)), 1
        for scene in map(self.drawable, frames):
            largest = max(largest, scene.points[self.approximation.usable(scene.points)], key=len)
            terms = max(terms, scene["sh"].shape[1])
        fitted = filled_grid if self.render == "chip" else auto_grid
        grid = fitted(largest, optics.upward(self.up)) if self.grid == "auto" else self.grid
        # Every view of every scene has the first one's size, so that they stack.
        views = self.views(frames[0])
        width, height = views[0].width, views[0].height
        if (pixels := len(frames) * len(views) * width * height) > MAX_PIXELS:
            raise InputError(
                f"the views have {pixels:,} pixels, and the limit is {MAX_PIXELS:,}. Use fewer, or "
                "a smaller --set width=W."
            )
        path = None if self.cameras is None else str(Path(self.cameras).resolve())
        chosen = replace(super().resolved(frames), grid=grid, blend_cycles=self._cycles)
        chosen = replace(chosen, cameras=path, width=width, height=height)
        if self.render == "host":
            return chosen
        if self.approximation.resolution == "auto":
            steps = (step_reaching(s, chosen.views(s), chosen.approximation) for s in frames)
            chosen = chosen.with_settings({"resolution": max(steps)})
        degree = math.isqrt(terms) - 1 if self.degree == "auto" else self.degree
        return replace(chosen, degree=degree, tile=self.chip().tile)

    def views(self, scene: PointCloud) -> list[Camera]:
        """The cameras that the settings give for `scene`."""
        if self.cameras is not None:
            given = optics.read_cameras(self.cameras)
            views = [camera.resized(self.width, self.height) for camera in given]
        else:
            usable = self.approximation.usable(self.drawable(scene).points)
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

    def packed(self, scene: PointCloud) -> PackedScene:
        """`scene` as the chip reads it. The settings must have been resolved."""
        assert not isinstance(self.grid, str)
        return PackedScene(scene, self.approximation, self.grid, self.chip().degree)

    def _on_host(
        self, backend: Backend, graph: Graph, scene: PointCloud, views: Sequence[Camera]
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each view's image and order."""
        backend.host_steps.add_sort("grid the scene (once)", len(scene.points))
        orders = list(self.split(scene).orders(backend, graph, scene["scale"], views))
        for camera, order in zip(views, orders, strict=True):
            image = render(scene, camera, order, background=self.background)
            _count_rendering(backend, scene, len(order), image)
            yield image, order

    def _on_chip(
        self, backend: Backend, graph: Graph, scene: PointCloud, views: Sequence[Camera]
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        chip, packed, kernels = self.chip(), self.packed(scene), quick_backend(self)
        packed.count_host_steps(backend)
        for camera in views:
            view = View(chip, packed, camera, self.background, self.deadline)
            yield view.draw(backend, graph), view.probe(kernels)[1]

    def host(self, backend: Backend, frames: Frames, *graphs: Graph) -> Arrays:
        drawn, exact, orders = [], [], []
        renderer = self._on_chip if self.render == "chip" else self._on_host
        for scene in map(self.drawable, frames):
            views, usable = self.views(scene), self.approximation.usable(scene.points)
            results = renderer(backend, graphs[0], scene, views)
            for camera, (image, order) in zip(views, results, strict=True):
                drawn.append(image)
                orders.append(order)
                rows = exact_order(scene.points, camera)
                exact.append(render(scene, camera, rows[usable[rows]], background=self.background))
        return {
            "image": np.stack(drawn),
            "image_exact": np.stack(exact),
            "order": np.concatenate(orders),
            "order_offsets": np.cumsum([0, *map(len, orders)]),
        }

    def quality(self, frames: Frames, outputs: Arrays) -> dict[str, float]:
        scores = images.scores(outputs["image"], outputs["image_exact"], self.background)
        if self.render == "host":
            return scores
        usable, counts = self.approximation.usable, {"impossible": 0, "clipped": 0}
        for given in frames:
            scene = self.drawable(given)
            counts["impossible"] += int(usable(given.points).sum() - usable(scene.points).sum())
            counts["clipped"] += self.packed(scene).clipped
        return scores | counts

    def warnings(self, quality: Mapping[str, float]) -> list[str]:
        return images.warnings(quality, self.approximation.chunk, self.deadline)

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
    steps = backend.host_steps
    steps.add("project (declared stage)", 4 * drawn * (floats_of(scene) + ELLIPSE_NUMBERS))
    steps.add("blend (declared stage)", 4 * (drawn * ELLIPSE_NUMBERS + image.size))
