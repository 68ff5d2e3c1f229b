"""A pipeline's graphs by name, before any is scheduled."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from typing import NamedTuple

from streamgrid.dataflow.graph import Graph
from streamgrid.dataflow.schedule.plan import schedule
from streamgrid.errors import InputError
from streamgrid.host.pipeline import Frames, Pipeline
from streamgrid.sim.backend import Backend, Tally

quick_plan = partial(schedule, seconds=0)


class PipelineGraph(NamedTuple):
    """`written` is what the host function runs; `resolved` has its `auto` settings chosen."""

    written: Graph
    resolved: Graph


def graphs_of(pipeline: Pipeline, frames: Frames) -> dict[str, PipelineGraph]:
    if pipeline.own_plan:
        backend = quick_backend(pipeline)
        pipeline.plan(backend, frames)
        planned = enumerate(backend.tallies.items())
        return {str(n): PipelineGraph(graph, tally.plan.graph) for n, (graph, tally) in planned}
    graphs, chosen = pipeline.graphs(), pipeline.approximation
    given = list(graphs.values()) if isinstance(graphs, Mapping) else []
    if not given or len({each for each in given if isinstance(each, Graph)}) < len(given):
        raise InputError(
            f"{type(pipeline).__name__} must return a Graph from graph(), or a dict of different "
            f"ones from graphs(), not {given or graphs!r}."
        )
    return {
        name: PipelineGraph(graph, graph.resolved(frames, chosen.split, chosen.resolution))
        for name, graph in graphs.items()
    }


def quick_backend(pipeline: Pipeline, graphs: Iterable[PipelineGraph] = ()) -> Backend:
    """A backend for trial runs of `graphs` on the kernels, whose buffers are not minimised."""
    chosen = pipeline.approximation
    backend = Backend(planner=quick_plan, split=chosen.split, resolution=chosen.resolution)
    backend.tallies |= {each.written: Tally(quick_plan(each.resolved)) for each in graphs}
    return backend
