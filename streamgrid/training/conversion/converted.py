"""`convert`, and the model that it makes of a user's module."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils import _pytree

from streamgrid.cloud.approximation import Approximation
from streamgrid.cloud.arrays import to_numpy
from streamgrid.errors import InputError
from streamgrid.training.conversion.exact import exact_neighborhoods
from streamgrid.training.conversion.forms import Evaluation, Form, folded
from streamgrid.training.conversion.tracer import ModuleTrace, Returned, ReturnedConstant, traced
from streamgrid.training.dense import RoundedLayer
from streamgrid.training.network.approximations import for_frames, leaves_frames_open
from streamgrid.training.network.description import (
    SOURCE,
    Attributes,
    CodedPositions,
    LinearLayer,
    Mean,
    NetworkDescription,
    Values,
)
from streamgrid.training.network.formats import CODES, MOST_FINER
from streamgrid.training.network.model import FloatPass, ModelInput, NetworkModel
from streamgrid.training.network.neighborhoods import Linker, Neighborhoods
from streamgrid.training.network.passes import side_by_side
from streamgrid.training.network.searches import Searches

# A coordinate may saturate by this much, so that a unit ball does not lose a bit to its rim.
_SATURATION = 1.05
_LEAST_PEAK = 1e-6


def convert(
    module: nn.Module, example: Tensor | np.ndarray, approximation: Approximation | None = None
) -> Converted:
    """A model that takes and gives what `module` does, under the hardware's `approximation`.

    `example` is one batch, (B, N, C) or (B, C, N), whose first three channels are x, y and z. With
    no `approximation` the index work is exact. The model has its own copy of the parameters.

    A module that pools nothing over the frame gets open frames, if the approximation names a split
    such as `azimuth` or `serial` and no `chunks`. The example is then a batch of pieces of them.
    """
    if not isinstance(module, nn.Module):
        raise InputError(f"{module!r} is not a torch.nn.Module. Give an instance of your class.")
    shapes = to_numpy(example).astype(np.float64)
    if (
        shapes.ndim != 3
        or not len(shapes)
        or not 3 <= min(shapes.shape[1:]) < max(shapes.shape[1:])
    ):
        raise InputError(
            f"example has shape {tuple(shapes.shape)}, but needs (B, N, C) or (B, C, N), with x, y "
            "and z among the channels, and more points than channels."
        )
    channels_first = shapes.shape[1] < shapes.shape[2]
    shapes = shapes.swapaxes(1, 2) if channels_first else shapes
    if not np.isfinite(shapes).all():
        raise InputError("example holds NaN or infinity. Give a batch of real frames.")
    if not isinstance(approximation, Approximation | None):
        raise InputError(f"{approximation!r} is not a streamgrid.Approximation, or None.")
    own = copy.deepcopy(module)
    modes = {each: each.training for each in own.modules()}
    trace = traced(own.eval(), shapes.shape[1], shapes.shape[2], channels_first)
    is_open = leaves_frames_open(approximation) and _description(trace).is_local
    chosen = for_frames(approximation, shapes[..., :3], is_open)
    model = Converted(own, trace, chosen, channels_first, is_open).train(module.training)
    model.is_exact = approximation is None
    for each, was_training in modes.items():
        each.training = was_training
    model.profile(list(shapes))
    return model


def _other_results(trace: ModuleTrace) -> list[Form]:
    """The logits come from the last layer, and any other result from its form."""
    return [each.form for each in trace.results if isinstance(each, Returned)][1:]


def _description(trace: ModuleTrace) -> NetworkDescription:
    return trace.steps.needed_for(name for form in _other_results(trace) for name in form.steps)


class Converted(NetworkModel):
    """Follows a module's description with the parameters of `module`, its copy of that.

    One that `is_exact` does not even quantise the points, until it is `quantized`.
    """

    is_exact = False

    def __init__(
        self,
        module: nn.Module,
        trace: ModuleTrace,
        approximation: Approximation,
        channels_first: bool,
        open_frames: bool,
    ) -> None:
        super().__init__()
        weight = next(module.parameters(), None)
        if weight is None:
            raise InputError(f"{type(module).__name__} has no parameters, so nothing to convert.")
        self.module, self.approximation, self.channels_first = module, approximation, channels_first
        self.trace, self.others, description = trace, _other_results(trace), _description(trace)
        self._linker = Linker(Searches(description, approximation, open_frames=open_frames))
        self.rounding = nn.ModuleList(
            _FoldedLayer(step, description, trace.steps.forms[step.name], module)
            for step in description.all(LinearLayer)
        )
        self._ranged: list[Attributes | CodedPositions | Mean] = [
            *description.all(Attributes),
            *description.all(CodedPositions),
            *description.all(Mean),
        ]
        self.register_buffer("peaks", torch.zeros(sum(step.width for step in self._ranged)))
        self.rounding.to(weight.device)
        self.peaks: Tensor = self.peaks.to(weight.device)

    def forward(self, shapes: ModelInput) -> object:
        """Given `Neighborhoods`, it gives the logits alone, as packed rows."""
        done = _ConvertedPass(self, self.neighborhoods(shapes))
        logits = done.run()[0]
        if isinstance(shapes, Neighborhoods):
            return logits
        frames = len(done.near.slots[SOURCE])
        values = [logits, *map(done.evaluation.mixed, self.others)]

        def leaf(result: Returned | ReturnedConstant) -> object:
            if isinstance(result, ReturnedConstant):
                kept = result.value
                return kept[[0] * frames] if isinstance(kept, Tensor) and result.per_frame else kept
            own = values.pop(0)
            if result.log_softmax is not None:
                own = own.log_softmax(-1) if result.log_softmax else own.softmax(-1)
            return own.reshape(frames, -1)[:, result.places].view(result.shape)

        return _pytree.tree_unflatten(map(leaf, self.trace.results), self.trace.structure)

    def neighborhoods(self, shapes: ModelInput) -> Neighborhoods:
        if isinstance(shapes, Neighborhoods):
            return shapes
        description, given = self._linker.searches.description, torch.as_tensor(shapes)
        sizes = (description.points, description.channels)[:: -1 if self.channels_first else 1]
        if given.shape[1:] != sizes:
            raise InputError(
                f"this model takes batches of (B, {sizes[0]}, {sizes[1]}), as its example was, and "
                f"not {tuple(given.shape)}. Convert the module again for another size."
            )
        given = given.transpose(1, 2) if self.channels_first else given
        if self.is_exact and not self.quantized:
            return exact_neighborhoods(description, given)
        return self._linker(given)._replace(points=given.flatten(0, 1))

    def linker(self) -> Linker:
        """The index work as a function of (B, N, C) shapes, for a DataLoader's workers."""
        return self._linker

    def follow(self, searches: Searches) -> None:
        self._linker = Linker(replace(self._linker.searches, own=searches.own, sort=searches.sort))
        self._linker.check()

    def layers(self) -> dict[str, RoundedLayer]:
        return {each.name: each for each in self.rounding if isinstance(each, _FoldedLayer)}

    def float_pass(self, near: Neighborhoods) -> FloatPass:
        return _ConvertedPass(self, near)

    def calibrate(self, peaks: Mapping[str, Tensor]) -> None:
        super().calibrate(peaks)
        self.peaks.copy_(torch.cat([peaks[step.name] * self._read(step) for step in self._ranged]))

    def _read(self, step: Values) -> Tensor:
        """Which of its channels count. A height must not get the coarse step of an unused x."""
        description = self._linker.searches.description
        readers = [each for each in description.all(Values) if step.name in each.reads]
        if not isinstance(step, CodedPositions) or not all(
            isinstance(r, LinearLayer) for r in readers
        ):
            return self.peaks.new_ones(step.width)
        forms = [*self.others, *(self.trace.steps.forms[reader.name] for reader in readers)]
        read = sum((form.channels_read(step.name, step.width) for form in forms), np.zeros(3, bool))
        return self.peaks.new_tensor(read)

    def description(self) -> NetworkDescription:
        plain, layers = self._linker.searches.description, self.layers()
        ranged = NetworkDescription(plain.points, plain.steps.values(), plain.logits)
        resolution = float(self.approximation.resolution)
        peaks = self.peaks.clamp(min=_LEAST_PEAK).split([step.width for step in self._ranged])
        for step, peak in zip(self._ranged, peaks, strict=True):
            fitting = peak.cpu().double().numpy() / CODES[1]
            if isinstance(step, Attributes):
                step = replace(step, steps=tuple(fitting.tolist()))
            elif isinstance(step, CodedPositions):
                shift = max(math.ceil(math.log2(fitting.max() / _SATURATION / resolution)), 0)
                step = replace(step, step=resolution * 2**shift)
            else:
                scales = ranged.scales(lambda layer: float(layers[layer.name].step))[step.of]
                step = replace(
                    step, finer=min(math.floor(np.log2(scales / fitting).min()), MOST_FINER)
                )
            ranged.steps[step.name] = step
        return ranged


