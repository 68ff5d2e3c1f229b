"""Profiles a pipeline whose deadline is a share of a full search."""

from __future__ import annotations

from dataclasses import replace

from streamgrid.cloud.approximation import Approximation
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.host.pipeline import Frames, Pipeline
from streamgrid.sim.backend import Backend
from streamgrid.sim.profiling import with_profiled_deadline

_ENOUGH_POINTS = 200_000
# Registration searches nothing until its second frame.
_LEAST_FRAMES = 2


def profiled(pipeline: Pipeline, frames: Frames) -> Pipeline:
    """A resolved `pipeline` with its deadline in steps, profiled on the first of `frames`."""
    if not isinstance(pipeline.approximation.deadline, float):
        return pipeline
    sample: list[PointCloud] = []
    points = 0
    for frame in frames:
        sample.append(frame)
        points += len(frame.points)
        if points >= _ENOUGH_POINTS and len(sample) >= _LEAST_FRAMES:
            break

    def run(approximation: Approximation, backend: Backend) -> None:
        unhurried = replace(pipeline, approximation=approximation)
        unhurried.plan(backend, sample)
        unhurried.host(backend, sample, *backend.tallies)

    return replace(pipeline, approximation=with_profiled_deadline(pipeline.approximation, run))
