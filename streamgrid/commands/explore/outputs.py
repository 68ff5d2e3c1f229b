"""A study's table and its plot."""

from __future__ import annotations

import csv
from collections.abc import Callable, Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from streamgrid.commands.explore.goal import Goal, quality_of
from streamgrid.report.types import Point
from streamgrid.settings import Settings, setting_text
from streamgrid.units import BITS_IN_KIB

FORMAT = 1
_FIGURES = ("memory_bits", "cycles", "energy_pj", "error")
# These come after `format`, so that the older columns keep their places.
_LATER = (
    *("energy_with_host_pj", "compute_pj", "sram_pj", "dram_pj", "leakage_pj", "host_pj"),
    *("stall_cycles", "dram_bits", "area_um2"),
)


def write_table(path: Path, grid: Sequence[Settings], points: Sequence[Point]) -> None:
    """A row for each setting of `grid`; `quality` is the first of the scores."""
    scores = list(dict.fromkeys(name for point in points for name in point.get("quality", {})))
    with path.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(map(_cell, [*grid[0], "quality", *scores, *_FIGURES, "format", *_LATER]))
        for settings, point in zip(grid, points, strict=True):
            quality = point.get("quality", {})
            figures: list[object] = [quality.get(name) for name in (*(scores[:1] or [""]), *scores)]
            figures += [point.get(name) for name in _FIGURES]
            shown = [
                v if isinstance(v, int | float) else setting_text(v) for v in settings.values()
            ]
            table.writerow(map(_cell, [*shown, *figures, FORMAT, *map(point.get, _LATER)]))


def _cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value


def draw_front(
    path: Path, points: Sequence[Point], front: Sequence[Point], best: Point, goal: Goal
) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    costs: dict[str, Callable[[Point], float]] = {
        "memory, KiB": lambda point: point["memory_bits"] / BITS_IN_KIB,
        "thousands of cycles": lambda point: point["cycles"] / 1000,
    }
    if goal.minimise == "energy":
        unit, pj = _energy_unit(best["energy_with_host_pj"])
        costs = {
            f"energy with the host, {unit}": lambda p: p["energy_with_host_pj"] / pj,
            **costs,
        }
    panels = figure.subplots(1, len(costs), sharey=True)
    groups = [
        ("evaluated", points, "silver", 16, "o"),
        ("Pareto front", front, "tab:blue", 24, "o"),
        ("best", [best], "tab:orange", 160, "*"),
    ]
    for axes, (label, cost) in zip(panels, costs.items(), strict=True):
        for name, shown, colour, size, marker in groups:
            places = list(map(cost, shown)), list(map(quality_of, shown))
            axes.scatter(*places, label=name, c=colour, s=size, marker=marker)
        if goal.min_quality is not None:
            axes.axhline(goal.min_quality, c="gray", linestyle=":", label="least quality")
        axes.set_xlabel(label)
        _spread_out(axes, list(map(cost, points)))
    figure.axes[0].set_ylabel(next(iter(best["quality"])), parse_math=False)
    handles, names = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, names, loc="outside upper right", ncols=len(names), frameon=False)
    figure.savefig(path, dpi=120, metadata={"Software": None})


def _energy_unit(picojoules: float) -> tuple[str, float]:
    units = {"mJ": 1e9, "µJ": 1e6, "nJ": 1e3}
    return next(((name, size) for name, size in units.items() if picojoules >= size), ("pJ", 1))


def _spread_out(axes: Axes, costs: Sequence[float]) -> None:
    """A logarithmic scale where the costs span more than a factor of ten."""
    if max(costs) > 10 * min(costs) > 0:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set_major_formatter("{x:,g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
    else:
        # Energies may differ by a thousandth, which would be shown as an offset.
        axes.ticklabel_format(axis="x", useOffset=False)
        axes.locator_params(axis="x", nbins=5)
