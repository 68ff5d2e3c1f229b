"""Pinhole cameras: given, read from a file, or placed so that they frame a scene."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np

from streamgrid import InputError
from streamgrid.host import positive, whole

Coordinates = Sequence[float] | np.ndarray

MAX_SIDE = 8192
MAX_FOV = 160
LONGER_SIDE = 640
# The direction of the sky in scenes that were reconstructed with COLMAP.
UP = (0, -1, 0)
_ELEVATION = math.radians(15)
# The share of the points that a framing keeps in the picture; the rest are taken for strays.
_FRAMED = 0.998


@dataclass(frozen=True, eq=False)
class Camera:
    """A pinhole camera. The columns of `rotation` are its right, down and forward.

    `fx` and `fy` are in pixels. Its axis meets the image at `cx` and `cy`, measured from the top
    left corner; by default at the centre. Gaussians up to `near` in front of it are not drawn.
    """

    position: np.ndarray
    rotation: np.ndarray
    width: int
    height: int
    fx: float
    fy: float
    near: float = 0.2
    name: str = ""
    cx: float | None = None
    cy: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "position", point("position", self.position))
        rotation = np.asarray(self.rotation, np.float64)
        if rotation.shape != (3, 3) or not np.allclose(rotation @ rotation.T, np.eye(3), atol=0.01):
            raise InputError("a camera's rotation must be a 3 × 3 matrix with no scale or shear.")
        object.__setattr__(self, "rotation", rotation)
        for name in ("width", "height"):
            whole(name, getattr(self, name), most=MAX_SIDE)
        for name in ("fx", "fy", "near"):
            positive(name, getattr(self, name))
        if not np.isfinite(self.principal_point).all():
            raise InputError(f"cx={self.cx} and cy={self.cy} are impossible. Give them in pixels.")
        if (fov := math.degrees(2 * math.atan(self.slopes.max()))) > MAX_FOV + 1e-6:
            raise InputError(
                f"a camera sees {fov:.0f} degrees, and the limit is {MAX_FOV}. Give fx and fy in "
                "pixels."
            )

    @property
    def principal_point(self) -> tuple[float, float]:
        """Where its axis meets the image, in pixels."""
        return (
            self.width / 2 if self.cx is None else self.cx,
            self.height / 2 if self.cy is None else self.cy,
        )

    @property
    def slopes(self) -> np.ndarray:
        """The largest absolute x / z and y / z in the image."""
        axis = np.array(self.principal_point)
        return np.maximum(axis, [self.width, self.height] - axis) / [self.fx, self.fy]

    @classmethod
    def looking_at(
        cls,
        eye: Coordinates,
        target: Coordinates,
        *,
        up: Coordinates = UP,
        width: int = LONGER_SIDE,
        height: int = LONGER_SIDE,
        fov: float = 50,
    ) -> Camera:
        """`fov` is the degrees across the image's longer side."""
        eye, sight = point("eye", eye), point("target", target) - point("eye", eye)
        forward = _unit(sight, "the eye is at the target. Move one of them.")
        right = _unit(np.cross(forward, upward(up)), "the camera looks along up. Give another up.")
        if positive("fov", fov) > MAX_FOV:
            raise InputError(f"fov={fov} is impossible. Use up to {MAX_FOV} degrees.")
        focal = max(whole("width", width), whole("height", height)) / 2 / _slope(fov)
        rotation = np.stack([right, np.cross(forward, right), forward], 1)
        return cls(eye, rotation, width, height, focal, focal, float(np.linalg.norm(sight)) / 100)

    def resized(self, width: int | None = None, height: int | None = None) -> Camera:
        """The same view in other pixels. A side that is not given keeps the aspect."""
        if width is None and height is None:
            return self
        width = width or max(round(self.width * (height or 0) / self.height), 1)
        height = height or max(round(self.height * width / self.width), 1)
        fx, fy = self.fx * width / self.width, self.fy * height / self.height
        cx = self.cx and self.cx * width / self.width
        cy = self.cy and self.cy * height / self.height
        return replace(self, width=width, height=height, fx=fx, fy=fy, cx=cx, cy=cy)


def point(name: str, value: Coordinates) -> np.ndarray:
    numbers = np.asarray(value)
    if numbers.shape != (3,) or numbers.dtype.kind not in "fiu" or not (abs(numbers) < 1e30).all():
        raise InputError(f"{name}={value} is impossible. Use three numbers, X,Y,Z.")
    return numbers.astype(np.float64)


def _slope(fov: float) -> float:
    return math.tan(math.radians(fov) / 2)


