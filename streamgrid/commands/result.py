"""What a command gives back, and how that becomes a folder."""

from __future__ import annotations

import shutil
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from streamgrid.commands.export import exported_files
from streamgrid.commands.illustration import illustrate
from streamgrid.commands.job import Job
from streamgrid.dataflow.schedule.plan import Plan
from streamgrid.host.spool import copy_rows
from streamgrid.report.stored import publish, staging
from streamgrid.rtl_templates.verilog import Rtl
from streamgrid.sim.backend import Arrays

_ROWS_AT_ONCE = 2**16
Folder = str | PathLike[str] | None


@dataclass(frozen=True)
class Result:
    """The content of `report.json`, each graph's plan, and the arrays of `outputs.npz`."""

    report: dict[str, Any]
    plans: Sequence[Plan]
    outputs: Arrays = field(default_factory=dict)


@contextmanager
def workspace(folder: Folder) -> Iterator[Path | None]:
    """Where a command puts its files until `store` publishes them; nowhere, with no `folder`."""
    with nullcontext() if folder is None else staging(Path(folder)) as staged:
        yield staged


def store(job: Job, result: Result, staged: Path | None, designs: Sequence[Rtl] = ()) -> Result:
    """Completes the files in `staged`, and publishes them."""
    if staged is None:
        return result
    illustrate(job, result.outputs, staged)
    _keep_sources(job, staged)
    for number, rtl in enumerate(designs):
        folder = staged / "rtl" / (f"graph{number}" if len(designs) > 1 else "")
        with job.blaming():
            files = exported_files(rtl, job.options.target.clock)
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")
    if result.outputs:
        _save_arrays(staged / "outputs.npz", result.outputs)
    publish(staged, result.report, result.plans)
    return result


def _keep_sources(job: Job, staged: Path) -> None:
    """The files from which the folder gives the same design again."""
    for name, original in job.loaded.files.items():
        target = staged.parent / name
        # A user's own original is not ours to list, and later to remove.
        if not (target.exists() and target.samefile(original)) or job.loaded.options:
            (staged / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(original, staged / name)


def _save_arrays(path: Path, arrays: Arrays) -> None:
    """As `np.savez`, a piece at a time, so that arrays larger than memory stay out of it."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, values in arrays.items():
            values = np.atleast_1d(values)
            header = {**np.lib.format.header_data_from_array_1_0(values), "fortran_order": False}
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array_header_1_0(member, header)
                for start in range(0, len(values), _ROWS_AT_ONCE):
                    member.write(copy_rows(values, start, start + _ROWS_AT_ONCE).tobytes())
