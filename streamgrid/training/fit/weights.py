"""Weights and checkpoints, in safetensors files with a checksum. Nothing is ever unpickled."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from streamgrid.cloud.files.writing import replacing
from streamgrid.errors import InputError
from streamgrid.report.stored import CHECKPOINT
from streamgrid.training.network.folder import WEIGHTS, json_text
from streamgrid.training.network.pointnet import PointNet2, follow
from streamgrid.training.network.searches import Searches

FORMAT = 1


def digest(tensors: Mapping[str, Tensor], text: str = "") -> str:
    hashed = hashlib.sha256(text.encode())
    for name, tensor in sorted(tensors.items()):
        hashed.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        hashed.update(tensor.detach().cpu().contiguous().numpy().tobytes())
    return hashed.hexdigest()


def save_tensors(path: Path, tensors: Mapping[str, Tensor], head: Mapping[str, object]) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    text = json_text({"format": FORMAT, **head})
    with replacing(path) as file:
        file.write(save(plain, {"streamgrid": text, "sha256": digest(plain, text)}))


def load_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    way_out = "Restore it from a copy, or remove it and train again with --overwrite."
    try:
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            metadata = file.metadata() or {}
        text = metadata.get("streamgrid", "")
        intact = metadata.get("sha256") == digest(tensors, text)
    except (SafetensorError, OSError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}). {way_out}") from error
    if not intact:
        raise InputError(f"{path} is damaged: its checksum does not match. {way_out}")
    head = json.loads(text)
    if head["format"] != FORMAT:
        raise InputError(f"{path} has format {head['format']}; upgrade StreamGrid to read it.")
    return tensors, head


def save_model(model: PointNet2, folder: Path) -> None:
    head = {"searches": model.linker().searches.to_json(), "quantized": model.quantized}
    save_tensors(folder / WEIGHTS, model.state_dict(), head)


def load_model(folder: str | PathLike[str]) -> PointNet2:
    """The model that `train` wrote, on the CPU and ready to evaluate."""
    path = Path(folder) / WEIGHTS
    if not path.is_file():
        unfinished = (Path(folder) / CHECKPOINT).is_file()
        advice = (
            "Finish its run with --resume." if unfinished else "Give a folder that train wrote."
        )
        raise InputError(f"{folder} has no {WEIGHTS}. {advice}")
    tensors, head = load_tensors(path)
    searches = Searches.from_json(head["searches"])
    with torch.random.fork_rng(devices=[]):
        model = PointNet2(searches.architecture, searches.approximation)
    model.approximation = searches.approximation
    follow(model, searches.own)
    model.load_state_dict(tensors)
    model.set_quantized(head["quantized"])
    return model.eval()
