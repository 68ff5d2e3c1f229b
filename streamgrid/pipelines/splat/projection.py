"""Gaussians as coloured ellipses on an image, by the rules of 3D Gaussian splatting.

The same code takes numpy arrays, and torch tensors with their gradients.
"""

from __future__ import annotations

import math
from types import ModuleType
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

import numpy as np

from streamgrid import PointCloud

if TYPE_CHECKING:
    import torch

    from streamgrid.pipelines.splat.cameras import Camera

Array = TypeVar("Array", np.ndarray, "torch.Tensor")

SH_CONSTANT = 0.5 / math.sqrt(math.pi)
LEAST_ALPHA = 1 / 255
MOST_ALPHA = 0.99
LEAST_LIGHT = 1e-4
# Standard deviations beyond which even an opaque Gaussian is below LEAST_ALPHA.
MOST_DEVIATIONS = math.sqrt(-2 * math.log(LEAST_ALPHA))
# A variance in pixels that is added, so that no ellipse falls between them.
BLUR = 0.3
# The projection is linearised no farther out than this many times the image's edge.
GUARD = 1.3


class Ellipses(NamedTuple, Generic[Array]):
    """Pixel (i, j) is at (i + 0.5, j + 0.5). `conic` is xx, xy, yy of the inverse covariance."""

    center: Array
    conic: Array
    opacity: Array
    color: Array


def project(scene: PointCloud, rows: Array, camera: Camera, xp: ModuleType = np) -> Ellipses[Array]:
    """The Gaussians in `rows`, in float64. Those at or behind the near plane get no opacity.

    `xp` is the scene's library, numpy or torch.
    """

    def taken(values: Array) -> Array:
        own = values[rows]
        return own.astype(np.float64) if isinstance(own, np.ndarray) else own.double()

    sight = taken(scene.points)
    sight = sight - xp.asarray(camera.position, dtype=xp.float64, device=sight.device)
    axes = xp.asarray(camera.rotation, dtype=xp.float64, device=sight.device)
    seen = sight @ axes
    in_front = seen[:, 2] > camera.near
    depth = seen[:, 2].clip(camera.near, None)

    own_axes, sizes = rotation_columns(taken(scene["rotation"]), xp), xp.exp(taken(scene["scale"]))
    sized = [(own @ axes) * sizes[:, i, None] for i, own in enumerate(own_axes)]
    centers, shadows = [], []
    for i, (focal, side) in enumerate(((camera.fx, camera.width), (camera.fy, camera.height))):
        slope, limit = seen[:, i] / depth, GUARD * side / 2 / focal
        centers.append(focal * slope + camera.principal_point[i])
        middle = (side / 2 - camera.principal_point[i]) / focal
        slope = slope.clip(middle - limit, middle + limit)
        shadows.append([focal / depth * (axis[:, i] - slope * axis[:, 2]) for axis in sized])
    xx, xy, yy = (
        sum(a * b for a, b in zip(shadows[i], shadows[j], strict=True))
        for i, j in ((0, 0), (0, 1), (1, 1))
    )
    xx, yy = xx + BLUR, yy + BLUR
    determinant = xp.maximum(xx * yy - xy * xy, BLUR * (xx + yy - BLUR))

    basis = xp.stack(sh_basis(*unit(sight).T)[: scene["sh"].shape[1]], 1)
    return Ellipses(
        xp.stack(centers, 1),
        xp.stack([yy, -xy, xx], 1) / determinant[:, None],
        (0.5 + 0.5 * xp.tanh(taken(scene["opacity"]) / 2)) * in_front,
        (xp.einsum("nk,nkc->nc", basis, taken(scene["sh"])) + 0.5).clip(0, None),
    )


def pixel_boxes(ellipses: Ellipses[np.ndarray], camera: Camera) -> np.ndarray:
    """Left, top, right and bottom of the pixels that each may colour; the last two exclusive."""
    xx, xy, yy = ellipses.conic.T
    drawn = ellipses.opacity >= LEAST_ALPHA
    deviations2 = 2 * np.log(np.where(drawn, ellipses.opacity, LEAST_ALPHA) / LEAST_ALPHA)
    determinant = np.maximum(xx * yy - xy * xy, 1e-200)
    reach = np.sqrt(np.stack([yy, xx], 1) * (deviations2 / determinant)[:, None])
    low, high = np.ceil(ellipses.center - 0.5 - reach), np.floor(ellipses.center + 0.5 + reach)
    boxes = np.concatenate([low, high], 1).clip(0, [camera.width, camera.height] * 2)
    return boxes.astype(np.int64) * drawn[:, None]


def unit(vectors: Array) -> Array:
    return vectors / ((vectors * vectors).sum(1)[:, None] + 1e-100) ** 0.5


def rotation_columns(quaternions: Array, xp: ModuleType = np) -> list[Array]:
    w, x, y, z = unit(quaternions).T
    columns = (
        (0.5 - y * y - z * z, x * y + w * z, x * z - w * y),
        (x * y - w * z, 0.5 - x * x - z * z, y * z + w * x),
        (x * z + w * y, y * z - w * x, 0.5 - x * x - y * y),
    )
    return [2 * xp.stack(column, 1) for column in columns]


def sh_basis(x: Array, y: Array, z: Array) -> list[Array]:
    """The real spherical harmonics up to degree 3 of a unit vector, by degree and then order."""
    xx, yy, zz = x * x, y * y, z * z
    # Each polynomial with the square of its factor, relative to the constant's.
    terms: list[tuple[float, Array]] = [
        (1, 0 * x + 1),
        (3, -y), (3, z), (3, -x),
        (15, x * y), (15, -y * z), (5 / 4, 3 * zz - 1), (15, -x * z), (15 / 4, xx - yy),
        (35 / 8, y * (yy - 3 * xx)), (105, x * y * z), (21 / 8, y * (1 - 5 * zz)),
        (7 / 4, z * (5 * zz - 3)),
        (21 / 8, x * (1 - 5 * zz)), (105 / 4, z * (xx - yy)), (35 / 8, x * (3 * yy - xx)),
    ]  # fmt: skip
    return [SH_CONSTANT * math.sqrt(square) * polynomial for square, polynomial in terms]
