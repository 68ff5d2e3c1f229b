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
from streamgrid.training.network.formats import BITS, LOGIT_STEP, output_format
from streamgrid.training.pooling import pooled_linear

_UNIT_SHARES = (1.0, 0.85, 0.7, 0.55, 0.4, 0.3)
# An output whose weights have withered must not blow up its bias.
_MOST_BIAS = 2**22
_LEAST_PEAK = 1e-3


class RoundedLayer(nn.Module):
    """A linear layer and a ReLU of `slope`, as the hardware rounds them once it is `quantized`."""

    input_steps: Tensor
    peak: Tensor

    def __init__(self, inputs: int, slope: float, logits: bool) -> None:
        super().__init__()
        self.slope, self.logits, self.quantized, self.weight_bits = (
            slope,
            logits,
            False,
            WEIGHT_BITS,
        )
        self.register_buffer("input_steps", torch.ones(inputs))
        self.register_buffer("peak", torch.zeros(()))

    def folded(self) -> tuple[Tensor, Tensor]:
        """Its weights for inputs in counts, and its bias, with batch norm folded in."""
        raise NotImplementedError

    @property
    def step(self) -> Tensor:
        """What one count of its integer output stands for."""
        if self.logits:
            return torch.full_like(self.peak, LOGIT_STEP)
        return widen(self.peak).clamp(min=_LEAST_PEAK) / output_range(BITS, self.slope == 0)[1]

    def integers(self) -> tuple[Tensor, Tensor, Tensor]:
        """Weights and bias in counts, and each output's unit of a sum.

        Each input's own step is folded into its weights, so inputs of any steps can be joined.
        """
        (weight, bias), (least, most) = self.folded(), output_range(self.weight_bits, relu=False)
        unit = weight.detach().abs().amax(1) / most
        if self.weight_bits < WEIGHT_BITS:
            unit = _closest_unit(weight.detach(), unit, least, most)
        unit = torch.maximum(unit, bias.detach().abs() / _MOST_BIAS).clamp(min=1e-20)
        return rounded(weight / unit[:, None], least, most), rounded(bias / unit), unit

    def in_integers(self, values: Tensor, pooled: bool) -> Tensor:
        """If `pooled`, it takes (groups, k, inputs), and gives each group's maximum."""
        # In autocast's fewer bits, the sums would not round as the hardware's do.
        with torch.autocast(values.device.type, enabled=False):
            (weight, bias, unit), step = self.integers(), self.step
            scale, product = unit / step, pooled_linear if pooled else functional.linear
            counts = product(values.to(weight.dtype), weight * scale[:, None] / self.input_steps)
            counts = counts + bias * scale
            if 0 < self.slope < 1:
                counts = functional.leaky_relu(counts, self.slope)
            bounds = output_range(*output_format(self.slope, self.logits))
            return rounded(functional.hardtanh(counts, *bounds)) * step


class DenseLayer(RoundedLayer):
    """A `pooled` layer takes (groups, k, inputs), and gives each group's maximum.

    It pools before batch norm, which then costs a k-th. Its norm's gain is kept positive, so that
    equals pooling last, as the hardware does. A layer of `logits` has no norm and no ReLU.
    """

    def __init__(
        self, inputs: int, outputs: int, pooled: bool = False, logits: bool = False
    ) -> None:
        super().__init__(inputs, float(logits), logits)
        self.pooled = pooled
        self.linear = nn.Linear(inputs, outputs, bias=logits)
        self.norm = None if logits else nn.BatchNorm1d(outputs)

    def forward(self, values: Tensor) -> Tensor:
        if self.quantized:
            return self.in_integers(values, self.pooled)
        if self.norm is None:
            return self.linear(values)
        product = pooled_linear if self.pooled else functional.linear
        norm, sums = self.norm, product(values, self.linear.weight)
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

    def folded(self) -> tuple[Tensor, Tensor]:
        weight = self.linear.weight * self.input_steps
        if self.norm is None:
            return weight, self.linear.bias
        assert self.norm.running_var is not None and self.norm.running_mean is not None
        gain = self._gain() * torch.rsqrt(self.norm.running_var + self.norm.eps)
        return weight * gain[:, None], self.norm.bias - gain * self.norm.running_mean

    def _gain(self) -> Tensor:
        assert self.norm is not None
        return self.norm.weight.abs() if self.pooled else self.norm.weight


def mlp(widths: Sequence[int], pooled: bool = False) -> nn.Sequential:
    """From `widths[0]` inputs; if `pooled`, the last layer pools."""
    pairs = list(pairwise(widths))
    return nn.Sequential(
        *(DenseLayer(*pair, pooled=pooled and i == len(pairs) - 1) for i, pair in enumerate(pairs))
    )


def rounded(values: Tensor, *bounds: int) -> Tensor:
    """Rounds to whole numbers, within any `bounds`, and passes gradients straight through."""
    whole = values.detach().round()
    return values + ((whole.clamp(*bounds) if bounds else whole) - values.detach())


def _closest_unit(weight: Tensor, widest: Tensor, least: int, most: int) -> Tensor:
    """With few bits, saturating a row's largest weights may serve the others better."""
    units = widest.clamp(min=1e-20)[:, None] * weight.new_tensor(_UNIT_SHARES)
    counts = (weight[:, None] / units[..., None]).round().clamp(least, most)
    errors = (counts * units[..., None] - weight[:, None]).square().sum(2)
    return units.gather(1, errors.argmin(1, keepdim=True))[:, 0]
