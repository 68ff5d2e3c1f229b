"""What a design is mapped to: an FPGA, or the standard cells of a Liberty file."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

from streamgrid.commands.synth import fabrics
from streamgrid.commands.synth.fabrics import Fabric
from streamgrid.dataflow.logic import LEAST_GATED
from streamgrid.errors import InputError
from streamgrid.report.summary import RESOURCES
from streamgrid.report.types import Resources

DEFAULT_DEVICE = "ecp5-85"
LIBERTY_COPY = "cells.lib"
_RISING_GATE = r'\bclock_gating_integrated_cell\s*:\s*"?latch_posedge'
_CLOCK_GATING = (
    # Yosys gates no flip-flop with a reset. So that joins the enable, and then becomes logic.
    "dfflegalize -cell $_SDFFCE_PP?P_ x t:$_SDFFE_*",
    "dfflegalize -cell $_DFFE_PP_ x t:$_SDFFCE_*",
    "opt_merge",
    "opt_clean",
    f"clockgate -liberty {LIBERTY_COPY} -min_net_size {LEAST_GATED}",
)
Resource = Literal["luts", "flip_flops", "block_rams", "dsps", "cells", "area"]
# For each type of cell, what one takes of each resource.
Costs = Mapping[str, Mapping[str, float]]


@dataclass(frozen=True)
class Device:
    """`script` maps the module `{top}`, and keeps the modules that are marked to be kept.

    Block RAMs count in the family's smallest block. `placing` holds nextpnr's options, if it knows
    the part. `fabric` says how an FPGA's logic is mapped, for an estimate that needs no Yosys.
    """

    name: str
    script: Sequence[str]
    costs: Costs
    capacity: Mapping[Resource, int] = field(default_factory=dict)
    placing: Sequence[str] = ()
    pins: int = 0
    liberty: Path | None = None
    fabric: Fabric = fabrics.ECP5

    @property
    def resources(self) -> list[Resource]:
        return [n for n in get_args(Resource) if any(n in cost for cost in self.costs.values())]

    def shortfalls(self, used: Resources) -> list[str]:
        return [
            f"{used[name]:,} {RESOURCES[name]}, of which it has {most:,}"
            for name, most in self.capacity.items()
            if used[name] > most
        ]


def _each(resource: str, amount: int, cells: str) -> dict[str, dict[str, float]]:
    return {cell: {resource: amount} for cell in cells.split()}


# Carry chains and distributed RAM are made of LUTs, so they count as the LUTs that they occupy.
_ECP5_COSTS = {
    **_each("luts", 1, "LUT4"),
    **_each("luts", 2, "CCU2C"),
    **_each("luts", 6, "TRELLIS_DPR16X4"),
    **_each("flip_flops", 1, "TRELLIS_FF"),
    **_each("block_rams", 1, "DP16KD PDPW16KD"),
    **_each("dsps", 1, "MULT18X18D"),
}
_XILINX_COSTS = {
    **_each("luts", 1, "LUT1 LUT2 LUT3 LUT4 LUT5 LUT6 INV SRL16E SRLC32E RAM32X1S RAM64X1S"),
    **_each("luts", 2, "RAM32X1D RAM64X1D RAM128X1S"),
    **_each("luts", 4, "RAM32M RAM64M RAM128X1D RAM256X1S"),
    **_each("luts", 8, "RAM32M16 RAM64M8 RAM256X1D RAM512X1S RAM64X8SW RAM32X16DR8"),
    **_each("flip_flops", 1, "FDRE FDSE FDCE FDPE"),
    **_each("block_rams", 1, "RAMB18E1 RAMB18E2"),
    **_each("block_rams", 2, "RAMB36E1 RAMB36E2"),
    **_each("dsps", 1, "DSP48E1 DSP48E2"),
}
_ICE40_COSTS = {
    **_each("luts", 1, "SB_LUT4"),
    **_each("flip_flops", 1, "SB_DFF SB_DFFE SB_DFFSR SB_DFFSS SB_DFFESR SB_DFFESS"),
    **_each("block_rams", 1, "SB_RAM40_4K"),
    **_each("dsps", 1, "SB_MAC16"),
}


def _capacity(luts: int, flip_flops: int, block_rams: int, dsps: int) -> dict[Resource, int]:
    return {"luts": luts, "flip_flops": flip_flops, "block_rams": block_rams, "dsps": dsps}


def _ecp5(size: int, luts: int, block_rams: int, dsps: int, package: str, pins: int) -> Device:
    # With wide LUTs, ABC spends three times the area on the multiplexer behind the distance units.
    script = ["synth_ecp5 -nowidelut -top {top} -run :check"]
    capacity = _capacity(luts, luts, block_rams, dsps)
    placing = [f"--{size}k", "--package", package]
    return Device(f"ecp5-{size}", script, _ECP5_COSTS, capacity, placing, pins)


def _xilinx(name: str, fabric: Fabric, luts: int, block_rams: int, dsps: int) -> Device:
    options = "-flatten -noiopad -noclkbuf -top {top} -run :check"
    script = [f"synth_xilinx -family {fabric.family} {options}"]
    capacity = _capacity(luts, 2 * luts, block_rams, dsps)
    return Device(name, script, _XILINX_COSTS, capacity, fabric=fabric)


# Its four large RAMs have one port each, so they cannot hold a line buffer.
_UP5K = Device(
    "ice40-up5k",
    ["synth_ice40 -dsp -top {top} -run :check"],
    _ICE40_COSTS,
    _capacity(5280, 5280, 30, 8),
    ["--up5k", "--package", "sg48"],
    pins=39,
    fabric=fabrics.ICE40,
)
DEVICES = {
    device.name: device
    for device in (
        _ecp5(25, 24_288, 56, 28, "CABGA381", 197),
        _ecp5(45, 43_848, 108, 72, "CABGA554", 245),
        _ecp5(85, 83_640, 208, 156, "CABGA756", 365),
        _UP5K,
        _xilinx("xc7a35t", fabrics.XC7, 20_800, 100, 90),
        _xilinx("xc7a100t", fabrics.XC7, 63_400, 270, 240),
        _xilinx("xc7a200t", fabrics.XC7, 134_600, 730, 740),
        _xilinx("xc7z020", fabrics.XC7, 53_200, 280, 220),
        _xilinx("xczu3eg", fabrics.ULTRASCALE, 70_560, 432, 360),
    )
}
_FAMILIES = {
    "ecp5": DEFAULT_DEVICE,
    "xc7": "xc7a200t",
    "up5k": _UP5K.name,
    "zynq-7020": "xc7z020",
}


def device_named(name: str) -> Device:
    """A family's name stands for the largest of its devices here."""
    wanted = str(name).lower()
    if (wanted := _FAMILIES.get(wanted, wanted)) not in DEVICES:
        raise InputError(f"--device {name} is unknown. Use {', '.join([*DEVICES, *_FAMILIES])}.")
    return DEVICES[wanted]


