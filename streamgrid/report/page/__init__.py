"""`report.html`: one page with no script, which needs no other file and no network."""

from __future__ import annotations

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from streamgrid.dataflow.drawing.diagram import draw_graph
from streamgrid.dataflow.drawing.explain import bottleneck, largest_buffer
from streamgrid.dataflow.drawing.timeline import draw_occupancy, draw_timeline
from streamgrid.dataflow.plan import Plan
from streamgrid.report.page.tables import tables_of
from streamgrid.report.terminal import joules, kib, summary

PAGE = "report.html"
_MOST_PICTURES = 12
_MEDIA = {".png": "image/png", ".svg": "image/svg+xml"}


def render_page(report: Mapping[str, Any], plans: Sequence[Plan], folder: Path) -> str:
    """The page of `report`, with the pictures that are in `folder`."""
    pages = Environment(
        loader=PackageLoader(__name__, "."), autoescape=True, undefined=StrictUndefined
    )
    pages.filters |= {"kib": kib, "joules": joules}
    pictures = sorted(path for path in folder.iterdir() if path.suffix in _MEDIA)
    return pages.get_template("report.html").render(
        report=report,
        lines=list(summary(report)),
        pictures={path.name: _embedded(path) for path in pictures[:_MOST_PICTURES]},
        tables=tables_of(report),
        graphs=[_graph(report, plan, f"{i}/" * (len(plans) > 1)) for i, plan in enumerate(plans)],
    )


def _embedded(path: Path) -> str:
    return f"data:{_MEDIA[path.suffix]};base64,{base64.b64encode(path.read_bytes()).decode()}"


def _graph(report: Mapping[str, Any], plan: Plan, prefix: str) -> dict[str, Any]:
    reported = {part: {row["name"]: row for row in report[part]} for part in ("stages", "buffers")}
    memory = {
        name: sum(memory.bits for memory in stage.operator.memories(stage.live))
        for name, stage in plan.graph.stages.items()
    }
    buffers = []
    for buffer in plan.buffers:
        bits = buffer.width * plan.depths[buffer.name]
        memory[buffer.writer] += bits
        occupancy = Markup(draw_occupancy(plan, buffer) if plan.depths[buffer.name] > 1 else "")
        buffers.append(
            {**reported["buffers"][prefix + buffer.name], "bits": bits, "occupancy": occupancy}
        )
    return {
        "findings": [bottleneck(plan), largest_buffer(plan)],
        "diagram": Markup(draw_graph(plan.graph, plan)),
        "timeline": Markup(draw_timeline(plan)),
        "stages": [{**reported["stages"][prefix + n], "bits": bits} for n, bits in memory.items()],
        "buffers": sorted(buffers, key=lambda row: -row["bits"]),
    }
