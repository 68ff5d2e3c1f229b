"""The renderer in torch: the same image, with gradients for every attribute and the centres."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from streamgrid import PointCloud, ToolError
from streamgrid.host import to_numpy
from streamgrid.pipelines.splat.blending import BLACK, checked_order
from streamgrid.pipelines.splat.cameras import Camera
from streamgrid.pipelines.splat.gaussians import ATTRIBUTES, check_gaussians
from streamgrid.pipelines.splat.projection import (
    LEAST_ALPHA,
    LEAST_LIGHT,
    MOST_ALPHA,
    Ellipses,
    pixel_boxes,
    project,
)

try:
    import torch
except ImportError as error:
    raise ToolError("this renderer needs torch: pip install '.[torch]'.") from error

# Rows of pixels whose candidates are listed at once, which bounds the memory that this takes.
_BAND = 32


def render(
    scene: PointCloud,
    camera: Camera,
    order: np.ndarray | None = None,
    *,
    background: Sequence[float] = BLACK,
) -> torch.Tensor:
    """As `splat.render`, for a scene of tensors, and not clipped to 0..1. The order is constant."""
    on_host = PointCloud(
        to_numpy(scene.points), attributes={n: to_numpy(scene[n]) for n in ATTRIBUTES if n in scene}
    )
    check_gaussians(on_host)
    points = torch.as_tensor(scene.points)
    device = points.device
    tensors = {name: torch.as_tensor(scene[name], device=device) for name in ATTRIBUTES}
    rows = torch.as_tensor(checked_order(on_host.points, camera, order), device=device)
    ellipses = project(PointCloud(points, attributes=tensors), rows, camera, torch)
    with torch.no_grad():
        boxes = torch.as_tensor(pixel_boxes(Ellipses(*map(to_numpy, ellipses)), camera)).to(device)
        bands = [_fragments(ellipses, boxes, top, camera) for top in range(0, camera.height, _BAND)]
    owners, pixels = (torch.cat(parts) for parts in zip(*bands, strict=True))

    alphas = _alphas(ellipses, owners, pixels, camera.width)
    weights = (alphas * _light_before(alphas, pixels))[:, None]
    behind = alphas.new_tensor(background)
    # The weights and the light that passes them all add up to one.
    added = weights * (ellipses.color.index_select(0, owners) - behind)
    image = behind.repeat(camera.height * camera.width, 1).index_add(0, pixels, added)
    return image.reshape(camera.height, camera.width, 3).to(points.dtype)


def _fragments(
    ellipses: Ellipses[torch.Tensor], boxes: torch.Tensor, top: int, camera: Camera
) -> tuple[torch.Tensor, torch.Tensor]:
    """The ellipse and the pixel of all that is blended in a band, by pixel and then in order."""
    first_rows, ends = boxes[:, 1].clamp(min=top), boxes[:, 3].clamp(max=top + _BAND)
    widths = (boxes[:, 2] - boxes[:, 0]).clamp(min=0)
    areas = widths * (ends - first_rows).clamp(min=0)
    owners = torch.repeat_interleave(areas)
    within = torch.arange(len(owners), device=boxes.device) - (areas.cumsum(0) - areas)[owners]
    corners, widths = (first_rows * camera.width + boxes[:, 0])[owners], widths[owners]
    pixels = corners + within + within // widths * (camera.width - widths)

    alphas = _alphas(ellipses, owners, pixels, camera.width)
    shown = torch.nonzero(alphas >= LEAST_ALPHA)[:, 0]
    shown = shown[pixels[shown].argsort(stable=True)]
    alphas = alphas[shown]
    shown = shown[_light_before(alphas, pixels[shown]) * (1 - alphas) >= LEAST_LIGHT]
    return owners[shown], pixels[shown]


def _alphas(
    ellipses: Ellipses[torch.Tensor], owners: torch.Tensor, pixels: torch.Tensor, width: int
) -> torch.Tensor:
    columns = (*ellipses.center.T, *ellipses.conic.T, ellipses.opacity)
    x, y, xx, xy, yy, opacity = (column.index_select(0, owners) for column in columns)
    dx, dy = pixels % width - x + 0.5, pixels // width - y + 0.5
    square = (xx * dx + 2 * xy * dy) * dx + yy * dy * dy
    return (opacity * torch.exp(-square / 2)).clamp(max=MOST_ALPHA)


def _light_before(alphas: torch.Tensor, pixels: torch.Tensor) -> torch.Tensor:
    """The product of `1 - alpha` over each pixel's earlier fragments, as one sum of logarithms."""
    logs = torch.log1p(-alphas)
    sums = logs.cumsum(0) - logs
    counts = torch.unique_consecutive(pixels, return_counts=True)[1]
    return torch.exp(sums - sums[counts.cumsum(0) - counts].repeat_interleave(counts))
