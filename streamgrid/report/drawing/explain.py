"""A plan in words: what limits its throughput, and why its largest buffer is that large."""

from __future__ import annotations

from html import escape

from streamgrid.dataflow.schedule.plan import Plan
from streamgrid.report.drawing.diagram import draw_graph
from streamgrid.report.drawing.timeline import draw_timeline

_MOST_NAMES = 4


def bottleneck(plan: Plan) -> str:
    busy = {name: stage.operator.busy_cycles() for name, stage in plan.graph.stages.items()}
    slowest = max(busy.values())
    names = [name for name, cycles in busy.items() if cycles == slowest]
    others = f" and {len(names) - _MOST_NAMES} more" * (len(names) > _MOST_NAMES)
    words = f"Throughput is limited by {', '.join(names[:_MOST_NAMES])}{others}, "
    words += f"busy in {slowest:,} of every {plan.period:,} cycles."
    if faster := {name: cycles for name, cycles in busy.items() if cycles < slowest}:
        name = max(faster, key=faster.__getitem__)
        words += f" The next limit is {name}, at {faster[name]:,}."
    return words


def largest_buffer(plan: Plan) -> str:
    if not plan.buffers:
        return "The design has no buffers."
    buffer = max(plan.buffers, key=plan.buffer_bits)
    edge = max(buffer.edges, key=lambda each: each.depth(plan.lag(each)))
    depth, needed = plan.depths[buffer.name], edge.depth(plan.lag(edge))
    least, random = edge.depth(edge.least_lag), edge.read.random
    at_once = edge.read.first.moved_before(edge.read.last.at(0) + 1)
    window = min(random.addresses if random else at_once, least)
    causes = {
        f"that {edge.reader} needs at once": window,
        f"arriving meanwhile, as {edge.writer} keeps another pace": least - window,
        f"waiting {plan.lag(edge) - edge.least_lag:,} cycles for a slower path": needed - least,
        "from rounding up or forcing the depth": depth - needed,
    }
    listed = "; ".join(f"{count:,} {cause}" for cause, count in causes.items() if count)
    size = f"{depth:,} tokens of {buffer.width} bits"
    return f"The largest buffer, {buffer.name}, holds {size}: {listed}."


def plan_html(plan: Plan) -> str:
    """What a notebook shows."""
    words = escape(f"{bottleneck(plan)} {largest_buffer(plan)}")
    return (
        f"<p>{words}</p><div>{draw_graph(plan.graph, plan)}</div><div>{draw_timeline(plan)}</div>"
    )
