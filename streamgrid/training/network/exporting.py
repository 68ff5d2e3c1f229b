"""From a torch model to the integers of its hardware."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
import torch

from streamgrid.dataflow.operators.rounding import multiplier_and_shift
from streamgrid.errors import InputError
from streamgrid.training.dense import DenseLayer
from streamgrid.training.network.architecture import block_widths
from streamgrid.training.network.formats import Integers
from streamgrid.training.network.pointnet import PointNet2, dense_blocks
from streamgrid.training.network.stored import Network


@torch.no_grad()
def export(model: PointNet2) -> Network:
    """The network whose `graph()` is `model` in hardware. The model must have been quantised."""
    if type(model) is not PointNet2:
        raise InputError(
            f"a {type(model).__name__} cannot be exported, since its forward pass is its own. "
            "Export a PointNet2, or write your model's graph with sample, gather and dense."
        )
    blocks, widths = dict(dense_blocks(model)), block_widths(model.architecture)
    for name, layers in blocks.items():
        found = [(d.linear.in_features, d.linear.out_features) for d in layers]
        if found != list(pairwise(widths[name])):
            raise InputError(
                f"layer {name} cannot be exported: it has layers of {found}, but the model's "
                f"architecture has widths {widths[name]}. Change the architecture instead."
            )
    if not model.quantized:
        raise InputError("the model has no 8-bit ranges yet. Call model.quantize(batches) first.")
    integers = {name: tuple(_integers(name, d) for d in layers) for name, layers in blocks.items()}
    return Network(model.linker().searches, integers)


def _integers(name: str, layer: DenseLayer) -> Integers:
    weights, bias, unit = (each.double().cpu().numpy() for each in layer.integers())
    step = float(layer.step)
    if not (np.isfinite(weights).all() and np.isfinite(bias).all() and np.isfinite(step)):
        raise InputError(f"layer {name} cannot be exported: it holds NaN or infinity.")
    scaling = multiplier_and_shift(unit / step)
    return Integers(weights.astype(np.int8), bias.astype(np.int32), *scaling)
