"""A sensor cannot wait: the period that keeps up with it, and the FIFO that its packets need."""

from __future__ import annotations

import copy
import math
from dataclasses import replace

from streamgrid.dataflow.graph import Graph
from streamgrid.dataflow.schedule.folding import period_of
from streamgrid.errors import CheckError

# Unless a target gives a clock: the templates aim at this one on an ECP5.
DEFAULT_CLOCK = 60e6


def sensors_period(graph: Graph, clock: float | None) -> float:
    """The longest period at which `graph` keeps up with its packets, if it takes any."""
    source = graph.packet_source
    return math.inf if source is None else source.longest_period(clock or DEFAULT_CLOCK)


def with_fifo(graph: Graph, clock: float | None) -> Graph:
    """`graph` with a FIFO for its folding. Raises `CheckError` if that cannot keep up."""
    if graph.packet_source is None:
        return graph
    source, hertz, period = copy.copy(graph.packet_source), clock or DEFAULT_CLOCK, period_of(graph)
    if period > (allowed := source.longest_period(hertz)):
        pixels = source.lidar.pixels
        slowest = max(graph.stages.values(), key=lambda stage: stage.operator.busy_cycles())
        raise CheckError(
            f"at {hertz / 1e6:g} MHz a pixel of {source.lidar.model} may take "
            f"{allowed / pixels:.3g} cycles, and stage {slowest.name!r} needs "
            f"{period / pixels:g}, so packets would be lost. Give it more units or a shorter "
            f"deadline, or use --clock {math.ceil(hertz * period / max(allowed, 1) / 1e6)}MHz."
        )
    source.size_fifo(period, hertz)
    return graph.with_stages([replace(graph.stages[source.name], operator=source)])
