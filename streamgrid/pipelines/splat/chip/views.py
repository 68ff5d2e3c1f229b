"""What the host does for a view: it lists each tile's cells, and works out each tile's camera."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

import streamgrid as sg
from streamgrid.host import Arrays, Lazy
from streamgrid.pipelines.splat.cameras import Camera
from streamgrid.pipelines.splat.chip import formats
from streamgrid.pipelines.splat.chip.graph import Chip
from streamgrid.pipelines.splat.chip.packing import PackedScene
from streamgrid.pipelines.splat.projection import BLUR, GUARD, MOST_DEVIATIONS

# A cell's bounds are ten floats. A transfer is a start and a count, written and then read.
_CELL_BYTES, _TRANSFER_BYTES = 40 + 8, 2 * 8
# A rotation from a file may be 1% off unit length, and the axes must stay below 1.
_SHRINK = 0.98
NO_DEADLINE = 2**32 - 1


@dataclass(frozen=True, eq=False)
class _Tile(sg.Placed):
    """The rows of a tile's cells, with its camera."""

    parameters: dict[str, ArrayLike]


class View:
    """A camera's tiles of a scene. `deadline` is the most cycles for each."""

    def __init__(
        self,
        chip: Chip,
        scene: PackedScene,
        camera: Camera,
        background: Sequence[float],
        deadline: int | None,
    ) -> None:
        self._chip, self._scene, self._camera, self._deadline = chip, scene, camera, deadline
        self._background = np.rint(np.multiply(background, 255))
        self._focal, self._sides = np.array([camera.fx, camera.fy]), [camera.width, camera.height]
        self._axis = np.array(camera.principal_point)
        # The pixels beyond which the projection is no longer linearised afresh: least, greatest.
        self._guard = np.outer([0.5 - GUARD / 2, 0.5 + GUARD / 2], self._sides)
        self._shared = self._shared_parameters()
        low, high = self._cell_boxes()
        shown = np.flatnonzero(((high >= 0) & (low < self._sides)).all(axis=1))
        self._cells = scene.cells.along(camera.rotation[:, 2], shown)
        self._low, self._high = low[self._cells], high[self._cells]
        (width, height), (across, down) = chip.tile, self._sides
        self._corners = [
            (x, y) for y, x in product(range(0, down, height), range(0, across, width))
        ]

    def _shared_parameters(self) -> dict[str, ArrayLike]:
        camera, scene = self._camera, self._scene
        slopes = abs(self._guard - self._axis).max(axis=0) / self._focal
        focus = max(math.ceil(math.log2((self._focal * np.hypot(1, slopes)).max())), 0)
        if focus >= 2**formats.FOCUS_BITS:
            raise sg.InputError(
                f"a focal length of {self._focal.max():,.0f} pixels is beyond the chip's "
                f"{2 ** (2**formats.FOCUS_BITS - 1):,}. Use a wider fov, or --set render=host."
            )
        eye = np.rint((camera.position - scene.origin) / scene.step)
        if abs(eye).max() > formats.parameter_fields(scene.bits)["eye"].high:
            raise sg.InputError(
                f"a camera is over {2 ** (scene.bits + formats.EYE_BITS - 1):,} steps from the "
                "scene. Use --set resolution=auto, or a coarser one."
            )
        half, order = math.frexp(camera.near * _SHRINK / scene.step)
        near = (order - 1 + formats.DEPTH_BIAS + 2 * half - 1) * 2**formats.DEPTH_FRACTION
        most = formats.parameter_fields(scene.bits)["near"].high
        return {"eye": eye, "focus": focus, "near": np.clip(near, 0, most)}

    def _cell_boxes(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest pixel that each cell may colour, on both axes."""
        camera, scene, rotation = self._camera, self._scene, self._camera.rotation
        seen, spans = (scene.middles - camera.position) @ rotation, scene.spans @ abs(rotation)
        nearest, farthest = (seen[:, 2:] + way * spans[:, 2:] for way in (-1, 1))
        depths = np.maximum([nearest, farthest], camera.near)
        ends = np.stack([seen[:, :2] - spans[:, :2], seen[:, :2] + spans[:, :2]])
        slopes = np.stack([(ends[0] / depths).min(axis=0), (ends[1] / depths).max(axis=0)])
        guarded = slopes.clip(*(self._guard - self._axis) / self._focal)
        jacobians = abs(rotation.T[:2] - guarded[..., None] * rotation[:, 2]).max(axis=0)
        by_box = (jacobians * scene.reaches[:, None]).sum(axis=2)
        by_ball = np.linalg.norm(jacobians, axis=2) * scene.radii[:, None]
        reach = self._focal * np.minimum(by_box, by_ball) / depths[0]
        reach = np.hypot(reach, MOST_DEVIATIONS * math.sqrt(BLUR))
        low, high = slopes * self._focal + self._axis - 0.5
        return np.ceil(low - reach), np.where(farthest > camera.near, np.floor(high + reach), -1)

    def _cells_of(self, corner: tuple[int, int]) -> np.ndarray:
        touches = (self._high >= corner) & (self._low < np.add(corner, self._chip.tile))
        return self._cells[touches.all(axis=1)]

    def _tile(self, corner: tuple[int, int], period: int) -> _Tile:
        rows, chunk = (
            self._scene.cells.rows_of(self._cells_of(corner)),
            self._chip.approximation.chunk,
        )
        overtime = NO_DEADLINE
        if self._deadline is not None:
            # Half the time is for streaming, and the rest for what large Gaussians take beyond it.
            if self._deadline < 2 * period:
                raise sg.InputError(
                    f"deadline={self._deadline} is too short: a tile needs {2 * period:,} cycles, "
                    "two periods. Use at least that, or a smaller chunk."
                )
            rows = rows[: self._deadline // (2 * period) * chunk]
            overtime = self._deadline - max(-(-len(rows) // chunk), 1) * period
        first, focus = np.add(corner, 0.5), 2 ** np.asarray(self._shared["focus"]).item()
        right, down, forward = self._camera.rotation.T
        sideways = self._focal[:, None] * [right, down] + np.outer(self._axis - first, forward)
        axes = np.vstack([sideways / focus, forward]) * _SHRINK
        guard = np.rint((self._guard - first) / focus * 2**formats.GUARD_FRACTION)
        parameters = self._shared | {
            "axes": np.rint(axes * 2**formats.AXES_FRACTION),
            "guard": guard.clip(-(2 << formats.GUARD_FRACTION), (2 << formats.GUARD_FRACTION) - 1),
            "corner": np.minimum(np.subtract(self._sides, corner), self._chip.tile) - 1,
            "background": self._background,
            "overtime": overtime,
        }
        return _Tile(self._scene.cloud, rows, parameters)

    def _run(self, backend: sg.Backend, graph: sg.Graph) -> Iterator[Arrays]:
        period = backend.plan(graph, [self._scene.cloud]).period
        tiles = Lazy(self._corners, lambda corner: self._tile(corner, period))
        return backend.stream(graph, tiles, lambda tile: tile.parameters)

    def _image(self, tiles: Iterable[np.ndarray]) -> np.ndarray:
        """The view in 0..1, laid out as a DMA engine would write its tiles."""
        (width, height), (left, top) = self._chip.tile, self._corners[-1]
        image = np.empty((top + height, left + width, 3), np.float32)
        for (x, y), tile in zip(self._corners, tiles, strict=True):
            image[y : y + height, x : x + width] = tile.reshape(height, width, 3) / 255
        return image[: self._camera.height, : self._camera.width]

    def draw(self, backend: sg.Backend, graph: sg.Graph) -> np.ndarray:
        """The image that the chip's `graph` gives on `backend`, which is told the host's steps."""
        transfers = sum(len(self._cells_of(corner)) for corner in self._corners)
        listing = len(self._scene.cells) * _CELL_BYTES + transfers * _TRANSFER_BYTES
        backend.host_steps.add_sort("order cells", len(self._cells))
        backend.host_steps.add("list each tile's cells", listing, for_split=True)
        return self._image(arrays["pixels"] for arrays in self._run(backend, graph))

    def probe(self, kernels: sg.Backend) -> tuple[np.ndarray, np.ndarray]:
        """The image from the `kernels`, and the rows that some tile drew, front to back.

        No deployed host needs these rows. They keep their order in a tile, as far as tiles agree.
        """
        tiles, rows, places = [], [], []
        depths = self._scene.cloud.points @ self._camera.rotation[:, 2]
        for arrays in self._run(kernels, self._chip.probe):
            tiles.append(arrays["pixels_color"].astype(np.uint8))
            rows.append(arrays["order" if self._chip.sorts else "order_rows"])
            rows[-1] = rows[-1][: arrays["pixels_drawn"][0]]
            places.append(np.sort(depths[rows[-1]]))
        merged = np.concatenate(rows)[np.argsort(np.concatenate(places), kind="stable")]
        return self._image(tiles), merged[np.sort(np.unique(merged, return_index=True)[1])]
