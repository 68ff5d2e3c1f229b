"""Surface normals from the spread of each point's neighbours."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from streamgrid.checks import whole
from streamgrid.cloud.arrays import Array, like, to_numpy
from streamgrid.geometry.arguments import Points, as_cloud, length, per_frame, row_shape
from streamgrid.geometry.search import nearest_rows
from streamgrid.geometry.segments import host_float64, segment_of_rows

# Neighbours whose second variance is below this share of their first lie on a line.
_LINE = 1e-10


def estimate_normals(
    points: Points,
    k: int = 16,
    *,
    radius: float | None = None,
    viewpoint: ArrayLike = (0.0, 0.0, 0.0),
) -> Array:
    """The unit normal of the plane through each point's `k` nearest, turned towards `viewpoint`.

    Only neighbours within `radius` count. Where they span no plane, the normal is zero.
    `viewpoint` is one position, or one for each frame. No gradient flows.
    """
    cloud = as_cloud(points, "points")
    viewpoints = to_numpy(per_frame(viewpoint, "viewpoint", cloud, 3))
    reach = np.inf if radius is None else length("radius", radius)
    indices, _ = nearest_rows(cloud, cloud, whole("k", k, least=3), reach)

    xyz = host_float64(cloud.points)
    found = (indices >= 0)[..., None]
    spokes = (xyz[indices] - xyz[:, None]) * found
    spokes -= spokes.sum(1, keepdims=True) / found.sum(1, keepdims=True) * found
    variances, axes = np.linalg.eigh(spokes.mT @ spokes)

    normals = axes[:, :, 0]
    sight = viewpoints[segment_of_rows(cloud.offsets)] - xyz
    normals[(normals * sight).sum(1) < 0] *= -1
    normals[variances[:, 1] <= _LINE * variances[:, 2]] = 0
    return like(np.ascontiguousarray(normals), cloud.points).reshape(*row_shape(points), 3)
