"""Runs a module once on tagged tensors, which gives its description."""

from __future__ import annotations

import sysconfig
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch._ops import OpOverload
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

from streamgrid.errors import InputError
from streamgrid.training.conversion.forms import Form
from streamgrid.training.conversion.indexing import Indexing
from streamgrid.training.conversion.operations import Operations
from streamgrid.training.conversion.state import ModuleState
from streamgrid.training.conversion.steps import Steps, Unconvertible
from streamgrid.training.conversion.tags import FRAMES, Softmax, Tags, is_tagged, numbered_channels
from streamgrid.training.network.description import FRAME, SOURCE, Attributes

# Besides views, these only move elements, or only look at a shape.
_MOVES = [
    "cat",
    "concat",
    "concatenate",
    "stack",
    "hstack",
    "vstack",
    "column_stack",
    "dstack",
    "clone",
    "copy",
    "repeat",
    "repeat_interleave",
    "tile",
    "flip",
    "roll",
    "index",
    "index_select",
    "gather",
    "squeeze",
    "unsqueeze",
    "transpose",
    "t",
    "detach",
    "_unsafe_view",
    "empty_like",
    "zeros_like",
    "ones_like",
    "full_like",
    "new_empty",
    "new_zeros",
    "new_ones",
    "new_full",
]
_CASTS = ("to", "_to_copy", "type_as")
_LIBRARIES = (
    Path(torch.__file__).parent,
    Path(__file__).parents[2],
    Path(sysconfig.__file__).with_name("contextlib.py"),
)
_SUPPORTED = (
    "the hardware has no such operation. It has linear layers and 1×1 convolutions, batch norm, "
    "ReLU and LeakyReLU, dropout, cat, sums, maximum and mean pooling, and a last log-softmax"
)


@dataclass(frozen=True)
class Returned:
    """A tensor that the module returns: `form`, perhaps under a softmax.

    A frame's part of it has the elements `places` of that frame's rows by channels. `shape` has -1
    along its first axis.
    """

    form: Form
    log_softmax: bool | None
    places: np.ndarray
    shape: tuple[int, ...]


@dataclass(frozen=True)
class ReturnedConstant:
    """Something that the module returns whatever its input. A tensor may be one for each frame."""

    value: object
    per_frame: bool


@dataclass(frozen=True)
class ModuleTrace:
    """The module's `steps`, and the leaves of what it returns. The first tensor is the logits."""

    steps: Steps
    results: list[Returned | ReturnedConstant]
    structure: _pytree.TreeSpec


def traced(module: nn.Module, points: int, channels: int, channels_first: bool) -> ModuleTrace:
    """`module` must be evaluating."""
    steps = Steps(points)
    tags, parts = Tags(steps), [Form.of(steps.positions(SOURCE), 3)]
    if channels > 3:
        parts.append(steps.form(Attributes("attributes", SOURCE, channels - 3)))
    # Only in this mode do operators such as `linear` arrive whole.
    with torch.inference_mode():
        given = tags.made(
            Form.joined(parts), SOURCE, tags.every(SOURCE)[..., None], np.arange(channels)
        )
        given = given.transpose(1, 2).contiguous() if channels_first else given
        with _Tracer(steps, tags, ModuleState(module)):
            leaves, structure = _pytree.tree_flatten(module(given))
        with _refusing(f"what {type(module).__name__} returns"):
            results = [_result(steps, tags, leaf) for leaf in leaves]
            logits = next((each for each in results if isinstance(each, Returned)), None)
            if logits is None:
                raise Unconvertible("it has no logits that come from the input")
            steps.logits = steps.layer(logits.form, last=True)
    return ModuleTrace(steps, results, structure)


def _result(steps: Steps, tags: Tags, leaf: object) -> Returned | ReturnedConstant:
    if not isinstance(leaf, Tensor) or not is_tagged(leaf):
        return ReturnedConstant(leaf, isinstance(leaf, Tensor) and leaf.shape[:1] == (FRAMES,))
    given = tags.read(leaf)
    softmax = given.meaning if isinstance(given.meaning, Softmax) else None
    form = softmax.form if softmax else given.form
    places = given.places * form.width + numbered_channels(tuple(leaf.shape), given.channels)
    if given.rows not in (SOURCE, FRAME):
        raise Unconvertible("it must be for each frame or for each point, and not for a sample")
    if len(leaf) % FRAMES == 0:
        first, second = places.reshape(FRAMES, -1)
        if (second - first == steps.count(given.rows) * form.width).all():
            return Returned(form, softmax.log if softmax else None, first, (-1, *leaf.shape[1:]))
    raise Unconvertible("its first axis must go through the frames")


class _Tracer(TorchDispatchMode):
    def __init__(self, steps: Steps, tags: Tags, state: ModuleState) -> None:
        super().__init__()
        self._state = state
        self._handlers = Operations(steps, tags, state).by_name() | Indexing(steps, tags).by_name()

    def __torch_dispatch__(
        self,
        operator: OpOverload,
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        kwargs, schema = kwargs or {}, operator._schema
        operands = _pytree.tree_leaves((args, kwargs))
        tagged = [each for each in operands if isinstance(each, Tensor) and is_tagged(each)]
        if not tagged:
            result = operator(*args, **kwargs)
            self._state.note(operands, _pytree.tree_leaves(result))
            return result
        written = schema.name.split("::")[1]
        name, first = written.removesuffix("_"), args[0]
        with _refusing(written.strip("_")):
            if written != name and not is_tagged(first) and not self._may_take_tags(first):
                raise Unconvertible("it writes into a constant. Use cat, or start from zeros_like")
            if name in _CASTS:
                return _cast(
                    first, [each for each in operands[1:] if isinstance(each, torch.dtype)]
                )
            if operator.is_view or name in _MOVES:
                if any(not each.is_floating_point() for each in tagged if each is not first):
                    raise Unconvertible("only training.group can take the indices of a search")
                return operator(*args, **kwargs)
            if name not in self._handlers or "out" in kwargs:
                raise Unconvertible(_SUPPORTED)
            rest = [
                kwargs.get(each.name, each.default_value) for each in schema.arguments[len(args) :]
            ]
            result = self._handlers[name](*args, *rest)
        if written != name and isinstance(first, Tensor) and isinstance(result, Tensor):
            return first.copy_(result)
        return result

    def _may_take_tags(self, target: object) -> bool:
        """What `zeros_like` and its kin make of a tagged tensor has the dtype that holds tags."""
        is_wide = isinstance(target, Tensor) and target.dtype == torch.float64
        return is_wide and not self._state.holds(cast(Tensor, target))


def _cast(value: object, dtypes: Sequence[torch.dtype]) -> object:
    """Tags keep their own dtype and device."""
    assert isinstance(value, Tensor)
    if any(dtype.is_floating_point != value.is_floating_point() for dtype in dtypes):
        raise Unconvertible("the hardware does not turn numbers into indices, or back")
    return value


@contextmanager
def _refusing(what: str) -> Iterator[None]:
    try:
        yield
    except Unconvertible as error:
        stack = traceback.extract_stack()
        inside = stack[max(n for n, frame in enumerate(stack) if frame.name == traced.__name__) :]
        own = [f for f in inside if not any(map(Path(f.filename).is_relative_to, _LIBRARIES))]
        place = f" at {own[-1].filename}, line {own[-1].lineno} ({own[-1].line})" if own else ""
        raise InputError(f"cannot convert {what}{place}: {error}.") from None
