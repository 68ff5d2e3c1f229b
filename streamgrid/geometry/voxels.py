"""One point for each occupied voxel."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from streamgrid.cloud.arrays import Array, beside, dtype_name
from streamgrid.cloud.pointcloud import PointCloud, changed_headers
from streamgrid.errors import InputError
from streamgrid.geometry.arguments import Points, as_cloud, length, row_shape
from streamgrid.geometry.segments import host_float64, segment_mean, segment_of_rows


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
    xyz = host_float64(cloud.points)
    if (farthest := np.abs(xyz).max(initial=0)) > voxel * 2.0**53:
        raise InputError(
            f"voxel is {voxel:g}, too fine to number coordinates as large as {farthest:g}. "
            "Use a larger voxel, or move the points towards the origin."
        )
    keys = np.column_stack([segment_of_rows(cloud.offsets), np.floor(xyz / voxel).astype(np.int64)])
    order = np.lexsort(keys.T[::-1])
    opens_voxel = np.diff(keys[order], axis=0, prepend=-1).any(1)
    firsts = order[opens_voxel]
    inverse = np.empty(len(order), np.int64)
    inverse[order] = np.cumsum(opens_voxel) - 1

    def merge(values: Array) -> Array:
        if "float" in dtype_name(values):
            return segment_mean(values, inverse, len(firsts))
        return values[beside(firsts, values)]

    offsets = np.searchsorted(keys[firsts, 0], np.arange(cloud.frame_count + 1))
    attributes = {name: merge(values) for name, values in cloud.attributes.items()}
    headers = changed_headers(cloud, lambda header: replace(header, image_shape=None))
    return Voxels(
        cloud=PointCloud(merge(cloud.points), beside(offsets, cloud.points), attributes, headers),
        coordinates=beside(keys[firsts, 1:], cloud.points),
        counts=beside(np.bincount(inverse), cloud.points),
        inverse=beside(inverse.reshape(row_shape(points)), cloud.points),
    )
