"""How a buffer's in-order readers tap its chain of segments. RTL and the cycle model share this."""

from __future__ import annotations

from streamgrid.dataflow.schedule.buffers import Buffer, Edge
from streamgrid.dataflow.schedule.plan import Plan


def taps_of(plan: Plan, buffer: Buffer) -> dict[Edge, int]:
    """Each edge's distance from the writer in tokens, in the order in which they read a token.

    A segment ends at each new distance. A forced depth moves the last.
    """
    edges = sorted(buffer.edges, key=lambda edge: plan.lag(edge) + edge.read.last.at(0))
    needed, depth = [edge.depth(plan.lag(edge)) for edge in edges], plan.depths[buffer.name]
    return {
        edge: depth if tap == needed[-1] else min(tap, depth)
        for edge, tap in zip(edges, needed, strict=True)
    }
