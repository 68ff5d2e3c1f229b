"""Linear, batch norm and ReLU as one layer, which can go on training in 8 bits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from streamgrid.dataflow.operators.rounding import WEIGHT_BITS, output_range
from streamgrid.geometry.segments import widen
from streamgrid.training.network.formats import BITS, LOGIT_BITS, LOGIT_STEP
from streamgrid.training.pooling import pooled_linear

_MOST_WEIGHT = 2 ** (WEIGHT_BITS - 1) - 1
# An output whose weights have withered must not blow up its bias.
_MOST_BIAS = 2**22
_LEAST_PEAK = 1e-3


class DenseLayer(nn.Module):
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
    def step(self) -> Tensor:
        """What one count of its integer output stands for."""
        if self.norm is None:
            return torch.full_like(self.peak, LOGIT_STEP)
        return widen(self.peak).clamp(min=_LEAST_PEAK) / (2**BITS - 1)

    def forward(self, values: Tensor) -> Tensor:
        if self.quantized:
            # In autocast's fewer bits, the sums would not round as the hardware's do.
            with torch.autocast(values.device.type, enabled=False):
                return self._in_8_bits(values.to(self.linear.weight.dtype))
        if self.norm is None:
            return self.linear(values)
        norm, sums = self.norm, self._product(values, self.linear.weight)
        if torch.compiler.is_compiling():
            # Batch norm asks whether there are rows, whose count may depend on the points.
            torch._check(sums.shape[0] > 0)
            torch._check(math.prod(sums.shape[:-1]) > int(self.training))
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
        clipped = functional.hardtanh(counts, *output_range(BITS if relu else LOGIT_BITS, relu))
        return _rounded(clipped) * step

    def _product(self, values: Tensor, weight: Tensor) -> Tensor:
        return pooled_linear(values, weight) if self.pooled else functional.linear(values, weight)

    def _gain(self) -> Tensor:
        assert self.norm is not None
        return self.norm.weight.abs() if self.pooled else self.norm.weight


def mlp(widths: Sequence[int], pooled: bool = False) -> nn.Sequential:
    """From `widths[0]` inputs; if `pooled`, the last layer pools."""
    pairs = list(pairwise(widths))
    return nn.Sequential(
        *(DenseLayer(*pair, pooled=pooled and i == len(pairs) - 1) for i, pair in enumerate(pairs))
    )


def _rounded(values: Tensor) -> Tensor:
    """Rounds to whole numbers, and passes gradients straight through."""
    return values + (values.detach().round() - values.detach())
