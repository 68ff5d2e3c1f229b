"""Linear, batch norm and ReLU as one layer, which can go on training in 8 bits."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from streamgrid.dataflow.operators.rounding import WEIGHT_BITS, output_range
from streamgrid.training.network.formats import BITS, LOGIT_BITS, LOGIT_STEP
from streamgrid.training.pooling import pooled_linear

_MOST_WEIGHT = 2 ** (WEIGHT_BITS - 1) - 1
# An output whose weights have withered must not blow up its bias.
_MOST_BIAS = 2**22
_LEAST_PEAK = 1e-3


class Dense(nn.Module):
    """A `pooled` layer takes (groups, k, inputs), and gives each group's maximum.

    It pools before batch norm, which then costs a k-th. Its norm's gain is kept positive, so that
    equals pooling last, as the hardware does. A layer of `logits` has no norm and no ReLU.
    """

    input_steps: Tensor
    peak: Tensor

    def __init__(
        self, inputs: int, outputs: int, pooled: bool = False, logits: bool = False
    ) -> None:
        super().__init__()
        self.pooled, self.quantized = pooled, False
        self.linear = nn.Linear(inputs, outputs, bias=logits)
        self.norm = None if logits else nn.BatchNorm1d(outputs)
        self.register_buffer("input_steps", torch.ones(inputs))
        self.register_buffer("peak", torch.zeros(()))

    @property
    def step(self) -> float:
        """What one count of its integer output stands for."""
        if self.norm is None:
            return LOGIT_STEP
        return max(float(self.peak), _LEAST_PEAK) / (2**BITS - 1)

    def forward(self, values: Tensor) -> Tensor:
        if self.quantized:
            return self._in_8_bits(values)
        if self.norm is None:
            return self.linear(values)
        norm, sums = self.norm, self._product(values, self.linear.weight)
        normed = functional.batch_norm(
            sums.flatten(0, -2),
            norm.running_mean,
            norm.running_var,
            self._gain(),
            norm.bias,
            self.training,
            norm.momentum or 0.0,
            norm.eps,
        )
        return normed.relu_().view(sums.shape)

    def integers(self) -> tuple[Tensor, Tensor, Tensor]:
        """Weights and bias with the norm folded in, in counts; and each output's unit of a sum.

        Each input's own step is folded into its weights, so inputs of any steps can be joined.
        """
        bias: Tensor = self.linear.bias
        weight = self.linear.weight * self.input_steps
        if self.norm is not None:
            assert self.norm.running_var is not None and self.norm.running_mean is not None
            gain = self._gain() * torch.rsqrt(self.norm.running_var + self.norm.eps)
            weight, bias = weight * gain[:, None], self.norm.bias - gain * self.norm.running_mean
        unit = torch.maximum(weight.abs().amax(1) / _MOST_WEIGHT, bias.abs() / _MOST_BIAS)
        unit = unit.detach().clamp(min=1e-20)
        return _rounded(weight / unit[:, None]), _rounded(bias / unit), unit

    def _in_8_bits(self, values: Tensor) -> Tensor:
        weight, bias, unit = self.integers()
        step, relu = self.step, self.norm is not None
        scale = unit / step
        counts = self._product(values, weight * scale[:, None] / self.input_steps) + bias * scale
        return _Saturated.apply(counts, *output_range(BITS if relu else LOGIT_BITS, relu), step)

    def _product(self, values: Tensor, weight: Tensor) -> Tensor:
        return pooled_linear(values, weight) if self.pooled else functional.linear(values, weight)

    def _gain(self) -> Tensor:
        assert self.norm is not None
        return self.norm.weight.abs() if self.pooled else self.norm.weight


def mlp(widths: Sequence[int], pooled: bool = False) -> nn.Sequential:
    """From `widths[0]` inputs; if `pooled`, the last layer pools."""
    pairs = list(pairwise(widths))
    return nn.Sequential(
        *(Dense(*pair, pooled=pooled and i == len(pairs) - 1) for i, pair in enumerate(pairs))
    )


def _rounded(values: Tensor) -> Tensor:
    """Gradients pass straight through."""
    return values.detach().round() + (values - values.detach())


class _Saturated(torch.autograd.Function):
    """Rounds, clips and scales, with a straight-through gradient wherever it did not clip."""

    @staticmethod
    def forward(context: Any, counts: Tensor, low: int, high: int, step: float) -> Tensor:
        context.save_for_backward(counts)
        context.format = low, high, step
        return counts.clamp(low, high).round_().mul_(step)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        low, high, step = context.format
        passed = torch.ops.aten.hardtanh_backward(gradient, *context.saved_tensors, low, high)
        return passed.mul_(step), None, None, None
