"""Points on the surface of an OFF mesh."""

from __future__ import annotations

from itertools import pairwise
from pathlib import Path

import numpy as np

from streamgrid.cloud.files import off
from streamgrid.cloud.files.formats import blaming
from streamgrid.cloud.files.options import ReadOptions
from streamgrid.errors import InputError


def read_mesh(path: Path) -> np.ndarray:
    """The corners of each triangle, as (T, 3, 3). Polygons become fans."""
    faces: list[list] = []
    with blaming(path):
        vertices = np.asarray(off.read(path, ReadOptions(), faces).points, np.float64)
    fans = [(face[0], *edge) for face in faces for edge in pairwise(face[1:])]
    try:
        corners = np.array(fans, np.int64).reshape(-1, 3)
    except (ValueError, OverflowError) as error:
        raise InputError(f"{path} has a face that is not a list of vertex numbers.") from error
    if ((corners < 0) | (corners >= len(vertices))).any():
        raise InputError(f"{path} has a face with a vertex outside 0 to {len(vertices) - 1}.")
    triangles = vertices[corners]
    if not 0 < _areas(triangles).sum() < np.inf:
        raise InputError(f"{path} has no finite surface to take points from. Remove it.")
    return triangles


def surface_points(triangles: np.ndarray, count: int) -> np.ndarray:
    """`count` seeded points, uniform by area."""
    rng, areas = np.random.default_rng(0), _areas(triangles)
    chosen = triangles[rng.choice(len(triangles), count, p=areas / areas.sum())]
    return np.einsum("pc,pca->pa", rng.dirichlet(np.ones(3), count), chosen)


def _areas(triangles: np.ndarray) -> np.ndarray:
    sides = triangles[:, 1:] - triangles[:, :1]
    return np.linalg.norm(np.cross(sides[:, 0], sides[:, 1]), axis=1)
