"""The picture of a comparison."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from streamgrid.report.types import DesignRow
from streamgrid.units import BITS_IN_KIB

_GREY, _OURS = "#9aa3ad", "#1f6fb4"
_ENERGY_COLOURS = {
    "compute": "#cc79a7",
    "sram": "#e69f00",
    "dram": "#009e73",
    "leakage": "black",
    "the host": "#56b4e9",
}


def draw_designs(designs: Mapping[str, DesignRow], path: Path) -> None:
    """Each design's cycles, memory, and energy by part."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 1.3 + 0.32 * len(designs)), layout="constrained")
    cycles, memory, energy = figure.subplots(1, 3, sharey=True)
    places, rows = np.arange(len(designs)), designs.values()
    colours = [_OURS if name == "streamgrid" else _GREY for name in designs]
    cycles.barh(places, [row["cycles"] / 1e3 for row in rows], color=colours)
    cycles.set_yticks(places, [name.replace("$", r"\$") for name in designs])
    cycles.invert_yaxis()
    cycles.set_xlabel("thousands of cycles")
    bars = memory.barh(places, [row["memory_bits"] / BITS_IN_KIB for row in rows], color=colours)
    memory.bar_label(bars, fmt="{:,.0f}", padding=2)
    memory.margins(x=0.2)
    memory.set_xlabel("memory on chip, KiB")
    parts = [
        row["breakdown"]["energy_pj"] | {"the host": row["energy_with_host_pj"] - row["energy_pj"]}
        for row in rows
    ]
    left = np.zeros(len(designs))
    for part in dict.fromkeys(name for each in parts for name in each):
        widths = np.array([each.get(part, 0) / 1e6 for each in parts])
        energy.barh(places, widths, left=left, label=part, color=_ENERGY_COLOURS.get(part))
        left = left + widths
    energy.set_xlim(0, 1.05 * left.max() or 1)
    energy.set_xlabel("modelled energy with the host, µJ")
    figure.legend(loc="outside upper right", ncols=5, frameon=False)
    figure.savefig(path, dpi=110)
