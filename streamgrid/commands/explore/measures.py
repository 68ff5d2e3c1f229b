"""What a worker does for one setting. Each result is plain data, to be stored as it is."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property

from streamgrid.commands.design import simulated
from streamgrid.commands.design_options import DesignOptions
from streamgrid.commands.explore.floor import least_energy
from streamgrid.commands.explore.system import in_system, parted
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


@dataclass(frozen=True, kw_only=True)
class _SentJob(Job):
    """A job that brings its technology with it, since a worker may not see the tables' files."""

    table: Technology

    @cached_property
    def technology(self) -> Technology:
        return self.table


@dataclass(frozen=True)
class Variant:
    """All that one point of a study changes in its job."""

    settings: Settings
    options: DesignOptions
    technology: Technology


def settings_of(point: Point, names: Iterable[str]) -> Settings:
    return {name: as_setting(point["settings"][name]) for name in names}


def with_settings(job: Job, values: Settings) -> Job:
    """`job` at one point of a study, which may have axes of the system too."""
    settings, system = parted(job.pipeline.settings(), values)
    return _resolved(in_system(job, system), settings)


def _resolved(job: Job, settings: Settings) -> Job:
    with job.blaming():
        pipeline = job.pipeline.with_settings(settings).resolved(job.frames)
        return replace(job, pipeline=profiled(pipeline, job.frames))


def _cost(job: Job) -> Point:
    """Memory and cycles from the plans alone, as if each graph ran once on the frames."""
    plans = [tally.plan for tally in job.backend().tallies.values()]
    cycles = 0
    for plan in plans:
        given = plan.graph.point_sources[0].operator.type
        chunks = (-(-len(f.points) // given.tokens) if given.open_frames else 1 for f in job.frames)
        cycles += plan.cycles(sum(max(count, 1) for count in chunks))
    return {"memory_bits": sum(plan.memory_bits()["total"] for plan in plans), "cycles": cycles}


def _quality(job: Job) -> Point:
    """The scores from the kernels alone, for which the buffers need not be minimal."""
    # Whether a design keeps up with its sensor is for its cost to say, at the job's own target.
    clock = _ANY_SENSORS_CLOCK if job.pipeline.approximation.image else None
    target = Target(solver_seconds=0, clock=clock)
    hasty = replace(job.options, target=target, depths={}, device=None, bandwidth=None)
    job = replace(job, options=hasty)
    return {"quality": simulated(job, job.backend(), job.technology).report.get("quality", {})}


def _floor(job: Job) -> Point:
    return {"energy_with_host_pj": least_energy(job)}


def _everything(job: Job) -> Point:
    backend = job.backend(CycleBackend)
    report = simulated(job, backend, job.technology).report
    energy = report["energy_pj"]
    return {
        "settings": report["settings"],
        "quality": report.get("quality", {}),
        "memory_bits": report["memory_bits"]["total"],
        "cycles": report["cycles"]["simulated"],
        "energy_pj": energy["total"],
        "energy_with_host_pj": report["energy_with_host_pj"],
        "compute_pj": energy["compute"],
        "sram_pj": energy["sram"],
        "dram_pj": energy["dram"],
        "leakage_pj": energy["leakage"],
        "host_pj": sum(step["energy_pj"] for step in report["host_steps"]),
        # The stages' own counts overlap, when several hold the design up at once.
        "stall_cycles": sum(tally.cycles - tally.scheduled for tally in backend.tallies.values()),
        "dram_bits": report["activity"].get("dram_bits", 0),
        "area_um2": report["area_um2"],
    }


_MEASURES = {"cost": _cost, "floor": _floor, "quality": _quality, "everything": _everything}


def measure(job: Job, what: str, variant: Variant) -> Point:
    """A setting that is impossible, or misses the job's target, gives an `error`."""
    given = {each.name: getattr(job, each.name) for each in fields(Job)}
    sent = _SentJob(**{**given, "options": variant.options}, table=variant.technology)
    try:
        return _MEASURES[what](_resolved(sent, variant.settings))
    except (InputError, CheckError) as error:
        return {"error": str(error)}
