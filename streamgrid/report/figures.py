"""The figures of `report.json` that come from plans and their simulation."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from streamgrid.sim.backend import Tally


def design_figures(tallies: Sequence[Tally]) -> dict[str, Any]:
    """Memory sums over graphs. With several, stages and buffers start with their graph's number."""
    plans = [tally.plan for tally in tallies]
    memory: Counter[str] = Counter()
    stages, buffers = [], []
    for number, tally in enumerate(tallies):
        prefix = f"{number}/" if len(tallies) > 1 else ""
        memory.update(tally.plan.memory_bits())
        stages += _stages(tally, prefix)
        buffers += _buffers(tally, prefix)
    return {
        "period": max(plan.period for plan in plans),
        "latency_cycles": sum(plan.latency for plan in plans),
        "optimal": all(plan.optimal for plan in plans),
        "gap": max(plan.gap for plan in plans),
        "earliest_start_buffer_bits": sum(plan.earliest_bits for plan in plans),
        "stages": stages,
        "buffers": buffers,
        "memory_bits": dict(memory),
    }


def _stages(tally: Tally, prefix: str) -> list[dict[str, Any]]:
    plan = tally.plan
    return [
        {
            "name": prefix + name,
            "kind": stage.operator.kind,
            "inputs": [prefix + writer for writer in dict.fromkeys(stage.producers.values())],
            **stage.operator.notes(),
            "start": plan.starts[name],
            "utilisation": stage.operator.busy_cycles() / plan.period,
            "activity": {
                **stage.operator.resources(stage.live),
                **{e: n * tally.periods for e, n in stage.operator.activity(stage.live).items()},
            },
        }
        for name, stage in plan.graph.stages.items()
    ]


def _buffers(tally: Tally, prefix: str) -> list[dict[str, Any]]:
    rows = []
    for buffer in tally.plan.buffers:
        name = buffer.name
        row = {"name": prefix + name, "depth": tally.plan.depths[name], "width_bits": buffer.width}
        if name in tally.peaks:
            row |= {
                "peak": tally.peaks[name],
                "reads": tally.reads[name],
                "writes": tally.writes[name],
            }
        rows.append(row)
    return rows


def run_figures(tallies: Sequence[Tally], *, simulated: bool) -> dict[str, Any]:
    """Cycles sum over calls."""
    activity: Counter[str] = Counter()
    for tally in tallies:
        activity.update(tally.plan.activity(tally.periods))
    cycles = {"predicted": sum(tally.predicted for tally in tallies)}
    if simulated:
        cycles["simulated"] = sum(tally.simulated for tally in tallies)
    return {"cycles": cycles, "activity": dict(activity)}
