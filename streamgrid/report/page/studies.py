"""The section of the page that belongs to `compare`, `explore`, `synth` or `train`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

from streamgrid.report.page.tables import HtmlTable, table_of
from streamgrid.report.summary import (
    RESOURCES,
    LabelledLines,
    comparison_lines,
    numbers_in,
    synthesis_lines,
)
from streamgrid.report.types import Point, Report
from streamgrid.settings import setting_text, settings_text
from streamgrid.units import joules

_RECIPE: Final = ("batch_size", "learning_rate", "seed")
_GOALS = {"product": "product of memory and cycles", "energy": "energy with the host"}
_OF_A_POINT = ("memory_bits", "cycles", "energy_pj", "energy_with_host_pj", "finalist")


@dataclass(frozen=True)
class Section:
    """A command's own section of the page. `chart` is the file name of its picture."""

    title: str
    table: HtmlTable
    lines: Sequence[tuple[str, str]] = ()
    chart: str | None = None


def study_of(report: Report) -> Section | None:
    sections = {
        "designs": _comparison,
        "exploration": _exploration,
        "synthesis": _synthesis,
        "training": _training,
    }
    return next((section(report) for key, section in sections.items() if key in report), None)


def _comparison(report: Report) -> Section:
    rows = [
        {"design": name, **{k: v for k, v in row.items() if k != "basis"}}
        | {**row["quality"], "basis": row["basis"]}
        for name, row in report["designs"].items()
    ]
    return Section("Designs compared", table_of(rows), [*comparison_lines(report)], "compare.png")


def _exploration(report: Report) -> Section:
    study, best = report["exploration"], report["best"]
    columns = {*_OF_A_POINT, *(_energy_parts(best) if study["minimise"] == "energy" else ())}
    if any(point.get("stall_cycles") for point in report["front"]):
        columns.add("stall_cycles")
    rows = [
        {
            "": "best" if point == best else "",
            **{name: setting_text(point["settings"][name]) for name in study["space"]},
            **point["quality"],
            **{name: value for name, value in point.items() if name in columns},
        }
        for point in report["front"]
    ]
    lines = [("space", settings_text(study["space"])), *goal_lines(report)]
    if "command" in report:
        lines.append(("to run the best", report["command"]))
    return Section("Pareto front", table_of(rows), lines, "front.png")


def goal_lines(report: Report) -> LabelledLines:
    """What a study sought, and if that is energy, where the best setting spends it."""
    study, best = report["exploration"], report["best"]
    goal = f"the least {_GOALS.get(study['minimise'], study['minimise'])}"
    if study["min_quality"] is not None:
        goal += f", at a quality of {study['min_quality']:g} or more"
    yield "goal", goal
    if study["minimise"] == "energy":
        parts = (f"{n.removesuffix('_pj')} {joules(pj)}" for n, pj in _energy_parts(best).items())
        yield "energy", f"{joules(best['energy_with_host_pj'])}: {', '.join(parts)}"


def _energy_parts(point: Point) -> dict[str, float]:
    figures = numbers_in(point).items()
    return {name: pj for name, pj in figures if name.endswith("_pj") and name not in _OF_A_POINT}


def _synthesis(report: Report) -> Section:
    figures = report["synthesis"]
    used = numbers_in(figures)
    totals = (f"{title} {used[key]:,.0f}" for key, title in RESOURCES.items() if key in used)
    lines = [("in all", ", ".join(totals)), *synthesis_lines(figures)]
    if held := figures.get("buffers_in_block_ram"):
        lines.append(("in block RAM", ", ".join(f"{name} ({n})" for name, n in held.items())))
    return Section("Synthesis", table_of(figures["stages"]), lines)


def _training(report: Report) -> Section:
    run = report["training"]
    rows = [{**row, "epoch": str(row["epoch"])} for row in run["history"]]
    recipe = {name: run[name] for name in _RECIPE}
    lines = [("recipe", settings_text(recipe))]
    return Section("Training", table_of(rows), lines, "curves.png")
