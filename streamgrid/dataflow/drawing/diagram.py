"""A graph from top to bottom, with each buffer on the way to its reader."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from statistics import mean
from typing import TYPE_CHECKING

from streamgrid.dataflow.drawing.svg import (
    ACCENT,
    MUTED,
    PALE,
    WARM,
    element,
    picture,
    text,
    tooltip,
)

if TYPE_CHECKING:
    from streamgrid.dataflow.graph import Graph
    from streamgrid.dataflow.plan import Plan

_BOX_WIDTH, _BOX_HEIGHT, _ROW, _GAP, _MARGIN = 150, 24, 62, 14, 20
_SWEEPS, _PULL = 4, 0.3
_LETTER_WIDTH = 6.5
Link = tuple[str, str]
# A stage's name, or a link that passes through a row.
Place = str | tuple[Link, int]


def _routes(graph: Graph) -> tuple[dict[str, int], dict[Link, list[Place]]]:
    """Each stage's row, and each link's places. A source sits just above its first reader."""
    rows: dict[str, int] = {}
    for name, stage in graph.stages.items():
        rows[name] = max((rows[writer] + 1 for writer in stage.producers.values()), default=0)
    links = dict.fromkeys((w, n) for n, s in graph.stages.items() for w in s.producers.values())
    for source in graph.sources:
        rows[source.name] = min(rows[reader] for w, reader in links if w == source.name) - 1
    routes: dict[Link, list[Place]] = {
        (a, b): [a, *(((a, b), row) for row in range(rows[a] + 1, rows[b])), b] for a, b in links
    }
    return rows, routes


def _centres(
    rows: dict[str, int], routes: dict[Link, list[Place]], widths: dict[Place, float]
) -> dict[Place, tuple[float, float]]:
    """Sweeps down and up, moving each place towards its neighbours and the middle, then apart."""
    by_row: dict[int, dict[Place, None]] = defaultdict(dict)
    neighbours: dict[Place, list[Place]] = defaultdict(list)
    for route in routes.values():
        for place in route:
            by_row[rows[place] if isinstance(place, str) else place[1]][place] = None
        for a, b in pairwise(route):
            neighbours[a].append(b)
            neighbours[b].append(a)
    x: dict[Place, float] = {}
    for sweep in range(2 * _SWEEPS):
        for row in sorted(by_row, reverse=sweep % 2 == 1):
            wanted = {
                p: mean([x[n] for n in neighbours[p] if n in x] or [0.0]) for p in by_row[row]
            }
            right = float("-inf")
            for place in sorted(wanted, key=wanted.__getitem__):
                half = (widths.get(place, 0) + _GAP) / 2
                x[place] = max(wanted[place], right + half)
                right = x[place] + half
            drift = mean(x[place] - goal for place, goal in wanted.items())
            x |= {place: x[place] - drift - _PULL * mean(wanted.values()) for place in wanted}
    left = min(x.values()) - _BOX_WIDTH / 2 - _MARGIN
    return {p: (x[p] - left, _MARGIN + row * _ROW + 0.0) for row, ps in by_row.items() for p in ps}


def _held(plan: Plan | None) -> dict[Link, list[tuple[str, int, int]]]:
    """The name, depth and width of the buffers on each link; a shared one is on its last."""
    held: dict[Link, list[tuple[str, int, int]]] = defaultdict(list)
    for buffer in plan.buffers if plan else ():
        assert plan is not None
        last = max(buffer.edges, key=lambda edge: plan.lag(edge) + edge.read.last.at(0))
        held[buffer.writer, last.reader].append(
            (buffer.name, plan.depths[buffer.name], buffer.width)
        )
    return held


def _label(buffers: list[tuple[str, int, int]]) -> str:
    return " + ".join(f"{depth:,}×{width}" for _, depth, width in buffers if depth > 1)


def _link(
    points: list[tuple[float, float]], buffers: list[tuple[str, int, int]], most: int
) -> Iterator[str]:
    bits = sum(depth * width for _, depth, width in buffers)
    half = _BOX_HEIGHT / 2
    path = f"M{points[0][0]:.0f} {points[0][1]:.0f}"
    for (x0, y0), (x1, y1) in pairwise(points):
        middle = (y0 + y1) / 2
        path += (
            f"V{y0 + half:.0f}C{x0:.0f} {middle:.0f} {x1:.0f} {middle:.0f} {x1:.0f} {y1 - half:.0f}"
        )
    words = "\n".join(f"{name}: {depth:,} × {width} bits" for name, depth, width in buffers)
    colour = WARM if bits == most else ACCENT if any(b[1] > 1 for b in buffers) else MUTED
    weight = 1 + 5 * (bits / most) ** 0.5
    yield element(
        "path",
        tooltip(words),
        d=path,
        fill="none",
        stroke=colour,
        stroke_width=weight,
        opacity="0.7",
    )
    if label := _label(buffers):
        (x0, y0), (x1, y1) = points[len(points) // 2], points[len(points) // 2 - (len(points) == 2)]
        halo = {"stroke": "white", "stroke_width": 4, "paint_order": "stroke", "font_size": 11}
        yield text(
            label, (x0 + x1) / 2, (y0 + y1) / 2 + 4, 26, text_anchor="middle", fill=colour, **halo
        )


def draw_graph(graph: Graph, plan: Plan | None = None) -> str:
    """With a `plan`, links are labelled depth × width, and the one with most bits is orange."""
    rows, routes = _routes(graph)
    held = _held(plan)
    widths: dict[Place, float] = {
        route[len(route) // 2]: _LETTER_WIDTH * min(len(_label(held[link])), 26)
        for link, route in routes.items()
    }
    widths.update((name, _BOX_WIDTH) for name in rows)
    centres = _centres(rows, routes, widths)
    most = max((sum(d * w for _, d, w in buffers) for buffers in held.values()), default=0) or 1
    links = [
        [*_link([centres[p] for p in route], held[link], most)] for link, route in routes.items()
    ]
    parts = [path for path, *_ in links] + [label for _, *labels in links for label in labels]
    ports = {stage.name for stage in (*graph.sources, *graph.outputs)}
    for name, stage in graph.stages.items():
        x, y = centres[name]
        box = element(
            "rect",
            x=x - _BOX_WIDTH / 2,
            y=y - _BOX_HEIGHT / 2,
            width=_BOX_WIDTH,
            height=_BOX_HEIGHT,
            rx=12 if name in ports else 3,
            fill="white" if name in ports else PALE,
            stroke=ACCENT,
            stroke_dasharray="4 3" if stage.operator.notes().get("declared") else "none",
        )
        about = tooltip(f"{name} ({stage.operator.kind}): {', '.join(stage.fields)}")
        parts.append(element("g", about, box, text(name, x, y + 4, 23, text_anchor="middle")))
    right, bottom = (max(centre[i] for centre in centres.values()) for i in (0, 1))
    return picture(right + _BOX_WIDTH / 2 + _MARGIN, bottom + _MARGIN, parts)
