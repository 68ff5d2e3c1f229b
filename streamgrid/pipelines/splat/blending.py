"""The compiled tile renderer: ellipses are binned into tiles, and blended in the order given."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numba import njit

from streamgrid import InputError, PointCloud
from streamgrid.pipelines.splat.cameras import Camera
from streamgrid.pipelines.splat.gaussians import check_gaussians
from streamgrid.pipelines.splat.projection import (
    LEAST_ALPHA,
    LEAST_LIGHT,
    MOST_ALPHA,
    pixel_boxes,
    project,
)

TILE = 16
BLACK = (0.0, 0.0, 0.0)


def exact_order(points: np.ndarray, camera: Camera) -> np.ndarray:
    """The finite rows, nearest first along the camera's axis."""
    rows = np.flatnonzero(np.isfinite(points).all(axis=1))
    return rows[np.argsort(points[rows] @ camera.rotation[:, 2], kind="stable")]


def checked_order(points: np.ndarray, camera: Camera, order: np.ndarray | None) -> np.ndarray:
    if order is None:
        return exact_order(points, camera)
    rows = np.asarray(order)
    are_rows = rows.dtype.kind in "iu" and ((rows >= 0) & (rows < len(points))).all()
    if rows.ndim != 1 or (rows.size and not (are_rows and np.isfinite(points[rows]).all())):
        raise InputError("order must be a list of rows of the scene, each with a finite centre.")
    return rows.astype(np.int64)


def render(
    scene: PointCloud,
    camera: Camera,
    order: np.ndarray | None = None,
    *,
    background: Sequence[float] = BLACK,
) -> np.ndarray:
    """A height × width × 3 float32 image in 0..1 of the rows in `order`, front to back.

    Without an order, all Gaussians are drawn, exactly sorted by depth.
    """
    check_gaussians(scene)
    ellipses = project(scene, checked_order(scene.points, camera, order), camera)
    boxes = pixel_boxes(ellipses, camera)
    colors, light = _blend(*ellipses, boxes, camera.width, camera.height)
    return (colors + light[:, :, None] * np.asarray(background)).clip(0, 1).astype(np.float32)


@njit(cache=True)
def _binned(boxes: np.ndarray, top: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """The ellipses on each tile of the row at `top`, in order, and where each tile's start."""
    touching = [
        i
        for i in range(len(boxes))
        if boxes[i, 1] < top + TILE and boxes[i, 3] > top and boxes[i, 0] < boxes[i, 2]
    ]
    starts = np.zeros(columns + 1, np.int64)
    for i in touching:
        for tile in range(boxes[i, 0] // TILE, (boxes[i, 2] - 1) // TILE + 1):
            starts[tile + 1] += 1
    for tile in range(columns):
        starts[tile + 1] += starts[tile]
    ends, lists = starts.copy(), np.empty(starts[-1], np.int64)
    for i in touching:
        for tile in range(boxes[i, 0] // TILE, (boxes[i, 2] - 1) // TILE + 1):
            lists[ends[tile]] = i
            ends[tile] += 1
    return lists, starts


@njit(cache=True)
def _blend(
    center: np.ndarray,
    conic: np.ndarray,
    opacity: np.ndarray,
    color: np.ndarray,
    boxes: np.ndarray,
    width: int,
    height: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's colour, and the share of light that still passes."""
    colors, light = np.zeros((height, width, 3)), np.ones((height, width))
    is_done = np.zeros((height, width), np.bool_)
    for top in range(0, height, TILE):
        lists, starts = _binned(boxes, top, (width + TILE - 1) // TILE)
        for left in range(0, width, TILE):
            unfinished = min(TILE, height - top) * min(TILE, width - left)
            for i in lists[starts[left // TILE] : starts[left // TILE + 1]]:
                for y in range(max(boxes[i, 1], top), min(boxes[i, 3], top + TILE)):
                    for x in range(max(boxes[i, 0], left), min(boxes[i, 2], left + TILE)):
                        if is_done[y, x]:
                            continue
                        dx, dy = x + 0.5 - center[i, 0], y + 0.5 - center[i, 1]
                        square = (conic[i, 0] * dx + 2 * conic[i, 1] * dy) * dx
                        square += conic[i, 2] * dy * dy
                        alpha = min(opacity[i] * math.exp(-square / 2), MOST_ALPHA)
                        if alpha < LEAST_ALPHA:
                            continue
                        if light[y, x] * (1 - alpha) < LEAST_LIGHT:
                            is_done[y, x] = True
                            unfinished -= 1
                            continue
                        for channel in range(3):
                            colors[y, x, channel] += light[y, x] * alpha * color[i, channel]
                        light[y, x] *= 1 - alpha
                if unfinished == 0:
                    break
    return colors, light
