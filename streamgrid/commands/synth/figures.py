"""The `synthesis` key of `report.json`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from streamgrid.commands.synth.devices import Device
from streamgrid.commands.synth.nextpnr import Routed
from streamgrid.commands.synth.yosys import BOUNDARY, Mapped
from streamgrid.dataflow.schedule.plan import Plan
from streamgrid.report.types import CriticalPathRow, Synthesis, SynthesisedStage


@dataclass(frozen=True)
class Synthesised:
    """One graph's design, with the memory bits that Yosys finds in each stage."""

    plan: Plan
    memory_bits: Counter[str]
    mapped: Mapped


def area_figures(device: Device, designs: Sequence[Synthesised]) -> Synthesis:
    """Resources sum over graphs. With several, names start with their graph's number."""
    stages: list[SynthesisedStage] = []
    block_rams: dict[str, int] = {}
    for number, design in enumerate(designs):
        prefix = _prefix(number, len(designs))
        for name in (*design.plan.graph.stages, BOUNDARY):
            used = design.mapped.stages.get(name, Counter())
            stage = design.plan.graph.stages.get(name)
            row = SynthesisedStage(
                name=prefix + name,
                memory_bits=design.memory_bits[name],
                planned_memory_bits=design.plan.stage_bits(stage) if stage else 0,
                planned_units=dict(stage.operator.resources(stage.live)) if stage else {},
            )
            for resource in device.resources:
                row[resource] = round(used[resource], 3)
            stages.append(row)
        block_rams |= {prefix + name: n for name, n in design.mapped.block_rams.items()}
    figures = Synthesis(device=device.name, tool=designs[0].mapped.tool)
    for resource in device.resources:
        figures[resource] = round(sum(row[resource] for row in stages), 3)
    figures |= {"memory_bits": sum(row["memory_bits"] for row in stages), "stages": stages}
    if device.capacity:
        figures |= {"capacity": dict(device.capacity.items()), "buffers_in_block_ram": block_rams}
    return figures


def clock_figures(routed: Sequence[Routed], speed: int | None) -> Synthesis:
    """The slowest graph sets the clock."""
    number, slowest = min(enumerate(routed), key=lambda each: each[1].fmax_mhz)
    stages = [_prefix(number, len(routed)) + stage for stage in slowest.path["stages"]]
    path: CriticalPathRow = {**slowest.path, "stages": stages}
    figures: Synthesis = {"fmax_mhz": slowest.fmax_mhz, "critical_path": path}
    return {"speed_grade": speed, **figures} if speed else figures


def _prefix(number: int, graphs: int) -> str:
    return f"{number}/" if graphs > 1 else ""
