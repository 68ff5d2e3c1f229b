"""The port `s_axis_packets`: a turn's packets as beats, and the pixels that they give."""

from __future__ import annotations

import numpy as np

from streamgrid.cloud.lidar.sensor import Lidar
from streamgrid.cloud.lidar.turns import Recording, Turn
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.dataflow.operators.packets import ANGLE, INTENSITY, RANGE, PacketSource
from streamgrid.dataflow.types import Tokens
from streamgrid.errors import InputError

PACKETS = "packets"
COUNTER_BITS = 32


def turn_for(lidar: Lidar, frame: PointCloud) -> Turn:
    """`frame`, if it is a turn of the sensor whose calibration the design is loaded with."""
    if not isinstance(frame, Turn):
        raise InputError(
            f"this design takes the turns of {lidar.model}, and the input holds points, not "
            "packets. Give a capture, or build for points with --set lidar=none."
        )
    own = frame.lidar
    if not (lidar.has_packets_of(own) and own.unit.is_within(lidar.unit)):
        raise InputError(
            f"this design is set up for one unit of {lidar.model}, and a frame is from another, "
            f"of {own.model}. Run one capture at a time. In Python, give source() the "
            "pipeline's approximation, or lidar=frame.lidar."
        )
    return frame


def pixel_tokens(source: PacketSource, recording: Recording, number: int) -> Tokens:
    """What the receiver gives for turn `number`."""
    lidar = source.lidar
    recording = recording.at_speed(lidar.turn_seconds)
    raw = recording.raw(number, recording.on_chip)
    fields = {
        RANGE: raw.ranges.ravel(),
        INTENSITY: raw.intensities.ravel(),
        ANGLE: np.repeat(raw.angles, lidar.rows),
    }
    return Tokens(np.ones(lidar.pixels, bool), fields).only(source.type.fields)


def payloads(turn: Turn) -> bytes:
    """The packets that begin in `turn`, end to end."""
    recording, placed = turn.recording, turn.recording.on_chip
    numbers = placed.numbers[placed.first_places // turn.lidar.columns == turn.number]
    return b"".join(recording.datagrams[number][1] for number in numbers.tolist())


def beats_of(payload: bytes, bus_bytes: int) -> tuple[np.ndarray, np.ndarray]:
    """A row of bytes for each beat, and each beat's `tkeep`. An empty payload takes one beat."""
    size = max(len(payload), 1)
    data = np.frombuffer(payload.ljust(-(-size // bus_bytes) * bus_bytes, b"\0"), np.uint8)
    beats = data.reshape(-1, bus_bytes)
    keeps = np.full(len(beats), 2**bus_bytes - 1, np.uint8)
    keeps[-1] >>= -size % bus_bytes
    return beats, keeps
