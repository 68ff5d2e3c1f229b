"""The `synthesis` key of `report.json`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from streamgrid.commands.synth.devices import Device
from streamgrid.commands.synth.nextpnr import Routed
from streamgrid.commands.synth.yosys import BOUNDARY, Mapped
from streamgrid.dataflow.schedule.plan import Plan


@dataclass(frozen=True)
class Synthesised:
    """One graph's design, with the memory bits that Yosys finds in each stage."""

    plan: Plan
    memory_bits: Counter[str]
    mapped: Mapped


def area_figures(device: Device, designs: Sequence[Synthesised]) -> dict[str, Any]:
    """Resources sum over graphs. With several, names start with their graph's number."""
    stages: list[dict[str, Any]] = []
    block_rams: dict[str, int] = {}
    for number, design in enumerate(designs):
        prefix = _prefix(number, len(designs))
        planned = _planned_bits(design.plan)
        for name in (*design.plan.graph.stages, BOUNDARY):
            used = design.mapped.stages.get(name, Counter())
            stage = design.plan.graph.stages.get(name)
            stages.append(
                {
                    "name": prefix + name,
                    **{resource: round(used[resource], 3) for resource in device.resources},
                    "memory_bits": design.memory_bits[name],
                    "planned_memory_bits": planned[name],
                    "planned_units": dict(stage.operator.resources(stage.live)) if stage else {},
                }
            )
        block_rams |= {prefix + name: n for name, n in design.mapped.block_rams.items()}
    summed = (*device.resources, "memory_bits")
    figures = {
        "device": device.name,
        "tool": designs[0].mapped.tool,
        **{key: round(sum(stage[key] for stage in stages), 3) for key in summed},
        "stages": stages,
    }
    if device.capacity:
        figures |= {"capacity": dict(device.capacity), "buffers_in_block_ram": block_rams}
    return figures


def clock_figures(routed: Sequence[Routed], speed: int) -> dict[str, Any]:
    """The slowest graph sets the clock."""
    number, slowest = min(enumerate(routed), key=lambda each: each[1].fmax_mhz)
    stages = [_prefix(number, len(routed)) + stage for stage in slowest.path.stages]
    path = asdict(slowest.path) | {"stages": stages}
    return {"speed_grade": speed, "fmax_mhz": slowest.fmax_mhz, "critical_path": path}


def _prefix(number: int, graphs: int) -> str:
    return f"{number}/" if graphs > 1 else ""


def _planned_bits(plan: Plan) -> Counter[str]:
    """A buffer is built inside the stage that writes it."""
    bits: Counter[str] = Counter()
    for buffer in plan.buffers:
        bits[buffer.writer] += buffer.width * plan.depths[buffer.name]
    for name, stage in plan.graph.stages.items():
        bits[name] += sum(memory.bits for memory in stage.operator.memories(stage.live))
    return bits
