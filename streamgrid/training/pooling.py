"""A linear map of each member of a group, and then the maximum over the group.

Only the winner of each output has a gradient, so on a CPU the backward pass skips the others.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor

from streamgrid.training.gathering import suits_numba

# Groups in one matrix product, few enough for the result to stay in cache.
_BLOCK_VALUES = 1 << 16


def pooled_linear(members: Tensor, weight: Tensor) -> Tensor:
    """(groups, k, inputs) and (outputs, inputs) give (groups, outputs)."""
    if suits_numba(members, weight):
        with torch.autocast("cpu", enabled=False):
            return _PooledLinear.apply(members.contiguous(), weight.contiguous())
    return (members @ weight.T).max(1).values


class _PooledLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, members: Tensor, weight: Tensor) -> Tensor:
        best = members.new_empty(len(members), len(weight))
        winners = np.empty(best.shape, np.int32)
        block = max(_BLOCK_VALUES // (members.shape[1] * len(weight)), 1)
        for start in range(0, len(members), block):
            rows = slice(start, start + block)
            _maximum((members[rows] @ weight.T).numpy(), best.numpy()[rows], winners[rows])
        context.save_for_backward(members, weight)
        context.winners = winners
        return best

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        members, weight = context.saved_tensors
        to_members, to_weight = torch.zeros_like(members), torch.zeros_like(weight)
        tensors = (gradient.contiguous(), members, weight, to_members, to_weight)
        _spread(context.winners, *(tensor.detach().numpy() for tensor in tensors))
        return to_members, to_weight


@njit(cache=True, nogil=True)
def _maximum(values: np.ndarray, best: np.ndarray, winners: np.ndarray) -> None:
    for group in range(len(values)):
        top, winner = best[group], winners[group]
        for output in range(len(top)):
            top[output], winner[output] = values[group, 0, output], 0
        for member in range(1, values.shape[1]):
            row, number = values[group, member], np.int32(member)
            for output in range(len(top)):
                value, held = row[output], top[output]
                wins = (value > held) | (value != value)
                winner[output] = number if wins else winner[output]
                top[output] = value if wins else held


@njit(cache=True, nogil=True, fastmath=True)
def _spread(
    winners: np.ndarray,
    gradient: np.ndarray,
    members: np.ndarray,
    weight: np.ndarray,
    to_members: np.ndarray,
    to_weight: np.ndarray,
) -> None:
    for group in range(len(winners)):
        for output in range(len(weight)):
            member, slope = np.uint32(winners[group, output]), gradient[group, output]
            for i in range(weight.shape[1]):
                to_members[group, member, i] += slope * weight[output, i]
            for i in range(weight.shape[1]):
                to_weight[output, i] += slope * members[group, member, i]
