"""A graph from top to bottom, with each buffer on the way to its reader."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

from streamgrid.dataflow.graph import Graph, Stage
from streamgrid.dataflow.schedule.plan import Plan
from streamgrid.report.drawing import svg
from streamgrid.report.drawing.layout import Place, Rows, across
from streamgrid.report.drawing.svg import element, text, tooltip

# Stages are in the even rows, and labels in the odd rows between them.
_HEIGHTS = (24, 14)
_LEAST_BEND, _MOST_BEND, _MARGIN = 9, 44, 6
_LETTER_WIDTH, _MOST_LETTERS = 7, 28
Arrow = tuple[str, str]


@dataclass(frozen=True)
class _Held:
    name: str
    depth: int
    width: int


@dataclass(frozen=True)
class _Box:
    """`x` is its centre."""

    x: float
    top: float
    width: float
    height: float

    def rect(self, **style: object) -> str:
        left = self.x - self.width / 2
        return element("rect", x=left, y=self.top, width=self.width, height=self.height, **style)

    def text(self, words: str, **style: object) -> str:
        baseline = self.top + self.height / 2 + 4
        return text(words, self.x, baseline, _MOST_LETTERS, text_anchor="middle", **style)


def draw_graph(graph: Graph, plan: Plan | None = None) -> str:
    """With a `plan`, arrows are labelled depth × width, and the one with most bits is orange."""
    rows, routes = _routes(graph)
    held = _held(plan) if plan else {}
    labels = {arrow: _label(held.get(arrow, [])) for arrow in routes}
    widths: dict[Place, float] = {place: 0 for row in rows for place in row}
    widths.update((name, _width(name) + 20) for name in graph.stages)
    widths.update((_label_place(routes[arrow]), _width(label)) for arrow, label in labels.items())
    boxes = _boxes(rows, list(routes.values()), widths)

    bits = {arrow: sum(b.depth * b.width for b in held.get(arrow, [])) for arrow in routes}
    most = max(bits.values()) or 1
    paths, tags = [], []
    for arrow, route in routes.items():
        colour = svg.WARM if bits[arrow] == most else svg.ACCENT if labels[arrow] else svg.MUTED
        about = tooltip("\n".join(f"{b.name}: {_size(b)} bits" for b in held.get(arrow, [])))
        weight = 1 + 5 * (bits[arrow] / most) ** 0.5
        style = {"fill": "none", "stroke": colour, "stroke_width": weight, "opacity": "0.7"}
        paths.append(element("path", about, d=_path([boxes[place] for place in route]), **style))
        if labels[arrow]:
            box = boxes[_label_place(route)]
            words = box.text(labels[arrow], fill=colour, font_size=11)
            tags.append(element("g", about, box.rect(fill="white"), words))
    ports = {stage.name for stage in (*graph.sources, *graph.outputs)}
    stages = [_stage(stage, boxes[name], name in ports) for name, stage in graph.stages.items()]
    right = max(box.x + box.width / 2 for box in boxes.values())
    bottom = max(box.top + box.height for box in boxes.values())
    return svg.picture(right + _MARGIN, bottom + _MARGIN, [*paths, *tags, *stages])


def _routes(graph: Graph) -> tuple[Rows, dict[Arrow, list[Place]]]:
    """The places of each row and of each arrow. A source sits just above its first reader."""
    row_of: dict[str, int] = {}
    for name, stage in graph.stages.items():
        row_of[name] = max((row_of[writer] + 2 for writer in stage.producers.values()), default=0)
    arrows = dict.fromkeys((w, n) for n, s in graph.stages.items() for w in s.producers.values())
    for source in graph.sources:
        readers = (row_of[reader] for writer, reader in arrows if writer == source.name)
        row_of[source.name] = min(readers, default=2) - 2
    rows: Rows = [[] for _ in range(max(row_of.values()) + 1)]
    for name, row in row_of.items():
        rows[row].append(name)
    routes: dict[Arrow, list[Place]] = {}
    for arrow in arrows:
        passed = [(arrow, row) for row in range(row_of[arrow[0]] + 1, row_of[arrow[1]])]
        routes[arrow] = [arrow[0], *passed, arrow[1]]
        for place in passed:
            rows[place[1]].append(place)
    return rows, routes


def _label_place(route: list[Place]) -> Place:
    """A label goes in the odd row nearest the middle of its route."""
    return route[(len(route) // 2 - 1) | 1]


def _boxes(rows: Rows, routes: list[list[Place]], widths: dict[Place, float]) -> dict[Place, _Box]:
    """Rows are farther apart where an arrow has far to go sideways."""
    x = across(rows, routes, widths)
    sideways: dict[Place, float] = defaultdict(float)
    for route in routes:
        for upper, lower in pairwise(route):
            sideways[upper] = max(sideways[upper], abs(x[lower] - x[upper]))
    boxes: dict[Place, _Box] = {}
    top = float(_MARGIN)
    for number, row in enumerate(rows):
        height = _HEIGHTS[number % 2]
        boxes |= {place: _Box(_MARGIN + x[place], top, widths[place], height) for place in row}
        top += height + min(_LEAST_BEND + max(sideways[place] for place in row) / 8, _MOST_BEND)
    return boxes


def _held(plan: Plan) -> dict[Arrow, list[_Held]]:
    """The buffers on each arrow; a shared one is on its last."""
    held: dict[Arrow, list[_Held]] = defaultdict(list)
    for buffer in plan.buffers:
        last = max(buffer.edges, key=lambda edge: plan.lag(edge) + edge.read.last.at(0))
        own = _Held(buffer.name, plan.depths[buffer.name], buffer.width)
        held[buffer.writer, last.reader].append(own)
    return held


def _size(buffer: _Held) -> str:
    return f"{buffer.depth:,}×{buffer.width}"


def _label(buffers: list[_Held]) -> str:
    return " + ".join(_size(buffer) for buffer in buffers if buffer.depth > 1)


def _width(words: str) -> float:
    return _LETTER_WIDTH * min(len(words), _MOST_LETTERS)


def _path(boxes: list[_Box]) -> str:
    path = f"M{boxes[0].x:.0f} {boxes[0].top + boxes[0].height:.0f}"
    for upper, lower in pairwise(boxes):
        if round(upper.x) != round(lower.x):
            bottom = upper.top + upper.height
            middle = (bottom + lower.top) / 2
            path += f"V{bottom:.0f}C{upper.x:.0f} {middle:.0f} {lower.x:.0f} {middle:.0f}"
            path += f" {lower.x:.0f} {lower.top:.0f}"
    return f"{path}V{boxes[-1].top:.0f}"


def _stage(stage: Stage, box: _Box, is_port: bool) -> str:
    outline = box.rect(
        rx=12 if is_port else 3,
        fill="white" if is_port else svg.PALE,
        stroke=svg.ACCENT,
        stroke_dasharray="4 3" if stage.operator.declared else "none",
    )
    about = tooltip(f"{stage.name} ({stage.operator.kind}): {', '.join(stage.fields)}")
    return element("g", about, outline, box.text(stage.name))
