"""The section of the page that belongs to `compare`, `explore`, `synth` or `train`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

from streamgrid.report.page.tables import HtmlTable, table_of
from streamgrid.report.summary import RESOURCES, comparison_lines, numbers_in, synthesis_lines
from streamgrid.report.types import Report
from streamgrid.settings import setting_text, settings_text

_RECIPE: Final = ("batch_size", "learning_rate", "seed")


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
    rows = [
        {
            "": "best" if point == best else "",
            **{name: setting_text(point["settings"][name]) for name in study["space"]},
            **point["quality"],
            **point,
        }
        for point in report["front"]
    ]
    goal = f"the least {study['minimise'].replace('product', 'product of memory and cycles')}"
    if study["min_quality"] is not None:
        goal += f", at a quality of {study['min_quality']:g} or more"
    lines = [("space", settings_text(study["space"])), ("goal", goal)]
    if "command" in report:
        lines.append(("to run the best", report["command"]))
    return Section("Pareto front", table_of(rows), lines, "front.png")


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
