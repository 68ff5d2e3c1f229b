"""The designs that StreamGrid itself generates, with parts of its approximation taken away."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import ClassVar

from streamgrid.commands.compare.baselines.design import CHECKED, Design, NotApplicable
from streamgrid.commands.compare.baselines.study import Baseline, Study, quality_of
from streamgrid.commands.compare.baselines.traffic import RecordingBackend
from streamgrid.commands.design import simulated
from streamgrid.commands.design_options import DesignOptions
from streamgrid.commands.job import Job
from streamgrid.dataflow.graph import Graph, Stage, is_compact
from streamgrid.dataflow.operator import divisors
from streamgrid.dataflow.operators.declared import DeclaredGlobal
from streamgrid.dataflow.operators.sample import Sample
from streamgrid.dataflow.operators.sort import KeySorter
from streamgrid.dataflow.rebuilding import with_searches
from streamgrid.dataflow.schedule.plan import Plan
from streamgrid.dataflow.schedule.target import Target
from streamgrid.dataflow.search import Search
from streamgrid.driver.beats import port_of
from streamgrid.errors import CheckError, InputError
from streamgrid.report.types import Report
from streamgrid.settings import Setting, Settings
from streamgrid.sim.arrival import lateness
from streamgrid.sim.backend import Tally
from streamgrid.sim.cycle.backend import CycleBackend

Plans = Mapping[str, Plan]

_SOLVER_SECONDS = 3.0
_LARGEST_GROUP, _MOST_BANKS, _BANKS_A_UNIT = 64, 256, 4
# A frame as one chunk is a multiple of this, so that leaves, groups and units divide it.
_GRANULE = 64
# In a row's activity, the bits that its compact outputs send.
COMPACT_BITS = "compact_bits"


def design_of(
    report: Report, tallies: Iterable[Tally], quality: Mapping[str, float], *notes: str
) -> Design:
    """The row of a run that gave `report` and `tallies`."""
    cycles = report["cycles"]
    compact = sum(
        tally.activity(output).get("dram_bits", 0)
        for tally in tallies
        for output in filter(is_compact, tally.plan.graph.outputs)
    )
    return Design(
        cycles=cycles.get("simulated", cycles["predicted"]),
        memory_bits={part: n for part, n in report["memory_bits"].items() if part != "total"},
        energy_pj={part: pj for part, pj in report["energy_pj"].items() if part != "total"},
        dram_bits=report["activity"].get("dram_bits", 0),
        quality=quality,
        host_bytes={step["name"]: step["bytes"] for step in report["host_steps"]},
        activity=report["activity"] | ({COMPACT_BITS: compact} if compact else {}),
        notes=notes,
    )


def _in_rtl(study: Study, design: Design, job: Job, plans: Plans) -> Design:
    """`design` with the cycles of an RTL run, if one is asked for and its timing is static."""
    stages = (stage for plan in plans.values() for stage in plan.graph.stages.values())
    if not (study.checks_rtl and all(stage.operator.is_static for stage in stages)):
        return design
    from streamgrid.sim.rtl.backend import RtlBackend

    backend = job.backend(RtlBackend, plans, top=job.options.top, progress=study.progress)
    cycles = simulated(job, backend, study.technology).report["cycles"]["simulated"]
    return replace(design, cycles=cycles, basis=CHECKED)


class StreamGrid(Baseline):
    """Windows and a deadline: the pipeline as it is set."""

    def design(self) -> Design:
        study = self.study
        tallies = (each.tally for each in study.workloads)
        design = design_of(study.result.report, tallies, study.quality)
        return _in_rtl(study, design, study.job, study.job.plans)


class NoDeadline(Baseline):
    """`split`: windows, in which every search is exact, on the faster engine."""

    settings: Mapping[str, Setting] = {}
    engines: ClassVar[tuple[str, ...]] = ("kdtree", "tiles")
    has_rtl: ClassVar[bool] = True

    def design(self) -> Design:
        study = self.study
        # A set that stays on chip has no split and no deadline, and its search is exact.
        resident = {step.operator.keeps_state for step in study.steps() if step.is_global}
        if resident == {True} or (not study.has("search") and not self._own_settings()):
            same = study.design(StreamGrid)
            return replace(same, notes=["nothing to take away: the same design as streamgrid"])
        runs, refusal = [], None
        for engine in self.engines if study.has("search") else self.engines[:1]:
            try:
                # Whatever the pipeline has to say, it said on our design's run.
                with warnings.catch_warnings(action="ignore"):
                    plans = self._plans(engine)
                    runs.append((self._run(engine, plans), plans))
            except InputError as error:
                refusal = refusal or error
        if not runs:
            raise NotApplicable(f"cannot be generated: {refusal}")
        design, plans = min(runs, key=lambda run: run[0].cycles)
        return _in_rtl(study, design, self._job, plans) if self.has_rtl else design

    def _own_settings(self) -> Settings:
        known = self.study.job.pipeline.settings()
        return {n: v for n, v in self.settings.items() if n in known and known[n] != v}

    @cached_property
    def _job(self) -> Job:
        pipeline = self.study.job.pipeline.with_settings(self._own_settings())
        # The clock sizes the FIFO for a sensor's packets, and times them.
        ours = self.study.job.options
        target = Target(clock=ours.target.clock, solver_seconds=_SOLVER_SECONDS)
        options = DesignOptions(target=target, as_written=ours.as_written, bandwidth=ours.bandwidth)
        return replace(self.study.job, pipeline=pipeline, options=options)

    def _plans(self, engine: str) -> Plans:
        plans = {}
        for name, graph in self._job.graphs.items():
            with self._job.blaming():
                exact = with_searches(graph.resolved, partial(self._exact, engine))
            folded = _folded_like(self.study.job.plans[name].graph, exact)
            try:
                plans[name] = self._job.options.plan(folded)
            except CheckError as too_slow:
                raise InputError(str(too_slow)) from too_slow
        return plans

    def _run(self, engine: str, plans: Plans) -> Design:
        study = self.study
        kind = CycleBackend if "quality" in study.result.report else RecordingBackend
        backend = self._job.backend(kind, plans)
        report = simulated(self._job, backend, study.technology).report
        for tally in backend.tallies.values():
            if too_slow := lateness(tally, backend.clock):
                raise InputError(too_slow)
        notes = [f"engine={engine}"] if study.has("search") else []
        if _beat_bytes(plans) > _beat_bytes(study.job.plans):
            notes.append("wider beats, as its lists reach farther")
        if not report["optimal"]:
            notes.append(f"buffers within {report['gap']:.1%} of minimal")
        return design_of(report, backend.tallies.values(), quality_of(report, backend), *notes)

    def _exact(self, engine: str, search: Search) -> Search:
        """`search` with no deadline, on our design's distance units or the most that fit."""
        same = (step for step in self.study.steps("search") if step.search.name == search.name)
        ours = max((step.units("distance_units") for step in same), default=0) or search.units
        units = divisors(search.queries.type.chunk, ours)[-1]
        # One large group shares one copy of the trees.
        group = divisors(units, _LARGEST_GROUP)[-1]
        banks = min(2 ** (_BANKS_A_UNIT * group - 1).bit_length(), _MOST_BANKS)
        window = 1 if "window" in self.settings else search.approximation.window
        chosen = replace(search.approximation, deadline=None, engine=engine, window=window)
        chosen = replace(chosen, group=group, banks=banks)
        return replace(
            search, approximation=chosen, units=units, units_free=False, with_exact=False
        )


