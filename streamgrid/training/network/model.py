"""A torch model that follows a description, and so can train in integers and be exported."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from streamgrid.checks import whole
from streamgrid.cloud.approximation import Approximation
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.cloud.windows import Window
from streamgrid.dataflow.operators.rounding import WEIGHT_BITS
from streamgrid.errors import InputError
from streamgrid.training.dense import RoundedLayer, rounded
from streamgrid.training.gathering import snapped
from streamgrid.training.network.description import (
    Attributes,
    Blend,
    CodedPositions,
    Dropout,
    LinearLayer,
    Mean,
    NeighborSearch,
    NetworkDescription,
)
from streamgrid.training.network.formats import CODES
from streamgrid.training.network.neighborhoods import Linker, Neighborhoods
from streamgrid.training.network.passes import Pass, on_device
from streamgrid.training.network.searches import Searches

# A scan has stray returns, such as reflections far below the road, which must not set a range.
_STRAYS = 0.002

ModelInput = Neighborhoods | PointCloud | Tensor | np.ndarray


class NetworkModel(nn.Module):
    """What `PointNet2` and a converted module share. `quantized` says whether it rounds."""

    approximation: Approximation
    quantized = False

    def linker(self) -> Linker:
        """The index work as a function of a batch of shapes, for a DataLoader's workers."""
        raise NotImplementedError

    def follow(self, searches: Searches) -> None:
        """Takes over the approximations that their searches have, and where they sort."""
        raise NotImplementedError

    def layers(self) -> dict[str, RoundedLayer]:
        """Each layer that the hardware has, by its name."""
        raise NotImplementedError

    def description(self) -> NetworkDescription:
        """Its steps, with the ranges that it has."""
        raise NotImplementedError

    def neighborhoods(self, shapes: ModelInput) -> Neighborhoods:
        """The index work for what `forward` takes."""
        raise NotImplementedError

    def float_pass(self, near: Neighborhoods) -> FloatPass:
        raise NotImplementedError

    def calibrate(self, peaks: Mapping[str, Tensor]) -> None:
        """Takes its ranges from the greatest magnitude in each channel of each step."""
        for name, layer in self.layers().items():
            layer.peak.copy_(peaks[name].max())

    def profile(self, shapes: Sequence[np.ndarray]) -> None:
        """Turns a deadline that is a share, such as 0.25, into steps, measured on `shapes`."""
        self.follow(self.linker().searches.profiled(shapes))

    def answers(self, near: Neighborhoods) -> tuple[Tensor, Tensor]:
        """The logits as packed rows, and the rows for which the hardware gives any."""
        return self.float_pass(near).run()

    @torch.no_grad()
    def quantize(
        self, batches: Iterable[ModelInput], weight_bits: int | Mapping[str, int] = WEIGHT_BITS
    ) -> None:
        """Fixes each layer's range from `batches`, and from now on rounds as 8 bits do.

        Batch norm is folded in with its statistics frozen. Training can go on. `weight_bits` is 2
        to 8, for all layers or for some by name.
        """
        layers, was_training, was_quantized = self.layers(), self.training, self.quantized
        self.set_weight_bits(weight_bits)
        peaks: dict[str, Tensor] = {}
        strays = _STRAYS if self.linker().searches.open_frames else 0
        self.eval().set_quantized(False)
        try:
            for batch in batches:
                done = self.float_pass(self.neighborhoods(batch))
                done.run()
                for name, values in done.values.items():
                    sizes = (values.abs() * done.valid[name][..., None]).flatten(0, -2)
                    peak = sizes.topk(int(strays * len(sizes)) + 1, 0).values[-1]
                    peaks[name] = torch.maximum(peak, peaks.get(name, peak))
        finally:
            self.train(was_training).set_quantized(was_quantized)
        if not peaks:
            raise InputError("quantize needs a batch of shapes, to find each layer's range.")
        self.calibrate(peaks)
        description = self.description()
        scales = description.scales(lambda step: float(layers[step.name].step))
        for step in description.all(LinearLayer):
            steps = [scale for name in step.inputs for scale in scales[name]]
            layers[step.name].input_steps.copy_(torch.tensor(steps))
        self.set_quantized(True)

    def set_quantized(self, quantized: bool) -> None:
        """Switches rounding on or off, with the ranges that the model has."""
        for module in self.modules():
            if isinstance(module, RoundedLayer | NetworkModel):
                module.quantized = quantized

    def weight_bits(self) -> dict[str, int]:
        """The bits of each layer's weights, by its name."""
        return {name: layer.weight_bits for name, layer in self.layers().items()}

    def set_weight_bits(self, bits: int | Mapping[str, int]) -> None:
        layers = self.layers()
        chosen = bits if isinstance(bits, Mapping) else dict.fromkeys(layers, bits)
        if unknown := chosen.keys() - layers.keys():
            raise InputError(f"there is no layer {min(unknown)}. Use {', '.join(layers)}.")
        for name, layer in layers.items():
            layer.weight_bits = whole("weight_bits", chosen.get(name, WEIGHT_BITS), 2, WEIGHT_BITS)

    def exported_searches(self) -> Searches:
        """With all that the hardware needs to know of the ranges and the weights' widths."""
        description, bits = self.description().needed_for(()), self.weight_bits()
        for step in description.all(LinearLayer):
            description.steps[step.name] = replace(step, weight_bits=bits[step.name])
        return replace(self.linker().searches, description=description)


class FloatPass(Pass):
    """A model's pass, in which values are rounded to their counts once it is `quantized`."""

    def __init__(self, model: NetworkModel, near: Neighborhoods) -> None:
        weight = next(model.parameters())
        super().__init__(model.description(), on_device(near, weight.device), self._window)
        self._model, self._dtype = model, weight.dtype

    def _window(self, search: NeighborSearch) -> tuple[Window, int]:
        return self._model.linker().searches.window(search)

    def attributes(self, step: Attributes, given: Tensor) -> Tensor:
        given = given.to(self._dtype)
        if not self._model.quantized:
            return given
        steps = given.new_tensor(step.steps)
        return snapped(given / steps, 1.0) * steps

    def coordinates(self, step: CodedPositions, steps: Tensor) -> Tensor:
        lengths = steps.to(self._dtype) * float(self._model.approximation.resolution)
        return snapped(lengths, step.step if self._model.quantized else 0.0) / step.unit

    def weighted(self, step: Mean | Blend, total: Tensor, fraction: int) -> Tensor:
        values = total * 2.0**-fraction
        if isinstance(step, Blend) or not self._model.quantized:
            return values
        layers = self._model.layers()
        scales = self.description.scales(lambda layer: float(layers[layer.name].step))
        steps = values.new_tensor(scales[step.name])
        return rounded(functional.hardtanh(values / steps, *CODES)) * steps

    def dropout(self, step: Dropout, values: Tensor) -> Tensor:
        return functional.dropout(values, step.rate, self._model.training)
