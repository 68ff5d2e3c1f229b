"""Chooses the settings of the resident design that are left on `auto`."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

import numpy as np

from streamgrid import Approximation, InputError, PointCloud
from streamgrid.host import Frames

# In metres. The usual cell is then 256 steps, and 16 bits reach 98 m each way.
_STEP, _CELL = 0.003, 0.768
# Indoors a cell is halved, down to this, until a scan has points in so many.
_LEAST_CELL, _FEWEST_CELLS = 0.09, 300
_COARSEST_STEP = 0.04
# The sensor's beams may start this far from its zero.
_MARGIN = 1.01
_SAMPLED_SCANS = 3


def settings(
    frames: Frames, chosen: Approximation, cell: float | Literal["auto"]
) -> tuple[Approximation, float]:
    """A `cell` becomes the nearest power of two of steps, and `max_range` what the bits reach."""
    step = (_STEP if cell == "auto" else _step_for(cell)) if chosen.resolution == "auto" else None
    step = step or float(chosen.resolution)
    reach = round(step * 2 ** (chosen.bits - 1) - _MARGIN, 6)
    if step > _COARSEST_STEP:
        raise InputError(
            f"resolution={step:g} is too coarse to match scans. Use {_COARSEST_STEP} or less."
        )
    if reach <= (chosen.min_range or 0):
        raise InputError(
            f"bits={chosen.bits} at resolution={step:g} reach no point beyond min_range. Use more "
            "bits, or a coarser resolution."
        )
    chosen = replace(chosen, resolution=step, max_range=min(chosen.max_range or reach, reach))
    scans = [frames[i] for i in range(min(len(frames), _SAMPLED_SCANS))]
    points = max(
        (_in_reach(scan, chosen, reach) for scan in scans), key=len, default=np.empty((0, 3))
    )
    size = step * 2.0 ** round(np.log2((_CELL if cell == "auto" else cell) / step))
    while cell == "auto" and size / 2 > _LEAST_CELL and _is_crowded(points, size):
        size /= 2
    return chosen, size


def _step_for(cell: float) -> float:
    """The step near the usual one of which `cell` is a power of two."""
    return cell / 2.0 ** int(np.log2(cell / _STEP) + 1e-9)


def _in_reach(scan: PointCloud, chosen: Approximation, reach: float) -> np.ndarray:
    points = np.asarray(scan.points, np.float64)
    ranges = np.linalg.norm(points[np.isfinite(points).all(axis=1)], axis=1)
    if len(ranges) and np.median(ranges) > reach:
        raise InputError(
            f"most points lie beyond {reach:.4g}, which is as far as resolution="
            f"{chosen.resolution:g} reaches. Odometry takes scans in metres from the sensor. "
            "Convert them, or use a coarser resolution or more bits."
        )
    return points[chosen.usable(points)]


def _is_crowded(points: np.ndarray, cell: float) -> bool:
    """Whether the points lie in few cells, and are enough to fill more."""
    cells = len(np.unique(np.floor(points / cell) @ [1, 2**17, 2**34]))
    return cells < min(_FEWEST_CELLS, len(points) / 4)
