"""`compare`: one pipeline on one input, as each of several designs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from streamgrid.commands.compare.baselines import BUNDLED
from streamgrid.commands.compare.baselines.design import NotApplicable
from streamgrid.commands.compare.baselines.study import Baseline, Study, baseline_named
from streamgrid.commands.compare.chart import draw_designs
from streamgrid.commands.job import Inputs, Job, prepare
from streamgrid.commands.result import Folder, Result, store, workspace
from streamgrid.errors import InputError
from streamgrid.host.loading import PipelineLike
from streamgrid.report.types import Report
from streamgrid.sim.backend import Progress

Named = str | type[Baseline]
OURS = "streamgrid"


def compare(
    pipeline: PipelineLike,
    inputs: Inputs = None,
    output: Folder = None,
    *,
    designs: Sequence[Named] | None = None,
    baselines: Sequence[Named] = (),
    backend: str = "cycle",
    progress: Progress | None = None,
    **options: Any,
) -> Result:
    """As `run` on the cycle backend, with each design's figures under `designs` in the report.

    `designs` picks some, in place of all that apply, and `baselines` adds more. Each is a bundled
    name, a subclass of `Baseline`, or one as `module:Name`. With `backend="rtl"`, the designs that
    have RTL are run in it too. All wait for the technology's DRAM, unless a `bandwidth` alone
    is given, in bytes a cycle.
    """
    if backend not in ("rtl", "cycle"):
        raise InputError(f"--backend {backend} is unknown. Use rtl or cycle.")
    asked = _by_name([*_listed(designs or ()), *_listed(baselines)])
    kinds = asked if designs else _by_name(list(BUNDLED)) | asked
    kinds = {name: kind for name, kind in kinds.items() if name != OURS} | _by_name([OURS])
    job = prepare(pipeline, inputs, **options)
    if options.get("bandwidth") is None:
        job = _waiting_for_dram(job)
    with workspace(output) as staged:
        study = Study(job, checks_rtl=backend == "rtl", progress=progress)
        rows, left_out = {}, {}
        for number, (name, kind) in enumerate(kinds.items()):
            if progress:
                progress("comparing", number, len(kinds))
            try:
                rows[name] = study.design(kind).figures(study.technology)
            except NotApplicable as reason:
                if name in asked:
                    raise InputError(f"design {name} does not apply: it {reason}.") from reason
                left_out[name] = str(reason)
        if staged:
            draw_designs(rows, staged / "compare.png")
        compared: Report = {
            "designs": rows,
            "designs_left_out": left_out,
            "bandwidth": study.bandwidth,
        }
        if len(study.workloads) < len(study.result.plans):
            unused = (
                "a graph never ran on this input, so the modelled designs leave out its memory."
            )
            compared["warnings"] = [*study.result.report["warnings"], unused]
        return store(job, replace(study.result, report=study.result.report | compared), staged)


def _waiting_for_dram(job: Job) -> Job:
    bandwidth = job.options.bandwidth or job.technology.dram_bandwidth
    return replace(job, options=replace(job.options, bandwidth=bandwidth), waits_for_dram=True)


def _listed(designs: Named | Sequence[Named]) -> Sequence[Named]:
    return [designs] if isinstance(designs, str | type) else designs


def _by_name(designs: Sequence[Named]) -> dict[str, type[Baseline]]:
    kinds = [baseline_named(design) for design in designs]
    names = [each if isinstance(each, str) else each.__name__ for each in designs]
    return dict(zip(names, kinds, strict=True))
