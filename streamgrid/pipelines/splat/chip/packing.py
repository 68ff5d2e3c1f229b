"""What the host does once for a scene: it packs the Gaussians, and bounds the cells of them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

import streamgrid as sg
from streamgrid.host import bounding_box
from streamgrid.pipelines.splat.cameras import Camera
from streamgrid.pipelines.splat.cells import Cells
from streamgrid.pipelines.splat.chip import formats
from streamgrid.pipelines.splat.gaussians import floats_of
from streamgrid.pipelines.splat.projection import (
    LEAST_ALPHA,
    SH_CONSTANT,
    rotation_columns,
    sh_basis,
    unit,
)

# A direction in which no harmonic is 0.
_OBLIQUE = 2 / 7, 3 / 7, 6 / 7
_HARMONICS = 255 * np.divide(sh_basis(*np.array(_OBLIQUE))[1:], formats.harmonics(*_OBLIQUE, float))


def step_reaching(
    scene: sg.PointCloud, cameras: Sequence[Camera], approximation: sg.Approximation
) -> float:
    """The `resolution`, or a coarser one if a camera is too far from the scene for that."""
    box = bounding_box(scene.points[approximation.usable(scene.points)])
    farthest = max(abs(camera.position - box).max() for camera in cameras)
    steps = 2 ** (approximation.bits + formats.EYE_BITS - 2)
    return max(float(approximation.resolution), float(farthest / steps))


class PackedScene:
    """The Gaussians as whole numbers in `cloud`, in `cells`, with the bounds of each cell.

    The centres of a cell lie within `spans` of its `middles`. A Gaussian reaches at most `reaches`
    from its centre along the axes, and `radii` in any direction. `clipped` counts the Gaussians
    whose colour or size its format does not hold.
    """

    def __init__(
        self,
        scene: sg.PointCloud,
        approximation: sg.Approximation,
        grid: Sequence[int],
        degree: int,
    ) -> None:
        rows = np.flatnonzero(approximation.usable(scene.points))
        points = scene.points[rows].astype(np.float64)
        self.bits = approximation.bits
        self.step = float(approximation.resolution) / 2**formats.FINE_BITS
        self.origin, far = bounding_box(points)
        span = float((far - self.origin).max())
        if span >= self.step * 2 ** (self.bits + formats.FINE_BITS):
            raise sg.InputError(
                f"the scene spans {span:.6g}, more than {self.bits} bits cover at resolution "
                f"{approximation.resolution:g}. Use --set resolution=auto."
            )
        sizes = np.exp(scene["scale"][rows], dtype=np.float64)
        rotation = unit(scene["rotation"][rows].astype(np.float64))
        opacity = 0.5 + 0.5 * np.tanh(scene["opacity"][rows].astype(np.float64) / 2)
        opacity = np.maximum(opacity, LEAST_ALPHA)

        fields = formats.gaussian_fields(self.bits, degree)
        packed_sizes, is_huge = _sizes(sizes * formats.DEVIATION / self.step)
        exact = {
            "center": (points - self.origin) / self.step,
            "sizes": packed_sizes,
            "rotation": rotation * 2**formats.ROTATION_FRACTION,
            "faintness": -np.log2(opacity) * 2**formats.FAINTNESS_FRACTION,
            **_colors(scene["sh"][rows].astype(np.float64), degree),
        }
        columns, is_clipped = {}, is_huge
        for name, field in fields.items():
            rounded = np.rint(exact[name])
            kind = np.min_scalar_type(-max(-field.low, field.high) - 1)
            columns[name] = np.zeros((len(scene.points), *rounded.shape[1:]), kind)
            columns[name][rows] = rounded.clip(field.low, field.high)
            if name in ("base", "sheen"):
                is_clipped = is_clipped | (columns[name][rows] != rounded).any(axis=1)
        self.cloud = sg.PointCloud(scene.points, attributes=columns)
        self.clipped = int(is_clipped.sum())

        shows = opacity > LEAST_ALPHA
        radii = sizes * np.sqrt(2 * np.log(opacity / LEAST_ALPHA))[:, None]
        own_axes = np.stack(rotation_columns(rotation), 1)
        reaches = np.linalg.norm(own_axes * radii[:, :, None], axis=1)
        self.cells = Cells(scene.points, rows[shows], grid, radii[shows].max(axis=1))
        places = np.searchsorted(rows, self.cells.rows)
        low, high, self.reaches, self.radii = (
            self.cells.greatest(each[places])
            for each in (-points, points, reaches, radii.max(axis=1))
        )
        self.middles, self.spans = (high - low) / 2, (high + low) / 2
        used = sum(-(-field.width // 8) * (field.count or 1) for field in fields.values())
        self._bytes_moved = len(rows) * (4 * floats_of(scene) + 2 ** used.bit_length())

    def count_host_steps(self, backend: sg.Backend) -> None:
        """Packing reads each Gaussian's floats, and writes its beat into its cell."""
        backend.host_steps.add("pack the scene (once)", self._bytes_moved)
        backend.host_steps.add_sort("grid the scene (once)", len(self.cells.rows))


def _sizes(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each Gaussian's three sizes as one word, and whether they are too large for it."""
    bits, most = formats.SIZE_BITS, 2**formats.EXPONENT_BITS - 1
    wanted = np.frexp(sizes.max(axis=1))[1].astype(np.int64) + formats.EXPONENT_BIAS
    exponents = wanted.clip(0, most)
    mantissas = np.ldexp(sizes, (bits + formats.EXPONENT_BIAS - exponents)[:, None])
    mantissas = np.minimum(np.rint(mantissas), 2**bits - 1).astype(np.int64)
    return (mantissas << bits * np.arange(3)).sum(axis=1) | exponents << 3 * bits, wanted > most


def _colors(sh: np.ndarray, degree: int) -> dict[str, np.ndarray]:
    count = degree * (degree + 2)
    given = sh[:, 1 : count + 1] * _HARMONICS[: min(count, sh.shape[1] - 1), None]
    sheen = np.pad(given, ((0, 0), (0, count - given.shape[1]), (0, 0))).reshape(len(sh), 3 * count)
    return {
        "base": 255 * (0.5 + SH_CONSTANT * sh[:, 0]) * 2**formats.BASE_FRACTION,
        "sheen": sheen * 2.0**formats.SHEEN_FRACTION,
    }