def _unit(vector: np.ndarray, otherwise: str) -> np.ndarray:
    if (length := np.linalg.norm(vector)) < 1e-12:
        raise InputError(otherwise)
    return vector / length


def upward(given: Coordinates) -> np.ndarray:
    return _unit(point("up", given), "up has no direction. Use one such as 0,-1,0.")


def orbit(
    points: np.ndarray,
    views: int = 1,
    *,
    eye: Coordinates | None = None,
    target: Coordinates | None = None,
    up: Coordinates = UP,
    width: int | None = None,
    height: int | None = None,
    fov: float = 50,
    radii: np.ndarray | float = 0.0,
) -> list[Camera]:
    """`views` cameras at equal angles around `target`, by default the middle of `points`.

    The first is at `eye`. Without one, each is as near as it can be with the points, as spheres of
    `radii`, in its picture. An image side that is not given follows the shape of the points.
    """
    radii = np.broadcast_to(radii, len(points))[finite := np.isfinite(points).all(axis=1)]
    points, up = points[finite].astype(np.float64), upward(up)
    if len(points) == 0:
        points, radii = np.zeros((1, 3)), np.zeros(1)
    middle = np.quantile(points, [1 - _FRAMED, _FRAMED], axis=0).mean(0)
    target = middle if target is None else point("target", target)
    offsets = points - target
    width, height = _image_size(offsets, radii, up, width, height)
    if eye is None:
        level = np.array([0.0, 0, -1] if abs(up[2]) < 0.9 else [0.0, -1, 0])
        level = _unit(level - up * (level @ up), "")
        first = math.cos(_ELEVATION) * level + math.sin(_ELEVATION) * up
    else:
        first = point("eye", eye) - target

    looking_at = partial(Camera.looking_at, up=up, width=width, height=height, fov=fov)
    cameras = []
    for angle in np.arange(whole("orbit", views, most=10_000)) * 2 * math.pi / views:
        along = up * (first @ up)
        away = along + math.cos(angle) * (first - along) + math.sin(angle) * np.cross(up, first)
        if eye is None:
            away *= _framing_distance(offsets, radii, looking_at(away, (0, 0, 0)))
        cameras.append(looking_at(target + away, target))
    return cameras


def _image_size(
    offsets: np.ndarray, radii: np.ndarray, up: np.ndarray, width: int | None, height: int | None
) -> tuple[int, int]:
    across = np.linalg.norm(np.cross(offsets, up), axis=1)
    wide, tall = (np.quantile(reach + radii, _FRAMED) for reach in (across, abs(offsets @ up)))
    aspect = float(np.clip(wide / tall, 0.5, 2)) if tall else 1.0
    if width is None and height is None:
        width, height = (LONGER_SIDE, None) if aspect >= 1 else (None, LONGER_SIDE)
    width = width or max(round((height or 0) * aspect), 1)
    return width, height or max(round(width / aspect), 1)


def _framing_distance(offsets: np.ndarray, radii: np.ndarray, camera: Camera) -> float:
    seen = offsets @ camera.rotation
    needed = ((abs(seen[:, :2]) + radii[:, None]) / camera.slopes).max(axis=1) - seen[:, 2]
    distance = float(np.quantile(needed, _FRAMED, method="higher"))
    return distance if distance > 1e-9 else 1.0


def read_cameras(path: str | PathLike[str]) -> list[Camera]:
    """The `cameras.json` that 3D Gaussian splatting saves beside a scene, or that `run` writes."""
    keys = ("position", "rotation", "width", "height", "fx", "fy")
    try:
        entries = json.loads(Path(path).read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path}: it cannot be read as JSON ({error}).") from error
    if not isinstance(entries, list) or not entries:
        raise InputError(f"{path}: it must be a list of cameras, each with {', '.join(keys)}.")
    cameras = []
    for number, entry in enumerate(entries):
        try:
            if missing := [key for key in keys if not isinstance(entry, dict) or key not in entry]:
                raise InputError(f"it has no {', '.join(missing)}.")
            given = {key: entry[key] for key in (*keys, "near", "cx", "cy") if key in entry}
            cameras.append(Camera(**given, name=str(entry.get("img_name", ""))))
        except (ValueError, TypeError) as error:
            raise InputError(f"{path}, camera {number}: {error}") from error
    return cameras


def write_cameras(path: Path, cameras: Sequence[Camera]) -> None:
    entries = []
    for number, camera in enumerate(cameras):
        numbers = {n: np.asarray(v).tolist() for n, v in vars(camera).items() if v is not None}
        entries.append({"id": number, "img_name": numbers.pop("name"), **numbers})
    path.write_text(json.dumps(entries))
