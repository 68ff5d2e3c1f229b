"""`plan`, `build` and `run`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from os import PathLike
from pathlib import Path
from typing import TextIO, Unpack

import numpy as np

from streamgrid.cloud.files import check_writable, with_headers_of, write
from streamgrid.commands.job import Inputs, Job, prepare
from streamgrid.commands.options import JobOptions
from streamgrid.commands.result import Folder, Result, files_read, store, workspace
from streamgrid.dataflow.holding import holders
from streamgrid.dataflow.operators.compact import OverflowOutput
from streamgrid.errors import CheckError, InputError
from streamgrid.host.loading import PipelineLike
from streamgrid.host.normalizing import as_given, restorer
from streamgrid.report.figures import design_figures, run_figures
from streamgrid.report.publishing import check_saved, keep_after_failure, saving
from streamgrid.rtl_templates.verilog import Rtl, emit
from streamgrid.sim.arrival import lateness
from streamgrid.sim.backend import Backend, Progress
from streamgrid.sim.coarse_steps import coarse_step_warning
from streamgrid.sim.cost.technology import Technology
from streamgrid.sim.cycle.backend import CycleBackend
from streamgrid.sim.dram.addresses import Placement
from streamgrid.sim.stalls import Stalls

TRACE = "trace.json"
WAVES = "waves.vcd"
FAILED_WAVES = "failed_waves.vcd"


def plan(
    pipeline: PipelineLike,
    inputs: Inputs = None,
    output: Folder = None,
    **options: Unpack[JobOptions],
) -> Result:
    """The schedule and the buffer sizes. Nothing is written unless `output` names a folder.

    `inputs` are paths, clouds or arrays; with none, a scene is generated from `seed`. Every command
    on a pipeline takes these `options`:

    settings: values by name, as `--set` gives them.
    limit, seed: take the first `limit` frames; the seed of the generated scene and of pauses.
    reading: options of `read`.
    target: a `Target`.
    tech: the path of a technology table, some of its figures by name, or a list of those.
    bandwidth: DRAM's bytes a cycle. Ports get buffers for it, and the cycle backend keeps to it.
    depths: forced depths by buffer, for experiments.
    top: the top module's name.
    normalize: a variant of `normalize_pointmap`, applied to each frame and undone on the outputs.
    device: an FPGA. The folding is the fastest that fits it, or with a rate the least.
    as_written: give every operation its own hardware, and every reader its own buffer.
    control: axi-lite, for registers in place of `s_axis_params`; or stream.
    bus_bits, bus_clock: the width of the streams' pins; their own clock, in Hz.
    """
    job = prepare(pipeline, inputs, **options)
    with workspace(output) as staged:
        return store(job, planned(job, job.backend(), job.technology), staged)


def build(
    pipeline: PipelineLike,
    inputs: Inputs = None,
    output: Folder = None,
    **options: Unpack[JobOptions],
) -> Result:
    """As `plan`, and the Verilog in `rtl/`, which Verilator checks if it is installed."""
    from streamgrid.sim.rtl.verilator import check_verilog

    job = prepare(pipeline, inputs, **options)
    with workspace(output) as staged:
        backend = job.backend()
        designs = emitted(job, backend)
        for rtl in designs:
            check_verilog(rtl.sources, rtl.name)
        return store(job, planned(job, backend, job.technology), staged, designs)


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
    dram_trace: str | PathLike[str] | None = None,
    progress: Progress | None = None,
    **options: Unpack[JobOptions],
) -> Result:
    """As `plan`, and streams the inputs through the design. Raises `CheckError` if a check fails.

    The `backend` rtl simulates the Verilog, and writes it as `build` does, with `waves` if asked.
    The `backend` cycle models the timing, and writes `trace.json` but no Verilog. `idle` and
    `stall` are the chances that an input or an output pauses in a cycle. `save` is a file for
    the resulting cloud, and `dram_trace` one for every DRAM access. `progress` is called with a
    task, the work done and its total.
    """
    if backend not in ("rtl", "cycle"):
        raise InputError(f"--backend {backend} is unknown. Use rtl or cycle.")
    if backend == "cycle" and waves:
        raise InputError("--waves needs --backend rtl; the cycle backend writes trace.json.")
    if waves and output is None:
        raise InputError(f"waves=True writes {WAVES} into a folder. Give one as output.")
    if backend == "rtl" and options.get("bandwidth") is not None:
        raise InputError("--bandwidth needs --backend cycle; in RTL, use --idle and --stall.")
    if save is not None:
        check_writable(save)
    job = prepare(pipeline, inputs, **options)
    technology, saved = job.technology, None if save is None else Path(save).expanduser()
    traced = None if dram_trace is None else Path(dram_trace).expanduser()
    if traced and saved and traced.resolve() == saved.resolve():
        raise InputError(f"--save and --dram-trace both name {saved}. Give two files.")
    with (
        workspace(output) as staged,
        saving(saved, files_read(job)) if saved else nullcontext() as cloud_file,
        _tracing(traced, job) as trace,
    ):
        shared = {
            "stalls": Stalls(idle, stall, job.provenance["seed"]),
            "progress": progress,
            "memory": Placement(technology.dram, trace),
        }
        if backend == "cycle":
            simulator = job.backend(CycleBackend, **shared)
        else:
            from streamgrid.sim.rtl.backend import RtlBackend

            wave_file = staged / WAVES if staged and waves else None
            simulator = job.backend(RtlBackend, waves=wave_file, top=job.options.top, **shared)
        try:
            result = simulated(job, simulator, technology)
        except CheckError:
            if staged and (staged / WAVES).exists():
                keep_after_failure(staged / WAVES, staged.parent, FAILED_WAVES)
            raise
        if staged and isinstance(simulator, CycleBackend):
            simulator.trace.write(staged / TRACE)
        if saved and cloud_file:
            with job.blaming():
                given = as_given(job.frames)
                write(cloud_file, with_headers_of(given, job.pipeline.cloud(given, result.outputs)))
            check_saved(cloud_file, saved)
        if traced and trace:
            trace.flush()
            check_saved(Path(trace.name), traced, "--dram-trace")
        designs = simulator.designs()
        # The simulation drives the core's own ports. The bench in `rtl/` covers the adapters.
        if designs and not job.options.interface().is_plain:
            designs = emitted(job, simulator)
        return store(job, result, staged, designs, [path for path in (saved, traced) if path])


@contextmanager
def _tracing(path: Path | None, job: Job) -> Iterator[TextIO | None]:
    if path is None:
        yield None
        return
    with saving(path, files_read(job), "--dram-trace") as new, new.open("w") as trace:
        yield trace


def emitted(job: Job, backend: Backend) -> list[Rtl]:
    with backend.timed("emit"), job.blaming():
        plans = (tally.plan for tally in backend.tallies.values())
        return [emit(plan, job.options.top, job.options.interface()) for plan in plans]


def planned(job: Job, backend: Backend, technology: Technology) -> Result:
    """The report of the plans on `backend`, with no figures of a run."""
    tallies = list(backend.tallies.values())
    report = job.report_head() | design_figures(tallies, technology)
    report["provenance"]["technology"] = technology.sha256
    plans = [tally.plan for tally in tallies]
    coarse = [tally.coarse_step for tally in tallies]
    # With no run, only the default host function says what the graph will be given.
    if not job.pipeline.own_host and not tallies[0].periods:
        coarse = [coarse_step_warning(plans[0].graph, job.frames[0])]
    if warning := next(filter(None, coarse), None):
        report["warnings"] = [warning]
    if job.estimate:
        report["estimate"] = job.estimate.totals
        report["warnings"] = report.get("warnings", []) + [
            f"the estimate leaves out the Verilog module {module}. Use synth to count it."
            for module in job.estimate.uncounted
        ]
    if job.options.target.has_rate:
        report["warnings"] = report.get("warnings", []) + [
            f"the target counts only the schedule, and stage {stage!r} holds the design for as "
            "long as its data takes. See the cycles of a run, and their worst case."
            for each in plans
            for stage in holders(each.graph)
        ]
    return Result(report | job.target_figures(plans) | {"seconds": backend.seconds}, plans)


def simulated(job: Job, backend: Backend, technology: Technology) -> Result:
    """Runs the job's host function on `backend`, and scores what it gives."""
    restore_units = restorer(job.frames, backend)
    if not any(tally.plan.graph.packet_source for tally in backend.tallies.values()):
        backend.host_steps.add_decoding(as_given(job.frames))
    with job.blaming(), closing(backend):
        outputs = job.pipeline.host(backend, job.frames, *backend.tallies)
        quality = job.pipeline.quality(job.frames, outputs)
    restore_units(outputs)
    result = planned(job, backend, technology)
    report = result.report | run_figures(backend, technology)
    outputs.setdefault("offsets", np.cumsum([0, *(frame["points"] for frame in report["frames"])]))
    report["warnings"] = [*report.get("warnings", []), *job.pipeline.warnings(quality)]
    if missed := {
        n: count for n, count in report.get("packets", {}).items() if n != "accepted" and count
    }:
        listed = ", ".join(f"{count:,} {name}" for name, count in missed.items())
        report["warnings"].append(f"some packets gave the design no pixels: {listed}.")
    report["warnings"] += [
        f"{op.name}: {warning}"
        for tally in backend.tallies.values()
        for op in (stage.operator for stage in tally.plan.graph.outputs)
        if isinstance(op, OverflowOutput)
        and tally.overflow[op.name]
        and (warning := op.of.overflow_warning(tally.overflow[op.name]))
    ]
    report["warnings"] += filter(
        None, (lateness(t, backend.clock) for t in backend.tallies.values())
    )
    if quality:
        report["quality"] = {name: float(value) for name, value in quality.items()}
        if all(frame["points"] == frame["skipped"] for frame in report["frames"]):
            report["warnings"].append("no point of the input is usable, so the scores say nothing.")
    return Result(report, result.plans, outputs)
