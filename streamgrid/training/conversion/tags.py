"""Tensors whose elements say what they stand for: a value's number, a row and a channel.

A module runs on these in place of numbers. Whatever only moves elements, in place or not, is then
left to torch, and each operation that computes finds out from its operands how they are laid out.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from streamgrid.training.conversion.forms import Form
from streamgrid.training.conversion.steps import Steps, Unconvertible

# Two frames show whether an operation mixes them.
FRAMES = 2
# All three fit in the 53 bits that float64 holds exactly.
_CHANNEL_BITS, _ROW_BITS, _MOST_VALUES = 14, 26, 2**13
_VALUE = 1 << _CHANNEL_BITS + _ROW_BITS
_ROWS = _VALUE - (1 << _CHANNEL_BITS)


@dataclass(frozen=True)
class Indices:
    """What the sample or the search `rows` gives."""

    rows: str


@dataclass(frozen=True)
class Distances:
    """The distances that `three_nn` found, to a `power`; or with the queries as `rows`, their sums.

    `shares` have been divided by those sums.
    """

    rows: str
    search: str
    power: float = 1.0
    shares: bool = False


@dataclass(frozen=True)
class Weighted:
    """The neighbours' `form` times shares of 1 / distance ** `power`."""

    form: Form
    power: int


@dataclass(frozen=True)
class Softmax:
    form: Form
    log: bool


@dataclass(frozen=True)
class Winners:
    """The indices that come with a maximum, which the hardware does not give."""

    rows: str


Meaning = Form | Indices | Distances | Weighted | Softmax | Winners
_NAMES = {
    Indices: "indices, which only training.group can take",
    Distances: "distances, which can only become the weights of feature propagation",
    Weighted: "weighted neighbours, which can only be summed",
    Softmax: "the result of a softmax, which must come last",
    Winners: "the places of maxima, which the hardware does not give",
}


@dataclass(frozen=True)
class TaggedTensor:
    """A tensor as what it means, and the row at each of its places.

    `places` has the tensor's axes, with size 1 along the `channels` axes.
    """

    meaning: Meaning
    rows: str
    places: np.ndarray
    channels: tuple[int, ...]

    @property
    def form(self) -> Form:
        if not isinstance(self.meaning, Form):
            raise Unconvertible(f"it is given {_NAMES[type(self.meaning)]}")
        return self.meaning


def is_tagged(value: object) -> bool:
    if not isinstance(value, Tensor) or value.dtype not in (torch.float64, torch.int64):
        return False
    return bool(value.numel()) and _VALUE <= value.max().item() < _VALUE * _MOST_VALUES


def channel_axes(*tensors: Tensor) -> tuple[int, ...]:
    """The axes along which some of these tensors, all of one shape, change their channel."""
    kinds = [each.numpy().astype(np.int64) & ~_ROWS for each in tensors]
    return tuple(a for a in range(kinds[0].ndim) if any((k != k.take([0], a)).any() for k in kinds))


