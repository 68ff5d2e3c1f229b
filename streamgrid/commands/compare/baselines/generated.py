"""The designs that StreamGrid itself generates, with parts of its approximation taken away."""

from __future__ import annotations

import copy
import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from streamgrid.commands.compare.baselines.baseline import CHECKED, Baseline, Design, NotApplicable
from streamgrid.commands.compare.baselines.study import quality_of
from streamgrid.commands.compare.baselines.traffic import RecordingBackend
from streamgrid.commands.design import simulated
from streamgrid.commands.job import DesignOptions, Job
from streamgrid.commands.result import Result
from streamgrid.dataflow.graph import Graph, Stage
from streamgrid.dataflow.operator import divisors
from streamgrid.dataflow.operators.declared import DeclaredGlobal
from streamgrid.dataflow.operators.sample import Sample
from streamgrid.dataflow.operators.search import Search, adjusting
from streamgrid.dataflow.operators.sort import KeySorter
from streamgrid.dataflow.schedule.plan import Plan, schedule
from streamgrid.errors import InputError
from streamgrid.sim.backend import Backend
from streamgrid.sim.cycle.backend import CycleBackend

_SOLVER_SECONDS = 3.0
_LARGEST_GROUP, _MOST_BANKS, _BANKS_A_UNIT = 64, 256, 4
# A frame as one chunk is a multiple of this, so that leaves, groups and units divide it.
_GRANULE = 64


def design_of(report: Mapping[str, Any], quality: Mapping[str, float], *notes: str) -> Design:
    """From the report of a run."""

    def parts(name: str) -> dict[str, Any]:
        return {part: value for part, value in report[name].items() if part != "total"}

    cycles = report["cycles"]
    return Design(
        cycles=cycles.get("simulated", cycles["predicted"]),
        memory_bits=parts("memory_bits"),
        energy_pj=parts("energy_pj"),
        dram_bits=report["activity"].get("dram_bits", 0),
        quality=quality,
        host_bytes={step["name"]: step["bytes"] for step in report["host_steps"]},
        activity=report["activity"],
        notes=notes,
    )


def _is_static(plans: Sequence[Plan]) -> bool:
    """Only a design whose timing is known in advance has RTL."""
    stages = (stage for plan in plans for stage in plan.graph.stages.values())
    return all(getattr(stage.operator, "is_static", True) for stage in stages)


def _checked(design: Design, result: Result) -> Design:
    """With the cycles of an RTL run, which has raised `CheckError` if it went wrong."""
    return replace(design, cycles=result.report["cycles"]["simulated"], basis=CHECKED)


class StreamGrid(Baseline):
    """Windows and a deadline: the pipeline as it is set."""

    def design(self) -> Design:
        study, job = self.study, self.study.job
        design = design_of(study.result.report, study.quality)
        if not (study.checks_rtl and _is_static(study.result.plans)):
            return design
        from streamgrid.sim.rtl.backend import RtlBackend

        backend = job.backend(RtlBackend, top=job.options.top, progress=study.progress)
        return _checked(design, simulated(job, backend, study.technology))


