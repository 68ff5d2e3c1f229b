"""The figures of `report.json` that come from plans and their simulation."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import cast

from streamgrid.cloud.lidar.sequencing import Count
from streamgrid.dataflow.graph import Stage
from streamgrid.report.types import BufferRow, Report, StageRow
from streamgrid.sim.backend import Backend, Tally
from streamgrid.sim.cost.energy import stage_area, stage_energy, total_energy
from streamgrid.sim.cost.technology import Technology


def design_figures(tallies: Sequence[Tally], technology: Technology) -> Report:
    """The figures of the plans, summed. With several graphs, names start with their number."""
    plans = [tally.plan for tally in tallies]
    memory: Counter[str] = Counter()
    stages, buffers = [], []
    cycles = sum(tally.cycles for tally in tallies)
    for number, tally in enumerate(tallies):
        prefix = f"{number}/" if len(tallies) > 1 else ""
        memory.update(tally.plan.memory_bits())
        stages += [
            _stage(tally, s, prefix, cycles, technology) for s in tally.plan.graph.stages.values()
        ]
        buffers += _buffers(tally, prefix)
    return {
        "period": max(plan.period for plan in plans),
        "latency_cycles": sum(plan.latency for plan in plans),
        "optimal": all(plan.optimal for plan in plans),
        "gap": max(plan.gap for plan in plans),
        "earliest_start_buffer_bits": sum(plan.earliest_bits for plan in plans),
        "constraints": {
            "pruned": sum(plan.constraints for plan in plans),
            "unpruned": sum(plan.unpruned_constraints for plan in plans),
        },
        "stages": stages,
        "buffers": buffers,
        "memory_bits": dict(memory),
        "area_um2": sum(stage["area"] for stage in stages),
        "technology": technology.name,
    }


def _stage(
    tally: Tally, stage: Stage, prefix: str, cycles: int, technology: Technology
) -> StageRow:
    """A stage's row. Its utilisation is its busy share of the run, or with no run of a period.

    With no run it has `period_energy`, for one period's declared work, in place of `energy`.
    """
    plan, operator = tally.plan, stage.operator
    row: StageRow = {
        "name": prefix + stage.name,
        "kind": operator.kind,
        **cast(StageRow, operator.notes()),
        "inputs": [prefix + writer for writer in dict.fromkeys(stage.producers.values())],
        "start": plan.starts[stage.name],
        "busy_cycles": operator.busy_cycles(),
        "utilisation": operator.busy_cycles() / plan.period,
        "activity": dict(operator.resources(stage.live)),
        "area": stage_area(plan, stage, technology),
    }
    if stage.folding is not None:
        row["folding"] = stage.folding
    if tally.periods:
        busy = operator.busy_cycles() * tally.periods + tally.held[stage.name]
        row["utilisation"] = busy / tally.cycles
        row["activity"] |= tally.activity(stage)
        row["stall_cycles"] = tally.stalls.get(stage.name, tally.held[stage.name])
        row["energy"] = stage_energy(tally, stage, cycles, technology).total
    elif not cycles:
        one_period = Tally(plan, periods=1)
        row["period_energy"] = stage_energy(one_period, stage, plan.period, technology).total
    if depth := plan.port_buffer(stage.name).depth:
        row["port_buffer"] = depth
    return row


def _buffers(tally: Tally, prefix: str) -> list[BufferRow]:
    rows = []
    for buffer in tally.plan.buffers:
        name = buffer.name
        row: BufferRow = {
            "name": prefix + name,
            "depth": tally.plan.depths[name],
            "width_bits": buffer.width,
        }
        if name in tally.peaks:
            row |= {
                "peak": tally.peaks[name],
                "reads": tally.reads[name],
                "writes": tally.writes[name],
            }
        rows.append(row)
    return rows


def run_figures(backend: Backend, technology: Technology) -> Report:
    """The figures of a run, summed over every call of every graph. Energy is modelled."""
    tallies = backend.tallies.values()
    activity: Counter[str] = Counter()
    for tally in tallies:
        for stage in tally.plan.graph.stages.values():
            activity.update({**stage.operator.resources(stage.live), **tally.activity(stage)})
        activity.update(buffer_reads=tally.reads.total(), buffer_writes=tally.writes.total())
    cycles = {"predicted": sum(tally.predicted for tally in tallies)}
    if any(tally.simulated for tally in tallies):
        cycles["simulated"] = sum(tally.simulated for tally in tallies)
    if any(tally.held for tally in tallies):
        cycles["worst_case"] = sum(tally.scheduled + tally.most_held for tally in tallies)
    basis = backend.basis
    energy = total_energy(tallies, technology)
    on_host = {n: technology.host_pj(moved) for n, moved in backend.host_steps.bytes.items()}
    figures: Report = {
        "backend": backend.name,
        "basis": {"cycles": basis, "peak": basis, "energy": "modelled", "area": "modelled"},
        "cycles": cycles,
        "activity": dict(activity),
        "energy_pj": energy.figures(),
        "energy_with_host_pj": energy.total + sum(on_host.values()),
        "host_steps": [
            {"name": name, "bytes": moved, "energy_pj": on_host[name]}
            for name, moved in backend.host_steps.bytes.items()
        ],
    }
    if any(tally.packets for tally in tallies):
        figures["packets"] = {
            name: sum(t.packets[name] for t in tallies) for name in map(str, Count)
        }
        timed = (
            f"{basis}, at their recorded times" if backend.clock else f"{basis}, as there is room"
        )
        figures["basis"]["packets"] = timed
    overflow: Counter[str] = Counter()
    for tally in tallies:
        overflow.update(tally.overflow)
    if overflow:
        figures["overflow"] = dict(overflow)
    return figures if backend.mismatches is None else {**figures, "mismatches": backend.mismatches}
