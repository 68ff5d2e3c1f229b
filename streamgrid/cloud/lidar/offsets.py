"""Which pixels of a turn's image a search looks at, and how near any other pixel can be."""

from __future__ import annotations

import math

import numpy as np

from streamgrid.cloud.lidar.sensor import Lidar

# A window that holds more pixels than this gives up some of its width for height.
_WINDOW_PIXELS = 2432
_NARROWEST = 0.8
# The most by which the chip's angles, in radians, move two points towards each other.
_ANGLE_ERROR = 3e-4


def nearest_offsets(lidar: Lidar, count: int) -> np.ndarray:
    """The `count` (column, row) offsets of least angle, in the order in which they stream.

    They follow from the model and not from the unit. The next pixel is always one of them.
    """
    rows, reach = lidar.rows, min(count, (lidar.columns - 1) // 2)
    elevation = np.repeat(lidar.nominal.elevation, lidar.layout.returns)
    apart = [np.median(np.abs(elevation[n:] - elevation[: rows - n])) for n in range(rows)]
    # The second return of a beam is worth less than a first one next to it.
    apart = np.maximum(apart, np.arange(rows) * np.mean(apart[: 2 * lidar.layout.returns]) / 8)
    across, down = np.mgrid[-reach : reach + 1, 1 - rows : rows].reshape(2, -1)
    wide = across / lidar.columns * np.cos(2 * np.pi * elevation).mean()
    angles = np.round(np.hypot(wide, apart[np.abs(down)]), 9)
    angles[(across == 0) & (down == 0)] = np.inf
    angles[(across == (rows == 1)) & (down == (rows > 1))] = -1
    order = np.argsort(angles, kind="stable")[:-1]
    natural = np.abs(across[order[:count]]).max()
    widest = max(_WINDOW_PIXELS // rows // 2, math.ceil(_NARROWEST * natural))
    narrow = order[np.abs(across[order]) <= widest]
    chosen = (narrow if len(narrow) >= count else order)[:count]
    offsets = np.stack([across[chosen], down[chosen]], 1)
    return offsets[np.argsort(offsets @ [rows, 1], kind="stable")]


def unsearched_bounds(lidar: Lidar, offsets: np.ndarray, error: float) -> np.ndarray:
    """For each row, a slope and a start, in metres, that bound the pixels outside `offsets`.

    None of them holds a point nearer than `slope * (distance - start)` to a point of that row which
    is `distance` from the sensor's origin. Each point may lie `error` off its ray.
    """
    unit, beams = lidar.unit, np.arange(lidar.rows) // lidar.layout.returns
    angles = (np.arange(lidar.columns)[:, None] - lidar.delays) / lidar.columns
    origins, directions = unit.rays(beams, angles)
    along = (origins * directions).sum(-1)
    wobble = 4 * np.pi * unit.wobble
    widest = 2 * np.linalg.norm(unit.origin - [0, 0, unit.origin[:, 2].mean()], axis=1).max()
    bounds = np.zeros((lidar.rows, 2))
    for row, (origin, direction) in enumerate(zip(origins[0], directions[0], strict=True)):
        outside = np.ones((lidar.columns, lidar.rows), bool)
        inside = offsets[(row + offsets[:, 1] >= 0) & (row + offsets[:, 1] < lidar.rows)]
        outside[inside[:, 0], row + inside[:, 1]] = outside[0, row] = False
        cos = directions @ direction
        outside &= cos > 0
        cos = cos[outside].clip(max=1)
        sin = np.sin(np.arccos(cos) - wobble) - _ANGLE_ERROR
        if sin.min(initial=1) <= 0:
            continue
        # A point at range r is at least `r * sin + lead` from another pixel's line.
        between = origin @ direction - (origins @ direction)[outside]
        lead = (between - (directions @ origin - along)[outside] * cos) / np.sqrt(1 - cos**2)
        if wobble:
            lead = -np.linalg.norm(origin - origins[outside], axis=1) - widest * wobble
        # Rays that point away are at least the range away, less the spread of their origins.
        start = ((2 * error - lead) / sin).max(initial=2 * (widest + error))
        bounds[row] = sin.min(initial=0.5), start + np.linalg.norm(origin) + error
    return bounds
