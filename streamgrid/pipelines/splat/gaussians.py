"""What makes a cloud a Gaussian scene, and a seeded one for when no input is given."""

from __future__ import annotations

import math

import numpy as np

from streamgrid import InputError, PointCloud
from streamgrid.pipelines.splat.projection import SH_CONSTANT

ATTRIBUTES = ("sh", "opacity", "scale", "rotation")
_SHAPES: dict[str, list[tuple[int, ...]]] = {
    "sh": [(count, 3) for count in (1, 4, 9, 16)],
    "opacity": [()],
    "scale": [(3,)],
    "rotation": [(4,)],
}
# No trained scene comes near this logarithm of a size, and a covariance of it is still finite.
_LARGEST_SCALE = 40


def floats_of(scene: PointCloud) -> int:
    """The numbers of one Gaussian: its centre and its attributes."""
    return 3 + sum(math.prod(scene[name].shape[1:]) for name in ATTRIBUTES)


def check_gaussians(scene: PointCloud) -> None:
    """Refuses a cloud that cannot be rendered. Rows without a finite centre may hold anything."""
    for name, bad in _impossible(scene).items():
        if bad.any():
            raise InputError(
                f"{bad.sum():,} Gaussians have an impossible {name}, the first in row "
                f"{bad.argmax():,}. Remove them, or export the scene again."
            )


def without_impossible(scene: PointCloud) -> PointCloud:
    """`scene` with no centre for each Gaussian that has an impossible number, unless all do."""
    bad = np.logical_or.reduce(list(_impossible(scene).values()))
    if not bad.any():
        return scene
    if (bad == np.isfinite(scene.points).all(axis=1)).all():
        check_gaussians(scene)
    return PointCloud(np.where(bad[:, None], np.nan, scene.points), attributes=scene.attributes)


def _impossible(scene: PointCloud) -> dict[str, np.ndarray]:
    """By attribute, the rows with a centre that cannot be drawn. Refuses what is no scene."""
    if missing := [name for name in ATTRIBUTES if name not in scene]:
        raise InputError(
            f"the input is not a Gaussian scene: it has no {', '.join(missing)}. Give a PLY from "
            "3D Gaussian splatting, with the properties f_dc_*, opacity, scale_* and rot_*."
        )
    if scene["scale"].shape[1:] == (2,):
        raise InputError(
            "the input is a 2D Gaussian splatting (2DGS) scene: its discs have two scales, and are "
            "drawn by another rule. Give a scene from 3D Gaussian splatting."
        )
    placed, bad = np.isfinite(scene.points).all(axis=1), {}
    for name in ATTRIBUTES:
        values = scene[name]
        if values.shape[1:] not in _SHAPES[name] or values.dtype.kind not in "fiu":
            raise InputError(
                f"{name} is {values.dtype} of shape {values.shape[1:]} for each Gaussian, but "
                f"needs numbers of shape {' or '.join(map(str, _SHAPES[name]))}."
            )
        # An infinite logit is an opacity of 0 or 1, and a logarithm of -inf is a flat Gaussian.
        sound = ~np.isnan(values) if name == "opacity" else np.isfinite(values)
        if name == "scale":
            sound = values <= _LARGEST_SCALE
        bad[name] = placed & ~sound.all(axis=tuple(range(1, values.ndim)))
    return bad


def knot_scene(seed: int = 0, count: int = 20_000) -> PointCloud:
    """A striped tube around a trefoil knot, with a sheen that depends on the view."""
    random = np.random.default_rng(seed)
    t = random.uniform(0, 2 * np.pi, count)
    spine = np.stack(
        [np.sin(t) + 2 * np.sin(2 * t), np.cos(t) - 2 * np.cos(2 * t), np.sin(3 * t)], 1
    )
    outward = random.normal(size=(count, 3))
    outward /= np.linalg.norm(outward, axis=1, keepdims=True)
    hue = 0.5 + 0.35 * np.sin(2 * t[:, None] + [0, 2.1, 4.2])
    light = (0.85 + 0.15 * np.sign(np.sin(30 * t))) * (0.8 - 0.3 * outward[:, 1])
    color = hue * light[:, None] + random.normal(0, 0.03, (count, 3))
    sheen = random.normal(0, 0.05, (count, 3, 3))
    attributes = {
        "sh": np.concatenate([(color[:, None] - 0.5) / SH_CONSTANT, sheen], axis=1),
        "opacity": random.normal(0.5, 1, count),
        "scale": random.normal(np.log(5 / np.sqrt(max(count, 1))), 0.3, (count, 3)),
        "rotation": random.normal(size=(count, 4)),
    }
    return PointCloud(
        (spine + 0.5 * outward).astype(np.float32),
        attributes={name: values.astype(np.float32) for name, values in attributes.items()},
    )
