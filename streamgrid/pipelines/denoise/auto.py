"""Chooses the settings of `denoise` that are left on `auto`, from the points of one frame."""

import numpy as np

from streamgrid.host import bounding_box
from streamgrid.pipelines.denoise.exact import Sensor, position_of, spread_and_range

# How far beyond the typical spread a point may lie. Chosen on scans other than those reported.
_MARGIN = 1.7
_PROBES = 4096


def sensor(points: np.ndarray) -> Sensor:
    """Zero is the sensor if it is in or by the cloud; a map's zero may be anywhere."""
    low, high = bounding_box(points)
    return (0, 0, 0) if np.maximum(low, -high).max() <= (high - low).max() / 4 else "centre"


def greatest_range(points: np.ndarray, sensor: Sensor) -> float:
    """No point is farther from the sensor than this corner of their box."""
    if not len(points):
        return 0.0
    corners = np.abs(np.array(bounding_box(points)) - position_of(sensor, points))
    return float(np.linalg.norm(corners.max(axis=0)))


def slack_and_near(points: np.ndarray, k: int, sensor: Sensor) -> tuple[float, float]:
    if len(points) < k:
        return 0.0, 0.0
    probes = points[np.random.default_rng(0).integers(len(points), size=_PROBES)]
    spread, ranges = spread_and_range(points, probes, k, sensor)
    slack = min(_MARGIN * np.percentile(spread / np.maximum(ranges, 1e-300), 90), 0.9)
    near = min(_MARGIN * np.median(spread), 0.9 * np.ptp(points, axis=0).max())
    return float(f"{slack:.3g}"), float(f"{near:.3g}")
