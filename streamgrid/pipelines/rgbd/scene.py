"""A seeded room, seen by a simulated RGB-D camera, for when no input is given."""

import numpy as np

from streamgrid import PointCloud
from streamgrid.geometry import unproject

_ROOM = np.array([[-2.5, -1.3, -1.0], [2.5, 1.2, 4.0]])
_NO_READING = 0.02


def room_frames(
    seed: int = 0, *, frames: int = 3, width: int = 160, height: int = 120
) -> list[PointCloud]:
    """Coloured boxes on a floor, from a camera that moves and turns; y points down."""
    random = np.random.default_rng(seed)
    sizes = random.uniform(0.3, 0.9, (6, 3))
    corners = random.uniform([-2, 0, 1.8], [1.3, 0, 3], (6, 3))
    corners[:, 1] = _ROOM[1, 1] - sizes[:, 1]
    boxes = np.stack([corners, corners + sizes], 1)
    paints = random.uniform(60, 255, (len(boxes) + 1, 3))
    camera = (0.8 * width, 0.8 * width, (width - 1) / 2, (height - 1) / 2)
    sight = unproject(np.ones((height, width)), camera).points

    clouds = []
    for place in np.linspace(-0.3, 0.3, frames):
        cos, sin = np.cos(place), np.sin(place)
        pose = np.array([[cos, 0, sin, place], [0, 1, 0, 0], [-sin, 0, cos, 0], [0, 0, 0, 1]])
        rays = sight @ pose[:3, :3].T
        with np.errstate(divide="ignore"):
            crossings = (np.array([_ROOM, *boxes])[:, :, None] - pose[:3, 3]) / rays
        enters, leaves = crossings.min(1).max(2), crossings.max(1).min(2)
        depths = np.where((enters > 0) & (enters < leaves), enters, np.inf)
        depths[0] = leaves[0]
        depth = depths.min(0)
        color = paints[depths.argmin(0)] * (1 - depth / 10)[:, None]
        millimetres = np.rint(1000 * depth + random.normal(0, 2, len(depth)))
        millimetres[random.random(len(depth)) < _NO_READING] = 0
        image = color.astype(np.uint8).reshape(height, width, 3)
        depth_image = millimetres.reshape(height, width)
        clouds.append(unproject(depth_image, camera, depth_scale=1000, color=image, pose=pose))
    return clouds
