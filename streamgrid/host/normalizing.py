"""Pointmap normalisation as the host's step before quantisation, and its inverse on the outputs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from streamgrid.cloud.lazy import Lazy
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.dataflow.graph import array_names
from streamgrid.dataflow.types import Unit
from streamgrid.errors import InputError
from streamgrid.geometry.pointmap import POINTMAP_VARIANTS, NormalizedPointmap, normalize_pointmap
from streamgrid.host.pipeline import Frames, Pipeline
from streamgrid.sim.backend import Arrays, Backend

# Modelled: 12-byte points are read for the shift, for the scale, and to be written back.
_NORMALIZE_BYTES = 4 * 12


class _NormalizedFrames(Lazy[PointCloud, PointCloud]):
    """Each of the frames in `items`, normalised on its own when it is asked for."""

    def __init__(self, given: Frames, variant: str) -> None:
        super().__init__(given, self._normalized)
        self.variant = variant

    def _normalized(self, frame: PointCloud) -> PointCloud:
        return PointCloud(self.pointmap(frame).points, attributes=frame.attributes)

    def pointmap(self, frame: PointCloud) -> NormalizedPointmap:
        points = frame.points.astype(np.float64)
        if not np.isfinite(points).all(axis=1).any():
            return NormalizedPointmap(points, np.ones(3), np.zeros(3), self.variant)
        return normalize_pointmap(points, frame.attributes.get("mask"), self.variant)


def normalized(pipeline: Pipeline, frames: Frames, variant: str | None) -> Frames:
    """The frames that `pipeline` is to see. An attribute `mask` selects the object."""
    if variant is None:
        return frames
    if variant not in POINTMAP_VARIANTS:
        raise InputError(f"--normalize {variant} is unknown. Use {', '.join(POINTMAP_VARIANTS)}.")
    if not pipeline.normalizable:
        raise InputError(
            f"the outputs of {type(pipeline).__name__} cannot be mapped back frame by frame. "
            "Leave out --normalize."
        )
    if pipeline.approximation.image:
        raise InputError(
            "--normalize moves points on the host, and this design takes a sensor's turns as they "
            "come. Leave it out, or use --set lidar=none."
        )
    return _NormalizedFrames(frames, variant)


def as_given(frames: Frames) -> Frames:
    """The frames before any normalisation."""
    return frames.items if isinstance(frames, _NormalizedFrames) else frames


def restorer(frames: Frames, backend: Backend) -> Callable[[Arrays], None]:
    """A function that puts outputs back in the input's units, in place, and reports both steps.

    It is asked for before the run, which need not start if some output has no way back.
    """
    if not isinstance(frames, _NormalizedFrames):
        return lambda outputs: None
    measured = {
        name: (stage.operator.name, [stage.fields[field].unit for field in fields])
        for tally in backend.tallies.values()
        for stage in tally.plan.graph.outputs
        for name, fields in array_names(stage).items()
        if stage.fields[fields[0]].unit.power
    }
    for name, (_, units) in measured.items():
        if frames.variant.startswith("disparity") and not _is_point(units):
            raise InputError(
                f"--normalize {frames.variant} is not linear, so only whole points can be mapped "
                f"back, and {name!r} is {units[0]}. Use another variant."
            )

    def restore(outputs: Arrays) -> None:
        pointmaps, offsets = [], [0]
        for frame in frames.items:
            pointmaps.append(replace(frames.pointmap(frame), points=None))
            offsets.append(offsets[-1] + len(frame.points))
        backend.host_steps.add("normalise", offsets[-1] * _NORMALIZE_BYTES)
        for name, (output, units) in measured.items():
            if name not in outputs:
                continue
            bounds = outputs.get(f"{output}_offsets", outputs.get("offsets", offsets))
            for pointmap, (start, stop) in zip(pointmaps, pairwise(bounds), strict=True):
                outputs[name][start:stop] = _restored(outputs[name][start:stop], units, pointmap)
            backend.host_steps.add("map back", 2 * 4 * outputs[name].size)

    return restore


def _is_point(units: list[Unit]) -> bool:
    return [unit.axis for unit in units] == [0, 1, 2]


def _restored(values: np.ndarray, units: list[Unit], pointmap: NormalizedPointmap) -> np.ndarray:
    if _is_point(units):
        return pointmap.denormalize(values)
    shifts = [0.0 if unit.axis is None else pointmap.shift[unit.axis] for unit in units]
    return values * [pointmap.scale[0] ** unit.power for unit in units] + shifts
