"""PointNet++ for classification and part segmentation."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from streamgrid.cloud.approximation import Approximation
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.errors import InputError
from streamgrid.geometry.approximate import with_chunk_for
from streamgrid.training.clouds import CloudTensors
from streamgrid.training.dense import DenseLayer, mlp
from streamgrid.training.gathering import refilled, snapped, taken
from streamgrid.training.layers import FeaturePropagation, SetAbstraction
from streamgrid.training.network.approximations import EXACT, approximation_for, for_unit_ball
from streamgrid.training.network.architecture import Architecture, block_widths
from streamgrid.training.network.formats import POSITION_STEP, offset_step
from streamgrid.training.network.linking import linked, linker_from
from streamgrid.training.network.neighborhoods import Linker, Neighborhoods
from streamgrid.training.operators import literal

Input = Neighborhoods | PointCloud | Tensor | np.ndarray


class PointNet2(nn.Module):
    """Gives each shape or point its logits, from shapes in the unit ball or their `Neighborhoods`.

    With no `approximation` it samples and searches exactly. A layer of `levels` or `ups` follows
    the model's approximation unless it is given one of its own. The resolution follows from
    `bits`, and no range applies.
    """

    def __init__(
        self, architecture: Architecture, approximation: Approximation | None = None
    ) -> None:
        super().__init__()
        points, blocks = architecture.points, block_widths(architecture)
        self.architecture, self.quantized = architecture, False
        approximation = approximation or approximation_for(points, EXACT)
        self.approximation = for_unit_ball(with_chunk_for(approximation, points), points)
        self.levels = nn.ModuleList(
            SetAbstraction(
                blocks[f"levels.{i}"][0] - 3,
                each.widths,
                centers=each.centers,
                radius=each.radius,
                k=each.k,
            )
            for i, each in enumerate(architecture.levels)
        )
        self.summary = mlp(blocks["summary"], pooled=True)
        self.ups = nn.ModuleList(
            FeaturePropagation(blocks[f"ups.{i}"][0], widths)
            for i, widths in enumerate(architecture.ups)
        )
        self.head = nn.Sequential()
        for hidden in mlp(blocks["head"][:-1]):
            self.head.extend([hidden, nn.Dropout(architecture.dropout)])
        self.head.append(DenseLayer(blocks["head"][-2], architecture.outputs, logits=True))

    def linker(self) -> Linker:
        """The index work as a function of a batch of shapes, for a DataLoader's workers."""
        return linker_from(self._searches())

    def _searches(self) -> str:
        """The model's `Searches` as a literal, with whatever was since changed on its layers."""
        architecture = {
            each.name: getattr(self.architecture, each.name) for each in fields(self.architecture)
        }
        architecture["levels"] = tuple(
            {"centers": layer.centers, "radius": layer.radius, "k": layer.k, "widths": level.widths}
            for level, layer in zip(self.architecture.levels, self._levels(), strict=True)
        )
        own = {
            name: layer.approximation
            for name, layer in self.named_modules()
            if isinstance(layer, (SetAbstraction, FeaturePropagation)) and layer.approximation
        }
        return literal(
            {"architecture": architecture, "approximation": self.approximation, "own": own}
        )

    def profile(self, shapes: Sequence[np.ndarray]) -> None:
        """Turns a deadline that is a share, such as 0.25, into steps, measured on `shapes`."""
        follow(self, self.linker().searches.profiled(shapes).own)

    def forward(self, shapes: Input, batch: Tensor | None = None) -> Tensor:
        """Where the hardware gives no answer, the logits are zero."""
        device = next(self.parameters()).device
        if isinstance(shapes, Neighborhoods):
            return self._logits(on_device(shapes, device))
        given = CloudTensors.of(shapes, batch, "shapes")
        near = linked(given, self._searches(), len(self.levels))
        logits = self._logits(on_device(near, device))
        if not self.architecture.ups:
            return logits
        if given.batch is not None:
            logits = logits[given.batch.argsort(stable=True).argsort()]
        return given.shaped(logits)

    def _logits(self, near: Neighborhoods) -> Tensor:
        dtype = next(self.parameters()).dtype
        points = [near.steps.to(dtype) * float(self.approximation.resolution)]
        points += [points[0][rows] for rows in near.centers]
        features = [self._positions(points[0]) if self.architecture.positions else None]
        for i, level in enumerate(self._levels()):
            features.append(level._pool(points[i], points[i + 1], near.balls[i], features[i]))
        last = torch.cat([self._positions(points[-1]), cast(Tensor, features[-1])], -1)
        result = self.summary(taken(last, refilled(near.members)[0]))
        if self.architecture.ups:
            first, *ups = cast(list[FeaturePropagation], list(self.ups))
            result = first.mlp(torch.cat([taken(result, near.shapes), last[:, 3:]], -1))
            features[0] = self._positions(points[0])
            for up, i in zip(ups, reversed(range(len(ups))), strict=True):
                result = up._blend(result, near.nearest[i], near.weights[i], features[i])
        return self.head(result) * near.answered[:, None]

    def _positions(self, points: Tensor) -> Tensor:
        return snapped(points, POSITION_STEP) if self.quantized else points

    def _levels(self) -> list[SetAbstraction]:
        return cast(list[SetAbstraction], list(self.levels))

    @torch.no_grad()
    def quantize(self, batches: Iterable[Input]) -> None:
        """Fixes each layer's range from `batches`, and from now on rounds as 8 bits do.

        Batch norm is folded in with its statistics frozen. Training can go on.
        """

        def observe(layer: DenseLayer, inputs: tuple[Tensor], outputs: Tensor) -> None:
            layer.peak.copy_(torch.maximum(layer.peak, outputs.max()))

        layers = [layer for _, block in dense_blocks(self) for layer in block]
        hooks = [layer.register_forward_hook(observe) for layer in layers]
        was_training, seen = self.training, 0
        self.eval().set_quantized(False)
        try:
            for layer in layers:
                layer.peak.zero_()
            seen = sum(len(self(batch)) for batch in batches)
        finally:
            self.train(was_training)
            for hook in hooks:
                hook.remove()
        if not seen:
            raise InputError("quantize needs a batch of shapes, to find each layer's range.")
        self._pass_steps_on()
        self.set_quantized(True)

    def set_quantized(self, quantized: bool) -> None:
        """Switches rounding on or off, with the ranges that the model has."""
        for module in self.modules():
            if isinstance(module, DenseLayer | SetAbstraction | PointNet2):
                module.quantized = quantized

    def _pass_steps_on(self) -> None:
        """Tells each layer what one count of each of its inputs stands for."""
        blocks, position = dict(dense_blocks(self)), [POSITION_STEP] * 3

        def through(name: str, steps: list[float]) -> list[float]:
            for layer in blocks[name]:
                layer.input_steps.copy_(torch.tensor(steps))
                steps = [float(layer.step)] * layer.linear.out_features
            return steps

        features = [position if self.architecture.positions else []]
        for i, level in enumerate(self._levels()):
            offsets = [offset_step(level.radius) / level.radius] * 3
            features.append(through(f"levels.{i}", offsets + features[-1]))
        steps = through("summary", position + features[-1])
        for i, skipped in enumerate([*features[:0:-1], position][: len(self.ups)]):
            steps = through(f"ups.{i}", steps + skipped)
        through("head", steps)


