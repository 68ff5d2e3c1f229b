"""One pipeline on one input, run once as we build it, and the baselines that draw on it."""

from __future__ import annotations

from streamgrid import plugins
from streamgrid.commands.compare.baselines import BUNDLED
from streamgrid.commands.compare.baselines.design import Design, NotApplicable
from streamgrid.commands.compare.baselines.steps import Step
from streamgrid.commands.compare.baselines.traffic import RecordingBackend, Workload
from streamgrid.commands.design import simulated
from streamgrid.commands.job import Job
from streamgrid.commands.result import Result
from streamgrid.errors import InputError
from streamgrid.report.types import Report
from streamgrid.sim.backend import Backend, Progress


class Study:
    """`result` is our design's run, and `workloads` has what flowed through each of its graphs.

    `bandwidth` is DRAM's, in bytes a cycle. `checks_rtl` asks for RTL runs where there is RTL.
    """

    def __init__(
        self,
        job: Job,
        *,
        checks_rtl: bool = False,
        progress: Progress | None = None,
    ) -> None:
        self.job, self.checks_rtl, self.progress = job, checks_rtl, progress
        self.technology = job.technology
        self.bandwidth = job.options.bandwidth or self.technology.dram_bandwidth
        backend = job.backend(RecordingBackend, progress=progress)
        assert isinstance(backend, RecordingBackend)
        self.result: Result = simulated(job, backend, self.technology)
        self.workloads: list[Workload] = list(backend.workloads.values())
        self.host_steps = backend.host_steps
        self.quality = quality_of(self.result.report, backend)
        self._designs: dict[type[Baseline], Design | NotApplicable] = {}

    def steps(self, role: str | None = None) -> list[Step]:
        """The steps of every graph that ran, or only those of one role."""
        steps = (step for each in self.workloads for step in each.steps.values())
        return [step for step in steps if role in (None, step.role)]

    def has(self, role: str) -> bool:
        """Whether any graph that ran has a step of this role."""
        return bool(self.steps(role))

    def design(self, baseline: str | type[Baseline]) -> Design:
        """A baseline's design. Each is worked out once, so one baseline may start from another."""
        kind = baseline_named(baseline)
        if kind not in self._designs:
            try:
                self._designs[kind] = kind(self).design()
            except NotApplicable as reason:
                self._designs[kind] = reason
        design = self._designs[kind]
        if isinstance(design, NotApplicable):
            raise design
        if not isinstance(design, Design):
            raise InputError(f"{kind.__name__}.design() must return a Design, not {design!r}.")
        return design


class Baseline:
    """A way to run the study's pipeline. A subclass gives `design`."""

    def __init__(self, study: Study) -> None:
        self.study = study

    def design(self) -> Design:
        """Its figures on the study's input. May raise `NotApplicable`."""
        raise NotImplementedError


def baseline_named(baseline: str | type[Baseline]) -> type[Baseline]:
    kind = plugins.find("design", baseline, BUNDLED) if isinstance(baseline, str) else baseline
    if (
        not (isinstance(kind, type) and issubclass(kind, Baseline))
        or kind.design is Baseline.design
    ):
        raise InputError(f"design={baseline} is not a subclass of Baseline with a design() method.")
    return kind


def quality_of(report: Report, backend: Backend) -> dict[str, float]:
    """The pipeline's own scores, or else the recall of its searches."""
    if "quality" in report or not isinstance(backend, RecordingBackend) or not backend.slots[1]:
        return dict(report.get("quality", {}))
    return {"recall": float(backend.slots[0] / backend.slots[1])}
