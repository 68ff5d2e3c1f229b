"""The first graph: a scan comes in once, and one point of each cell goes on to be matched."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from streamgrid import (
    Approximation,
    Backend,
    Graph,
    InputError,
    PointCloud,
    Record,
    Stream,
    Value,
    fixed,
    hand_over,
    source,
    thin,
)
from streamgrid.host import Arrays, Frames, Lazy

# A point's `time` is its share of the sweep, from 0 to 1.
TIME_BITS = 8
_CHUNK = 512
_COLUMN_BITS = 16


def thinning_graph(
    approximation: Approximation, cell: float, capacity: int, deskew: bool
) -> tuple[Graph, Stream]:
    """The graph, and its points as the source of the next. They count from the box's corner."""
    lidar, corner = approximation.image, -(2 ** (approximation.bits - 1))
    unsorted = replace(approximation, split="serial", chunk=_CHUNK)
    if lidar:
        chunk = math.gcd(lidar.pixels, _CHUNK)
        columns = {"column": fixed(_COLUMN_BITS)} if deskew else {}
        scan = source("scan", unsorted, chunk=chunk, attributes=columns)
    else:
        times = {"time": fixed(TIME_BITS, TIME_BITS)} if deskew else {}
        origin = [corner * float(approximation.resolution)] * 3
        scan = source("scan", unsorted, origin=origin, attributes=times)
    points = thin(scan, cell, capacity=capacity)
    if lidar and deskew:
        points = points.map(lambda pixel: _timed(pixel, lidar.columns), name="time")
    sent, held = hand_over(points, capacity // 2, name="features")
    return Graph(features=sent), held


def _timed(pixel: Record, columns: int) -> dict[str, Value]:
    time = (pixel.column / columns).floor(TIME_BITS).clip(0, 1 - 2**-TIME_BITS)
    return {**{axis: pixel[axis] for axis in "xyz"}, "time": time}


def thinned(backend: Backend, graph: Graph, scans: Frames, sends_times: bool) -> Iterator[Arrays]:
    """Each scan as the second graph takes it."""
    timed = Lazy(scans, _with_times) if sends_times else scans
    for number, sent in enumerate(backend.stream(graph, timed)):
        if sends_times and "time" in (scan := scans[number]):
            backend.host_steps.add("quantise", np.asarray(scan["time"]).nbytes)
        yield sent


def _with_times(scan: PointCloud) -> PointCloud:
    shares = np.nan_to_num(sweep_shares(scan), nan=0.5).clip(0, 1 - 2**-TIME_BITS)
    return PointCloud(scan.points, attributes={"time": shares})


def sweep_shares(scan: PointCloud) -> np.ndarray:
    """When each point was measured, from 0 to 1. With no times, clockwise from straight behind."""
    points = np.asarray(scan.points)
    if "time" not in scan:
        return 0.5 - np.arctan2(points[:, 1], points[:, 0]) / (2 * np.pi)
    times = np.asarray(scan["time"], np.float64)
    if times.ndim != 1:
        raise InputError("attribute 'time' must be one number for each point.")
    known = times[np.isfinite(times)]
    if not len(known) or not np.ptp(known):
        return np.full(len(times), 0.5)
    return (times - known.min()) / np.ptp(known)
