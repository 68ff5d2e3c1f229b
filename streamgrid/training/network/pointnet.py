"""PointNet++ for classification and part segmentation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields
from typing import cast

from torch import Tensor, nn

from streamgrid.cloud.approximation import Approximation
from streamgrid.errors import InputError
from streamgrid.geometry.approximate import with_chunk_for
from streamgrid.training.clouds import CloudTensors
from streamgrid.training.dense import DenseLayer, RoundedLayer, mlp
from streamgrid.training.layers import FeaturePropagation, SetAbstraction
from streamgrid.training.network.approximations import EXACT, approximation_for, for_unit_ball
from streamgrid.training.network.architecture import Architecture, Level, described
from streamgrid.training.network.description import LinearLayer, NetworkDescription
from streamgrid.training.network.linking import linked, linker_from
from streamgrid.training.network.model import FloatPass, ModelInput, NetworkModel
from streamgrid.training.network.neighborhoods import Linker, Neighborhoods
from streamgrid.training.network.passes import side_by_side
from streamgrid.training.network.searches import Searches
from streamgrid.training.operators import literal


class PointNet2(NetworkModel):
    """Gives each shape or point its logits, from shapes in the unit ball or their `Neighborhoods`.

    With no `approximation` it samples and searches exactly. A layer of `levels` or `ups` follows
    the model's approximation unless it is given one of its own. The resolution follows from
    `bits`, and no range applies.
    """

    def __init__(
        self, architecture: Architecture, approximation: Approximation | None = None
    ) -> None:
        super().__init__()
        points, description = architecture.points, described(architecture)
        self.architecture, self._sort = architecture, "chip"
        approximation = approximation or approximation_for(points, EXACT)
        self.approximation = for_unit_ball(with_chunk_for(approximation, points), points)
        inputs = {step.name: description.input_width(step) for step in description.all(LinearLayer)}
        self.levels = nn.ModuleList(
            SetAbstraction(
                inputs[f"levels.{i}.0"] - 3,
                each.widths,
                centers=each.centers,
                radius=each.radius,
                k=each.k,
                delayed=architecture.delayed,
            )
            for i, each in enumerate(architecture.levels)
        )
        self.summary = mlp((inputs["summary.0"], *architecture.summary), pooled=True)
        self.ups = nn.ModuleList(
            FeaturePropagation(inputs[f"ups.{i}.0"], widths)
            for i, widths in enumerate(architecture.ups)
        )
        self.head = nn.Sequential()
        for hidden in mlp((inputs["head.0"], *architecture.head)):
            self.head.extend([hidden, nn.Dropout(architecture.dropout)])
        self.head.append(DenseLayer(inputs[description.logits], architecture.outputs, logits=True))

    def forward(self, shapes: ModelInput, batch: Tensor | None = None) -> Tensor:
        """Where the hardware gives no answer, the logits are zero."""
        logits = self.answers(self.neighborhoods(shapes, batch))[0]
        if isinstance(shapes, Neighborhoods) or not self.architecture.ups:
            return logits
        given = CloudTensors.of(shapes, batch, "shapes")
        if given.batch is not None:
            logits = logits[given.batch.argsort(stable=True).argsort()]
        return given.shaped(logits)

    def neighborhoods(self, shapes: ModelInput, batch: Tensor | None = None) -> Neighborhoods:
        if isinstance(shapes, Neighborhoods):
            return shapes
        given = CloudTensors.of(shapes, batch, "shapes")
        return linked(given, self._searches(), self.description())

    def description(self) -> NetworkDescription:
        """With whatever was since changed on its levels."""
        return described(self.architecture, cast(Sequence[Level], list(self.levels)))

    def float_pass(self, near: Neighborhoods) -> FloatPass:
        return _PointNetPass(self, near)

    def linker(self) -> Linker:
        return linker_from(self._searches())

    def _searches(self) -> str:
        """The model's `Searches` as a literal, with whatever was since changed on its layers."""
        architecture = {
            each.name: getattr(self.architecture, each.name) for each in fields(self.architecture)
        }
        architecture["levels"] = tuple(
            {"centers": layer.centers, "radius": layer.radius, "k": layer.k, "widths": level.widths}
            for level, layer in zip(self.architecture.levels, self.levels, strict=True)
        )
        own = {
            name: layer.approximation
            for name, layer in self.named_modules()
            if isinstance(layer, (SetAbstraction, FeaturePropagation)) and layer.approximation
        }
        shared = {"approximation": self.approximation, "own": own, "sort": self._sort}
        return literal({"architecture": architecture, **shared})

    def follow(self, searches: Searches) -> None:
        self._sort = searches.sort
        for name, approximation in searches.own.items():
            layer = cast(SetAbstraction | FeaturePropagation, self.get_submodule(name))
            layer.approximation = approximation

    def set_quantized(self, quantized: bool) -> None:
        super().set_quantized(quantized)
        for level in self.levels:
            cast(SetAbstraction, level).quantized = quantized

    def layers(self) -> dict[str, RoundedLayer]:
        """Refuses a layer that the hardware does not have, or that the architecture lacks."""
        for path, module in self.named_modules():
            if path and type(module) not in _known_at(path, self):
                raise InputError(
                    f"layer {path} ({type(module).__name__}) cannot be exported: the hardware has "
                    "only linear layers with batch norm and ReLU, and maximum pooling, in the "
                    "places that the architecture gives them. Remove it."
                )
        runs, description = _runs(self), self.description()
        layers = {n: each for n, run in runs.items() for each in run if type(each) is DenseLayer}
        found = {n: (d.linear.in_features, d.linear.out_features) for n, d in layers.items()}
        wanted = {
            s.name: (description.input_width(s), s.width) for s in description.all(LinearLayer)
        }
        for name in found | wanted:
            if found.get(name) != wanted.get(name):
                raise InputError(
                    f"layer {name} cannot be exported: it has widths {found.get(name)}, but the "
                    f"model's architecture has {wanted.get(name)}. Change the architecture instead."
                )
        return dict(layers)


class _PointNetPass(FloatPass):
    def __init__(self, model: PointNet2, near: Neighborhoods) -> None:
        super().__init__(model, near)
        self._runs, self.pooled = _runs(model), self.may_pool()

    def dense(self, step: LinearLayer, inputs: list[Tensor]) -> Tensor:
        values = side_by_side(inputs)
        for module in self._runs[step.name]:
            values = module(values)
        return values


def _runs(model: PointNet2) -> dict[str, list[nn.Module]]:
    """Each layer by its name, with the dropout or whatever else follows it in its MLP."""
    blocks = {f"levels.{i}": each.mlp for i, each in enumerate(model.levels)}
    blocks |= {f"ups.{i}": each.mlp for i, each in enumerate(model.ups)}
    runs: dict[str, list[nn.Module]] = {}
    for block, modules in {**blocks, "summary": model.summary, "head": model.head}.items():
        number = -1
        for module in cast(nn.Sequential, modules):
            number += isinstance(module, DenseLayer)
            runs.setdefault(f"{block}.{max(number, 0)}", []).append(module)
    return runs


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