def standard_cells(path: Path) -> Device:
    """Reads the cells of a Liberty file. Their area is in the library's own unit.

    If it has an integrated clock gate, flip-flops that share an enable are clocked through one.
    """
    try:
        text = path.read_text(encoding="utf-8", errors="replace")
    except OSError as error:
        raise InputError(f"--liberty: cannot read {path}: {error.strerror}.") from error
    text = re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)
    _, *pieces = re.split(r'\bcell\s*\(\s*"?([^\s")]+)"?\s*\)', text)
    costs = {}
    for name, body in zip(pieces[::2], pieces[1::2], strict=True):
        area = re.search(r'\barea\s*:\s*"?(\d*\.?\d+(?:[eE][-+]?\d+)?)', body)
        is_flip_flop = int(bool(re.search(r"\bff\s*\(", body)))
        costs[name] = {
            "flip_flops": is_flip_flop,
            "cells": 1,
            "area": float(area[1]) if area else 0,
        }
    if not any(cost["flip_flops"] for cost in costs.values()):
        lacking = "flip-flop" if costs else "cell"
        raise InputError(f"--liberty: {path} has no {lacking}. Give a .lib file of standard cells.")
    script = [
        f"read_liberty -lib -ignore_miss_func {LIBERTY_COPY}",
        # Standard cells have no initial value; the reset sets all that needs one.
        "setattr -unset init",
        "synth -flatten -noabc -top {top} -run :check",
        *(_CLOCK_GATING if re.search(_RISING_GATE, text) else ()),
        f"dfflibmap -liberty {LIBERTY_COPY}",
        f"abc -liberty {LIBERTY_COPY}",
    ]
    return Device(path.name, script, costs, liberty=path)
