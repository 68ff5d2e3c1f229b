"""The model that a run of `train` starts with: a `PointNet2`, or a user's module converted."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from streamgrid.cloud.approximation import AUTO
from streamgrid.errors import InputError
from streamgrid.settings import Settings
from streamgrid.training.conversion.converted import Converted, convert
from streamgrid.training.datasets.shapes import normalized
from streamgrid.training.network.approximations import approximation_for
from streamgrid.training.network.architecture import Architecture
from streamgrid.training.network.pointnet import PointNet2

_PROFILED_SHAPES = 32
# A module, or its class or another function that makes it.
OwnModel = nn.Module | Callable[..., nn.Module]


def chosen_architecture(
    task: str, preset: str | Architecture | None, delayed: bool, start: Architecture | None
) -> Architecture:
    if isinstance(preset, Architecture):
        chosen = preset
    else:
        chosen = Architecture.preset(task, "small" if preset is None else preset)
    if delayed or (start is not None and start.delayed):
        chosen = replace(chosen, delayed=True)
    if start is not None:
        if delayed and not start.delayed:
            raise InputError("the --init model is not delayed. Train a delayed one from scratch.")
        if preset is not None and replace(start, outputs=chosen.outputs) != chosen:
            raise InputError("the --init model is not of this preset. Leave the preset out.")
        chosen = start
    if chosen.task != task:
        raise InputError(f"the model is made to {chosen.task}, so it cannot learn to {task}.")
    return chosen


def pointnet(architecture: Architecture, settings: Settings, shapes: np.ndarray) -> PointNet2:
    approximation = approximation_for(architecture.points, settings, shapes, architecture.task)
    model = PointNet2(architecture, approximation)
    model.approximation = approximation  # Its chunk is settled, even if that is the default.
    model.profile(list(normalized(_some(shapes))))
    return model


def converted(
    own: OwnModel, task: str, labels: int, settings: Settings, shapes: np.ndarray
) -> Converted:
    """`own` under the approximation, for the (S, N, 3) training `shapes` as they are."""
    module = _instance(own, labels)
    approximation = approximation_for(shapes.shape[1], settings, shapes, task)
    widest = shapes[np.abs(shapes).max((1, 2)).argmax()]
    example = laid_out(
        module, torch.tensor(np.stack([widest, *_some(shapes)]), dtype=torch.float32)
    )
    model = convert(module, example, replace(approximation, resolution=AUTO))
    description = model.description()
    if description.task != task:
        raise InputError(f"the model is made to {description.task}, so it cannot learn to {task}.")
    if description.outputs != labels:
        raise InputError(
            f"the model gives {description.outputs} logits, but the data set has {labels} labels. "
            "Let its constructor take their number as its one required argument."
        )
    return model


def _some(shapes: np.ndarray) -> np.ndarray:
    return shapes[:: max(len(shapes) // _PROFILED_SHAPES, 1)]


def _instance(own: OwnModel, labels: int) -> nn.Module:
    """A constructor that needs an argument gets the number of labels."""
    if isinstance(own, nn.Module):
        return own
    parameters = inspect.signature(own).parameters.values() if callable(own) else ()
    needed = [
        p.name
        for p in parameters
        if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]
    module = own(**dict.fromkeys(needed, labels)) if callable(own) and len(needed) < 2 else None
    if not isinstance(module, nn.Module):
        raise InputError(
            f"{getattr(own, '__name__', own)} does not make a torch.nn.Module from nothing, or "
            "from the number of labels. Give its other arguments defaults."
        )
    return module


@torch.no_grad()
def laid_out(module: nn.Module, shapes: torch.Tensor) -> torch.Tensor:
    """`shapes` as (B, N, 3) or as (B, 3, N), whichever the module runs on."""
    modes, causes = {each: each.training for each in module.modules()}, []
    try:
        for example in (shapes, shapes.transpose(1, 2).contiguous()):
            try:
                module.eval()(example[:2])
                return example
            except (RuntimeError, ValueError, AssertionError, IndexError, InputError) as error:
                cause = str(error).partition("\n")[0].rstrip(".")
                causes.append(f"{tuple(example[:2].shape)} ({cause})")
    finally:
        for each, was_training in modes.items():
            each.training = was_training
    raise InputError(f"the model runs neither on shapes of {' nor on '.join(causes)}.")
