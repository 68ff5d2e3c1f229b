"""One point for each occupied voxel."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from streamgrid.cloud.arrays import Array, beside, dtype_name, library, to_numpy
from streamgrid.cloud.pointcloud import PointCloud, changed_headers
from streamgrid.errors import InputError
from streamgrid.geometry.arguments import Points, as_cloud, length, row_shape
from streamgrid.geometry.segments import (
    host_float64,
    magnitude,
    running_total,
    segment_mean,
    segment_of_rows,
)
from streamgrid.gpu import on_gpu


@dataclass(frozen=True, eq=False)
class Voxels:
    """The occupied voxels, ordered by frame, then by x, y and z."""

    cloud: PointCloud
    """The mean of each voxel's points, with their attributes; differentiable."""
    coordinates: Array
    """Each voxel's place on the grid, `floor(point / voxel)`, as int64."""
    counts: Array
    """The number of points in each voxel."""
    inverse: Array
    """For each input point, the row of its voxel."""


def voxelize(points: Points, voxel: float) -> Voxels:
    """Merges the points of a frame that share a cube of edge `voxel`, on a grid through the origin.

    Float attributes are averaged. The others, such as labels, come from the voxel's first point.
    """
    cloud = as_cloud(points, "points")
    voxel = length("voxel", voxel)
    if (farthest := magnitude(cloud.points)) > voxel * 2.0**53:
        raise InputError(
            f"voxel is {voxel:g}, too fine to number coordinates as large as {farthest:g}. "
            "Use a larger voxel, or move the points towards the origin."
        )
    found: tuple[Array, Array, Array]
    if on_gpu(cloud.points):
        from streamgrid.gpu.frames import Frames
        from streamgrid.gpu.voxels import voxel_rows

        found = voxel_rows(Frames.of(cloud.points, cloud.offsets), voxel)
    else:
        found = _voxel_rows(cloud, voxel)
    places, firsts, inverse = found

    def merge(values: Array) -> Array:
        if "float" in dtype_name(values):
            return segment_mean(values, inverse, len(firsts))
        return values[beside(firsts, values)]

    bincount = library(inverse).bincount
    offsets = running_total(to_numpy(bincount(places[:, 0], minlength=cloud.frame_count)))
    attributes = {name: merge(values) for name, values in cloud.attributes.items()}
    headers = changed_headers(cloud, lambda header: replace(header, image_shape=None))
    return Voxels(
        cloud=PointCloud(merge(cloud.points), beside(offsets, cloud.points), attributes, headers),
        coordinates=beside(places[:, 1:], cloud.points),
        counts=beside(bincount(inverse), cloud.points),
        inverse=beside(inverse.reshape(row_shape(points)), cloud.points),
    )


def _voxel_rows(cloud: PointCloud, voxel: float) -> tuple[Array, Array, Array]:
    """Each voxel's frame and cell, its first point, and each point's voxel."""
    cells = np.floor(host_float64(cloud.points) / voxel).astype(np.int64)
    keys = np.column_stack([segment_of_rows(cloud.offsets), cells])
    order = np.lexsort(keys.T[::-1])
    opens_voxel = np.diff(keys[order], axis=0, prepend=-1).any(1)
    inverse = np.empty(len(order), np.int64)
    inverse[order] = np.cumsum(opens_voxel) - 1
    return keys[order[opens_voxel]], order[opens_voxel], inverse
