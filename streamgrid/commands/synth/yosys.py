"""Checks a design and maps it with Yosys, and says which stage each cell belongs to."""

from __future__ import annotations

import re
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from streamgrid.commands.synth.devices import LIBERTY_COPY, Device
from streamgrid.commands.synth.tools import YOSYS
from streamgrid.errors import CheckError
from streamgrid.rtl_templates.names import ROM_IN_RAM
from streamgrid.rtl_templates.top import module_names
from streamgrid.rtl_templates.verilog import Rtl

# What lies outside every stage: the ports' queues and the flow control.
BOUNDARY = "(boundary)"
NETLIST = "netlist.json"
GATES = "netlist.v"
_FLATTENED = r"(?:\$flatten)?\\?"
# Where Amaranth writes a design, its stages are one level further down.
_WITHIN = rf"{_FLATTENED}(?:core\.{_FLATTENED})?"
_RECEIVER = re.compile(rf"{_WITHIN}(?:queues\.{_FLATTENED})?receiver\.")
_INSTANCE = re.compile(rf"{_WITHIN}(s\d+_\w*)\.(?:\\?buffer(\d+)[._])?")


@dataclass(frozen=True)
class Mapped:
    """Each stage's resources, with its buffers', and the block RAMs of each buffer that has any."""

    stages: dict[str, Counter[str]]
    block_rams: Counter[str]
    tool: str


class Owners:
    """Reads the stage and the buffer from the name of something in the flattened design."""

    def __init__(self, rtl: Rtl) -> None:
        self._stages = {module: stage for stage, module in module_names(rtl.top.plan).items()}
        self._buffers, graph = rtl.top.plan.buffers, rtl.top.plan.graph
        self._receiving = graph.packet_source or graph.replay_source

    def stage(self, name: str) -> str:
        if self._receiving and _RECEIVER.match(name):
            return self._receiving.name
        found = _INSTANCE.match(name)
        return self._stages.get(found[1], BOUNDARY) if found else BOUNDARY

    def buffer(self, name: str) -> str | None:
        found = _INSTANCE.match(name)
        return self._buffers[int(found[2])].name if found and found[2] else None


def inspect(rtl: Rtl, folder: Path) -> Counter[str]:
    """Each stage's memory bits. Raises `CheckError` at a latch or a combinational loop."""
    script = [
        *_reading(rtl, folder),
        "proc -norom",
        "flatten",
        f"tee -q -o memories.txt dump {rtl.name}/m:*",
        f"tee -q -o latches.txt select -list {rtl.name}/t:$*latch* {rtl.name}/t:$sr",
        f"tee -q -o problems.txt check {rtl.name}",
    ]
    _run(script, folder, "inspect", "read the design")
    owners = Owners(rtl)
    loops = re.findall(r"logic loop.*\n\s*(?:cell|wire) (\S+)", _text(folder / "problems.txt"))
    latches = [line.partition("/")[2] for line in _text(folder / "latches.txt").split()]
    for fault, places in (("a latch", latches), ("a combinational loop", loops)):
        if places:
            stages = ", ".join(map(repr, sorted({owners.stage(place) for place in places})))
            raise CheckError(f"Yosys finds {fault} in stage {stages}. Correct its Verilog.")
    bits: Counter[str] = Counter()
    memories = r"^ *memory (?:width (\d+) )?size (\d+) (?:offset \S+ )?(\S+)$"
    for width, size, name in re.findall(memories, _text(folder / "memories.txt"), re.MULTILINE):
        bits[owners.stage(name)] += int(width or 1) * int(size)
    return bits


def map_to(device: Device, rtl: Rtl, folder: Path, *, for_routing: bool = False) -> Mapped:
    """Leaves `NETLIST` in `folder` if `for_routing`, and `GATES` for standard cells."""
    top, library = rtl.name, rtl.top.library
    script = _reading(rtl, folder)
    if device.liberty:
        shutil.copyfile(device.liberty, folder / LIBERTY_COPY)
        script += [f"blackbox {module}" for module in library.srams | library.tables]
    # No cell then spans two stages, and a unit with many copies is mapped once.
    kept = " ".join([f"{top}/c:* %M", *library.components])
    script += [
        f"setattr -mod -set keep_hierarchy 1 {kept}",
        *(line.format(top=top) for line in device.script),
        "setattr -mod -unset keep_hierarchy",
        "blackbox =A:whitebox",
        "flatten",
        "opt_clean -purge",
        "write_blif -cname -noalias cells.blif",
    ]
    if device.liberty:
        script.append(f"write_verilog -noattr {GATES}")
    if for_routing:
        script += [*_within_pins(device, rtl), f"write_json {NETLIST}"]
    _run(script, folder, "map", f"map the design to {device.name}")

    owners = Owners(rtl)
    stages: dict[str, Counter[str]] = defaultdict(Counter)
    block_rams: Counter[str] = Counter()
    for kind, name in _cells(folder / "cells.blif"):
        cost = device.costs.get(kind, {})
        stages[owners.stage(name)].update(cost)
        if "block_rams" in cost and (buffer := owners.buffer(name)):
            block_rams[buffer] += int(cost["block_rams"])
    with (folder / "cells.blif").open(encoding="utf-8") as file:
        version = re.search(r"Yosys \S+", file.readline())
    return Mapped(stages, block_rams, version[0] if version else "Yosys")


def _within_pins(device: Device, rtl: Rtl) -> list[str]:
    """Takes the widest ports off the pins until the rest fit. Their logic is mapped, and stays."""
    ports, script = sorted(rtl.shell.pins, key=len), []
    while sum(map(len, ports)) > device.pins:
        script.append(f"delete -port {rtl.name}/w:{ports.pop().name}")
    return script


def _reading(rtl: Rtl, folder: Path) -> list[str]:
    script = [f"verilog_defines -D{ROM_IN_RAM}"]
    for name, text in rtl.sources.items():
        (folder / name).write_text(text, encoding="utf-8")
        script.append(f'read_verilog {"-sv " * name.endswith(".sv")}"{name}"')
    return [*script, f"hierarchy -check -top {rtl.name}"]


def _run(script: Sequence[str], folder: Path, name: str, task: str) -> None:
    (folder / f"{name}.ys").write_text("\n".join(script) + "\n", encoding="utf-8")
    YOSYS.run(["-q", "-s", f"{name}.ys"], folder, task)


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace")


def _cells(blif: Path) -> Iterator[tuple[str, str]]:
    """The type and the name of each cell."""
    kind = ""
    with blif.open(encoding="utf-8", errors="replace") as file:
        for line in file:
            if line.startswith(".subckt "):
                kind = line.split(maxsplit=2)[1]
            elif line.startswith(".cname ") and kind:
                yield kind, line.split()[1]
                kind = ""
