"""A seeded street, scanned by a simulated spinning LiDAR, for when no input is given."""

from __future__ import annotations

import numpy as np

from streamgrid.cloud.pointcloud import PointCloud

_SENSOR_HEIGHT = 1.7
_MAX_RANGE = 70.0
_NOISE = 0.01


def street_scan(
    seed: int = 0, *, beams: int = 48, columns: int = 900, strays: int = 200, advance: float = 0.0
) -> PointCloud:
    """Houses, cars and poles, ring by ring, from `advance` metres along the street.

    Attribute `ring` is the beam. Up to `strays` returns, flagged by attribute `stray`, come back
    early from empty air, as those from rain and dust do.
    """
    ring, column = np.divmod(np.arange(beams * columns), columns)
    elevation = np.radians(3 - 27 * ring / max(beams - 1, 1))
    azimuth = 2 * np.pi * (column + 0.5) / columns - np.pi
    flat = np.cos(elevation)
    rays = np.stack([flat * np.cos(azimuth), flat * np.sin(azimuth), np.sin(elevation)], 1)
    ranges, stray = street_ranges(seed, rays, strays, np.array([advance, 0, 0]))
    hits = np.isfinite(ranges)
    points = (rays[hits] * ranges[hits, None]).astype(np.float32)
    return PointCloud(
        points, attributes={"ring": ring[hits].astype(np.uint8), "stray": stray[hits]}
    )


def street_ranges(
    seed: int, rays: np.ndarray, strays: int, driven: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """How far each of the sensor's `rays` goes, or inf, and which of them came back early.

    `driven` is how far the sensor has moved, for all rays or for each.
    """
    random = np.random.default_rng(seed)
    boxes = _street(random) - [0, 0, _SENSOR_HEIGHT]
    ranges = np.full(len(rays), np.inf)
    with np.errstate(divide="ignore"):
        for box in boxes:
            crossings = (box[:, None] - driven) / rays
            enters, leaves = crossings.min(0).max(1), crossings.max(0).min(1)
            ranges = np.where((enters > 0) & (enters < np.minimum(leaves, ranges)), enters, ranges)
    hits = np.flatnonzero(ranges < _MAX_RANGE)
    stray = np.zeros(len(rays), bool)
    stray[random.choice(hits, min(strays, len(hits)), replace=False)] = True
    ranges[stray] *= random.uniform(0.2, 0.6, stray.sum())
    ranges[ranges >= _MAX_RANGE] = np.inf
    return ranges + random.normal(0, _NOISE, len(rays)), stray


def _street(random: np.random.Generator) -> np.ndarray:
    """Boxes as (low, high) corners, with the road along x at z = 0."""
    boxes = [[[-200.0, -200, -1], [200, 200, 0]]]

    def add(x: float, length: float, side: int, near: float, depth: float, height: float) -> None:
        y = sorted([side * near, side * (near + depth)])
        boxes.append([[x, y[0], 0], [x + length, y[1], height]])

    for side in (-1, 1):
        for x in range(-75, 90, 15):
            add(x, random.uniform(9, 14), side, random.uniform(9, 13), 10, random.uniform(5, 12))
            add(x + random.uniform(0, 10), 0.3, side, 6.5, 0.3, 5)
            if random.random() < 0.6:
                add(x + random.uniform(0, 8), 4.3, side, 3.4, 1.8, 1.5)
    return np.array(boxes)
