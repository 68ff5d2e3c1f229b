"""A model's folder. Tensors are in safetensors files with a checksum; nothing is ever unpickled."""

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

from streamgrid.errors import InputError
from streamgrid.training.atomic import write_atomically
from streamgrid.training.pointnet import PointNet2
from streamgrid.training.searches import Searches

FORMAT = 1
CHECKPOINT = "checkpoint.safetensors"
WEIGHTS = "weights.safetensors"
NETWORK = "network.npz"
CURVES = "curves.png"
REPORT = "report.json"
PAGE = "report.html"
RESULTS = (REPORT, PAGE, NETWORK, WEIGHTS, CURVES)


def digest(tensors: Mapping[str, Tensor], text: str = "") -> str:
    hashed = hashlib.sha256(text.encode())
    for name, tensor in sorted(tensors.items()):
        hashed.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        hashed.update(tensor.detach().cpu().contiguous().numpy().tobytes())
    return hashed.hexdigest()


def save_tensors(path: Path, tensors: Mapping[str, Tensor], head: Mapping[str, Any]) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    text = json.dumps({"format": FORMAT, **head})
    write_atomically(path, save(plain, {"streamgrid": text, "sha256": digest(plain, text)}))


def load_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    way_out = "Restore it from a copy, or train again with --overwrite."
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
    model.follow(searches.own)
    model.load_state_dict(tensors)
    model.set_quantized(head["quantized"])
    return model.eval()


def check_free(folder: Path, resume: bool, overwrite: bool) -> None:
    if resume and overwrite:
        raise InputError("--resume and --overwrite contradict each other. Give one.")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give a folder for the model.")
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
