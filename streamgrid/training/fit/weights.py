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
from torch import Tensor, nn

from streamgrid.cloud.files.writing import replacing
from streamgrid.errors import InputError
from streamgrid.report.stored import CHECKPOINT
from streamgrid.training.conversion.converted import convert
from streamgrid.training.fit.models import laid_out
from streamgrid.training.network.folder import WEIGHTS, json_text
from streamgrid.training.network.model import NetworkModel
from streamgrid.training.network.pointnet import PointNet2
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


def save_model(model: NetworkModel, folder: Path) -> None:
    head = {
        "searches": model.linker().searches.to_json(),
        "quantized": model.quantized,
        "weight_bits": model.weight_bits(),
    }
    save_tensors(folder / WEIGHTS, model.state_dict(), head)


def load_model(folder: str | PathLike[str], module: nn.Module | None = None) -> NetworkModel:
    """The model that `train` wrote, on the CPU and ready to evaluate.

    A folder holds no code, so one that was trained with `--model` needs such a `module` again.
    """
    tensors, head = stored_model(folder)
    searches = Searches.from_json(head["searches"])
    model: NetworkModel
    if searches.architecture:
        with torch.random.fork_rng(devices=[]):
            model = PointNet2(searches.architecture, searches.approximation)
        model.approximation = searches.approximation
    elif module is None:
        raise InputError(
            f"{folder} holds a converted model. Give its class too, as --model or module=."
        )
    else:
        example = laid_out(
            module, torch.rand(2, searches.description.points, 3, generator=torch.Generator())
        )
        model = convert(module, example, searches.approximation)
    model.follow(searches)
    load_weights(model, tensors)
    model.set_weight_bits(head.get("weight_bits", {}))
    model.set_quantized(head["quantized"])
    return model.eval()


def load_weights(model: NetworkModel, tensors: Mapping[str, Tensor]) -> None:
    try:
        model.load_state_dict(tensors)
    except RuntimeError as error:
        cause = str(error).splitlines()[1].strip()[:200]
        raise InputError(f"the stored weights are those of another model: {cause}") from error


def stored_model(folder: str | PathLike[str]) -> tuple[dict[str, Tensor], dict[str, Any]]:
    path = Path(folder) / WEIGHTS
    if not path.is_file():
        unfinished = (Path(folder) / CHECKPOINT).is_file()
        advice = (
            "Finish its run with --resume." if unfinished else "Give a folder that train wrote."
        )
        raise InputError(f"{folder} has no {WEIGHTS}. {advice}")
    return load_tensors(path)
