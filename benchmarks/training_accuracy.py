"""Test scores of exact and co-trained models over seeds, and the ablation over chunks.

    python benchmarks/training_accuracy.py classify --data modelnet10.npz -o runs
    python benchmarks/training_accuracy.py segment --data shapenet_planes.npz -o runs
    python benchmarks/training_accuracy.py ablation --data modelnet10.npz -o runs

Each model has a folder in `runs`. A finished one is not trained again, and an interrupted one
resumes. Co-trained models are fine-tuned from the exact model of their seed.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from streamgrid.training import train
from streamgrid.training.network.approximations import PAPER

CHUNKS = (1, 2, 4, 8, 16, 32)
WINDOWS = {"window of 3": 3, "isolated chunks": 1}


def scores(task: str, args: argparse.Namespace, name: str, **options) -> dict:
    folder = args.output / f"{task}-{name}"
    if not (folder / "report.json").is_file():
        train(task, args.data, folder, resume=True, **options)
    return json.loads((folder / "report.json").read_text())["training"]["quality"]


def over_seeds(task: str, args: argparse.Namespace) -> None:
    variants = {"default": {}, "paper": PAPER} if task == "classify" else {"default": {}}
    rows: dict[str, list[dict]] = {}
    for seed in range(args.seeds):
        exact = scores(task, args, f"exact-{seed}", exact=True, seed=seed)
        found = {"exact, floats": exact["float"], "exact, rounded to 8 bits": exact["integer"]}
        for name, settings in variants.items():
            start = {"init": args.output / f"{task}-exact-{seed}", "settings": settings}
            plain = scores(task, args, f"{name}-plain-{seed}", epochs=0, **start)
            tuned = scores(task, args, f"{name}-{seed}", seed=seed, **start)
            found[f"{name}, not co-trained, 8 bits"] = plain["integer"]
            found[f"{name}, co-trained, 8 bits"] = tuned["integer"]
        for name, each in found.items():
            rows.setdefault(name, []).append(each)
    for name, seeds in rows.items():
        cells = []
        for score in list(seeds[0])[:2]:
            values = [100 * each[score] for each in seeds]
            cells.append(f"{score} {np.mean(values):.2f} ({', '.join(f'{v:.2f}' for v in values)})")
        print(f"| {name} | {' | '.join(cells)} |")


def ablation(args: argparse.Namespace) -> None:
    exact = scores("classify", args, "exact-0", exact=True)["float"]["accuracy"]
    figure = Figure(figsize=(6.5, 4), layout="constrained")
    axes = figure.subplots()
    axes.axhline(100 * exact, color="0.6", linewidth=1, label="exact")
    for color, (label, window) in enumerate(WINDOWS.items()):
        for epochs, style, how in ((args.epochs, "o-", "co-trained"), (0, "x--", "not co-trained")):
            accuracies = []
            for chunks in CHUNKS:
                seen = window if chunks > 1 else 1
                found = scores(
                    "classify",
                    args,
                    f"chunks{chunks}-window{seen}-epochs{epochs}",
                    init=args.output / "classify-exact-0",
                    settings={"chunks": chunks, "window": seen, "deadline": None},
                    epochs=epochs,
                )
                accuracies.append(100 * found["integer"]["accuracy"])
            axes.plot(CHUNKS, accuracies, style, color=f"C{color}", label=f"{label}, {how}")
            print(f"| {label}, {how} | {' | '.join(f'{a:.1f}' for a in accuracies)} |")
    axes.set_xscale("log", base=2)
    axes.set_xticks(CHUNKS, map(str, CHUNKS))
    axes.set(xlabel="chunks", ylabel="test accuracy in 8 bits (%)")
    axes.set_title(f"One seed; co-trained for {args.epochs} epochs from the exact model", size=10)
    axes.legend()
    figure.savefig(args.output / "ablation.png", dpi=110, metadata={"Software": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["classify", "segment", "ablation"])
    parser.add_argument("--data")
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=2, help="of co-training, in the ablation")
    args = parser.parse_args()
    if args.study == "ablation":
        ablation(args)
    else:
        over_seeds(args.study, args)


if __name__ == "__main__":
    main()
