"""Finds the ground near the sensor as a plane, without the rule, to check its answer."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from streamgrid.pipelines.ground.rule import MOST_TILT, GroundRule

# The share of a scan's near points that must lie on one plane for it to count as ground.
LEAST_SHARE = 0.06
# In degrees and in metres, how far that plane may be from where the settings put it.
MOST_ANGLE, MOST_OFFSET = 6.0, 0.4

_NEAR, _CELL, _FLAT, _SLAB = 30.0, 0.5, 0.4, 0.15
_PROBES, _TRIALS = 2048, 256


class Mounting(NamedTuple):
    """The settings at which a plane would be the ground, and the `share` of near points on it."""

    share: float
    height: float
    pitch: float
    roll: float

    def doubt(self, rule: GroundRule) -> str | None:
        """Why flags made with `rule` should not be trusted, if they should not."""
        if self.share < LEAST_SHARE:
            return (
                f"no ground was found: the widest plane near the sensor has {self.share:.1%} of "
                "the points there. Give a scan in metres, with its sensor at (0, 0, 0) and z up."
            )
        cosine = GroundRule(pitch=self.pitch, roll=self.roll).up @ rule.up
        angle = math.degrees(math.acos(np.clip(cosine, -1, 1)))
        if angle > 90:
            cause = "the scan is upside down, or has a ceiling and no floor"
        elif angle > MOST_ANGLE:
            cause = f"the ground slopes by {angle:.0f} degrees, or the sensor is tilted"
        elif abs(self.height - rule.height) > MOST_OFFSET:
            cause = f"the ground is {self.height:.2f} m from the sensor, not {rule.height:g}"
        else:
            return None
        return (
            f"{cause}, so the flags may be wrong. Try --set height={self.height:.2f} "
            f"--set pitch={self.pitch:.1f} --set roll={self.roll:.1f}."
        )


def mounting_of(points: np.ndarray, rule: GroundRule) -> Mounting:
    """From the plane with most points, among those of cells in which nothing stands."""
    near = points[np.abs(points).max(axis=1, initial=0) < _NEAR]
    flat = near[_in_flat_cells(near)]
    none = Mounting(0.0, rule.height, rule.pitch, rule.roll)
    if len(flat) < 3:
        return none
    random = np.random.default_rng(0)
    probes = flat[random.integers(len(flat), size=_PROBES)]
    a, b, c = flat[random.integers(len(flat), size=(3, _TRIALS))]
    ups, heights = _facing_sensor(np.cross(b - a, c - a), a)
    on_plane = np.abs(probes @ ups.T + heights) < _SLAB
    shares = on_plane.mean(axis=0) * len(flat) / len(near) * _could_be_ground(ups, heights)
    # A ceiling may be seen better than the floor, so any plane below that will do comes first.
    best = np.argmax(shares + ((ups @ rule.up > 0) & (shares >= LEAST_SHARE)))
    if not shares[best]:
        return none
    members = probes[on_plane[:, best]]
    centre = members.mean(axis=0)
    up, height = _facing_sensor(np.linalg.svd(members - centre, full_matrices=False)[2][-1], centre)
    if not _could_be_ground(up, height):
        return none
    pitch, roll = np.degrees([np.arcsin(-up[0]), np.arctan2(up[1], up[2])]).tolist()
    return Mounting(float(shares[best]), float(height), pitch, roll)


def _in_flat_cells(points: np.ndarray) -> np.ndarray:
    side = round(2 * _NEAR / _CELL) + 1
    cells = ((points[:, :2] + _NEAR) // _CELL).astype(int) @ [side, 1]
    # A ceiling is no reason to leave out the floor below it.
    cells = 2 * cells + (points[:, 2] > 0)
    lowest, highest = np.full(2 * side**2, np.inf), np.full(2 * side**2, -np.inf)
    np.minimum.at(lowest, cells, points[:, 2])
    np.maximum.at(highest, cells, points[:, 2])
    return (highest - lowest)[cells] < _FLAT


def _facing_sensor(normals: np.ndarray, through: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Unit normals of planes `through` some points, and the sensor's distance from each."""
    normals = normals / np.maximum(np.linalg.norm(normals, axis=-1, keepdims=True), 1e-12)
    offsets = (normals * through).sum(axis=-1)
    return -normals * np.sign(offsets)[..., None], np.abs(offsets)


def _could_be_ground(ups: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Not a wall, nor a plane through the sensor, which holds all that its level beams hit."""
    return (np.abs(ups[..., 2]) > math.cos(math.radians(MOST_TILT))) & (heights > _SLAB)