def follow(model: PointNet2, own: Mapping[str, Approximation]) -> None:
    """Gives the layers of these names their own approximations."""
    for name, approximation in own.items():
        cast(
            SetAbstraction | FeaturePropagation, model.get_submodule(name)
        ).approximation = approximation


def dense_blocks(model: PointNet2) -> Iterator[tuple[str, list[DenseLayer]]]:
    """The layers of each MLP, by its name. Refuses a layer that the hardware does not have."""
    for path, layer in model.named_modules():
        if path and type(layer) not in _known_at(path, model):
            raise InputError(
                f"layer {path} ({type(layer).__name__}) cannot be exported: the hardware has "
                "only linear layers with batch norm and ReLU, and maximum pooling, in the "
                "places that the architecture gives them. Remove it."
            )
    for name in block_widths(model.architecture):
        yield (
            name,
            [each for each in model.get_submodule(name).modules() if type(each) is DenseLayer],
        )


def _known_at(path: str, model: nn.Module) -> tuple[type, ...]:
    """The kinds of module that the hardware has at `path`."""
    parent, _, name = path.rpartition(".")
    if type(model.get_submodule(parent)) is nn.Sequential:
        return DenseLayer, nn.Dropout, nn.Identity
    by_parent = {"levels": SetAbstraction, "ups": FeaturePropagation}
    by_name = {
        **dict.fromkeys(("levels", "ups"), nn.ModuleList),
        **dict.fromkeys(("summary", "head", "mlp"), nn.Sequential),
        **{"linear": nn.Linear, "norm": nn.BatchNorm1d},
    }
    known = by_parent.get(parent) or by_name.get(name)
    return (known,) if known else ()


def on_device(near: Neighborhoods, device: torch.device | str) -> Neighborhoods:
    return tree_map(lambda part: torch.as_tensor(part, device=device), near)