class Split(Baseline):
    """Windows, and no deadline: every search is exact in its window, on the faster engine."""

    settings: Mapping[str, Any] = {}
    engines: ClassVar[tuple[str, ...]] = ("kdtree", "tiles")

    def design(self) -> Design:
        if not self.study.has("search") and not self._own_settings():
            same = self.study.design(StreamGrid)
            return replace(same, notes=["nothing to take away: the same design as streamgrid"])
        runs, refusal = {}, None
        for engine in self.engines if self.study.has("search") else self.engines[:1]:
            try:
                runs[engine] = self._run(engine)
            except InputError as error:
                refusal = refusal or error
        if not runs:
            raise NotApplicable(f"cannot be generated: {refusal}")
        engine = min(runs, key=lambda each: runs[each][0].cycles)
        design, result = runs[engine]
        if not (self.study.checks_rtl and self._has_rtl(result)):
            return design
        from streamgrid.sim.rtl.backend import RtlBackend

        job, backend = self._planned(engine, RtlBackend, progress=self.study.progress)
        return _checked(design, simulated(job, backend, self.study.technology))

    def _has_rtl(self, result: Result) -> bool:
        return _is_static(result.plans)

    def _own_settings(self) -> dict[str, Any]:
        known = self.study.job.pipeline.settings()
        return {n: v for n, v in self.settings.items() if n in known and known[n] != v}

    def _run(self, engine: str) -> tuple[Design, Result]:
        study = self.study
        kind = CycleBackend if "quality" in study.result.report else RecordingBackend
        job, backend = self._planned(engine, kind, bandwidth=study.bandwidth)
        with warnings.catch_warnings(action="ignore"):
            result = simulated(job, backend, study.technology)
        notes = [f"engine={engine}"] if study.has("search") else []
        if not result.report["optimal"]:
            notes.append(f"buffers within {result.report['gap']:.1%} of minimal")
        return design_of(result.report, quality_of(result.report, backend), *notes), result

    def _planned(self, engine: str, kind: type[Backend], **options: Any) -> tuple[Job, Backend]:
        ours = self.study.job
        pipeline = ours.pipeline.with_settings(self._own_settings())
        job = replace(ours, pipeline=pipeline, options=DesignOptions())
        # Whatever the pipeline has to say, it said on our design's run.
        with adjusting(lambda s: self._exact(s, engine)), warnings.catch_warnings(action="ignore"):
            graphs = {name: each.resolved for name, each in job.graphs.items()}
        plans = {
            name: schedule(_folded_like(ours.plans[name].graph, graph), seconds=_SOLVER_SECONDS)
            for name, graph in graphs.items()
        }
        return job, job.backend(kind, plans, **options)

    def _exact(self, search: Search, engine: str) -> Search:
        """With no deadline, and with our design's distance units or the most that fit."""
        steps = (step for each in self.study.workloads for step in each.steps.values())
        same = (s for s in steps if s.role == "search" and s.search.name == search.name)
        ours = max((step.units("distance_units") for step in same), default=0) or search.units
        chunk, chosen = search.queries.type.chunk, search.approximation
        units = divisors(chunk, ours)[-1]
        # One large group shares one copy of the trees.
        group = divisors(units, _LARGEST_GROUP)[-1]
        banks = min(2 ** (_BANKS_A_UNIT * group - 1).bit_length(), _MOST_BANKS)
        window = self.settings.get("window", chosen.window)
        chosen = replace(
            chosen, deadline=None, engine=engine, window=window, group=group, banks=banks
        )
        return replace(search, approximation=chosen, units=units, units_free=False)


class Isolated(Split):
    """Independent chunks: every search is exact in its own chunk."""

    settings: Mapping[str, Any] = {"window": 1}

    def design(self) -> Design:
        operators = (s.operator for each in self.study.workloads for s in each.steps.values())
        windowed = (op for op in operators if isinstance(op, KeySorter | DeclaredGlobal))
        if not self._own_settings() and any(map(_crosses_chunks, windowed)):
            raise NotApplicable("needs a pipeline whose window is a setting")
        return super().design()


def _crosses_chunks(operator: KeySorter | DeclaredGlobal) -> bool:
    return operator.ways > 1 if isinstance(operator, KeySorter) else operator.chunks_held > 0


class OneChunk(Split):
    """What the generator makes of a whole frame as one chunk, with no deadline."""

    engines = ("kdtree",)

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
        self.settings = {"chunk": math.ceil(max(*sizes, 1) / _GRANULE) * _GRANULE, "window": 1}
        if study.job.pipeline.approximation.grid:
            self.settings |= {"split": "axis", "grid": None}
        if known.get("chunks"):
            self.settings |= {"chunks": 1}
        return super().design()

    def _has_rtl(self, result: Result) -> bool:
        return False

    def _planned(self, engine: str, kind: type[Backend], **options: Any) -> tuple[Job, Backend]:
        job, backend = super()._planned(engine, kind, **options)
        counts = [
            stage.operator.type.tokens
            for tally in backend.tallies.values()
            for stage in tally.plan.graph.stages.values()
            if isinstance(stage.operator, Sample)
        ]
        ours = [
            each.most(step.name)
            for each in self.study.workloads
            for step in each.steps.values()
            if step.role == "sample"
        ]
        if 2 * sum(counts) <= sum(ours) and ours:
            raise InputError("it samples a fixed count from each chunk, however large.")
        return job, backend


def _folded_like(ours: Graph, graph: Graph) -> Graph:
    """Where a target folded one of our stages, its namesake gets as much hardware."""

    def folded(stage: Stage) -> Stage:
        model = ours.stages.get(stage.name)
        fitting = [n for n in stage.operator.foldings() if model and n <= (model.folding or 0)]
        if not fitting:
            return stage
        operator = copy.copy(stage.operator)
        operator.fold(fitting[-1])
        return replace(stage, operator=operator, folding=fitting[-1])

    alike = copy.copy(graph)
    alike.stages = {name: folded(stage) for name, stage in graph.stages.items()}
    return alike
