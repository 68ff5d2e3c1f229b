"""`train`: from a data set to a folder that `run`, `build` and `plan` take as a pipeline."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import Tensor

from streamgrid import __version__
from streamgrid.checks import positive, whole
from streamgrid.dataflow.operators.rounding import WEIGHT_BITS
from streamgrid.errors import InputError
from streamgrid.report.staging import staging_in
from streamgrid.report.stored import CHECKPOINT, FORMAT
from streamgrid.report.types import Report, Training
from streamgrid.settings import Settings
from streamgrid.sim.backend import Progress
from streamgrid.training.datasets import Data, load_data
from streamgrid.training.datasets.shapes import DataSet, passes
from streamgrid.training.fit.curves import curves_png
from streamgrid.training.fit.evaluation import scored
from streamgrid.training.fit.model_folder import ModelFolder
from streamgrid.training.fit.models import OwnModel, chosen_architecture, converted, pointnet
from streamgrid.training.fit.processes import processes
from streamgrid.training.fit.recipe import BATCH_SIZES, LEARNING_RATE, Recipe, default_epochs
from streamgrid.training.fit.trainer import Trainer
from streamgrid.training.fit.weights import digest, load_weights, save_model, stored_model
from streamgrid.training.network import folder as files
from streamgrid.training.network.approximations import EXACT, settings_of
from streamgrid.training.network.architecture import Architecture
from streamgrid.training.network.exporting import export
from streamgrid.training.network.integer import integer_answers
from streamgrid.training.network.model import NetworkModel
from streamgrid.training.network.searches import Searches
from streamgrid.training.network.stored import Labels, Network

ModelPath = str | PathLike[str] | None


@dataclass(frozen=True)
class Trained:
    """The torch model, its integers, and the content of `report.json`."""

    model: NetworkModel
    network: Network
    report: Report


def train(
    task: str,
    data: Data = None,
    output: ModelPath = None,
    *,
    preset: str | Architecture | None = None,
    delayed: bool = False,
    model: OwnModel | None = None,
    points: int | None = None,
    weight_bits: int = WEIGHT_BITS,
    exact: bool = False,
    settings: Settings | None = None,
    init: ModelPath = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    seed: int = 0,
    validation: float = 0.0,
    device: str | torch.device = "cpu",
    workers: int = 0,
    resume: bool = False,
    overwrite: bool = False,
    progress: Progress | None = None,
    on_epoch: Callable[[Mapping[str, float]], None] | None = None,
) -> Trained:
    """Trains a network to "classify" or "segment", under the approximation and then in 8 bits.

    `model` is a module of your own, or its class, to convert and train in place of a `preset`.
    `settings` change the default approximation; `exact` trains in floats with none. `init` is a
    model's folder to start from. A `validation` share of the training shapes is held out and
    scored in place of the test set. `on_epoch` gets each epoch's figures, once they are saved.
    The other options are those of `streamgrid train`.
    """
    read = [Path(data)] if isinstance(data, str | PathLike) else []
    read += [] if init is None else [Path(init) / files.WEIGHTS]
    folder = None if output is None else ModelFolder(Path(output), read, resume, overwrite)
    if exact and settings:
        raise InputError(f"--exact has no approximation, so it cannot take {min(settings)}.")
    if positive("validation", validation, or_zero=True) >= 1:
        raise InputError(f"validation={validation} is impossible. Use a share below 1, as 0.1.")
    whole("workers", workers, 0, 256)
    start, head = ({}, {}) if init is None else stored_model(init)
    earlier = Searches.from_json(head["searches"]) if start else None
    if model is not None and (preset is not None or delayed):
        other = "--delayed" if delayed else "--preset"
        raise InputError(f"--model and {other} contradict each other. Give one.")
    if earlier and (earlier.architecture is None) == (model is None):
        raise InputError("give --model with --init if, and only if, that was trained with one.")
    architecture = chosen_architecture(
        task, preset, delayed, earlier.architecture if earlier else None
    )
    if points is None:
        points = earlier.description.points if earlier else architecture.points
    shapes = load_data(data, task, points)
    shapes = shapes if model is None else shapes.scaled()
    labels = Labels(shapes.class_names)
    if task == "segment":
        labels = Labels(shapes.part_names, shapes.parts_of_classes())
    shapes = shapes.held_out(validation) if validation else shapes

    with processes(device) as team, ExitStack() as stack:
        batch_size = whole("batch_size", BATCH_SIZES[task] if batch_size is None else batch_size)
        rate = LEARNING_RATE / (2 if start else 1)
        if epochs is None:
            epochs = default_epochs(task, len(shapes.train), bool(start))
        recipe = Recipe(
            exact=exact,
            epochs=epochs,
            batch_size=min(batch_size, len(shapes.train)),
            learning_rate=rate if learning_rate is None else learning_rate,
            seed=seed,
            validation=validation,
            processes=team.count,
            data=_digest(shapes),
            init=digest(start) if start else None,
            weight_bits=weight_bits,
        )
        team.seed(int(seed))
        drawn = shapes.train.points[:, passes(shapes.train.points.shape[1], points)[0]]
        chosen, outputs = EXACT if exact else settings or {}, len(labels.names)
        learner: NetworkModel
        if model is None:
            learner = pointnet(replace(architecture, points=points, outputs=outputs), chosen, drawn)
        else:
            learner = converted(model, task, outputs, chosen, drawn)
        if earlier:
            _take_over(learner, start, earlier.description.outputs)
        trainer, leads = Trainer(learner, shapes.train, recipe, team), team.rank == 0
        if folder and resume and folder.checkpoint.is_file():
            trainer.restore(folder.checkpoint)
        # No process may write until all have looked at the folder.
        team.wait()
        staged = stack.enter_context(staging_in(folder.path)) if folder and leads else None

        def show(done: float) -> None:
            if progress and leads:
                progress("training", done, 1.0)

        while len(trainer.history) < recipe.epochs:
            row = trainer.epoch(workers, show)
            if validation:
                scores = scored(learner.answers, shapes.test, learner.linker(), labels)
                row |= {f"validation_{name}": score for name, score in list(scores.items())[:1]}
            trainer.history.append(row)
            if folder and staged:
                trainer.save(staged / CHECKPOINT)
                (staged / CHECKPOINT).replace(folder.checkpoint)
            if on_epoch and leads:
                on_epoch(row)
        if staged:
            trainer.save(staged / CHECKPOINT)
        result = _finished(trainer, shapes, labels)
        if folder and staged:
            save_model(result.model, staged)
            result.network.save(staged / files.NETWORK)
            (staged / files.CURVES).write_bytes(curves_png(trainer.history))
            folder.publish(staged, result.report)
        team.wait()
    return result


def _take_over(model: NetworkModel, start: Mapping[str, Tensor], outputs: int) -> None:
    if outputs != model.description().outputs:
        raise InputError(
            f"the --init model has {outputs} outputs, but the data set has "
            f"{model.description().outputs} labels. Start from a model of the same labels."
        )
    load_weights(model, start)


def _digest(data: DataSet) -> str:
    hashed = hashlib.sha256()
    for values in (data.train.points, data.train.labels, data.train.parts):
        hashed.update(b"" if values is None else np.ascontiguousarray(values).data)
    return hashed.hexdigest()


def _finished(trainer: Trainer, data: DataSet, labels: Labels) -> Trained:
    """A model that never trained in 8 bits is scored in floats, and then rounded as it is."""
    model, recipe, linker = trainer.model.eval(), trainer.recipe, trainer.model.linker()
    in_floats, quality = not model.quantized, {}
    if in_floats:
        quality = scored(model.answers, data.test, linker, labels)
        trainer.quantize()
    network = replace(export(model), labels=labels)
    integers = partial(integer_answers, network, device=trainer.team.device)
    in_8_bits = scored(integers, data.test, linker, labels)
    model.set_quantized(not in_floats)
    report: Report = {
        "format": FORMAT,
        "pipeline": model.description().task,
        "settings": {
            **settings_of(model.approximation),
            "sort": network.searches.sort,
            "folding": network.folding,
        },
        "design": {"recipe": files.NETWORK, "options": {}},
        "provenance": {"version": __version__, "seed": recipe.seed, "torch": torch.__version__},
        "quality": quality if recipe.exact else in_8_bits,
        "training": {
            **cast(Training, asdict(recipe)),
            "scored_on": "validation" if recipe.validation else "test",
            "shapes": {"trained": len(data.train), "scored": len(data.test)},
            "quality": {**({"float": quality} if quality else {}), "integer": in_8_bits},
            "deadlines": network.searches.deadlines(),
            "history": trainer.history,
        },
    }
    return Trained(model, network, report)
