"""Farthest-point sampling of whole frames."""

from __future__ import annotations

import numpy as np

from streamgrid.checks import whole
from streamgrid.cloud.arrays import Array, beside, to_numpy
from streamgrid.geometry.arguments import Points, as_cloud, coordinates_of
from streamgrid.geometry.segments import frame_slices
from streamgrid.gpu import on_gpu
from streamgrid.kernels.farthest_points import farthest_points
from streamgrid.threads import in_pieces


def farthest_point_sample(points: Points, count: int) -> Array:
    """Packed rows of shape (frames, count), each the farthest from those picked before it.

    A frame starts at its first point, ties go to the lower row, and no row is picked twice.
    A frame of fewer than `count` points ends in -1.
    """
    count = whole("count", count)
    if on_gpu(coordinates_of(points)):
        from streamgrid.geometry.on_gpu import farthest_rows

        return farthest_rows(points, count)
    cloud = as_cloud(points, "points")
    xyz = to_numpy(cloud.points)
    samples = np.empty((cloud.frame_count, count), np.int64)
    frames = frame_slices(cloud)

    def pick(start: int, stop: int) -> None:
        for frame, rows in enumerate(frames[start:stop], start):
            picks = farthest_points(xyz[rows], count)
            samples[frame] = np.where(picks >= 0, picks + rows.start, -1)

    in_pieces(pick, len(frames), 1.5 * count * len(xyz) / max(len(frames), 1))
    return beside(samples, cloud.points)
