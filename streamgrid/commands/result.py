"""What a command gives back, and how that becomes a folder."""

from __future__ import annotations

import shutil
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

import numpy as np

from streamgrid.commands.export import exported_files
from streamgrid.commands.illustration import illustrate
from streamgrid.commands.job import Job
from streamgrid.dataflow.schedule.cadence import DEFAULT_CLOCK
from streamgrid.dataflow.schedule.plan import Plan
from streamgrid.driver.interface import port_warnings
from streamgrid.errors import InputError
from streamgrid.host.spool import copy_rows
from streamgrid.report.ownership import Contents
from streamgrid.report.publishing import publish
from streamgrid.report.staging import locked, staging_in
from streamgrid.report.stored import CHECKPOINT, NEXT_CHECKPOINT, REPORT
from streamgrid.report.types import Report
from streamgrid.rtl_templates.export.chip import chip_files
from streamgrid.rtl_templates.verilog import Rtl
from streamgrid.sim.backend import Arrays

_ROWS_AT_ONCE = 2**16
Folder = str | PathLike[str] | None


@dataclass(frozen=True)
class Result:
    """The content of `report.json`, each graph's plan, and the arrays of `outputs.npz`."""

    report: Report
    plans: Sequence[Plan]
    outputs: Arrays = field(default_factory=dict)


@contextmanager
def workspace(folder: Folder) -> Iterator[Path | None]:
    """Where a command puts its files until `store` publishes them; nowhere, with no `folder`."""
    if folder is None:
        yield None
        return
    folder = Path(folder)
    with staging_in(folder) as staged:
        with locked(folder):
            contents = Contents(folder)
            contents.check_replaceable(REPORT)
        in_training = any((folder / name).exists() for name in (CHECKPOINT, NEXT_CHECKPOINT))
        if in_training or "training" in (contents.report or {}):
            raise InputError(f"{folder} holds a trained model. Use another folder for the results.")
        yield staged


def files_read(job: Job) -> list[Path]:
    """The job's inputs. A setting in words may name a file that the pipeline opens."""
    named = [Path(v) for v in job.pipeline.settings().values() if isinstance(v, str | PathLike)]
    tables = [Path(layer) for layer in job.tech if isinstance(layer, str | PathLike)]
    return [*job.input_files, *job.loaded.files.values(), *named, *tables]


def store(
    job: Job,
    result: Result,
    staged: Path | None,
    designs: Sequence[Rtl] = (),
    saved: Sequence[Path] = (),
) -> Result:
    """Completes the files in `staged`, and publishes them. `saved` are written apart."""
    clock = job.options.target.clock
    rates = (port_warnings(rtl.top.plan, rtl.interface, clock or DEFAULT_CLOCK) for rtl in designs)
    if warnings := [warning for each in rates for warning in each]:
        result.report["warnings"] = [*result.report.get("warnings", []), *warnings]
    if staged is None:
        return result
    illustrate(job, result.outputs, staged)
    _keep_sources(job, staged)
    with job.blaming():
        script = job.loaded.name.rpartition(":")[0]
        folders = {
            f"graph{number}" if len(designs) > 1 else "": exported_files(rtl, clock, script)
            for number, rtl in enumerate(designs)
        }
        folders["chip"] = chip_files(designs)
    for part, files in folders.items():
        folder = staged / "rtl" / part
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")
    if result.outputs:
        _save_arrays(staged / "outputs.npz", result.outputs)
    publish(staged, result.report, result.plans, inputs=files_read(job), saved=saved)
    return result


def _keep_sources(job: Job, staged: Path) -> None:
    """The files from which the folder gives the same design again."""
    for name, original in job.loaded.files.items():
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