class Tags:
    """Makes tagged tensors, and reads them."""

    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self._meanings: list[Meaning] = []

    def rows_of(self, meaning: Meaning) -> str:
        if isinstance(meaning, Weighted | Softmax):
            meaning = meaning.form
        return self._steps.rows_of(meaning.steps) if isinstance(meaning, Form) else meaning.rows

    def serving(self, places: np.ndarray, rows: str, coarser: str) -> np.ndarray:
        """For `places` among `rows`, the rows of `coarser` that they belong to."""
        return places // (self._steps.count(rows) // self._steps.count(coarser))

    def every(self, rows: str) -> np.ndarray:
        """(frames, count) places of all `rows`."""
        return np.arange(FRAMES * self._steps.count(rows)).reshape(FRAMES, -1)

    def made(
        self, meaning: Meaning, rows: str, places: np.ndarray, channels: np.ndarray | int = 0
    ) -> Tensor:
        """A tensor of `meaning`, at `places` among `rows` and `channels`, which broadcast."""
        self._meanings.append(meaning)
        own = self.serving(places, rows, self.rows_of(meaning))
        if (
            len(self._meanings) >= _MOST_VALUES
            or own.max() >> _ROW_BITS
            or np.max(channels) >> _CHANNEL_BITS
        ):
            raise Unconvertible("the module is too large to follow. Use fewer points or channels")
        tags = len(self._meanings) * _VALUE + (own << _CHANNEL_BITS) + channels
        is_index = isinstance(meaning, Indices | Winners)
        return torch.from_numpy(np.ascontiguousarray(tags, np.int64 if is_index else np.float64))

    def uniform(self, tensor: Tensor) -> tuple[Meaning | None, np.ndarray]:
        """The one meaning of all its elements if they share one, and the row of each."""
        tags = tensor.numpy().astype(np.int64) if is_tagged(tensor) else np.zeros(1, np.int64)
        number, *others = np.unique(tags // _VALUE)
        meaning = None if others or not number else self._meanings[number - 1]
        return meaning, (tags & _ROWS) >> _CHANNEL_BITS

    def read(self, tensor: Tensor, channels: tuple[int, ...] | None = None) -> TaggedTensor:
        """What `tensor` means, given the axes of its `channels` or else finding them."""
        if not is_tagged(tensor):
            raise Unconvertible("it is given a constant in place of the input's values")
        channels = (
            channel_axes(tensor) if channels is None else tuple(a % tensor.ndim for a in channels)
        )
        table = np.moveaxis(tensor.numpy(), channels, range(-len(channels), 0)).astype(np.int64)
        table = table.reshape(-1, int(np.prod([tensor.shape[axis] for axis in channels])))
        kinds = table[0] & ~_ROWS
        if table.min() < _VALUE:
            raise Unconvertible("its input is partly constant. Join only what comes from the input")
        if (table & ~_ROWS != kinds).any():
            raise Unconvertible(
                "it works along an axis of points, and the hardware only along channels"
            )
        numbers, places = kinds // _VALUE, (table & _ROWS) >> _CHANNEL_BITS
        cuts = [0, *np.flatnonzero(np.diff(numbers)) + 1, len(numbers)]
        runs = [(self._meanings[numbers[a] - 1], a, b) for a, b in pairwise(cuts)]
        rows = self._steps.finest(self.rows_of(meaning) for meaning, *_ in runs)
        lead = places[:, next(a for meaning, a, _ in runs if self.rows_of(meaning) == rows)]
        for meaning, a, b in runs:
            if (places[:, a:b] != self.serving(lead, rows, self.rows_of(meaning))[:, None]).any():
                raise Unconvertible("it joins values that belong to different points")
        if not np.bincount(lead, minlength=self.every(rows).size).all():
            raise Unconvertible(
                "it takes only some of the points or neighbours. Choose points with "
                "farthest_point_sample, and neighbours by slicing their indices before group"
            )
        meaning = _joined([(each, kinds[a:b] % _VALUE) for each, a, b in runs])
        shape = [1 if axis in channels else size for axis, size in enumerate(tensor.shape)]
        own = self.rows_of(meaning)
        return TaggedTensor(meaning, own, self.serving(lead, rows, own).reshape(shape), channels)


def numbered_channels(shape: tuple[int, ...], channels: tuple[int, ...]) -> np.ndarray:
    """Counts through the `channels` axes of `shape`, with size 1 along the others."""
    sizes = [size if axis in channels else 1 for axis, size in enumerate(shape)]
    return np.arange(np.prod(sizes, dtype=int)).reshape(sizes)


def _joined(runs: list[tuple[Meaning, np.ndarray]]) -> Meaning:
    forms = [meaning[channels] for meaning, channels in runs if isinstance(meaning, Form)]
    if len(forms) == len(runs):
        return Form.joined(forms)
    meaning, channels = next(run for run in runs if not isinstance(run[0], Form))
    width = meaning.form.width if isinstance(meaning, Weighted | Softmax) else 1
    if len(runs) > 1 or not (width == 1 or np.array_equal(channels, np.arange(width))):
        raise Unconvertible(f"it is given {_NAMES[type(meaning)]}")
    return meaning