class _FoldedLayer(RoundedLayer):
    def __init__(
        self, step: LinearLayer, description: NetworkDescription, form: Form, module: nn.Module
    ) -> None:
        widths = [description.values(name).width for name in step.inputs]
        super().__init__(sum(widths), step.slope, step.name == description.logits)
        self.name, self.form = step.name, form
        # Not an attribute of its own, which would list the module's parameters once more.
        self._fold = partial(folded, form, module, widths)

    def folded(self) -> tuple[Tensor, Tensor]:
        weight, bias = self._fold()
        return weight * self.input_steps, bias


class _ConvertedPass(FloatPass):
    def __init__(self, model: Converted, near: Neighborhoods) -> None:
        super().__init__(model, near)
        self._layers, self._trace, self._quantized = model.layers(), model.trace, model.quantized
        learning = model.training and not model.quantized
        self.evaluation = Evaluation(model.module, learning, self.values, self._spread_form)
        if model.quantized:
            self.pooled = self.may_pool(name for form in model.others for name in form.steps)
        else:
            self._points[SOURCE] = self.near.points[:, :3] / float(model.approximation.resolution)

    def dense(self, step: LinearLayer, inputs: list[Tensor]) -> Tensor:
        if self._quantized:
            return self._layers[step.name].in_integers(
                side_by_side(inputs), step.name in self.pooled
            )
        values = self.evaluation.mixed(self._trace.steps.forms[step.name])
        if step.slope == 1:
            return values
        return functional.leaky_relu(values, step.slope) if step.slope else values.relu()

    def _spread_form(self, values: Tensor, given: Sequence[str], onto: Sequence[str]) -> Tensor:
        rows_of = self._trace.steps.rows_of
        return self.spread(values, rows_of(given), rows_of(onto))
