"""The forward pass in integers, in torch. It equals the hardware's bit for bit."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.dataflow.operators.rounding import requantise, rounded_shift
from streamgrid.training.network.description import (
    Attributes,
    Blend,
    CodedPositions,
    LinearLayer,
    Mean,
)
from streamgrid.training.network.formats import CODES, coded, coded_attributes, output_format
from streamgrid.training.network.neighborhoods import Linker, Neighborhoods
from streamgrid.training.network.passes import Pass, on_device, side_by_side
from streamgrid.training.network.stored import Network


def integer_forward(
    network: Network,
    shapes: Neighborhoods | PointCloud | Tensor | Sequence[np.ndarray] | np.ndarray,
    device: torch.device | str | None = None,
) -> Tensor:
    """int64 logits with 8 bits after the point: a row for each shape, or to segment each point.

    `shapes` are (B, N, C), and for a `PointNet2` in the unit ball. On open frames N is any length.
    Where the hardware gives no answer, the logits are zero. The work is done on `device`, by
    default that of `shapes`.
    """
    given = shapes.points if isinstance(shapes, PointCloud) else shapes
    device = device or (given.device if isinstance(given, Tensor) else "cpu")
    if isinstance(shapes, Neighborhoods):
        return integer_answers(network, shapes, device)[0]
    linker = Linker(network.searches)
    if not network.searches.open_frames or not isinstance(shapes, Sequence | PointCloud):
        return integer_answers(network, linker(shapes), device)[0]
    # An open frame ends with its own last chunk, which a batch's longest would move.
    frames = [each.points for each in shapes.frames()] if isinstance(shapes, PointCloud) else shapes
    return torch.cat([integer_answers(network, linker([each]), device)[0] for each in frames])


def integer_answers(
    network: Network, near: Neighborhoods, device: torch.device | str
) -> tuple[Tensor, Tensor]:
    """The logits, and the rows for which the hardware gives any."""
    return _IntegerPass(network, on_device(near, device)).run()


class _IntegerPass(Pass):
    def __init__(self, network: Network, near: Neighborhoods) -> None:
        super().__init__(network.searches.description, near, network.searches.window)
        # Requantisation never reorders, so the maximum may come first.
        self._network, self.pooled = network, self.may_pool()

    def attributes(self, step: Attributes, given: Tensor) -> Tensor:
        return torch.as_tensor(
            coded_attributes(given.cpu().numpy(), step.steps), device=given.device
        )

    def coordinates(self, step: CodedPositions, steps: Tensor) -> Tensor:
        return coded(
            steps.long(), float(self._network.searches.approximation.resolution), step.step
        )

    def dense(self, step: LinearLayer, inputs: list[Tensor]) -> Tensor:
        values, layer = side_by_side(inputs), self._network.blocks[step.name]
        weights, bias, multiplier, shift = (
            torch.tensor(p, device=values.device) for p in layer[:4]
        )
        leak = None if layer.leak is None else torch.tensor(layer.leak, device=values.device)
        # float64 holds every sum exactly, and unlike int64 has a product on CUDA.
        sums = values.double() @ weights.double().T
        sums = (sums.amax(1) if step.name in self.pooled else sums).long() + bias
        bits, relu = output_format(step.slope, step.name == self.description.logits)
        return requantise(sums, multiplier, shift, bits, relu, leak)

    def weighted(self, step: Mean | Blend, total: Tensor, fraction: int) -> Tensor:
        if isinstance(step, Blend):
            return rounded_shift(total, fraction)
        return rounded_shift(total, fraction - step.finer).clip(*CODES)
