"""Co-training for splatting: fine-tunes a scene under the order that the hardware gives it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np

from streamgrid import InputError, PointCloud
from streamgrid.host import quick_backend, to_numpy, whole
from streamgrid.pipelines.splat import differentiable
from streamgrid.pipelines.splat.blending import render
from streamgrid.pipelines.splat.cameras import Camera
from streamgrid.pipelines.splat.chip.views import View
from streamgrid.pipelines.splat.differentiable import torch
from streamgrid.pipelines.splat.images import read_image
from streamgrid.pipelines.splat.pipeline import Splat

# Adam's first step sizes, which fall to nothing along a cosine.
_RATES = {"sh": 0.005, "opacity": 0.05, "scale": 0.01, "rotation": 0.002}
_SUFFIXES = ("", ".png", ".jpg", ".jpeg", ".PNG", ".JPG", ".JPEG")

Photographs = Sequence[np.ndarray] | np.ndarray | str | PathLike[str] | None


def fine_tune(
    scene: PointCloud,
    cameras: Sequence[Camera],
    images: Photographs = None,
    *,
    pipeline: Splat | None = None,
    steps: int = 200,
    seed: int = 0,
    device: str = "cpu",
) -> PointCloud:
    """`scene` with colours, opacities and shapes that suit the hardware of `pipeline`.

    Each step renders one of `cameras` in the order that the hardware's kernels give, and lowers the
    squared error against its image. `images` are arrays in 0..1, or a folder with a file for each
    camera's name; without them, the scene's exactly sorted renderings are the goal. The centres
    stay. With `render=chip` the error is that of the chip's own image, in its number formats and
    under its deadline, and the gradient passes through floats as if they had given that image.
    """
    whole("steps", steps)
    if len(cameras) == 0:
        raise InputError("there are no cameras to train on. Use orbit() or read_cameras().")
    design = replace(pipeline or Splat(), cameras=None, orbit=1).resolved([scene])
    drawable = design.drawable(scene)
    goals = _goals(drawable, cameras, images, design.background)
    hardware = _hardware(design, drawable)

    try:
        points = torch.tensor(drawable.points, device=device)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"device={device} cannot be used ({error}). Use cpu.") from error
    tuned = {
        name: torch.tensor(scene[name], dtype=torch.float32, device=device, requires_grad=True)
        for name in _RATES
    }
    # Gradients of a mean over pixels are tiny, and the usual epsilon would swamp them.
    adam = torch.optim.Adam([{"params": [tuned[n]], "lr": r} for n, r in _RATES.items()], eps=1e-15)
    slowing = torch.optim.lr_scheduler.CosineAnnealingLR(adam, steps)
    random = np.random.default_rng(whole("seed", seed, 0))
    rounds = [random.permutation(len(cameras)) for _ in range(0, steps, len(cameras))]
    for view in np.concatenate(rounds)[:steps]:
        so_far = {name: to_numpy(values) for name, values in tuned.items()}
        drawn, order = hardware(PointCloud(drawable.points, attributes=so_far), cameras[view])
        image = differentiable.render(
            PointCloud(points, attributes=tuned), cameras[view], order, background=design.background
        )
        if drawn is not None:
            image = image - image.detach() + image.new_tensor(drawn)
        adam.zero_grad()
        (image.clamp(max=1) - image.new_tensor(goals[view])).square().mean().backward()
        adam.step()
        slowing.step()
    changed = {name: to_numpy(values) for name, values in tuned.items()}
    return PointCloud(scene.points, attributes=scene.attributes | changed)


def _hardware(
    design: Splat, start: PointCloud
) -> Callable[[PointCloud, Camera], tuple[np.ndarray | None, np.ndarray]]:
    """What gives the order of a view of the scene, after its image if the chip draws that."""
    kernels = quick_backend(design)
    if design.render == "host":
        split, graph = design.split(start), design.graph()
        return lambda scene, view: (
            None,
            next(split.orders(kernels, graph, scene["scale"], [view])),
        )
    chip = design.chip()

    def on_chip(scene: PointCloud, camera: Camera) -> tuple[np.ndarray, np.ndarray]:
        view = View(chip, design.packed(scene), camera, design.background, design.deadline)
        return view.probe(kernels)

    return on_chip


def _goals(
    scene: PointCloud, cameras: Sequence[Camera], images: Photographs, background: Sequence[float]
) -> list[np.ndarray]:
    if images is None:
        return [render(scene, camera, background=background) for camera in cameras]
    if isinstance(images, str | PathLike):
        return [_photograph(Path(images), camera, background) for camera in cameras]
    if len(images) != len(cameras):
        raise InputError(f"there are {len(images)} images for {len(cameras)} cameras.")
    goals = [np.asarray(image, np.float32) for image in images]
    for number, (goal, camera) in enumerate(zip(goals, cameras, strict=True)):
        shape = (camera.height, camera.width, 3)
        if goal.shape != shape or not ((goal >= 0) & (goal <= 1)).all():
            raise InputError(
                f"image {number} must have its camera's shape {shape}, with values in 0..1. "
                "Divide 8-bit values by 255."
            )
    return goals


def _photograph(folder: Path, camera: Camera, background: Sequence[float]) -> np.ndarray:
    for path in (folder / f"{camera.name}{suffix}" for suffix in _SUFFIXES):
        if path.is_file():
            return read_image(path, camera.width, camera.height, np.asarray(background))
    raise InputError(
        f"{folder} has no PNG or JPEG for the camera named {camera.name!r}. Name each file as its "
        "camera's img_name."
    )
