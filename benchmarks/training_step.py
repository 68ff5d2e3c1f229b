"""CPU time of a training step under each approximation, against the same model's exact step.

    python benchmarks/training_step.py [--data PATH] [--steps 30]

A step is a whole batch on one thread: augmentation, index work, both passes and the update.
The variants take turns, and each figure is a median.
"""

import argparse
import time
from statistics import median

import torch

from streamgrid.training import Architecture, PointNet2, load_data, normalized
from streamgrid.training.fit.batches import Epoch
from streamgrid.training.fit.processes import Processes
from streamgrid.training.fit.recipe import Recipe
from streamgrid.training.fit.trainer import Trainer
from streamgrid.training.network.approximations import EXACT, PAPER, approximation_for

BATCH = 32
VARIANTS = {
    "exact": (EXACT, False),
    "default": ({}, False),
    "default, in 8 bits": ({}, True),
    "paper's setting": (PAPER, False),
    "paper's setting, in 8 bits": (PAPER, True),
}


def trainer_for(data, preset: str, settings: dict, in_8_bits: bool) -> Trainer:
    architecture = Architecture.preset("classify", preset, len(data.class_names))
    points = data.train.points
    model = PointNet2(architecture, approximation_for(architecture.points, settings, points))
    model.profile(list(normalized(points[:: len(points) // 16])))
    unused = {"exact": False, "epochs": 1, "seed": 0, "validation": 0, "data": "", "init": None}
    recipe = Recipe(batch_size=BATCH, learning_rate=1e-3, processes=1, **unused)
    trainer = Trainer(model, data.train, recipe, Processes(torch.device("cpu")))
    if in_8_bits:
        trainer.quantize()
    return trainer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data")
    parser.add_argument("--preset", default="small")
    parser.add_argument("--steps", type=int, default=30)
    args = parser.parse_args()
    torch.set_num_threads(1)
    data = load_data(args.data)
    trainers = {name: trainer_for(data, args.preset, *how) for name, how in VARIANTS.items()}
    seconds = {name: [] for name in trainers}
    for step in range(args.steps + 1):
        for name, trainer in trainers.items():
            start = time.process_time()
            example = Epoch(data.train, trainer.model.linker(), BATCH, (0, step))[0]
            linked = time.process_time()
            trainer.step(example, 1e-4)
            seconds[name].append((linked - start, time.process_time() - start))
    exact = median(whole for _, whole in seconds["exact"][1:])
    print("| step | index work | whole step | against exact |\n|---|---|---|---|")
    for name, rows in seconds.items():
        index, whole = map(median, zip(*rows[1:], strict=True))
        print(f"| {name} | {index * 1e3:.1f} ms | {whole * 1e3:.1f} ms | {whole / exact:.2f}× |")


if __name__ == "__main__":
    main()
