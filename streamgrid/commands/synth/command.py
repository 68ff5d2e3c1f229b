"""`synth`: what a design takes of an FPGA or of a cell library, and how fast it can be clocked."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Unpack

from streamgrid.commands.design import emitted, planned
from streamgrid.commands.job import Inputs, prepare
from streamgrid.commands.options import JobOptions
from streamgrid.commands.result import Folder, Result, store, workspace
from streamgrid.commands.synth import nextpnr, yosys
from streamgrid.commands.synth.devices import (
    DEFAULT_DEVICE,
    Device,
    device_named,
    standard_cells,
)
from streamgrid.commands.synth.fabrics import ECP5
from streamgrid.commands.synth.figures import Synthesised, area_figures, clock_figures
from streamgrid.commands.synth.tools import NEXTPNR, YOSYS
from streamgrid.dataflow.schedule.cadence import DEFAULT_CLOCK
from streamgrid.errors import CheckError, InputError
from streamgrid.host.loading import PipelineLike
from streamgrid.report.summary import RESOURCES
from streamgrid.report.types import Report, Synthesis
from streamgrid.sim.backend import Progress

_KEPT_FILES = ("map.ys", yosys.GATES, nextpnr.LOG)


def synth(
    pipeline: PipelineLike,
    inputs: Inputs = None,
    output: Folder = None,
    *,
    route: bool = False,
    speed_grade: int = 8,
    liberty: str | PathLike[str] | None = None,
    memory_modules: bool = False,
    progress: Progress | None = None,
    **options: Unpack[JobOptions],
) -> Result:
    """As `build`, and maps the design to `device`, or to the standard cells in `liberty`.

    Here `device` chooses no folding. By default it is the one that a folder was planned for.
    `route` also places and routes it, on an iCE40 or an ECP5 of `speed_grade`.
    `memory_modules` changes nothing, as every memory's module has a file of its own.

    Raises `CheckError` for a latch or a loop. It also does, once `output` is written, if the design
    misses the target's clock, or is too large for a device that was named or is to be routed.
    """
    device = options.pop("device", None)
    chosen = _chosen_device(device, liberty, route, speed_grade)
    YOSYS.find()
    announce = progress or (lambda task, done, total: None)
    job = prepare(pipeline, inputs, **options)
    if job.options.device and device is None and liberty is None:
        chosen = _chosen_device(device := job.options.device, None, route, speed_grade)
    elif not job.loaded.options:
        job = replace(job, options=replace(job.options, multiplier=chosen.fabric.multiplier))
    if route:
        NEXTPNR[chosen.fabric.family].find()
    technology, clock = job.technology, job.options.target.clock
    with workspace(output) as staged, tempfile.TemporaryDirectory(prefix="streamgrid-") as scratch:
        backend = job.backend()
        announce("emitting Verilog", 0, None)
        designs = emitted(job, backend)
        folders = {rtl: Path(tempfile.mkdtemp(dir=scratch)) for rtl in designs}

        announce("synthesising with Yosys", 0, None)
        with backend.timed("synthesise"):
            synthesised = [
                Synthesised(
                    rtl.top.plan,
                    yosys.inspect(rtl, folder),
                    yosys.map_to(chosen, rtl, folder, for_routing=route),
                )
                for rtl, folder in folders.items()
            ]
        figures = area_figures(chosen, synthesised)
        fault = _too_large(chosen, figures)
        if route and not fault:
            announce("placing and routing with nextpnr", 0, None)
            mhz = (clock or DEFAULT_CLOCK) / 1e6
            with backend.timed("route"):
                routed = [
                    nextpnr.place_and_route(chosen, speed_grade, mhz, yosys.Owners(rtl), folder)
                    for rtl, folder in folders.items()
                ]
            figures |= clock_figures(routed, speed_grade if chosen.fabric is ECP5 else None)
            fault = _too_slow(figures, mhz) if clock else None

        if staged:
            _keep_files(list(folders.values()), staged / "synthesis")
        result = planned(job, backend, technology)
        warnings = result.report.get("warnings", [])
        warnings += filter(None, (fault, _unplanned_memory(figures)))
        report: Report = {**result.report, "synthesis": figures, "warnings": warnings}
        result = store(job, Result(report, result.plans), staged, designs)
    if fault and (route or device):
        raise CheckError(fault)
    return result


def _chosen_device(
    name: str | None, liberty: str | PathLike[str] | None, route: bool, speed_grade: int
) -> Device:
    if name is not None and liberty is not None:
        raise InputError("--device and --liberty both say what to map to. Give one.")
    if speed_grade not in nextpnr.SPEED_GRADES:
        raise InputError(f"--speed-grade {speed_grade} is unknown. Use 6, 7 or 8, the fastest.")
    if liberty is not None:
        device = standard_cells(Path(liberty))
    else:
        device = device_named(DEFAULT_DEVICE if name is None else name)
    if route and not device.placing:
        raise InputError(
            f"--route needs an ECP5 or an iCE40, not {device.name}. Leave it out, and give rtl/ "
            "to the vendor's tools."
        )
    return device


def _too_large(device: Device, figures: Synthesis) -> str | None:
    shortfalls = device.shortfalls(figures)
    if not shortfalls:
        return None
    shares = {name: figures[name] / most for name, most in device.capacity.items()}
    scarcest = max(shares, key=shares.__getitem__)
    largest = max(figures["stages"], key=lambda stage: stage[scarcest])
    return (
        f"the design is too large for {device.name}: it needs {', and '.join(shortfalls)}. Stage "
        f"{largest['name']!r} takes {largest[scarcest]:,} of the {RESOURCES[scarcest]}. Use a "
        "larger device, fewer units or smaller chunks."
    )


def _too_slow(figures: Synthesis, mhz: float) -> str | None:
    if figures["fmax_mhz"] >= mhz:
        return None
    stages = ", ".join(map(repr, figures["critical_path"]["stages"]))
    return (
        f"the design routes at {figures['fmax_mhz']:.1f} MHz, short of {mhz:g}; its critical path "
        f"is in {stages}. Ask for a lower --clock, or a faster --speed-grade."
    )


def _unplanned_memory(figures: Synthesis) -> str | None:
    differing = [
        f"{stage['memory_bits']:,} in stage {stage['name']!r}, not {stage['planned_memory_bits']:,}"
        for stage in figures["stages"]
        if stage["memory_bits"] != stage["planned_memory_bits"]
    ]
    if not differing:
        return None
    return f"Yosys counts other memory bits than the plan: {'; '.join(differing)}."


def _keep_files(folders: Sequence[Path], target: Path) -> None:
    for number, folder in enumerate(folders):
        own = target / (f"graph{number}" if len(folders) > 1 else "")
        own.mkdir(parents=True)
        for name in _KEPT_FILES:
            if (folder / name).exists():
                shutil.move(folder / name, own / name)
