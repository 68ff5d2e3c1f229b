"""Applying a pose, and fitting one to paired points. A pose is a 4 × 4 matrix acting on columns."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from streamgrid.cloud.arrays import Array, beside, is_tensor, library, like, to_numpy
from streamgrid.cloud.pointcloud import PointCloud, changed_headers
from streamgrid.errors import InputError
from streamgrid.geometry.arguments import (
    Points,
    as_cloud,
    as_filled_pair,
    per_frame,
    per_point,
    row_shape,
)
from streamgrid.geometry.segments import segment_of_rows, segment_sum, widen

_LAST_ROW = np.array([0.0, 0.0, 0.0, 1.0])
# Row `a` is the matrix of the cross product with axis `a`, flattened.
_CROSS = np.cross(np.eye(3)[None], np.eye(3)[:, None]).reshape(3, 9)


def as_poses(given: ArrayLike, name: str, cloud: PointCloud) -> Array:
    """One pose for each frame of `cloud`."""
    poses = per_frame(given, name, cloud, 4, 4)
    if not np.allclose(to_numpy(poses)[:, 3], _LAST_ROW, atol=1e-5):
        raise InputError(
            f"The last row of {name} must be 0, 0, 0, 1. If the translation is there, transpose it."
        )
    return poses


def transform(points: Points, pose: ArrayLike) -> Points:
    """`points` moved by one pose, or by one for each frame, in the form in which they came.

    A cloud keeps its attributes, and one called "normal" turns with it, keeping its length.
    """
    cloud = as_cloud(points, "points")
    poses = as_poses(pose, "pose", cloud)
    frame = beside(segment_of_rows(cloud.offsets), poses)

    def turn(vectors: Array) -> Array:
        if len(poses) == 1 and not is_tensor(poses):
            return vectors @ poses[0, :3, :3].T
        # Autocast and TF32 would do a matrix product in fewer bits, and move the points.
        return sum(poses[:, :3, axis][frame] * vectors[:, axis, None] for axis in range(3))

    moved = turn(cloud.points) + poses[:, :3, 3][frame]
    if not isinstance(points, PointCloud):
        return moved.reshape(*row_shape(points), 3)
    attributes = dict(cloud.attributes)
    if "normal" in cloud and cloud["normal"].shape == moved.shape:
        norm = library(moved).linalg.norm
        normals = like(cloud["normal"], moved)
        turned = turn(normals)
        before, after = norm(normals, axis=1)[:, None], norm(turned, axis=1)[:, None]
        attributes["normal"] = like(turned * before / (after + (after == 0)), cloud["normal"])
    headers = changed_headers(cloud, lambda header: replace(header, viewpoint=None))
    return PointCloud(moved, cloud.offsets, attributes, headers)


def procrustes(
    source: Points, target: Points, *, weights: ArrayLike | None = None, scale: bool = False
) -> Array:
    """Poses of shape (frames, 4, 4) that best move each source row onto the same target row.

    The fit is by least squares, with optional per-point `weights`, and is never a reflection.
    `scale=True` fits a uniform scale too. Gradients flow wherever the best rotation is unique.
    """
    one, other = as_filled_pair(source, target)
    if (unequal := to_numpy(one.lengths != other.lengths)).any():
        at = int(unequal.argmax())
        raise InputError(
            f"Frame {at} has {int(one.lengths[at])} points in source and {int(other.lengths[at])} "
            "in target, but procrustes pairs them row by row. For unpaired points, use icp."
        )
    start, end = widen(one.points), widen(other.points)
    frame = segment_of_rows(one.offsets)
    rows = beside(frame, start)
    if weights is None:
        masses = like(np.ones(len(frame)), start)
    else:
        masses = widen(per_point(weights, "weights", source, one.points))
    totals = segment_sum(masses, frame, one.frame_count)
    if (masses < 0).any() or (totals == 0).any():
        raise InputError("weights must not be negative, and each frame needs a positive one.")
    shares = (masses / totals[rows])[:, None]

    def total(values: Array) -> Array:
        return segment_sum(values, frame, one.frame_count)

    start_center, end_center = total(shares * start), total(shares * end)
    start, end = start - start_center[rows], end - end_center[rows]
    covariance = total((shares * end)[:, :, None] * start[:, None, :])
    linear = like(best_rotation(to_numpy(covariance)), covariance)
    if is_tensor(linear):
        linear = _with_gradient(linear, covariance)
    if scale:
        spread = total(shares * start * start).sum(-1)
        if (spread <= 1e-28 * (start_center * start_center).sum(-1)).any():
            raise InputError("A frame of source is a single point, which has no scale to fit.")
        linear = linear * ((linear * covariance).sum((1, 2)) / spread)[:, None, None]

    join = library(linear).concatenate
    top = join([linear, end_center[..., None] - linear @ start_center[..., None]], axis=2)
    bottom = like(np.tile(_LAST_ROW, (len(top), 1, 1)), top)
    return like(join([top, bottom], axis=1), one.points)


def best_rotation(covariance: np.ndarray) -> np.ndarray:
    """The rotations R that maximise trace(Rᵀ · covariance)."""
    left, _, right = np.linalg.svd(covariance)
    left[..., 2] *= np.sign(np.linalg.det(left @ right))[..., None]
    return left @ right


def _with_gradient(rotation: Array, covariance: Array) -> Array:
    """The same rotations, tied into autograd by Newton steps of length zero.

    The gradient of an SVD is infinite for a shape as symmetric as a cube, whose rotation is well
    defined all the same. At the optimum Rᵀ · covariance is symmetric, and each step towards that
    condition makes one more order of derivative exact.
    """
    aligned = to_numpy(rotation.mT @ covariance)
    curvature = np.trace(aligned, axis1=1, axis2=2)[:, None, None] * np.eye(3) - aligned
    inverse = like(np.linalg.pinv(curvature, rtol=1e-12), rotation)
    cross = like(_CROSS, rotation)
    for _ in range(2):
        torque = (rotation.mT @ covariance).reshape(-1, 1, 9) @ cross.T
        step = ((torque - torque.detach()) @ inverse @ cross).reshape(-1, 3, 3)
        rotation = rotation + rotation @ (step + step @ step / 2)
    return rotation
