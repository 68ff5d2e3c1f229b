"""Depth and colour images as points."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamgrid.checks import positive
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.errors import InputError


@dataclass(frozen=True)
class Intrinsics:
    """A pinhole camera, in pixels. Whole numbers are pixel centres."""

    fx: float
    fy: float
    cx: float
    cy: float

    def __post_init__(self) -> None:
        values = (self.fx, self.fy, self.cx, self.cy)
        if not all(map(math.isfinite, values)) or self.fx == 0 or self.fy == 0:
            raise InputError(
                f"fx, fy, cx and cy must be finite, and fx and fy not 0; got {values}."
            )

    @classmethod
    def of(cls, values: Sequence[float | str] | np.ndarray) -> "Intrinsics":
        try:
            fx, fy, cx, cy = map(float, values)
        except (TypeError, ValueError):
            raise InputError(f"intrinsics are four numbers, FX,FY,CX,CY, not {values!r}.") from None
        return cls(fx, fy, cx, cy)


def unproject(
    depth: np.ndarray,
    intrinsics: Intrinsics | Sequence[float],
    *,
    depth_scale: float = 1.0,
    color: np.ndarray | None = None,
    pose: np.ndarray | None = None,
) -> PointCloud:
    """A float64 point for each pixel of the H × W image `depth`, row by row.

    `intrinsics` are fx, fy, cx and cy, in pixels. `depth / depth_scale` is metres along the optical
    axis; the camera has x right, y down and z forward. A pixel with no reading (not positive, or
    not finite) gives a row of NaN. `color` is H × W × 3 uint8, registered to the depth. `pose` is
    4 × 4, from camera to world. The result holds numpy arrays.
    """
    if not isinstance(intrinsics, Intrinsics):
        intrinsics = Intrinsics.of(intrinsics)
    depth = np.asarray(depth)
    if depth.ndim != 2 or depth.dtype.kind not in "fiu":
        raise InputError(
            f"a depth image is one channel of numbers, but this is {depth.dtype} of shape "
            f"{depth.shape}. Use the raw depth, not a picture of it."
        )

    z = depth.astype(np.float64) / positive("depth_scale", depth_scale)
    z[~(np.isfinite(z) & (z > 0))] = np.nan
    row, column = np.arange(len(depth))[:, None], np.arange(depth.shape[1])
    x = (column - intrinsics.cx) * z / intrinsics.fx
    y = (row - intrinsics.cy) * z / intrinsics.fy
    points = np.stack([x, y, z], axis=-1).reshape(-1, 3)
    if pose is not None:
        pose = checked_pose(pose)
        points = points @ pose[:3, :3].T + pose[:3, 3]
    if color is None:
        return PointCloud(points)

    color = np.array(color)
    if color.shape != (*depth.shape, 3) or color.dtype != np.uint8:
        raise InputError(
            f"the colour image is {color.dtype} of shape {color.shape}, but the depth needs uint8 "
            f"of shape {(*depth.shape, 3)}. Register the colour to the depth image first."
        )
    return PointCloud(points, attributes={"color": color.reshape(-1, 3)})


def checked_pose(pose: np.ndarray) -> np.ndarray:
    pose = np.asarray(pose, np.float64)
    if pose.shape != (4, 4) or not np.isfinite(pose).all():
        raise InputError("a pose must be a finite 4 × 4 matrix, from camera to world.")
    rotation = pose[:3, :3]
    is_rigid = np.allclose(rotation @ rotation.T, np.eye(3), atol=0.02)
    if not (is_rigid and np.allclose(pose[3], [0, 0, 0, 1], atol=1e-6)):
        raise InputError(
            "a pose must be a rotation with the translation in its last column, above the row "
            "0 0 0 1. Check that it is not transposed or scaled."
        )
    return pose
