"""Which points are ground: a walk outwards through each sector, from the sensor's foot."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Real

import numpy as np

import streamgrid as sg
from streamgrid.host import Lidar, positive

# A point at a range of r metres is in ring floor(8 * sqrt(r)), so the last ring starts at 97.5 m.
RINGS = 80
MIDDLES = ((np.arange(RINGS) + 0.5) / 8) ** 2
# Heights are whole 256ths of a metre. From one ring to the next, the ground may rise or fall by a
# kerb with no slope, and never rises by more than 0.6 m.
KERB, MOST_RISE = 26 / 256, 154 / 256
# A ring whose points span more than 0.4 m has something standing in it, and is trusted less.
TALL, MOST_RISE_IF_TALL, THICKNESS_IF_TALL = 102 / 256, 51 / 256, 26 / 256
# The rings are about the sensor's own axis, which must be within so many degrees of upright.
MOST_TILT = 45
# In metres. A point that lies farther along an axis counts as lying this far.
REACH, COARSEST_STEP = 127, 0.1
# The sectors that suit a turn, and the cycles in which one is walked: 5 for each ring.
SECTORS, WALK_CYCLES = 256, 5 * RINGS


@dataclass(frozen=True, kw_only=True)
class GroundRule:
    """The settings of `is_ground`, which are all run-time parameters. Lengths are in metres.

    height: of the sensor above the ground.
    pitch, roll: of the sensor, in degrees. Positive ones turn its x axis down and its y axis up.
    slope: the steepest rise or fall that the walk follows.
    thickness: how far above its ring's level a point is still ground.
    """

    height: float = 1.73
    pitch: float = 0.0
    roll: float = 0.0
    slope: float = 0.4
    thickness: float = 0.26

    def __post_init__(self) -> None:
        for name, limit in (("height", 30), ("slope", 1.5), ("thickness", 1.5)):
            if positive(name, getattr(self, name), or_zero=True) > limit:
                raise sg.InputError(f"{name}={getattr(self, name)} is above the limit of {limit}.")
        angles = (self.pitch, self.roll)
        are_angles = all(isinstance(angle, Real) and abs(angle) <= 360 for angle in angles)
        if not are_angles or abs(self.up[2]) < math.cos(math.radians(MOST_TILT)) - 1e-9:
            raise sg.InputError(
                f"pitch={self.pitch} with roll={self.roll} is impossible. Give degrees that leave "
                f"the sensor within {MOST_TILT} of upright or of upside down."
            )

    @property
    def up(self) -> np.ndarray:
        """The unit vector against gravity, in the sensor's axes."""
        (sin_pitch, sin_roll), (cos_pitch, cos_roll) = (
            f(np.radians([self.pitch, self.roll])) for f in (np.sin, np.cos)
        )
        return np.array([-sin_pitch, cos_pitch * sin_roll, cos_pitch * cos_roll])


def sector_pixels(lidar: Lidar) -> int:
    """The chunk for a sensor's packets, in which the walk keeps up with 4 cycles a pixel."""
    pixels = lidar.pixels
    chunks = [n for n in range(min(WALK_CYCLES // 4, pixels), pixels + 1) if pixels % n == 0]
    return min(chunks, key=lambda chunk: abs(math.log(chunk * SECTORS / pixels)))


def is_ground(points: sg.Stream, rule: GroundRule, resolution: float) -> sg.Stream:
    """A flag for each point. Each chunk must be a narrow sector, around a sensor at (0, 0, 0)."""
    if resolution > COARSEST_STEP:
        raise sg.InputError(
            f"a step of {resolution:g} m is too coarse to find the ground. Give a scan in metres, "
            f"and skip far points with --set max_range={REACH}."
        )
    step = sg.parameter("step", sg.fixed(17, 20), default=resolution)
    up = sg.parameter("up", sg.fixed(16, 14, signed=True, count=3), default=rule.up)
    height = sg.parameter("height", sg.fixed(13, 8), default=rule.height)
    slope = sg.parameter("slope", sg.fixed(9, 8), default=rule.slope)
    thickness = sg.parameter("thickness", sg.fixed(9, 8), default=rule.thickness)

    def placed(point: sg.Record) -> dict[str, sg.Value]:
        x, y, _ = metres = (point.xyz * step).steps().floor(8).clip(-REACH, REACH)
        ring = (8 * sg.sqrt(sg.sqrt(x * x + y * y, 6), 3)).floor()
        z = (metres.dot(up) + height).floor(8).clip(-31, 31)
        return {"ring": sg.minimum(ring, RINGS - 1), "z": z}

    def walk(last: sg.Record, ring: sg.Record) -> dict[str, sg.Value]:
        tall, climb = ring.top - ring.z > TALL, (slope * sg.Vector(MIDDLES)[ring.key]).floor(8)
        rise, reach = ring.z - last.level, climb + KERB - last.climb
        most = sg.where(tall, MOST_RISE_IF_TALL, MOST_RISE)
        stays = (rise > sg.minimum(reach, most)) | (last.level - ring.z > reach)
        level, climb = sg.where(stays, last.level, ring.z), sg.where(stays, last.climb, climb)
        thinner = sg.minimum(thickness, THICKNESS_IF_TALL)
        return {"level": level, "climb": climb, "limit": level + sg.where(tall, thinner, thickness)}

    points = points.map(placed, name="placed")
    lowest = sg.reduce_by(points.z, points.ring, "min", name="lowest")
    highest = sg.reduce_by(points.z, points.ring, "max", name="highest")
    rings = lowest.map(lambda ring, top: {**ring, "top": top}, highest.z, name="rings")
    walked = sg.scan(rings, walk, {"level": 0, "climb": 0, "limit": 0}, name="walk")
    return points.z <= sg.look_up(walked.limit, points.ring, name="limit")
