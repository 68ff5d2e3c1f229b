"""The files in a model's folder. It needs no torch, since running a model does not."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np

from streamgrid.cloud.files.writing import check_folder
from streamgrid.errors import InputError
from streamgrid.report.page import PAGE
from streamgrid.report.stored import CHECKPOINT, REPORT

WEIGHTS = "weights.safetensors"
NETWORK = "network.npz"
CURVES = "curves.png"
RESULTS = (REPORT, PAGE, NETWORK, WEIGHTS, CURVES)


def json_text(value: object, indent: int | None = None) -> str:
    """Settings may be numpy numbers, as they are in a loop over an array."""
    return json.dumps(value, indent=indent, default=np.generic.item)


def check_free(folder: Path, resume: bool, overwrite: bool) -> None:
    """Refuses a folder that cannot be written or that holds a model, before any training."""
    if resume and overwrite:
        raise InputError("--resume and --overwrite contradict each other. Give one.")
    check_folder(folder)
    if overwrite or (resume and (folder / CHECKPOINT).is_file()):
        return
    if (folder / CHECKPOINT).exists():
        raise InputError(
            f"{folder} already holds a model. Use --resume to go on with it, --overwrite to "
            "replace it, or another folder."
        )
    if taken := [name for name in RESULTS if (folder / name).exists()]:
        raise InputError(
            f"{folder} already holds {taken[0]}, and no checkpoint to resume. Use --overwrite to "
            "replace it, or another folder."
        )
