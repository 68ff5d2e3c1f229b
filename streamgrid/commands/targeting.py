"""Folds each graph of a pipeline so that a whole frame meets the target."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

from streamgrid.dataflow.graph import Graph
from streamgrid.dataflow.schedule.folding import foldings_of, period_of, slowest_stage
from streamgrid.dataflow.schedule.plan import Plan
from streamgrid.dataflow.schedule.target import Target
from streamgrid.errors import CheckError, InputError
from streamgrid.host.graphs import PipelineGraph, quick_backend
from streamgrid.host.pipeline import Frames, Pipeline
from streamgrid.sim.backend import Backend


@dataclass(frozen=True)
class FrameLoad:
    """A frame of `points` streams as `slots` tokens, and takes `periods` periods of each graph."""

    periods: Sequence[int]
    points: int
    slots: int

    def cycles(self, periods: Iterable[int]) -> int:
        """The cycles of one of many frames in a row, if the graphs have these `periods`."""
        return sum(count * period for count, period in zip(self.periods, periods, strict=True))


def frame_load(
    pipeline: Pipeline, graphs: Sequence[PipelineGraph], frames: Frames, points: int | None
) -> FrameLoad:
    """Only a host function knows how often it runs each graph, so a pipeline's own is tried."""
    first_graph = graphs[0].written
    usable, lidar = pipeline.approximation.usable, pipeline.approximation.image
    sizes = [lidar.pixels] if lidar else [int(usable(frame.points).sum()) for frame in frames]
    chunk = min(stage.operator.type.tokens for stage in first_graph.point_sources)
    points = points or max(sizes) or chunk
    if not pipeline.own_host:
        if points > chunk and not _has_open_frames(first_graph):
            raise InputError(f"a frame has {chunk:,} slots, too few for {points:,} points.")
        periods = math.ceil(points / chunk)
        return FrameLoad([periods], points, periods * chunk)

    # The first frame may be unlike those after it, so a frame costs the more of the two.
    start = max(sizes.index(max(sizes)) - 1, 0)
    tried, backend = frames[start : start + 2], quick_backend(pipeline, graphs)
    alone = _periods(pipeline, backend, tried[:1])
    both = _periods(pipeline, backend, tried) if len(tried) > 1 else alone
    scale = Fraction(points, max(sizes) or points)
    counts = [
        math.ceil(max(first, two - first, 1) * (scale if _has_open_frames(graph.written) else 1))
        for graph, first, two in zip(graphs, alone, both, strict=True)
    ]
    return FrameLoad(counts, points, points)


def _has_open_frames(graph: Graph) -> bool:
    return graph.sources[0].operator.type.open_frames


def _periods(pipeline: Pipeline, backend: Backend, frames: Frames) -> list[int]:
    for tally in backend.tallies.values():
        tally.periods = 0
    pipeline.host(backend, frames, *backend.tallies)
    return [tally.periods for tally in backend.tallies.values()]


def ever_faster(load: FrameLoad, graphs: Mapping[str, Graph]) -> Iterator[list[int]]:
    """Each graph's period: from the least hardware, the graph that takes longest is sped up."""
    options = [sorted(set(map(period_of, foldings_of(graph)))) for graph in graphs.values()]
    while True:
        yield [periods[-1] for periods in options]
        movable = [i for i, periods in enumerate(options) if len(periods) > 1]
        if not movable:
            return
        options[max(movable, key=lambda i: load.periods[i] * options[i][-1])].pop()


def longest_periods(
    target: Target, load: FrameLoad, graphs: Mapping[str, Graph], *, with_spare: bool
) -> dict[str, int]:
    """Each graph's period at the target's rate. Raises `CheckError` if that is out of reach.

    `with_spare`, the cycles that are left over are shared out among the graphs.
    """
    allowed = target.frame_cycles(load.slots)
    for periods in ever_faster(load, graphs):
        if (cycles := load.cycles(periods)) <= allowed:
            spare = allowed / cycles if with_spare else 1
            return {name: int(n * spare) for name, n in zip(graphs, periods, strict=True)}
    slowest = max(range(len(periods)), key=lambda i: load.periods[i] * periods[i])
    *_, fastest = foldings_of(list(graphs.values())[slowest])
    stage = slowest_stage(fastest)
    reason = "its rate is fixed" if stage.folding is None else "it can fold no further"
    raise CheckError(
        f"the target is out of reach: a frame of {load.points:,} points may take "
        f"{math.floor(allowed):,} cycles and needs {cycles:,}. The bottleneck "
        f"is stage {stage.name!r}, at {stage.operator.busy_cycles():,} cycles a period; "
        f"{reason}. The best is {target.rate_text(cycles, load.slots)}. "
        "Ask for that, or give this stage less work."
    )


def planned_rates(target: Target, load: FrameLoad, plans: Sequence[Plan]) -> dict[str, float]:
    """The rates that the plans give when frames follow each other."""
    cycles = load.cycles(plan.period for plan in plans)
    planned: dict[str, float] = {
        "points": load.points,
        "cycles_per_frame": cycles,
        "cycles_per_point": cycles / load.slots,
    }
    if target.clock is not None:
        planned["fps"] = target.clock / cycles
    return planned
