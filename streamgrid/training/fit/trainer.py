"""A model in training: its optimiser, its epochs and its checkpoint."""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm

from streamgrid.cloud.approximation import Approximation
from streamgrid.dataflow.operators.rounding import WEIGHT_BITS
from streamgrid.errors import CheckError, InputError
from streamgrid.training.datasets.shapes import Shapes
from streamgrid.training.fit.batches import Epoch, Example
from streamgrid.training.fit.processes import Processes
from streamgrid.training.fit.recipe import Recipe
from streamgrid.training.fit.weights import load_tensors, save_tensors
from streamgrid.training.network.folder import json_text
from streamgrid.training.network.model import NetworkModel

WEIGHT_DECAY = 0.05
SMOOTHING = {"classify": 0.2, "segment": 0.0}
_CALIBRATION_BATCHES = 8
_SETTLING_BATCHES = 32


class Trainer:
    """Random choices follow from the seed and the epoch, so a checkpoint needs no generator."""

    def __init__(
        self, model: NetworkModel, shapes: Shapes, recipe: Recipe, team: Processes
    ) -> None:
        self.model = model.to(team.device)
        self.shapes, self.recipe, self.team = shapes, recipe, team
        self.history: list[dict[str, float]] = []
        self._task = model.description().task
        self._parallel = team.parallel(model)
        self._optimizer = torch.optim.AdamW(
            model.parameters(), recipe.learning_rate, weight_decay=WEIGHT_DECAY, foreach=True
        )

    def epoch(self, workers: int, progress: Callable[[float], None]) -> dict[str, float]:
        """Trains the next epoch, and gives its row for `history`."""
        number, recipe, team = len(self.history), self.recipe, self.team
        start = time.perf_counter()
        if number >= recipe.float_epochs and not self.model.quantized:
            self.quantize()
        seed = (recipe.seed, number + 1)
        team.seed(int(np.random.SeedSequence((*seed, team.rank)).generate_state(1)[0]))
        # A forked worker cannot use CUDA.
        share = (team.rank, team.count, None if workers else team.device)
        batches = Epoch(self.shapes, self.model.linker(), recipe.batch_size, seed, *share)
        totals = torch.zeros(2, device=team.device)
        self.model.train()
        for step, example in enumerate(batches.loaded(workers)):
            done = (number + (step + 0.5) / len(batches)) / recipe.epochs
            totals += self.step(example, recipe.rate(done))
            progress(done)
        if number + 1 == recipe.float_epochs:
            self._settle_norms(batches)
        loss, accuracy = team.mean(totals / len(batches)).tolist()
        if not np.isfinite(loss):
            raise CheckError(f"the loss is {loss} in epoch {number + 1}. Lower the learning rate.")
        team.agree(self.model.eval())
        return {
            "epoch": number + 1,
            "quantized": self.model.quantized,
            "loss": loss,
            "training_accuracy": accuracy,
            "seconds": time.perf_counter() - start,
        }

    def step(self, example: Example, rate: float) -> Tensor:
        """One update; gives the batch's loss and accuracy."""
        logits = self._parallel(example.neighborhoods)
        targets = torch.as_tensor(example.targets, device=logits.device)
        smoothing = SMOOTHING[self._task]
        loss = functional.cross_entropy(logits, targets, label_smoothing=smoothing)
        self._optimizer.param_groups[0]["lr"] = rate
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()
        return torch.stack([loss.detach(), (logits.argmax(1) == targets).float().mean()])

    @torch.no_grad()
    def _settle_norms(self, batches: Epoch) -> None:
        """Running statistics lag behind the weights, and these are the ones that get folded in."""
        norms = [each for each in self.model.modules() if isinstance(each, _BatchNorm)]
        momenta = [norm.momentum for norm in norms]
        for step in range(min(len(batches), _SETTLING_BATCHES)):
            for norm in norms:
                norm.momentum = 1 / (step + 1)
            self.model(batches[step].neighborhoods)
        for norm, momentum in zip(norms, momenta, strict=True):
            norm.momentum = momentum

    def quantize(self) -> None:
        """Every process takes its ranges from the same batches."""
        batches = Epoch(
            self.shapes, self.model.linker(), self.recipe.batch_size, (self.recipe.seed, 0)
        )
        steps = islice(range(len(batches)), _CALIBRATION_BATCHES)
        self.model.quantize(
            (batches[step].neighborhoods for step in steps), self.recipe.weight_bits
        )

    def save(self, path: Path) -> None:
        tensors = {f"model/{name}": each for name, each in self.model.state_dict().items()}
        for number, state in self._optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{number}/{name}": each for name, each in state.items()}
        head = {"run": self._identity(), "history": self.history, "quantized": self.model.quantized}
        save_tensors(path, tensors, head)

    def restore(self, path: Path) -> None:
        tensors, head = load_tensors(path)
        # A setting that is newer than the checkpoint had its default.
        run = {"weight_bits": WEIGHT_BITS, "sort": "host", **asdict(Approximation())}
        run |= head.get("run", {})
        self.model.follow(replace(self.model.linker().searches, sort=run["sort"]))
        for name, now in json.loads(json_text(self._identity())).items():
            if (then := run.get(name)) != now:
                shown = isinstance(now, int | float) or name in ("split", "engine")
                change = f"had {name}={then}, not {now}" if shown else f"had other {name}"
                raise InputError(
                    f"cannot resume: the run in {path.parent} {change}. Repeat its command, or "
                    "start from its model with --init."
                )
        weights: dict[str, Tensor] = {}
        optimizer = self._optimizer.state_dict()
        for key, tensor in tensors.items():
            kind, *number, name = key.split("/")
            held = weights if kind == "model" else optimizer["state"].setdefault(int(number[0]), {})
            held[name] = tensor
        self.model.load_state_dict(weights)
        self.model.set_weight_bits(self.recipe.weight_bits)
        self.model.set_quantized(head["quantized"])
        self._optimizer.load_state_dict(optimizer)
        self.history = head["history"]

    def _identity(self) -> dict[str, object]:
        """The settings that a resumed run must share with its checkpoint."""
        searches = self.model.linker().searches.to_json()
        return {**asdict(self.recipe), **searches.pop("approximation"), **searches}
