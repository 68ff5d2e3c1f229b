"""Networks and data small enough to train in a second. As a script, it trains one."""

import os
import signal
import sys

from streamgrid.training import Architecture, Level
from streamgrid.training.datasets.generated import CLASSES, PARTS, generated
from streamgrid.training.datasets.shapes import DataSet

POINTS = 64
SETTINGS = {"chunks": 4, "deadline": 24}


def architecture(task, positions=True):
    return Architecture(
        points=POINTS,
        levels=(Level(16, 0.6, 4, (4, 6)), Level(8, 1.0, 4, (8,))),
        summary=(12,),
        ups=((6,), (6,), (8,)) if task == "segment" else (),
        head=(8,),
        outputs=len(PARTS if task == "segment" else CLASSES),
        positions=positions,
        dropout=0.1,
    )


def data(tested=8):
    return DataSet(generated(32, POINTS, 1), generated(tested, POINTS, 2), CLASSES, PARTS)


def trained(task="classify", output=None, **options):
    from streamgrid.training import train

    defaults = {"preset": architecture(task), "epochs": 3, "batch_size": 8}
    if not options.get("exact"):
        defaults["settings"] = SETTINGS
    return train(task, options.pop("data", None) or data(), output, **defaults | options)


def _die_in_third_epoch(task, done, total):
    if done > 0.8:
        os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    import torch

    mode, folder = sys.argv[1:]
    result = trained(output=folder, progress=_die_in_third_epoch if mode == "killed" else None)
    torch.save(result.model.state_dict(), f"{folder}/rank{os.environ['RANK']}.pt")
