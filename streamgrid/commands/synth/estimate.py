"""What a design takes of an FPGA, counted on its netlist with no synthesis."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from streamgrid.commands.synth.counting import LONE, Count
from streamgrid.commands.synth.devices import Device
from streamgrid.commands.synth.fabrics import MemoryShape
from streamgrid.commands.synth.yosys import BOUNDARY
from streamgrid.report.summary import RESOURCES
from streamgrid.report.types import Estimated
from streamgrid.rtl_templates.top import module_names
from streamgrid.rtl_templates.verilog import Rtl

# The share of a device's logic that a design may fill, which leaves room for the estimate's error.
MOST_LOGIC = 0.85
_SHAPE = re.compile(r"(\d+) words of (\d+) bits")


@dataclass(frozen=True)
class Estimate:
    """Each stage's resources on `device`. Those of users' Verilog modules are `uncounted`."""

    device: Device
    stages: dict[str, Counter[str]]
    uncounted: Sequence[str]

    @property
    def totals(self) -> Estimated:
        total = sum(self.stages.values(), Counter[str]())
        return Estimated(
            luts=total["luts"],
            flip_flops=total["flip_flops"],
            block_rams=total["block_rams"],
            dsps=total["dsps"],
        )

    def shortfall(self) -> str | None:
        """What the device has too little of, and the stage that takes the most of it."""
        shares = {}
        for name, has in self.device.capacity.items():
            is_cell = name == "luts" and self.device.fabric.shares_cells
            used = {stage: own[name] + own[LONE] * is_cell for stage, own in self.stages.items()}
            most = has if name in ("block_rams", "dsps") else int(has * MOST_LOGIC)
            total, largest = sum(used.values()), max(used, key=used.__getitem__)
            usable = f"{most:,} of its {has:,} may be planned" if most < has else f"it has {has:,}"
            shares[total / most] = (
                f"about {total:,} {'logic cells' if is_cell else RESOURCES[name]}, and {usable}. "
                f"Stage {largest!r} takes {used[largest]:,} of them"
            )
        return shares[max(shares)] if max(shares) > 1 else None


def estimate(device: Device, designs: Sequence[Rtl]) -> Estimate:
    """With several graphs, the stages' names start with their graph's number."""
    stages: dict[str, Counter[str]] = {}
    uncounted: set[str] = set()
    for number, rtl in enumerate(designs):
        library, plan = rtl.top.library, rtl.top.plan
        memories = {
            module: MemoryShape(int(size[1]), int(size[2]), is_written="write_address" in text)
            for module, text in (library.srams | library.tables).items()
            if (size := _SHAPE.search(text))
        }
        top, *units = (Count(each, device.fabric, memories) for each in rtl.netlists.values())
        in_unit = dict(zip(list(rtl.netlists)[1:], units, strict=True))
        owners = {module: stage for stage, module in module_names(plan).items()}
        if plan.graph.packet_source:
            owners["receiver"] = plan.graph.packet_source.name
        prefix = f"{number}/" if len(designs) > 1 else ""
        for part in dict.fromkeys([*top.used, *top.instances]):
            used = stages.setdefault(prefix + owners.get(part, BOUNDARY), Counter())
            used += top.used[part]
            for module, copies in top.instances[part].items():
                if unit := in_unit.get(module):
                    used += {name: copies * amount for name, amount in unit.used[""].items()}
                uncounted |= set(unit.instances[""]) if unit else {module}
    return Estimate(device, stages, sorted(uncounted))