def _beat_bytes(plans: Plans) -> int:
    return sum(
        port_of(stage).token_bytes for plan in plans.values() for stage in plan.graph.outputs
    )


class Isolated(NoDeadline):
    """Independent chunks: every search is exact in its own chunk."""

    settings: Mapping[str, Setting] = {"window": 1}

    def design(self) -> Design:
        operators = (step.operator for step in self.study.steps())
        windowed = (op for op in operators if isinstance(op, KeySorter | DeclaredGlobal))
        if not self._own_settings() and any(map(_crosses_chunks, windowed)):
            raise NotApplicable("needs a pipeline whose window is a setting")
        return super().design()


def _crosses_chunks(operator: KeySorter | DeclaredGlobal) -> bool:
    return operator.ways > 1 if isinstance(operator, KeySorter) else operator.chunks_held > 0


class OneChunk(NoDeadline):
    """What the generator makes of a whole frame as one chunk, with no deadline."""

    engines = ("kdtree",)
    has_rtl = False

    def design(self) -> Design:
        study, known = self.study, self.study.job.pipeline.settings()
        sizes = [
            each.most(source.name)
            for each in study.workloads
            if any(step.is_global for step in each.steps.values())
            for source in each.tally.plan.graph.point_sources
            if source.name in each.steps
        ]
        if not sizes:
            raise NotApplicable("needs a global operation")
        if "chunk" not in known:
            raise NotApplicable("needs a pipeline whose chunk is a setting")
        # The pipeline writes its searches before they are changed, so they must fit the chunk.
        searches = [step.search for step in study.steps("search")]
        pinned = {search.units for search in searches if not search.units_free}
        settings: dict[str, Setting] = {"window": 1}
        if any(known.get("units") == units for units in pinned):
            settings["units"], pinned = None, {n for n in pinned if n != known["units"]}
        granule = math.lcm(_GRANULE, *pinned, *(each.approximation.leaf for each in searches))
        settings["chunk"] = math.ceil(max(*sizes, 1) / granule) * granule
        if lidar := study.job.pipeline.approximation.image:
            settings["chunk"] = lidar.pixels
        if study.job.pipeline.approximation.grid:
            settings |= {"split": "axis", "grid": None}
        self.settings = settings | ({"chunks": 1} if known.get("chunks") else {})
        return super().design()

    def _plans(self, engine: str) -> Plans:
        plans = super()._plans(engine)
        stages = (stage for plan in plans.values() for stage in plan.graph.stages.values())
        picks = sum(s.operator.type.tokens for s in stages if isinstance(s.operator, Sample))
        ours = [
            each.most(step.name)
            for each in self.study.workloads
            for step in each.steps.values()
            if step.role == "sample"
        ]
        if ours and 2 * picks <= sum(ours):
            raise InputError("it samples a fixed count from each chunk, however large.")
        return plans


def _folded_like(ours: Graph, graph: Graph) -> Graph:
    """Where a target folded one of our stages, its namesake gets as much hardware."""

    def folded(stage: Stage) -> Stage:
        model = ours.stages.get(stage.name)
        fitting = [n for n in stage.operator.foldings() if model and n <= (model.folding or 0)]
        return stage.folded(fitting[-1]) if fitting else stage

    return graph.with_stages(map(folded, graph.stages.values()))
