"""What `denoise` measures of each point, in floats and by exact search."""

from typing import Literal

import numpy as np
from scipy.spatial import KDTree

from streamgrid.host import bounding_box

Sensor = tuple[float, ...] | Literal["auto", "centre"]


def position_of(sensor: Sensor, points: np.ndarray) -> np.ndarray:
    return bounding_box(points).mean(0) if sensor == "centre" else np.array(sensor)


def _at_most(copies: int, points: np.ndarray) -> np.ndarray:
    """A tree cannot split equal points, such as a file's padding, and would search them all."""
    ordered = points[np.lexsort(points.T)]
    return np.r_[ordered[:copies], ordered[copies:][(ordered[copies:] != ordered[:-copies]).any(1)]]


def spread_and_range(
    points: np.ndarray, asking: np.ndarray, k: int, sensor: Sensor
) -> tuple[np.ndarray, np.ndarray]:
    """For each of `asking`, among `points`. With fewer than k points the spread is infinite."""
    distances = KDTree(_at_most(k, points), balanced_tree=False).query(asking, k)[0]
    spread = np.sqrt(np.mean(distances.reshape(len(asking), -1) ** 2, axis=1))
    return spread, np.linalg.norm(asking - position_of(sensor, points), axis=1)


def stays(
    points: np.ndarray, k: int, sensor: Sensor, slack: float, near: float, farthest: float | None
) -> np.ndarray:
    if len(points) == 0:
        return np.zeros(0, bool)
    spread, ranges = spread_and_range(points, points, k, sensor)
    return (spread <= np.maximum(slack * ranges, near)) | (ranges > (farthest or np.inf))
