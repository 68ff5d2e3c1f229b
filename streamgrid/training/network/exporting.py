"""From a torch model to the integers of its hardware."""

from __future__ import annotations

import numpy as np
import torch

from streamgrid.dataflow.operators.rounding import multiplier_and_shift
from streamgrid.errors import InputError
from streamgrid.training.conversion.converted import Converted
from streamgrid.training.dense import RoundedLayer
from streamgrid.training.network.description import LinearLayer
from streamgrid.training.network.formats import LayerIntegers
from streamgrid.training.network.model import NetworkModel
from streamgrid.training.network.pointnet import PointNet2
from streamgrid.training.network.stored import Network


@torch.no_grad()
def export(model: NetworkModel) -> Network:
    """The network whose `graph()` is `model` in hardware. The model must have been quantised."""
    if type(model) not in (PointNet2, Converted):
        raise InputError(
            f"a {type(model).__name__} cannot be exported, since its forward pass is its own. "
            "Export a PointNet2, or what training.convert makes of your module."
        )
    layers = model.layers()
    if not model.quantized:
        raise InputError("the model has no 8-bit ranges yet. Call model.quantize(batches) first.")
    searches = model.exported_searches()
    names = [step.name for step in searches.description.all(LinearLayer)]
    return Network(searches, {name: _integers(name, layers[name]) for name in names})


def _integers(name: str, layer: RoundedLayer) -> LayerIntegers:
    weights, bias, unit = (each.double().cpu().numpy() for each in layer.integers())
    step = float(layer.step)
    if not (np.isfinite(weights).all() and np.isfinite(bias).all() and np.isfinite(step)):
        raise InputError(f"layer {name} cannot be exported: it holds NaN or infinity.")
    multiplier, shift = multiplier_and_shift(unit / step)
    leak = np.rint(multiplier * layer.slope).astype(np.int64) if 0 < layer.slope < 1 else None
    return LayerIntegers(weights.astype(np.int8), bias.astype(np.int32), multiplier, shift, leak)
