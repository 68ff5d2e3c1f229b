"""Places and routes a mapped design on an ECP5 or an iCE40, for its clock and its critical path."""

from __future__ import annotations

import json
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from streamgrid.commands.synth.devices import Device
from streamgrid.commands.synth.fabrics import ICE40
from streamgrid.commands.synth.tools import NEXTPNR
from streamgrid.commands.synth.yosys import NETLIST, Owners
from streamgrid.errors import ToolError
from streamgrid.report.types import CriticalPathRow

SPEED_GRADES = (6, 7, 8)
LOG = "nextpnr.log"
_REPORT = "route.json"


@dataclass(frozen=True)
class Routed:
    """The clock, and the slowest path between two registers, with its stages in order."""

    fmax_mhz: float
    path: CriticalPathRow


def place_and_route(device: Device, speed: int, mhz: float, owners: Owners, folder: Path) -> Routed:
    """Routes the `NETLIST` in `folder`, aiming at `mhz`. The pins go wherever suits the placer."""
    nextpnr = NEXTPNR[device.fabric.family]
    arguments = [*device.placing, "--json", NETLIST, "--freq", f"{mhz:g}", "--timing-allow-fail"]
    arguments += ["--seed", "1", "--report", _REPORT, "--log", LOG, "--quiet"]
    task = f"place and route the design on {device.name}"
    if device.fabric is ICE40:
        nextpnr.run([*arguments, "--pcf-allow-unconstrained"], folder, task)
        return _read_timing(folder / _REPORT, owners)
    arguments += ["--speed", str(speed), "--lpf-allow-unconstrained"]
    try:
        # It spreads a large design evenly, which routes much sooner than the default's placement.
        nextpnr.run([*arguments, "--placer", "static"], folder, task)
    except ToolError as error:
        # Up to version 0.7 that placer is missing, or cannot place pins.
        if "static" not in str(error):
            raise
        nextpnr.run(arguments, folder, task)
    return _read_timing(folder / _REPORT, owners)


def _read_timing(file: Path, owners: Owners) -> Routed:
    report = json.loads(file.read_text(encoding="utf-8"))
    clocked = [
        path["path"]
        for path in report.get("critical_paths", [])
        if path["from"] == path["to"] and "edge" in path["from"]
    ]
    if not (clocked and report.get("fmax")):
        raise ToolError("nextpnr reports no clock. Use version 0.5 or later.")
    steps = clocked[0]
    cells = [step["to"]["cell"] for step in steps]
    # Cells that nextpnr adds, to enter and leave carry chains, belong to no stage.
    stages = [owners.stage(cell) for cell in cells if not cell.startswith("$nextpnr")]
    routing = sum(step["delay"] for step in steps if step["type"] == "routing")
    logic = sum(step["delay"] for step in steps) - routing
    path = CriticalPathRow(
        stages=[stage for stage, _ in groupby(stages)],
        start=cells[0],
        end=cells[-1],
        logic_ns=round(logic, 2),
        routing_ns=round(routing, 2),
    )
    return Routed(round(min(clock["achieved"] for clock in report["fmax"].values()), 2), path)
