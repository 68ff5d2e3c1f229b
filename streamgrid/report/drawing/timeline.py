"""A plan in time: when each stage works on the first periods, and how full each buffer gets."""

from __future__ import annotations

import math

from streamgrid.dataflow.schedule.buffers import Buffer
from streamgrid.dataflow.schedule.plan import Plan
from streamgrid.report.drawing import svg
from streamgrid.report.drawing.svg import ACCENT, MUTED, PALE, WARM, element, text, tooltip

_LABELS, _PLOT, _ROW, _AXIS = 190, 840, 17, 24
_MOST_PERIODS = 40
_OCCUPANCY = 320, 30
_SAMPLES = 160


def _working_cycles(plan: Plan, name: str) -> tuple[int, int]:
    """From a stage's first access to its last write, in the first period."""
    schedule, write = plan.schedules[name], plan.writes(name)
    reads = (r.random.accesses if r.random else r.first for r in schedule.reads.values())
    first = min([write.at(0), *(plan.starts[name] + read.at(0) for read in reads)])
    return first, write.at(write.tokens - 1) + 1


def draw_timeline(plan: Plan) -> str:
    """The first period's work is dark, and that of the later ones pale."""
    total = plan.latency + plan.period // 2
    scale, height = _PLOT / total, _AXIS + _ROW * len(plan.graph.stages)
    parts = []
    step = plan.period * math.ceil(total / plan.period / 8)
    for cycle in range(0, total, step):
        x = _LABELS + cycle * scale
        parts.append(element("path", d=f"M{x:.1f} {_AXIS - 6}V{height}", stroke="#d5dbe1"))
        parts.append(text(f"{cycle:,}", x, 12, fill=MUTED, text_anchor="middle"))
    parts.append(text("cycle", _LABELS - 20, 12, fill=MUTED, text_anchor="end"))
    slowest = max(stage.operator.busy_cycles() for stage in plan.graph.stages.values())
    for row, (name, stage) in enumerate(plan.graph.stages.items()):
        first, last = _working_cycles(plan, name)
        y, busy = _AXIS + row * _ROW, stage.operator.busy_cycles()
        parts.append(text(name, _LABELS - 8, y + 11, 28, text_anchor="end"))
        about = tooltip(f"{name}: cycles {first:,} to {last:,}, busy in {busy:,} of each period")
        for start in reversed(range(first, total, plan.period)[:_MOST_PERIODS]):
            width = max(min(last - first, total - start) * scale, 1.5)
            colour = "#c3d7ea" if start > first else WARM if busy == slowest else ACCENT
            shape = {"x": _LABELS + start * scale, "y": y + 1, "width": width, "height": _ROW - 4}
            parts.append(
                element("rect", about, **shape, fill=colour, stroke="white", stroke_width="0.5")
            )
    return svg.picture(_LABELS + _PLOT + 30, height, parts)


def draw_occupancy(plan: Plan, buffer: Buffer) -> str:
    """The tokens that the schedule keeps in `buffer` over a steady period, against its depth."""
    write, depth = plan.writes(buffer.writer), max(plan.depths[buffer.name], 1)
    frees = [edge.read.last.delayed(plan.starts[edge.reader]) for edge in buffer.edges]
    # Occupancy peaks just before a token is freed.
    peaks = [
        free.at(edge.most_lag(edge.depth(plan.lag(edge)))[1]) % plan.period
        for edge, free in zip(buffer.edges, frees, strict=True)
    ]
    even = (i * plan.period // _SAMPLES for i in range(_SAMPLES + 1))
    width, floor = _OCCUPANCY
    points = [f"0,{floor}"]
    for cycle in sorted({*even, *peaks, *(peak + 1 for peak in peaks)}):
        held = write.moved_before(cycle) - min(free.moved_before(cycle) for free in frees)
        y = floor - (floor - 2) * min(held / depth, 1.1)
        points.append(f"{width * cycle / plan.period:.1f},{y:.1f}")
    outline = " ".join([*points, f"{width},{floor}"])
    area = element("polygon", points=outline, fill=PALE, stroke=ACCENT)
    limit = element("path", d=f"M0 2H{width}", stroke=WARM, stroke_dasharray="3 2")
    return svg.picture(width, floor + 1, [area, limit])
