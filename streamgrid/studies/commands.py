"""`plan`, `build` and `run`.

Each takes a pipeline and its inputs, writes the folder `output` if one is given, and returns a
`Result`. Further keywords are `settings`, `limit`, `seed`, `reading` (options of `read`), `depths`
and `top`.
"""

from __future__ import annotations

import shutil
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from streamgrid.cloud.files import check_writable, write
from streamgrid.errors import CheckError, InputError
from streamgrid.pipelines.loading import PipelineLike
from streamgrid.report.figures import design_figures, run_figures
from streamgrid.rtl_templates.verilog import emit
from streamgrid.sim.backend import Backend, Progress
from streamgrid.sim.stalls import Stalls
from streamgrid.studies.job import Inputs, Job, prepare
from streamgrid.studies.result import Folder, Result, store, workspace

WAVES = "waves.vcd"
FAILED_WAVES = "failed_waves.vcd"


def plan(
    pipeline: PipelineLike, inputs: Inputs = None, output: Folder = None, **options: Any
) -> Result:
    """The schedule and the buffer sizes."""
    job = prepare(pipeline, inputs, **options)
    with workspace(output) as staged:
        return store(job, planned(job, job.backend()), staged)


def build(
    pipeline: PipelineLike, inputs: Inputs = None, output: Folder = None, **options: Any
) -> Result:
    """As `plan`, and the Verilog in `rtl/`."""
    job = prepare(pipeline, inputs, **options)
    with workspace(output) as staged:
        backend = job.backend()
        with backend.timed("emit"), job.blaming():
            designs = [emit(tally.plan, job.options.top) for tally in backend.tallies.values()]
        return store(job, planned(job, backend), staged, designs)


def run(
    pipeline: PipelineLike,
    inputs: Inputs = None,
    output: Folder = None,
    *,
    backend: str = "rtl",
    waves: bool = False,
    idle: float = 0.0,
    stall: float = 0.0,
    save: str | PathLike[str] | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Result:
    """As `build`, and streams the inputs through the design. Raises `CheckError` if a check fails.

    `idle` and `stall` are the chances that an input or an output pauses in a cycle. `save` is a
    file for the resulting cloud. `progress` is called with a task, the work done and its total.
    """
    from streamgrid.sim.rtl import RtlBackend

    if backend != "rtl":
        raise InputError(f"--backend {backend} is unknown. Use rtl.")
    if save is not None:
        check_writable(save)
    job = prepare(pipeline, inputs, **options)
    with workspace(output) as staged:
        simulator = job.backend(
            RtlBackend,
            stalls=Stalls(idle, stall, job.provenance["seed"]),
            waves=staged / WAVES if waves else None,
            top=job.options.top,
            progress=progress,
        )
        try:
            result = simulated(job, simulator)
        except CheckError:
            if (staged / WAVES).exists():
                shutil.move(staged / WAVES, staged.parent / FAILED_WAVES)
            raise
        with job.blaming():
            if output is not None:
                job.pipeline.draw(job.frames, result.outputs, staged)
            if save is not None:
                write(Path(save), job.pipeline.cloud(job.frames, result.outputs))
        return store(job, result, staged, simulator.designs())


def planned(job: Job, backend: Backend) -> Result:
    tallies = list(backend.tallies.values())
    report = {**job.report_head(), **design_figures(tallies), "seconds": backend.seconds}
    return Result(report, [tally.plan for tally in tallies])


def simulated(job: Job, backend: Backend) -> Result:
    """Runs the job's host function on `backend`, and scores what it gives."""
    with job.blaming():
        outputs = job.pipeline.host(backend, job.frames, *backend.tallies)
        quality = job.pipeline.quality(job.frames, outputs)
    result = planned(job, backend)
    report = result.report
    outputs.setdefault("offsets", np.cumsum([0, *(frame["points"] for frame in report["frames"])]))
    report["backend"] = backend.name
    report |= run_figures(list(backend.tallies.values()), simulated=backend.name != "kernel")
    if backend.mismatches is not None:
        report["mismatches"] = backend.mismatches
    if quality:
        report["quality"] = {name: float(value) for name, value in quality.items()}
    report["host_steps"] = [
        {"name": n, "bytes": size} for n, size in backend.host_steps.bytes.items()
    ]
    report["warnings"] = job.pipeline.warnings(quality)
    return Result(report, result.plans, outputs)
