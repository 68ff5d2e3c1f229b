"""Points on the surface of an OFF mesh."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from streamgrid.cloud.files import read
from streamgrid.errors import InputError


def read_mesh(path: Path) -> np.ndarray:
    """The corners of each triangle, as (T, 3, 3). Polygons become fans."""
    # The reader checks the header, and that every face is whole.
    vertices = np.asarray(read(path).points, np.float64)
    lines = (line.partition("#")[0].split() for line in path.read_text("latin-1").splitlines())
    rows = [words for words in lines if words]
    first_face = len(vertices) + (2 if len(rows[0]) == 1 else 1)
    try:
        fans = [
            (face[1], face[corner], face[corner + 1])
            for face in rows[first_face:]
            for corner in range(2, min(int(face[0]), len(face) - 1))
        ]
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
