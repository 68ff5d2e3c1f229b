"""Poses as KITTI's or TUM's text, as a picture, and compared step by step."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from streamgrid.host import Frames

_USUAL_SWEEP_SECONDS = 0.1


def step_differences(poses: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By how many metres and degrees each step of one path differs from the other's."""
    steps, other_steps = (np.linalg.solve(path[:-1], path[1:]) for path in (poses, others))
    apart = np.linalg.solve(steps, other_steps)
    angles = [Rotation.from_matrix(each[:3, :3]).magnitude() for each in apart]
    return np.linalg.norm(apart[:, :3, 3], axis=1), np.degrees(angles)


def write_kitti(poses: np.ndarray, path: Path) -> None:
    """A line for each pose, with its top three rows."""
    np.savetxt(path, poses[:, :3].reshape(-1, 12), fmt="%.9e")


def write_tum(poses: np.ndarray, times: np.ndarray, path: Path) -> None:
    """A line for each pose, with its time, its position and its quaternion as x, y, z, w."""
    quaternions = Rotation.from_matrix(poses[:, :3, :3]).as_quat()
    np.savetxt(path, np.column_stack([times, poses[:, :3, 3], quaternions]), fmt="%.9f")


def timestamps(scans: Frames) -> np.ndarray:
    """The middle of each sweep, if the points' `time` runs on from scan to scan. Else 10 Hz."""
    spans: list[tuple[float, float]] = []
    for scan in scans:
        times = np.asarray(scan["time"], np.float64) if "time" in scan else np.empty(0)
        times = times[np.isfinite(times)]
        if not len(times) or (spans and (times.min() + times.max()) / 2 <= spans[-1][1]):
            return np.arange(len(scans)) * _USUAL_SWEEP_SECONDS
        spans.append((times.min(), times.max()))
    return np.mean(spans, axis=1)


def draw_path(poses: np.ndarray, flagged: np.ndarray, scan: np.ndarray, path: Path) -> None:
    """The path from above, over the first `scan`, with a cross on each `flagged` pose."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 7), layout="constrained")
    axes, places = figure.subplots(), poses[:, :2, 3]
    near = scan[np.abs(scan[:, :2] - places.mean(0)).max(axis=1) < np.ptp(places) / 2 + 20]
    axes.scatter(near[:, 0], near[:, 1], s=0.4, c="0.65", linewidths=0)
    length = np.linalg.norm(np.diff(poses[:, :3, 3], axis=0), axis=1).sum()
    axes.plot(*places.T, ".-", label=f"{len(poses)} poses, {length:.1f} m")
    if flagged.any():
        axes.plot(*places[flagged].T, "rx", label=f"{flagged.sum()} flagged")
    axes.set(xlabel="x (m)", ylabel="y (m)")
    axes.set_aspect("equal", adjustable="datalim")
    axes.legend(loc="upper right")
    figure.savefig(path, dpi=130, metadata={"Software": None})
