"""What `streamgrid info` says about an input."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from streamgrid.cloud.pointcloud import PointCloud


@dataclass(frozen=True)
class Summary:
    """Totals over all frames. `min` and `max` bound the finite points, and are None without any."""

    frames: int
    points: int
    finite_points: int
    min: list[float] | None
    max: list[float] | None
    fields: list[str]


def summarize(frames: Iterable[PointCloud]) -> Summary:
    count = points = finite_points = 0
    low, high = np.full(3, np.inf), np.full(3, -np.inf)
    fields = dict.fromkeys("xyz")
    for frame in frames:
        finite = np.isfinite(frame.points).all(axis=1)
        count += 1
        points += len(finite)
        finite_points += int(finite.sum())
        for axis, values in enumerate(frame.points.T):
            low[axis] = min(low[axis], values.min(where=finite, initial=np.inf))
            high[axis] = max(high[axis], values.max(where=finite, initial=-np.inf))
        fields |= dict.fromkeys(frame.attributes)
    least, most = (low.tolist(), high.tolist()) if finite_points else (None, None)
    return Summary(count, points, finite_points, least, most, list(fields))
