"""Gathers neighbours' offsets and features. On a CPU one kernel does torch's five passes."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor

from streamgrid.training.network.formats import CODES


def taken(values: Tensor, rows: Tensor) -> Tensor:
    """`values[rows]`, by the operation with the fastest backward pass."""
    return values.index_select(0, rows.flatten()).view(*rows.shape, *values.shape[1:])


def refilled(lists: Tensor) -> tuple[Tensor, Tensor]:
    """Fills empty slots with a repeat, which changes no maximum, and flags the lists with a hit."""
    filled = lists.amax(-1, keepdim=True)
    return torch.where(lists < 0, filled.clamp(min=0), lists), filled >= 0


def snapped(lengths: Tensor, step: float) -> Tensor:
    """Rounds `lengths` as `formats.coded` does. A `step` of 0 leaves them as they are."""
    return (lengths / step + 0.5).floor().clamp(*CODES) * step if step else lengths


def suits_numba(*tensors: Tensor) -> bool:
    """Whether a fused kernel can take them. While torch traces, they hold no numbers to read."""
    dtypes = {tensor.dtype for tensor in tensors}
    wide = dtypes in ({torch.float32}, {torch.float64})
    return not torch.compiler.is_compiling() and tensors[0].is_cpu and wide


def members(
    points: Tensor, centers: Tensor, rows: Tensor, features: Tensor, radius: float, step: float
) -> Tensor:
    """For (M, k) `rows`: the offset from the centre, snapped and in radii, then the features."""
    moving = points.requires_grad or centers.requires_grad
    if suits_numba(points, centers, features) and not moving:
        return _Members.apply(features, points, centers, rows, radius, step)
    offsets = snapped(taken(points, rows) - centers[:, None], step) / radius
    return torch.cat([offsets.to(features.dtype), taken(features, rows)], -1)


class _Members(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        features: Tensor,
        points: Tensor,
        centers: Tensor,
        rows: Tensor,
        radius: float,
        step: float,
    ) -> Tensor:
        if rows.numel() and not 0 <= rows.min() <= rows.max() < min(len(points), len(features)):
            raise IndexError(f"a neighbour is not among the {len(features)} rows of features")
        result = features.new_empty(*rows.shape, 3 + features.shape[1])
        tensors = (features, points, centers.view(len(rows), 3), rows, result)
        _collect(1 / radius, step, *(tensor.detach().contiguous().numpy() for tensor in tensors))
        context.save_for_backward(rows)
        context.shape = features.shape
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        total = gradient.new_zeros(context.shape)
        _hand_back(gradient.contiguous().numpy(), context.saved_tensors[0].numpy(), total.numpy())
        return total, None, None, None, None, None


@njit(cache=True, nogil=True)
def _collect(
    scale: float,
    step: float,
    features: np.ndarray,
    points: np.ndarray,
    centers: np.ndarray,
    rows: np.ndarray,
    result: np.ndarray,
) -> None:
    per_step = 1 / step if step else 0.0
    for center in range(len(rows)):
        for slot in range(rows.shape[1]):
            row = np.uint64(rows[center, slot])
            for axis in range(3):
                offset = points[row, axis] - centers[center, axis]
                if step:
                    offset = min(max(np.floor(offset * per_step + 0.5), CODES[0]), CODES[1]) * step
                result[center, slot, axis] = offset * scale
            for channel in range(features.shape[1]):
                result[center, slot, 3 + channel] = features[row, channel]


@njit(cache=True, nogil=True)
def _hand_back(gradient: np.ndarray, rows: np.ndarray, total: np.ndarray) -> None:
    for center in range(len(rows)):
        for slot in range(rows.shape[1]):
            row = np.uint64(rows[center, slot])
            for channel in range(total.shape[1]):
                total[row, channel] += gradient[center, slot, 3 + channel]
