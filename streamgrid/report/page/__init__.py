"""`report.html`: one page with no script, which needs no other file and no network."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from streamgrid.dataflow.schedule.plan import Plan
from streamgrid.report.drawing.diagram import draw_graph
from streamgrid.report.drawing.explain import bottleneck, largest_buffer
from streamgrid.report.drawing.timeline import draw_occupancy, draw_timeline
from streamgrid.report.page.studies import study_of
from streamgrid.report.page.tables import table_of
from streamgrid.report.summary import summary
from streamgrid.report.types import Report, StageRow
from streamgrid.units import kib

_MOST_PICTURES = 12
_MEDIA = {".png": "image/png", ".svg": "image/svg+xml"}


def render_page(report: Report, plans: Sequence[Plan], files: Iterable[Path]) -> str:
    """The page of `report`, with those of its `files` that are pictures."""
    pages = Environment(
        loader=PackageLoader(__name__, "."), autoescape=True, undefined=StrictUndefined
    )
    pages.filters |= {"kib": kib, "embedded": _embedded}
    study, pictures = study_of(report), {path.name: path for path in pictures_among(files)}
    chart = pictures.pop(study.chart, None) if study and study.chart else None
    return pages.get_template("report.html").render(
        report=report,
        lines=[*summary(report), *_inputs(report)],
        study=study,
        chart=chart,
        pictures=list(pictures.values())[:_MOST_PICTURES],
        more_pictures=max(len(pictures) - _MOST_PICTURES, 0),
        graphs=[_graph(report, plan, f"{i}/" * (len(plans) > 1)) for i, plan in enumerate(plans)],
        host_steps=table_of(report.get("host_steps", [])),
    )


def pictures_among(files: Iterable[Path]) -> list[Path]:
    """The pictures, ordered by the number that ends their names, each before its difference."""
    pictures = sorted((path for path in files if path.suffix in _MEDIA), reverse=True)
    return sorted(pictures, key=lambda path: int(re.split(r"[^0-9]", path.stem)[-1] or 0))


def _embedded(path: Path) -> str:
    return f"data:{_MEDIA[path.suffix]};base64,{base64.b64encode(path.read_bytes()).decode()}"


def _inputs(report: Report) -> list[tuple[str, str]]:
    names = [each["name"] for each in report["provenance"].get("inputs", [])]
    more = f", and {len(names) - 3:,} more" if names[3:] else ""
    return [("read", ", ".join(names[:3]) + more)] if names else []


def _graph(report: Report, plan: Plan, prefix: str) -> dict[str, object]:
    stage_rows = {row["name"]: row for row in report["stages"]}
    buffer_rows = {row["name"]: row for row in report["buffers"]}
    buffers = []
    for buffer in sorted(plan.buffers, key=plan.buffer_bits, reverse=True):
        row = {**buffer_rows[prefix + buffer.name], "bits": plan.buffer_bits(buffer)}
        if row["depth"] != 1:
            row["occupancy"] = Markup(draw_occupancy(plan, buffer))
        buffers.append(row)
    stages = [
        _stage(stage_rows[prefix + n], plan.stage_bits(s)) for n, s in plan.graph.stages.items()
    ]
    return {
        "findings": [bottleneck(plan), largest_buffer(plan)],
        "diagram": Markup(draw_graph(plan.graph, plan)),
        "timeline": Markup(draw_timeline(plan)),
        "stages": table_of(stages),
        "buffers": buffers,
    }


def _stage(row: StageRow, memory_bits: int) -> dict[str, str | float | None]:
    return {
        "stage": row["name"],
        "kind": row["kind"] + " (declared)" * bool(row.get("declared")),
        "utilisation": row["utilisation"],
        "stall_cycles": row.get("stall_cycles") or None,
        "memory_bits": memory_bits,
        "energy_pj": row.get("energy"),
        "energy_a_period_pj": row.get("period_energy"),
        "area_um2": round(row["area"]),
    }
