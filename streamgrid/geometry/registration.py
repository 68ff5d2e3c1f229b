"""Iterative closest point."""

from __future__ import annotations

from dataclasses import astuple, dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from streamgrid.checks import whole
from streamgrid.cloud.arrays import Array, beside, like
from streamgrid.errors import InputError
from streamgrid.geometry.arguments import Points, as_filled_pair, length, one_of, per_point
from streamgrid.geometry.normals import estimate_normals
from streamgrid.geometry.poses import as_poses, best_rotation
from streamgrid.geometry.segments import frame_slices, host_float64

# A motion that the pairs resist this much less than the stiffest one is not determined by them.
_FREE = 1e-10


@dataclass(frozen=True, eq=False)
class Registration:
    """What `icp` found; each field has one row for each pair of frames."""

    poses: Array
    """Source to target. A frame that failed keeps the last pose that it reached."""
    converged: Array
    failed: Array
    """The pairs were too few, or too flat, to determine a pose."""
    iterations: Array
    fitness: Array
    """The share of source points that end within `max_distance` of a target point."""
    rmse: Array
    """The root mean square of those distances; inf where there is none."""


def icp(
    source: Points,
    target: Points,
    max_distance: float,
    *,
    method: Literal["point_to_plane", "point_to_point"] = "point_to_plane",
    init: ArrayLike | None = None,
    normals: ArrayLike | None = None,
    max_iterations: int = 100,
    tolerance: float = 1e-6,
) -> Registration:
    """Aligns each source frame to its target frame, from the poses `init` or the identity.

    Points pair up when they are closer than `max_distance`. The target's `normals` are estimated
    unless given. A frame has converged once a step moves its points by less than `tolerance` times
    their spread, or returns that close to an earlier pose. No gradient flows.
    """
    one_of(method, "method", ("point_to_plane", "point_to_point"))
    max_distance = length("max_distance", max_distance)
    tolerance = length("tolerance", tolerance, or_zero=True)
    max_iterations = whole("max_iterations", max_iterations, least=0)
    moving, fixed = as_filled_pair(source, target)
    starts = host_float64(as_poses(np.eye(4).tolist() if init is None else init, "init", moving))
    if method == "point_to_point" and normals is not None:
        raise InputError("point_to_point uses no normals. Leave them out, or change method.")
    planes = None
    if normals is not None:
        planes = host_float64(per_point(normals, "normals", target, fixed.points, 3))
    elif method == "point_to_plane":
        planes = host_float64(estimate_normals(fixed))

    points, goals = host_float64(moving.points), host_float64(fixed.points)
    fits = [
        _align(
            points[rows],
            KDTree(goals[goal_rows]),
            None if planes is None else planes[goal_rows],
            start,
            max_distance,
            max_iterations,
            tolerance,
        )
        for rows, goal_rows, start in zip(
            frame_slices(moving), frame_slices(fixed), starts, strict=True
        )
    ]
    columns = (np.array(column) for column in zip(*map(astuple, fits), strict=True))
    return Registration(
        *((like if c.dtype.kind == "f" else beside)(c, moving.points) for c in columns)
    )


def _align(
    points: np.ndarray,
    target: KDTree,
    normals: np.ndarray | None,
    pose: np.ndarray,
    max_distance: float,
    max_iterations: int,
    tolerance: float,
) -> Registration:
    """The registration of one frame, whose fields have no axis of frames."""
    center = points.mean(0)
    spread = np.sqrt(points.var(0).sum())
    # Four points of the cloud's size stand in for it when poses are compared.
    probes = np.column_stack([center + spread * np.eye(4, 3), np.ones(4)]).T
    visited = [pose @ probes]
    converged = failed = False
    while True:
        moved = points @ pose[:3, :3].T + pose[:3, 3]
        distances, nearest = target.query(moved, distance_upper_bound=max_distance)
        paired = nearest < target.n
        if converged or len(visited) > max_iterations:
            break
        nearest = nearest[paired]
        planes = None if normals is None else normals[nearest]
        step = _step(moved[paired], target.data[nearest], planes)
        if step is None:
            failed = True
            break
        pose = step @ pose
        # Point-to-plane steps can circle for ever between a few sets of pairs.
        gaps = np.linalg.norm(np.array(visited) - pose @ probes, axis=1).max(1)
        converged = bool(gaps.min() <= tolerance * spread)
        visited.append(pose @ probes)
    rmse = np.sqrt(np.mean(distances[paired] ** 2)) if paired.any() else np.inf
    return Registration(pose, converged, failed, len(visited) - 1, paired.mean(), rmse)


def _step(points: np.ndarray, goals: np.ndarray, normals: np.ndarray | None) -> np.ndarray | None:
    """The pose that best closes the pairs, or None if they leave some motion free."""
    if len(points) < 3:
        return None
    # Turning about the centroid keeps the problem well conditioned far from the origin.
    center = points.mean(0)
    arms, gaps = points - center, goals - points
    if normals is None:
        shift = gaps.mean(0)
        covariance = (goals - goals.mean(0)).T @ arms
        strengths = np.linalg.svdvals(covariance)
        if strengths[1] <= _FREE * strengths[0]:
            return None
        rotation = best_rotation(covariance)
    else:
        size = np.abs(arms).max() or 1.0
        slopes = np.column_stack([np.cross(arms / size, normals), normals])
        stiffness = slopes.T @ slopes
        strengths = np.linalg.svdvals(stiffness)
        if strengths[-1] <= _FREE * strengths[0]:
            return None
        motion = np.linalg.solve(stiffness, slopes.T @ (gaps * normals).sum(1))
        rotation, shift = Rotation.from_rotvec(motion[:3] / size).as_matrix(), motion[3:]
    step = np.eye(4)
    step[:3, :3], step[:3, 3] = rotation, center + shift - rotation @ center
    return step
