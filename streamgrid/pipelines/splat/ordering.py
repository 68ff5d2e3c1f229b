"""The hardware of splatting, and the host's part in getting each view's order from it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

import streamgrid as sg
from streamgrid.host import Lazy, bounding_box
from streamgrid.pipelines.splat.cameras import Camera
from streamgrid.pipelines.splat.cells import Cells
from streamgrid.pipelines.splat.projection import BLUR, GUARD, MOST_DEVIATIONS

# A centre, a conic, an opacity and a colour.
ELLIPSE_NUMBERS = 9
PROJECT_CYCLES = 64
_SLOPE = sg.fixed(16, 12)
# A limit has this many bits more than a coordinate, and so exceeds all that it is compared with.
_LIMIT_BITS = 8


def splat_graph(approximation: sg.Approximation, sorts: bool, blend_cycles: int) -> sg.Graph:
    """Turns Gaussians to the camera's axes, culls them, and sorts them by depth.

    Coordinates count from the scene's `middle`, and the camera's position is in the `limits`, so
    that no word grows with the camera's distance.
    """
    bits = approximation.bits
    middle = sg.parameter("middle", sg.fixed(bits), unit="position")
    axes = sg.parameter("axes", sg.fixed(18, 16, signed=True, count=9))
    slope_x, slope_y, stretch = (sg.parameter(n, _SLOPE) for n in ("slope_x", "slope_y", "stretch"))
    limits = sg.parameter("limits", sg.fixed(bits + _LIMIT_BITS, signed=True, count=5))

    def in_view_axes(gaussian: sg.Record) -> dict[str, sg.Value]:
        offset = (gaussian.xyz - middle).steps().clip(-(2**bits), 2**bits - 1)
        right, down, depth = (offset.dot(axes[i : i + 3]).floor() for i in (0, 3, 6))
        return {"right": right, "down": down, "depth": depth, "reach": gaussian.reach}

    def may_show(seen: sg.Record) -> sg.Value:
        reach = (seen.reach * stretch).floor()
        wide, tall = ((seen.depth * slope).floor() + reach for slope in (slope_x, slope_y))
        across = (wide + seen.right >= limits[0]) & (wide - seen.right >= limits[1])
        upright = (tall + seen.down >= limits[2]) & (tall - seen.down >= limits[3])
        is_huge = seen.reach == 2**bits - 1
        return ((across & upright) | is_huge) & (seen.depth >= limits[4])

    gaussians = sg.source("gaussians", approximation, attributes={"reach": sg.fixed(bits)})
    depths = gaussians.map(in_view_axes, name="view").filter(may_show, name="cull").depth
    drawn = sg.sort(depths, "depth", index="row").row if sorts else depths
    ellipses = sg.declared.stencil(
        drawn, name="project", o_shape=(1, ELLIPSE_NUMBERS), stage=PROJECT_CYCLES
    )
    # The pixels lie outside the design, so all that blending gives is a word for each chunk.
    blended = sg.declared.reduction(
        ellipses, name="blend", i_freq=blend_cycles, o_freq=blend_cycles * approximation.chunk
    )
    return sg.Graph(order=drawn, blended=blended)


@dataclass(frozen=True, eq=False)
class _View(sg.Placed):
    camera: Camera


class SplitScene:
    """A scene that has been gridded once, for any number of views."""

    def __init__(
        self, points: np.ndarray, approximation: sg.Approximation, grid: Sequence[int]
    ) -> None:
        self._points, self._bits = points, approximation.bits
        self._step = float(approximation.resolution)
        rows = np.flatnonzero(approximation.usable(points))
        self._middle = bounding_box(points[rows]).mean(0)
        self.cells = Cells(points, rows, grid)

    def orders(
        self, backend: sg.Backend, graph: sg.Graph, scales: np.ndarray, cameras: Sequence[Camera]
    ) -> Iterator[np.ndarray]:
        """The rows that each camera draws, in the order in which the hardware gives them."""
        with np.errstate(all="ignore"):
            steps = np.exp(scales.max(axis=1), dtype=np.float64) * MOST_DEVIATIONS / self._step
        # The largest reach stands for any larger one, which is never culled at the sides.
        reach = np.fmin(np.ceil(steps), 2**self._bits - 1).astype(np.int64)
        cloud = sg.PointCloud(self._points, attributes={"reach": reach})

        def view(camera: Camera) -> _View:
            return _View(cloud, self.cells.rows_along(camera.rotation[:, 2]), camera)

        streamed = backend.stream(graph, Lazy(cameras, view), lambda v: self._parameters(v.camera))
        for number, arrays in enumerate(streamed):
            backend.host_steps.add_sort("order cells", len(self.cells))
            if "order_valid" in arrays:
                # With no sort the result is for each point, and says only which were culled.
                rows = view(cameras[number]).rows
                yield rows[arrays["order_valid"][rows]]
            else:
                yield arrays["order"]

    def _parameters(self, camera: Camera) -> dict[str, ArrayLike]:
        """Bounds that keep every Gaussian which could colour a pixel, whatever was rounded."""
        blur = MOST_DEVIATIONS * math.sqrt(BLUR) / np.array([camera.fx, camera.fy])
        slopes = np.ceil((camera.slopes + blur) * 2**12) / 2**12
        x, y, z = (camera.position - self._middle) @ camera.rotation / self._step
        sides = [
            z * slope + sign * at
            for slope, at in zip(slopes, (x, y), strict=True)
            for sign in (1, -1)
        ]
        rounding = (4 + 2 ** (self._bits - 14)) * (1 + slopes.max())
        limits = np.array([*sides, z + camera.near / self._step]) - rounding
        most = 2 ** (self._bits + _LIMIT_BITS - 1) - 1
        return {
            "middle": self._middle,
            "axes": camera.rotation.T,
            "slope_x": slopes[0],
            "slope_y": slopes[1],
            # The slack covers a rotation from a file, which may be 1% off unit length.
            "stretch": 1.02 * math.hypot(1, GUARD * camera.slopes.max()),
            "limits": limits.clip(-most, most),
        }
