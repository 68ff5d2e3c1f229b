"""The packets that a sensor would send from the generated street, for when no input is given."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from streamgrid.cloud.lidar.arrivals import Datagram
from streamgrid.cloud.lidar.layout import Part
from streamgrid.cloud.lidar.sensor import Lidar
from streamgrid.cloud.lidar.turns import Recording
from streamgrid.cloud.scenes import street_ranges

# One return in so many comes back early.
_STRAY_ODDS = 200

# Takes the origins and directions of rays, and gives their ranges in metres; inf is no return.
Scene = Callable[[np.ndarray, np.ndarray], np.ndarray]


def street_recording(
    lidar: Lidar, seed: int = 0, turns: int = 1, advance: float = 0.0
) -> Recording:
    """The packets of a sensor that drives `advance` metres along the street in each turn."""

    def street(origins: np.ndarray, directions: np.ndarray) -> np.ndarray:
        driven = np.linspace(0, advance * turns, len(directions))[:, None] * [1, 0, 0]
        return street_ranges(seed, directions, len(directions) // _STRAY_ODDS, driven)[0]

    return Recording(lidar, datagrams_of(lidar, street, turns))


def datagrams_of(lidar: Lidar, scene: Scene, turns: int = 1) -> list[Datagram]:
    """The packets of `turns` turns, at the sensor's own cadence. A beam returns at most once."""
    layout, per_turn = lidar.layout, lidar.turn_seconds / lidar.column_seconds
    count = math.floor(turns * per_turn / layout.columns + 1e-6)
    firings = np.arange(count * layout.columns).reshape(count, -1)
    steps = np.rint(firings / per_turn * layout.angle_steps).astype(np.int64)
    origins, directions = lidar.unit.rays(
        np.arange(layout.beams), steps[..., None] / layout.angle_steps
    )
    metres = scene(origins.reshape(-1, 3), directions.reshape(-1, 3)).reshape(
        count, -1, layout.beams
    )
    ranges = np.where(metres < lidar.longest_range, metres, 0) / layout.range_unit

    packets = np.zeros((count, layout.size), np.uint8)
    records = np.zeros((count, layout.blocks, layout.firings, layout.beams), np.int64)
    records[..., lidar.lasers] = np.repeat(
        ranges.reshape(count, -1, layout.firings, layout.beams), 1 + layout.paired, axis=1
    )
    layout.write(packets, layout.ranges[0], records.reshape(count, -1))
    layout.write(packets, layout.intensities[0], records.reshape(count, -1) % 251)
    # Each block's first firing.
    firsts = np.repeat(np.arange(0, layout.columns, layout.firings), 1 + layout.paired)
    times = np.rint(firings[:, firsts] * lidar.column_seconds / layout.time_unit)
    layout.write(packets, layout.angle, steps[:, firsts] % layout.angle_steps)
    stamps = [(layout.time, times), (layout.turn, steps[:, firsts] // layout.angle_steps)]
    for field, values in stamps:
        if field is not None:
            layout.write(packets, field, values[:, :1] if field.part is Part.PACKET else values)
    if layout.status:
        layout.write(packets, layout.status, -1)
    for field, (value, *_) in layout.signature:
        layout.write(packets, field, value)
    return [(round(n * lidar.packet_seconds * 1e9), row.tobytes()) for n, row in enumerate(packets)]
