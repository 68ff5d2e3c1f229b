"""PointNet++'s two layers, for any model. Gradients flow through gathered values alone."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from streamgrid.cloud.approximation import Approximation
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.dataflow.operators.rounding import WEIGHT_FRACTION
from streamgrid.geometry.arguments import Points
from streamgrid.training import operators
from streamgrid.training.clouds import CloudTensors
from streamgrid.training.dense import mlp
from streamgrid.training.functional import group
from streamgrid.training.gathering import members, refilled, snapped, taken
from streamgrid.training.network.architecture import Level
from streamgrid.training.network.formats import POSITION_STEP, offset_step


class SetAbstraction(nn.Module):
    """Samples `centers` points, and pools an MLP over the `k` nearest within `radius` of each.

    The MLP's inputs are a neighbour's offset, in radii, and then its `channels` features. If it
    is `delayed`, it runs once on each point's position and features instead, and a centre gets its
    ball's maximum less its own result.
    """

    def __init__(
        self,
        channels: int,
        widths: Sequence[int],
        *,
        centers: int,
        radius: float,
        k: int,
        approximation: Approximation | None = None,
        delayed: bool = False,
    ) -> None:
        super().__init__()
        level = Level(centers, radius, k, tuple(widths))
        self.centers, self.radius, self.k = level.centers, level.radius, level.k
        self.approximation, self.delayed, self.quantized = approximation, delayed, False
        self.mlp = mlp((3 + channels, *level.widths), pooled=not delayed)

    def forward(
        self, points: Points, features: Tensor | None = None, batch: Tensor | None = None
    ) -> tuple[Points, Tensor]:
        """The centres and their features: dense for dense `points`, and otherwise packed."""
        given = CloudTensors.of(points, batch, "points")
        packed, settings = given.packed(), operators.approximation_text(self.approximation)
        picks = operators.farthest_point_sample(*packed, self.centers, settings, "empty")
        picked = picks >= 0
        centers = packed.points[picks[picked]]
        offsets = nn.functional.pad(picked.sum(1).cumsum(0), (1, 0))
        ball = operators.ball_query(
            *packed, centers, None, offsets, self.k, self.radius, "nearest", settings, "empty"
        )
        features = None if features is None else given.per_point(features, "features")
        pooled = self._pool(packed.points, picks[picked], ball, features)
        if not given.is_dense():
            return PointCloud(centers, offsets), pooled
        # A frame with too few centres repeats its first, and one with none gets zeros.
        places = offsets[:-1, None] + torch.arange(self.centers, device=picks.device) * picked
        places = torch.where(picked[:, :1], places, -1)
        return group(centers, places), group(pooled, places)

    def _pool(self, points: Tensor, picks: Tensor, ball: Tensor, features: Tensor | None) -> Tensor:
        """On packed rows, with the index work done. A centre with no neighbour gets zeros."""
        rows, found = refilled(ball)
        features = points[:, :0].detach() if features is None else features
        if self.delayed:
            positions = snapped(points, POSITION_STEP if self.quantized else 0.0)
            own = self.mlp(torch.cat([positions.to(features.dtype), features], -1))
            return (taken(own, rows).amax(1) - taken(own, picks)).relu() * found
        step = offset_step(self.radius) if self.quantized else 0.0
        return self.mlp(members(points, points[picks], rows, features, self.radius, step)) * found


class FeaturePropagation(nn.Module):
    """Blends the three nearest centres' features by 1 / distance², and runs an MLP.

    The MLP's `channels` inputs are the blended features, and then each point's own.
    """

    def __init__(
        self, channels: int, widths: Sequence[int], *, approximation: Approximation | None = None
    ) -> None:
        super().__init__()
        self.approximation = approximation
        self.mlp = mlp((channels, *widths))

    def forward(
        self,
        points: Points,
        centers: Points,
        features: Tensor | None,
        center_features: Tensor,
        batch: Tensor | None = None,
        center_batch: Tensor | None = None,
    ) -> Tensor:
        """Features for each of `points`, in their order."""
        fine = CloudTensors.of(points, batch, "points")
        coarse = CloudTensors.of(centers, center_batch, "centers")
        settings = operators.approximation_text(self.approximation)
        weights, nearest = operators.three_nn_weights(*coarse.packed(), *fine.packed(), settings)
        own = None if features is None else fine.per_point(features, "features")
        above = coarse.per_point(center_features, "center_features")
        return fine.shaped(self._blend(above, nearest, weights, own))

    def _blend(self, above: Tensor, nearest: Tensor, weights: Tensor, own: Tensor | None) -> Tensor:
        """On packed rows, with the index work done. `weights` are the hardware's integers."""
        shares = weights.to(above.dtype) * 2.0**-WEIGHT_FRACTION
        blended = nn.functional.embedding_bag(
            nearest.clamp(min=0), above, mode="sum", per_sample_weights=shares
        )
        return self.mlp(blended if own is None else torch.cat([blended, own], -1))
