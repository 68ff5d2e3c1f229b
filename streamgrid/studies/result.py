"""What a command gives back, and how that becomes a folder."""

from __future__ import annotations

import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from streamgrid.dataflow.plan import Plan
from streamgrid.report.stored import publish, staging
from streamgrid.rtl_templates.verilog import Rtl
from streamgrid.sim.backend import Arrays
from streamgrid.studies.job import Job

Folder = str | PathLike[str] | None


@dataclass(frozen=True)
class Result:
    """The content of `report.json`, the arrays of `outputs.npz`, and each graph's plan."""

    report: dict[str, Any]
    plans: Sequence[Plan]
    outputs: Arrays = field(default_factory=dict)


@contextmanager
def workspace(folder: Folder) -> Iterator[Path]:
    """Where a command puts its files until `store` publishes them."""
    with tempfile.TemporaryDirectory() if folder is None else nullcontext(folder) as target:
        with staging(Path(target)) as staged:
            yield staged


def store(job: Job, result: Result, staged: Path, designs: Sequence[Rtl] = ()) -> Result:
    for name, original in job.loaded.files.items():
        target = staged.parent / name
        # A user's own original is not ours to list, and later to remove.
        if not (target.exists() and target.samefile(original)) or job.loaded.options:
            shutil.copyfile(original, staged / name)
    for number, rtl in enumerate(designs):
        folder = staged / "rtl" / (f"graph{number}" if len(designs) > 1 else "")
        folder.mkdir(parents=True)
        for name, text in rtl.files.items():
            (folder / name).write_text(text, encoding="utf-8")
    if result.outputs:
        _save_arrays(staged / "outputs.npz", result.outputs)
    publish(staged, result.report)
    return result


def _save_arrays(path: Path, arrays: Arrays) -> None:
    """As `np.savez`, which would take an output named `file` for its own argument."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(values), allow_pickle=False)
