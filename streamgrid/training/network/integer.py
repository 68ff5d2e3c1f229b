"""The forward pass in integers, in torch. It equals the hardware's bit for bit."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.dataflow.operators.rounding import WEIGHT_FRACTION, requantise, rounded_shift
from streamgrid.training.gathering import refilled
from streamgrid.training.network.formats import BITS, LOGIT_BITS, POSITION_STEP, coded, offset_step
from streamgrid.training.network.neighborhoods import Linker, Neighborhoods
from streamgrid.training.network.pointnet import on_device
from streamgrid.training.network.stored import Network


def integer_forward(
    network: Network,
    shapes: Neighborhoods | PointCloud | Tensor | Sequence[np.ndarray] | np.ndarray,
    device: torch.device | str | None = None,
) -> Tensor:
    """int64 logits with 8 bits after the point: a row for each shape, or to segment each point.

    `shapes` are in the unit ball. Where the hardware gives no answer, the logits are zero. The
    work is done on `device`, by default that of `shapes`.
    """
    given = shapes.points if isinstance(shapes, PointCloud) else shapes
    device = device or (given.device if isinstance(given, Tensor) else "cpu")
    near = shapes if isinstance(shapes, Neighborhoods) else Linker(network.searches)(shapes)
    near = on_device(near, device)
    architecture = network.architecture
    resolution = float(network.searches.approximation.resolution)

    def mlp(name: str, *parts: Tensor, pooled: bool = False) -> Tensor:
        values, layers = torch.cat(parts, -1), network.blocks[name]
        for i, layer in enumerate(layers):
            weights, bias, multiplier, shift = (
                torch.tensor(p, device=values.device) for p in layer
            )
            # float64 holds every sum exactly, and unlike int64 has a product on CUDA.
            sums = values.double() @ weights.double().T
            last = i == len(layers) - 1
            # Requantisation never reorders, so the maximum may come first.
            sums = (sums.amax(1) if pooled and last else sums).long() + bias
            hidden = not (last and name == "head")
            values = requantise(sums, multiplier, shift, BITS if hidden else LOGIT_BITS, hidden)
        return values

    points = [near.steps.long()]
    points += [points[0][rows] for rows in near.centers]
    positions = coded(points[0], resolution, POSITION_STEP)
    features = [positions if architecture.positions else positions[:, :0]]
    for i, level in enumerate(architecture.levels):
        rows = refilled(near.balls[i])[0]
        offsets = coded(
            points[i][rows] - points[i + 1][:, None], resolution, offset_step(level.radius)
        )
        features.append(mlp(f"levels.{i}", offsets, features[i][rows], pooled=True))
    rows = refilled(near.members)[0]
    result = mlp("summary", positions[near.centers[-1]][rows], features[-1][rows], pooled=True)
    if architecture.ups:
        result, features[0] = mlp("ups.0", result[near.shapes], features[-1]), positions
        for number, i in enumerate(reversed(range(len(architecture.levels))), 1):
            terms = result[near.nearest[i]] * near.weights[i][..., None]
            result = mlp(f"ups.{number}", rounded_shift(terms.sum(1), WEIGHT_FRACTION), features[i])
    return mlp("head", result) * near.answered[:, None]
