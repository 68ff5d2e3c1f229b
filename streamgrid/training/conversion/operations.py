"""What each of torch's operators that the hardware has makes of tagged tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from streamgrid.training.conversion.forms import Elementwise, Form, Norm, Product
from streamgrid.training.conversion.state import ModuleState
from streamgrid.training.conversion.steps import Steps, Unconvertible
from streamgrid.training.conversion.tags import (
    Distances,
    Meaning,
    Softmax,
    TaggedTensor,
    Tags,
    Weighted,
    Winners,
    channel_axes,
    is_tagged,
    numbered_channels,
)
from streamgrid.training.network.description import FRAME, Maximum, Mean

# A term or a floor this small only keeps a distance's reciprocal finite.
_TINY = 1e-4
_ALIASES = {
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "true_divide": "div",
    "negative": "neg",
    "clip": "clamp",
    "mm": "matmul",
}
TensorOrNumber = Tensor | float
Handler = Callable[..., Tensor | tuple[Tensor, ...]]


class Operations:
    """Its methods take an operator's arguments in the order of its schema."""

    def __init__(self, steps: Steps, tags: Tags, state: ModuleState) -> None:
        self._steps, self._tags, self._state = steps, tags, state

    def by_name(self) -> dict[str, Handler]:
        handlers: dict[str, Handler] = {
            "linear": self.linear,
            "matmul": lambda x, weight: self.linear(x, weight, transposed=True),
            "batch_norm": self.batch_norm,
            "relu": self.relu,
            "leaky_relu": self.relu,
            "clamp": self.clamp,
            "clamp_min": self.clamp,
            "dropout": self.dropout,
            "feature_dropout": self.dropout,
            "add": self.add,
            "sub": lambda a, b, alpha: self.add(a, b, -alpha),
            "rsub": lambda a, b, alpha: self.add(b, a, -alpha),
            "neg": lambda x: self.multiply(x, -1.0),
            "mul": self.multiply,
            "div": self.divide,
            "pow": self.power,
            "reciprocal": partial(self.power, exponent=-1),
            "square": partial(self.power, exponent=2),
            "sqrt": partial(self.power, exponent=0.5),
            "amax": partial(self.pool, Maximum),
            "mean": partial(self.pool, Mean),
            "max": self.max,
            "sum": self.sum,
            "log_softmax": partial(self.softmax, True),
            "softmax": partial(self.softmax, False),
        }
        handlers |= {alias: handlers[name] for alias, name in _ALIASES.items()}
        for n in (1, 2):
            handlers[f"conv{n}d"] = self.convolution
            handlers[f"max_pool{n}d"] = partial(self.window_pool, Maximum, n)
            handlers[f"max_pool{n}d_with_indices"] = partial(self.window_pool_with_winners, n)
            handlers[f"avg_pool{n}d"] = partial(self.window_pool, Mean, n)
            handlers[f"adaptive_avg_pool{n}d"] = partial(self.adaptive_pool, Mean)
            handlers[f"adaptive_max_pool{n}d"] = lambda x, sizes: self._with_winners(
                self.adaptive_pool(Maximum, x, sizes)
            )
        return handlers

    def linear(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        axis: int = -1,
        transposed: bool = False,
        groups: int = 1,
    ) -> Tensor:
        given, held = self._tags.read(x, (axis,)), self._state.held(weight)
        outputs, inputs = weight.shape[::-1][:2] if transposed else weight.shape[:2]
        if weight.numel() != outputs * inputs or inputs * groups != given.form.width:
            raise Unconvertible("it must be a linear layer or a 1×1 convolution on all channels")
        held_bias = None if bias is None else self._state.held(bias)
        call = Product(given.form, held, held_bias, transposed, groups)
        shape = list(x.shape)
        shape[axis] = outputs
        return self._like(given, Form.of(call, outputs), shape)

    def convolution(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        stride: list[int],
        padding: list[int] | str,
        _dilation: list[int],
        groups: int,
    ) -> Tensor:
        if set(stride) - {1} or (not isinstance(padding, str) and any(padding)):
            raise Unconvertible("it must have no stride and no padding")
        return self.linear(x, weight, bias, axis=1 - weight.ndim, groups=groups)

    def batch_norm(
        self, x: Tensor, _gain: object, _bias: object, mean: Tensor | None, *_: object
    ) -> Tensor:
        given = self._tags.read(x, (1,))
        return self._like(
            given, Form.of(Norm(given.form, self._state.norm(mean)), x.shape[1]), x.shape
        )

    def relu(self, x: Tensor, slope: float = 0.0) -> Tensor:
        if not 0 <= slope <= 1:
            raise Unconvertible("its slope must be from 0 to 1")
        given = self._tags.read(x)
        layer = self._steps.layer(given.form, float(slope))
        return self._like(given, Form.of(layer, given.form.width), x.shape)

    def clamp(self, x: Tensor, least: float | None, most: float | None = None) -> Tensor:
        is_floor = most is None and isinstance(least, int | float)
        if is_floor and self._distances(x) and abs(least or 0) <= _TINY:
            return x.clone()
        if not is_floor or least:
            raise Unconvertible("the hardware clamps only at zero, as a ReLU")
        return self.relu(x)

    def dropout(self, x: Tensor, rate: float, _training: bool) -> Tensor:
        given = self._tags.read(x)
        return self._like(given, self._steps.dropped(given.form, rate), x.shape) if rate else x

    def add(self, a: TensorOrNumber, b: TensorOrNumber, alpha: float = 1.0) -> Tensor:
        if isinstance(a, Tensor) and isinstance(b, Tensor) and is_tagged(a) and is_tagged(b):
            first, second, both, shape = self._pair(a, b)
            total = self._steps.with_offsets(first.form + second.form.scaled(alpha))
            return self._like(both, total, shape)
        if not isinstance(a, Tensor) or not is_tagged(a):
            return self.add(self.multiply(b, alpha), a)
        if isinstance(b, int | float) and abs(b) <= _TINY and self._distances(a):
            return a.clone()
        if alpha != 1:
            return self.multiply(self.add(self.multiply(a, 1 / alpha), b), alpha)
        return self._with_constant(a, b, multiplies=False)

    def multiply(self, a: TensorOrNumber, b: TensorOrNumber) -> Tensor:
        a, b = (a, b) if is_tagged(a) else (b, a)
        assert isinstance(a, Tensor)
        if not isinstance(b, Tensor) or not is_tagged(b):
            is_one = isinstance(b, int | float) and b == 1
            return a.clone() if is_one else self._with_constant(a, b, multiplies=True)
        if self._distances(a) and torch.equal(a, b):
            return self.power(a, 2)
        first, second, both, shape = self._pair(*((b, a) if self._distances(a) else (a, b)))
        weights = second.meaning
        if not isinstance(weights, Distances) or not weights.shares or first.rows != second.rows:
            raise Unconvertible(
                "the hardware multiplies values only by parameters, or by inverse distances from "
                "three_nn that were divided by their sum"
            )
        return self._like(both, Weighted(first.form, round(-weights.power)), shape)

    def divide(self, a: TensorOrNumber, b: TensorOrNumber, rounding: str | None = None) -> Tensor:
        if rounding is None and not is_tagged(b):
            return self.multiply(a, 1 / (self._state.constant(b) if isinstance(b, Tensor) else b))
        if isinstance(a, Tensor) and isinstance(b, Tensor) and (parts := self._distances(a)):
            _, total, both, shape = self._pair(a, b)
            is_sum = total.rows != parts.rows and total.meaning == replace(parts, rows=total.rows)
            if is_sum and parts.power in (-1, -2):
                return self._like(both, replace(parts, shares=True), shape)
        raise Unconvertible("the hardware divides only 1 / distance or 1 / distance², by their sum")

    def power(self, x: Tensor, exponent: float) -> Tensor:
        given = self._distances(x) if isinstance(exponent, int | float) else None
        if given is None or given.shares or given.rows != given.search:
            raise Unconvertible("the hardware has it only for the distances of three_nn")
        return self._like(self._tags.read(x), replace(given, power=given.power * exponent), x.shape)

    def max(
        self, x: Tensor, axis: int | Tensor | None = None, keep: bool = False
    ) -> tuple[Tensor, Tensor]:
        if not isinstance(axis, int):
            raise Unconvertible("it must pool along an axis of neighbours or of points")
        return self._with_winners(self.pool(Maximum, x, [axis], keep))

    def pool(
        self,
        kind: type[Maximum | Mean],
        x: Tensor,
        axes: Sequence[int] | None = None,
        keep: bool = False,
        *_: object,
    ) -> Tensor:
        given = self._tags.read(x)
        form, (rows, places) = given.form, self._groups(given, axes)
        while self._steps.rows_of(form.steps) != rows:
            form = self._steps.pooled(form, kind)
        pooled = self._like(TaggedTensor(form, rows, places, given.channels), form, x.shape)
        return pooled if keep else pooled.squeeze(tuple(axes or ()))

    def sum(
        self, x: Tensor, axes: Sequence[int] | None = None, keep: bool = False, *_: object
    ) -> Tensor:
        given = self._tags.read(x)
        search, (rows, places) = self._steps.search(given.rows), self._groups(given, axes)
        meaning: Meaning = given.meaning
        if (
            search is None
            or rows != search.queries
            or not isinstance(meaning, Distances | Weighted)
        ):
            raise Unconvertible("the hardware pools by the maximum or by the mean")
        if isinstance(meaning, Weighted):
            meaning = self._steps.blended(meaning.form, search, meaning.power)
        else:
            meaning = replace(meaning, rows=rows)
        total = self._like(TaggedTensor(meaning, rows, places, given.channels), meaning, x.shape)
        return total if keep else total.squeeze(tuple(axes or ()))

    def window_pool(
        self,
        kind: type[Maximum | Mean],
        count: int,
        x: Tensor,
        kernel: list[int],
        stride: list[int],
        padding: list[int],
        *_: object,
    ) -> Tensor:
        sizes = zip(
            x.shape[-count:],
            np.resize(kernel, count),
            np.resize(stride or kernel, count),
            strict=True,
        )
        if any(padding):
            raise Unconvertible("it must have no padding")
        return self.adaptive_pool(
            kind, x, [1 if k == size else size if k == step == 1 else 0 for size, k, step in sizes]
        )

    def window_pool_with_winners(
        self, count: int, x: Tensor, *window: list[int]
    ) -> tuple[Tensor, Tensor]:
        return self._with_winners(self.window_pool(Maximum, count, x, *window))

    def adaptive_pool(self, kind: type[Maximum | Mean], x: Tensor, sizes: list[int]) -> Tensor:
        wanted = dict(enumerate(sizes, -len(sizes)))
        if any(size not in (1, x.shape[axis]) for axis, size in wanted.items()):
            raise Unconvertible("it must pool all of a point's neighbours, or all of the points")
        axes = [axis for axis, size in wanted.items() if size < x.shape[axis]]
        return self.pool(kind, x, axes, keep=True) if axes else x.clone()

    def softmax(self, log: bool, x: Tensor, axis: int, *_: object) -> Tensor:
        given = self._tags.read(x, (axis,))
        return self._like(given, Softmax(given.form, log), x.shape)

    def _like(self, given: TaggedTensor, meaning: Meaning, shape: Sequence[int]) -> Tensor:
        """A tensor of `meaning` with the rows of `given`, and the channels of `shape`."""
        channels = numbered_channels(tuple(shape), given.channels)
        if isinstance(meaning, Distances):
            channels = 0 * channels
        return self._tags.made(meaning, given.rows, given.places, channels)

    def _with_winners(self, pooled: Tensor) -> tuple[Tensor, Tensor]:
        return pooled, self._tags.made(Winners(FRAME), FRAME, np.zeros(pooled.shape, int))

    def _distances(self, x: Tensor) -> Distances | None:
        meaning = self._tags.read(x).meaning if is_tagged(x) else None
        return meaning if isinstance(meaning, Distances) else None

    def _pair(
        self, a: Tensor, b: Tensor
    ) -> tuple[TaggedTensor, TaggedTensor, TaggedTensor, Sequence[int]]:
        """Two operands that meet element by element, the one with more rows, and their shape."""
        a, b = torch.broadcast_tensors(a, b)
        axes = channel_axes(a, b)
        first, second = self._tags.read(a, axes), self._tags.read(b, axes)
        rows = self._steps.finest([first.rows, second.rows])
        fine, coarse = (first, second) if first.rows == rows else (second, first)
        if (self._tags.serving(fine.places, rows, coarse.rows) != coarse.places).any():
            raise Unconvertible("it joins values that belong to different points")
        return first, second, fine, a.shape

    def _with_constant(self, x: Tensor, other: TensorOrNumber, multiplies: bool) -> Tensor:
        """With a number or a tensor that does not depend on the input, one for each channel."""
        other = other if isinstance(other, Tensor) else torch.tensor(other)
        x = x.expand(torch.broadcast_shapes(x.shape, other.shape))
        given = self._tags.read(x)
        places = np.broadcast_to(np.arange(other.numel()).reshape(other.shape), x.shape)
        own = places[tuple(slice(None if a in given.channels else 1) for a in range(x.ndim))]
        if self._state.holds(other):
            alike = places == own
            call = Elementwise(given.form, self._state.held(other), own.flatten(), multiplies)
            form = Form.of(call, given.form.width)
        else:
            numbers = self._state.constant(other).cpu().double().numpy().ravel()
            alike, numbers = numbers[places] == numbers[own], numbers[own.ravel()]
            form = given.form.scaled(numbers) if multiplies else given.form.scaled(1.0, numbers)
        if not alike.all():
            raise Unconvertible("its constant differs from point to point, and may only by channel")
        return self._like(given, form, x.shape)

    def _groups(self, given: TaggedTensor, axes: Sequence[int] | None) -> tuple[str, np.ndarray]:
        """The rows that are left once `axes` are pooled, and their places."""
        axes = [axis % given.places.ndim for axis in axes or ()]
        if axes and not set(axes) & set(given.channels):
            shape = [1 if axis in axes else size for axis, size in enumerate(given.places.shape)]
            groups = np.moveaxis(given.places, axes, range(-len(axes), 0))
            groups = np.sort(groups.reshape(int(np.prod(shape)), -1), axis=1)
            for rows in self._steps.serving(given.rows):
                size = self._steps.count(given.rows) // self._steps.count(rows)
                repeats, rest = divmod(groups.shape[1], size)
                places = groups[:, :1] // size
                if not rest and (groups == places * size + np.arange(size).repeat(repeats)).all():
                    return rows, places.reshape(shape)
        raise Unconvertible("it must pool all of a point's neighbours, or all of a frame's points")
