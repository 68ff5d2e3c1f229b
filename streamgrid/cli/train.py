"""`streamgrid train`."""

from __future__ import annotations

import argparse
import ctypes
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from streamgrid.cli.options import assignments
from streamgrid.cli.showing import progress_bar, show_report
from streamgrid.cli.types import Commands
from streamgrid.errors import InputError, ToolError
from streamgrid.report.summary import scores_text

if TYPE_CHECKING:
    from streamgrid.training.fit.models import OwnModel

_PASSED_ON = (
    *("preset", "exact", "init", "epochs", "batch_size", "learning_rate", "seed"),
    *("validation", "device", "workers", "resume", "overwrite", "points", "weight_bits"),
    "delayed",
)
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def add_train_command(commands: Commands) -> None:
    summary = "train a PointNet++ or your own model under the hardware's approximations"
    parser = commands.add_parser("train", help=summary, description=summary)
    add = parser.add_argument
    add("task", choices=["classify", "segment"], nargs="?", default="classify")
    add("-o", "--output", metavar="DIR", required=True, help="the model's folder")
    add("--data", metavar="PATH", help=".npz, ModelNet or ShapeNet-Part (default: generated)")
    add("--preset", choices=["small", "standard"], help="the network's size (default: small)")
    add("--delayed", action="store_true", help="run each level's MLP once for each point")
    add("--model", metavar="FILE.py:CLASS", help="convert and train this module instead")
    add(
        "--points", metavar="N", type=int, help="points of a shape (default: 1024, 2048 to segment)"
    )
    add("--weight-bits", metavar="N", type=int, default=8, help="2 to 8 (default: 8)")
    add("--exact", action="store_true", help="train in floats, with no split and no deadline")
    add("--set", metavar="NAME=VALUE", action="append", default=[], help="change the approximation")
    add("--init", metavar="DIR", help="fine-tune this model")
    add("--epochs", metavar="N", type=int, help="default: 30 to 60, and a third with --init")
    add("--batch-size", metavar="N", type=int, help="shapes in a step, over all processes")
    add("--learning-rate", metavar="R", type=float, help="the peak rate")
    add("--seed", metavar="N", type=int, default=0, help="of weights, order and augmentation")
    held = "hold out this share of the training shapes, and score it instead of the test set"
    add("--validation", metavar="SHARE", type=float, default=0.0, help=held)
    add("--device", metavar="D", default="cpu", help="cpu (default), cuda or cuda:N")
    add("--workers", metavar="N", type=int, default=0, help="processes that do the index work")
    add("--resume", action="store_true", help="go on from the checkpoint in DIR, if there is one")
    add("--overwrite", action="store_true", help="replace the model in DIR")
    parser.set_defaults(handler=_train)


def _train(args: argparse.Namespace) -> int:
    for package in ("torch", "safetensors"):
        if find_spec(package) is None:
            raise ToolError(f'train needs {package}. In the checkout, run pip install ".[torch]".')
    from streamgrid.host.loading import blaming_script
    from streamgrid.training import train

    _keep_freed_memory()
    file, model = _own_model(args.model) if args.model else (None, None)
    with progress_bar() as progress, blaming_script(file):
        trained = train(
            args.task,
            args.data,
            args.output,
            model=model,
            settings=assignments("--set", args.set),
            progress=progress,
            on_epoch=_show_epoch,
            **{name: getattr(args, name) for name in _PASSED_ON},
        )
    if os.environ.get("RANK", "0") == "0":
        show_report(trained.report, f"{args.output}; try: streamgrid run {args.output} -o out")
    return 0


def _own_model(given: str) -> tuple[Path, OwnModel]:
    from streamgrid.host.loading import imported_script

    file, _, name = given.rpartition(":")
    if not file.endswith(".py"):
        raise InputError(f"--model {given} is not of the form FILE.py:CLASS.")
    script = imported_script(Path(file))
    if not hasattr(script, name):
        raise InputError(f"{file} has nothing named {name!r}.")
    return Path(file), getattr(script, name)


def _keep_freed_memory() -> None:
    """glibc otherwise hands each step's tensors back to the system, which costs page faults."""
    if sys.platform == "linux":
        with suppress(OSError, AttributeError):
            ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 2**30)
            ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 2**25)


def _show_epoch(row: Mapping[str, float]) -> None:
    scores = {n: v for n, v in row.items() if n not in ("epoch", "quantized", "seconds")}
    bits = ", in 8 bits" if row["quantized"] else ""
    print(f"epoch {row['epoch']}: {scores_text(scores)}, {row['seconds']:.1f} s{bits}", flush=True)
