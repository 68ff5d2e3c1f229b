"""What a worker does for one setting. Each result is plain data, to be stored as it is."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from streamgrid.commands.design import simulated
from streamgrid.commands.job import Job
from streamgrid.dataflow.schedule.target import Target
from streamgrid.errors import CheckError, InputError
from streamgrid.host.loading import as_setting
from streamgrid.host.profiling import profiled
from streamgrid.report.types import Point
from streamgrid.settings import Settings
from streamgrid.sim.cost.technology import Technology
from streamgrid.sim.cycle.backend import CycleBackend

_ANY_SENSORS_CLOCK = 1e15


def settings_of(point: Point, names: Iterable[str]) -> Settings:
    return {name: as_setting(point["settings"][name]) for name in names}


def with_settings(job: Job, settings: Settings) -> Job:
    with job.blaming():
        pipeline = job.pipeline.with_settings(settings).resolved(job.frames)
        return replace(job, pipeline=profiled(pipeline, job.frames))


def _cost(job: Job, technology: Technology) -> Point:
    """Memory and cycles from the plans alone, as if each graph ran once on the frames."""
    plans = [tally.plan for tally in job.backend().tallies.values()]
    cycles = 0
    for plan in plans:
        given = plan.graph.point_sources[0].operator.type
        chunks = (-(-len(f.points) // given.tokens) if given.open_frames else 1 for f in job.frames)
        cycles += plan.cycles(sum(max(count, 1) for count in chunks))
    return {"memory_bits": sum(plan.memory_bits()["total"] for plan in plans), "cycles": cycles}


def _quality(job: Job, technology: Technology) -> Point:
    """The scores from the kernels alone, for which the buffers need not be minimal."""
    # Whether a design keeps up with its sensor is for its cost to say, at the job's own target.
    clock = _ANY_SENSORS_CLOCK if job.pipeline.approximation.image else None
    hasty = replace(
        job.options, target=Target(solver_seconds=0, clock=clock), depths={}, device=None
    )
    job = replace(job, options=hasty)
    return {"quality": simulated(job, job.backend(), technology).report.get("quality", {})}


def _everything(job: Job, technology: Technology) -> Point:
    report = simulated(job, job.backend(CycleBackend), technology).report
    return {
        "settings": report["settings"],
        "quality": report.get("quality", {}),
        "memory_bits": report["memory_bits"]["total"],
        "cycles": report["cycles"]["simulated"],
        "energy_pj": report["energy_pj"]["total"],
        "energy_with_host_pj": report["energy_with_host_pj"],
    }


_MEASURES = {"cost": _cost, "quality": _quality, "everything": _everything}


def measure(job: Job, technology: Technology, what: str, settings: Settings) -> Point:
    """A setting that is impossible, or misses the job's target, gives an `error`."""
    try:
        return _MEASURES[what](with_settings(job, settings), technology)
    except (InputError, CheckError) as error:
        return {"error": str(error)}
