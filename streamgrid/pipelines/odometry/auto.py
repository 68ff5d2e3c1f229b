"""Chooses the settings of `odometry` that are left on `auto`."""

import math
from dataclasses import replace
from typing import Literal

import numpy as np

from streamgrid import Approximation, InputError, PointCloud
from streamgrid.host import Frames, bounding_box
from streamgrid.pipelines.odometry.matching import THICKNESS
from streamgrid.pipelines.odometry.rings import rings_of

SPACINGS = (2, 4, 8, 16, 32, 64)
_REFERENCES_A_RING = 128


def settings(
    frames: Frames, chosen: Approximation, spacing: int | Literal["auto"]
) -> tuple[Approximation, int]:
    boxes, ring = [np.zeros((2, 3))], 0.0
    for frame in frames:
        usable = chosen.usable(frame.points)
        boxes.append(bounding_box(frame.points[usable]))
        # One full scan tells how long the sensor's rings are.
        if spacing == "auto" and ring < _REFERENCES_A_RING:
            ring = max(ring, rings_of(frame, usable).length)
    if chosen.resolution == "auto":
        # Two scans share an origin when they are matched, so the step must cover them all.
        covering = Approximation(split="serial", bits=chosen.bits)
        step = covering.resolved([PointCloud(np.concatenate(boxes))]).resolution
        chosen = replace(chosen, resolution=max(float(step), 0.001))
    if float(chosen.resolution) > THICKNESS / 2:
        raise InputError(
            f"resolution={chosen.resolution:g} is too coarse to match scans. Odometry takes "
            "scans in metres from the sensor; skip far points with --set max_range=R."
        )
    if spacing == "auto":
        spacing = min(SPACINGS, key=lambda n: abs(math.log((ring + 1) / n / _REFERENCES_A_RING)))
    return replace(chosen, split="azimuth") if chosen.split == "auto" else chosen, spacing
