"""What a module does between two activations, kept as one affine function of earlier steps.

Joins, slices, sums, linear layers and batch norm all stay symbolic. In floats they are evaluated in
turn, with the module's own parameters. In integers they fold into one layer's weights.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional


@dataclass(frozen=True, eq=False)
class Form:
    """The sum of `bias`, and of each source's channels times its block of (outputs, channels).

    A source is a step's name, or a `AffineCall` on another form.
    """

    blocks: Mapping[str | AffineCall, np.ndarray]
    bias: np.ndarray

    @classmethod
    def of(cls, source: str | AffineCall, width: int) -> Form:
        return cls({source: np.eye(width, dtype=np.float32)}, np.zeros(width, np.float32))

    @classmethod
    def joined(cls, forms: Sequence[Form]) -> Form:
        """With the channels of all `forms`, end to end."""
        widths = {source: block.shape[1] for form in forms for source, block in form.blocks.items()}
        blocks = {
            source: np.vstack(
                [f.blocks.get(source, np.zeros((f.width, width), np.float32)) for f in forms]
            )
            for source, width in widths.items()
        }
        return cls(blocks, np.concatenate([form.bias for form in forms]))

    @property
    def width(self) -> int:
        return len(self.bias)

    @cached_property
    def whole(self) -> str | AffineCall | None:
        """Its one source, if it leaves that as it is."""
        (source, block), *others = self.blocks.items()
        return None if others or self.bias.any() or not _is_identity(block) else source

    @property
    def is_fixed(self) -> bool:
        """Whether nothing in it is learnt."""
        return all(isinstance(source, str) for source in self.blocks)

    @cached_property
    def steps(self) -> tuple[str, ...]:
        """The steps that it is a function of."""
        each = ((s,) if isinstance(s, str) else s.given.steps for s in self.blocks)
        return tuple(dict.fromkeys(name for names in each for name in names))

    def channels_read(self, step: str, width: int) -> np.ndarray:
        """Which of the `width` channels of `step` it may depend on."""
        read = np.asarray(self.blocks.get(step, np.zeros((1, width))).any(0))
        for call in self.blocks:
            if isinstance(call, AffineCall) and step in call.given.steps:
                read = read | call.given.channels_read(step, width)
        return read

    @property
    def key(self) -> tuple[object, ...]:
        """Equal for equal forms."""
        return *(
            (source, block.tobytes()) for source, block in self.blocks.items()
        ), self.bias.tobytes()

    def __getitem__(self, channels: np.ndarray) -> Form:
        return _without_zeros({s: b[channels] for s, b in self.blocks.items()}, self.bias[channels])

    def __add__(self, other: Form) -> Form:
        sources = {**self.blocks, **other.blocks}
        blocks = {
            s: np.add(self.blocks.get(s, 0), other.blocks.get(s, 0), dtype=np.float32)
            for s in sources
        }
        return _without_zeros(blocks, self.bias + other.bias)

    def scaled(self, factor: np.ndarray | float, shift: np.ndarray | float = 0.0) -> Form:
        """Each channel times `factor`, plus `shift`."""
        factors = np.broadcast_to(factor, self.width).astype(np.float32)
        blocks = {source: block * factors[:, None] for source, block in self.blocks.items()}
        return _without_zeros(blocks, (self.bias * factors + shift).astype(np.float32))

    def moved(self, move: Callable[[str], str]) -> Form:
        """The same fixed function of the steps that `move` gives for its own."""
        parts = [Form({move(str(s)): b}, 0 * self.bias) for s, b in self.blocks.items()]
        return sum(parts, Form({}, self.bias))


def _without_zeros(blocks: Mapping[str | AffineCall, np.ndarray], bias: np.ndarray) -> Form:
    return Form({source: block for source, block in blocks.items() if block.any()}, bias)


def _is_identity(block: np.ndarray) -> bool:
    return (
        block.shape[0] == block.shape[1] == np.count_nonzero(block)
        and (block.diagonal() == 1).all()
    )


@dataclass(frozen=True)
class Held:
    """A view of one of the module's parameters or buffers."""

    name: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    def __call__(self, module: nn.Module) -> Tensor:
        owner, _, name = self.name.rpartition(".")
        tensor: Tensor = getattr(module.get_submodule(owner), name)
        return tensor.as_strided(self.shape, self.strides, tensor.storage_offset() + self.offset)


