"""The models of examples/models: exact floats against split and in 8 bits, at equal epochs.

    python benchmarks/converted_accuracy.py --data modelnet10.npz -o runs [--rtl 4]

Both runs of a model start from the same seed, and a finished run is not repeated. With `--rtl`,
that many test shapes also go through the split model's RTL.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np

import streamgrid as sg
from streamgrid.report.stored import read_report
from streamgrid.training import Network, integer_forward, load_data

EXAMPLES = Path(__file__).parents[1] / "examples" / "models"
MODELS = {
    "pointnet2_msg.py:PointNet2MSG": 1024,
    "dgcnn.py:DGCNN": 256,
    "residual_mlp.py:ResidualMLP": 1024,
}
VARIANTS = {"split": ["--set", "chunks=8"], "exact": ["--exact"]}


def accuracy(args: argparse.Namespace, model: str, folder: Path, options: list[str]) -> float:
    if not (folder / "report.json").is_file():
        command = [sys.executable, "-m", "streamgrid", "train", "--model", EXAMPLES / model]
        command += ["--data", args.data, "--points", MODELS[model], "--epochs", args.epochs]
        command += ["--seed", args.seed, "--resume", "-o", folder, *options]
        subprocess.run(list(map(str, command)), check=True, stdout=sys.stderr)
    return 100 * read_report(folder)["quality"]["accuracy"]


def in_rtl(folder: Path, shapes: np.ndarray) -> str:
    result = sg.run(folder, list(shapes), target=sg.Target(solver_seconds=0))
    expected = integer_forward(Network.load(folder / "network.npz"), shapes)
    same = np.array_equal(result.outputs["logits"] * 256, expected)
    return f"{'identical' if same else 'DIFFERENT'} | {result.report['period']:,}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rtl", type=int, default=0)
    args = parser.parse_args()
    for model, points in MODELS.items():
        name = model.partition(":")[2]
        folders = {variant: args.output / f"{name}-{variant}-{args.seed}" for variant in VARIANTS}
        split, exact = (accuracy(args, model, folders[v], VARIANTS[v]) for v in VARIANTS)
        row = f"| {name} | {exact:.2f}% | {split:.2f}% |"
        if args.rtl:
            test = load_data(args.data).scaled().test.points
            row += f" {in_rtl(folders['split'], test[:: -(-len(test) // args.rtl), :points])} |"
        print(row, flush=True)


if __name__ == "__main__":
    main()
