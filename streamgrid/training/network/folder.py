"""The files in a model's folder. It needs no torch, since running a model does not."""

from __future__ import annotations

import json

import numpy as np

WEIGHTS = "weights.safetensors"
NETWORK = "network.npz"
CURVES = "curves.png"


def json_text(value: object, indent: int | None = None) -> str:
    """Settings may be numpy numbers, as they are in a loop over an array."""
    return json.dumps(value, indent=indent, default=np.generic.item)