@dataclass(frozen=True, eq=False)
class AffineCall:
    """An operation on the form `given`, which is affine when the module is evaluating."""

    given: Form

    def __call__(self, evaluation: Evaluation) -> Tensor:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Product(AffineCall):
    weight: Held
    bias: Held | None
    transposed: bool = False
    groups: int = 1

    def __call__(self, evaluation: Evaluation) -> Tensor:
        weight = self.weight(evaluation.module).flatten(1)
        weight = torch.block_diag(*weight.chunk(self.groups)) if self.groups > 1 else weight
        product = evaluation.mixed(self.given, weight.T if self.transposed else weight)
        return product if self.bias is None else product + self.bias(evaluation.module)


@dataclass(frozen=True, eq=False)
class Norm(AffineCall):
    """The batch norm layer at `path`."""

    path: str

    def __call__(self, evaluation: Evaluation) -> Tensor:
        norm, values = evaluation.module.get_submodule(self.path), evaluation.mixed(self.given)
        assert isinstance(norm, nn.modules.batchnorm._BatchNorm)
        learns, momentum = evaluation.training and norm.training, norm.momentum
        if learns and norm.num_batches_tracked is not None:
            seen = norm.num_batches_tracked.add_(1)
            momentum = 1 / float(seen) if momentum is None else momentum
        statistics = norm.running_mean, norm.running_var, norm.weight, norm.bias
        normed = functional.batch_norm(
            values.flatten(0, -2), *statistics, learns, momentum or 0.0, norm.eps
        )
        return normed.view(values.shape)


@dataclass(frozen=True, eq=False)
class Elementwise(AffineCall):
    """Multiplies or adds to each channel the element of `held` that `places` gives."""

    held: Held
    places: np.ndarray
    multiplies: bool

    def __call__(self, evaluation: Evaluation) -> Tensor:
        values, own = (
            evaluation.mixed(self.given),
            self.held(evaluation.module).flatten()[self.places],
        )
        return values * own if self.multiplies else values + own


@dataclass(frozen=True, eq=False)
class Dropped(AffineCall):
    rate: float

    def __call__(self, evaluation: Evaluation) -> Tensor:
        return functional.dropout(evaluation.mixed(self.given), self.rate, evaluation.training)


class Evaluation:
    """Computes forms from the steps' `values`, and each call only once.

    `spread(values, given, form)` brings values that belong to `given` to the rows of `form`.
    """

    def __init__(
        self,
        module: nn.Module,
        training: bool,
        values: Mapping[str, Tensor],
        spread: Callable[[Tensor, Sequence[str], Sequence[str]], Tensor] = lambda values, *_: (
            values
        ),
    ) -> None:
        self.module, self.training, self._values, self._spread = module, training, values, spread
        self._called: dict[AffineCall, Tensor] = {}

    def mixed(self, form: Form, weight: Tensor | None = None) -> Tensor:
        """The form's values, or their product with `weight`, which is done before any repeat."""
        if form.whole is not None:
            values = self._source(form.whole)
            return values if weight is None else functional.linear(values, weight)
        terms = []
        for source, block in form.blocks.items():
            values = self._source(source)
            if weight is not None:
                values = functional.linear(values, weight @ weight.new_tensor(block))
            elif not _is_identity(block):
                values = functional.linear(values, values.new_tensor(block))
            steps = (source,) if isinstance(source, str) else source.given.steps
            terms.append(self._spread(values, steps, form.steps))
        if form.bias.any():
            terms.append(
                terms[0].new_tensor(form.bias)
                if weight is None
                else weight @ weight.new_tensor(form.bias)
            )
        return sum(terms[1:], terms[0])

    def _source(self, source: str | AffineCall) -> Tensor:
        if isinstance(source, str):
            return self._values[source]
        if source not in self._called:
            self._called[source] = source(self)
        return self._called[source]


def folded(form: Form, module: nn.Module, widths: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The weights and the bias that give `form` from its steps, which have `widths`, side by side.

    They are its values where one input is 1, and where none is.
    """
    like = next(module.parameters())
    probes = torch.eye(sum(widths) + 1, sum(widths), dtype=like.dtype, device=like.device)
    values = dict(zip(form.steps, probes.split(list(widths), 1), strict=True))
    results = Evaluation(module, False, values).mixed(form)
    return (results[:-1] - results[-1]).T, results[-1]
