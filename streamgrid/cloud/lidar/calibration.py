"""Where each beam of one unit starts, and where it points."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streamgrid.errors import InputError

# The tables on the chip hold a beam's origin up to this far from the sensor's, in metres.
MAX_ORIGIN = 0.25


@dataclass(frozen=True, eq=False)
class Calibration:
    """A row for each beam. Angles are in turns, lengths in metres and delays in seconds.

    A beam's heading is clockwise from x, by its column's angle plus its own `azimuth`. Its range
    counts from `origin`: ahead along that heading, to the left of it, and up. It fires `delay`
    after its column begins. `wobble` is how far a column's true angle may be from its place.
    """

    elevation: np.ndarray
    azimuth: np.ndarray
    origin: np.ndarray
    delay: np.ndarray
    wobble: float = 0.0

    def __post_init__(self) -> None:
        if (
            not self.elevation.shape
            == self.azimuth.shape
            == self.delay.shape
            == (len(self.origin),)
        ):
            raise InputError("the calibration needs the same number of beams in each of its lists.")
        if not (np.abs(self.elevation) <= 0.25).all() or not np.isfinite(self.azimuth).all():
            raise InputError("a beam's elevation must be from -90 to 90, and its azimuth a number.")
        if not (np.abs(self.origin) < MAX_ORIGIN).all():
            raise InputError(
                f"a beam starts {np.abs(self.origin).max():g} m from the sensor's origin, and the "
                f"limit is {MAX_ORIGIN:g} m. Apply a mounting to the points instead."
            )

    def __len__(self) -> int:
        return len(self.elevation)

    def take(self, beams: np.ndarray) -> Calibration:
        parts = (self.elevation, self.azimuth, self.origin, self.delay)
        elevation, azimuth, origin, delay = (part[beams] for part in parts)
        return Calibration(elevation, azimuth, origin, delay, self.wobble)

    def is_within(self, loaded: Calibration) -> bool:
        """Whether tables that were filled from `loaded` hold for this unit."""
        pairs = (self.elevation, loaded.elevation), (self.azimuth, loaded.azimuth)
        same = all(np.array_equal(*pair) for pair in (*pairs, (self.origin, loaded.origin)))
        return same and self.wobble <= loaded.wobble

    def rays(self, beams: np.ndarray, angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The origins and directions of `beams` in columns at `angles`, with x, y, z last."""
        heading, up = -2 * np.pi * (angles + self.azimuth[beams]), 2 * np.pi * self.elevation[beams]
        cos, sin = np.cos(heading), np.sin(heading)
        ahead, left, height = np.moveaxis(self.origin[beams], -1, 0)
        origins = ahead * cos - left * sin, ahead * sin + left * cos, height
        directions = np.cos(up) * cos, np.cos(up) * sin, np.sin(up)
        first, second = (np.stack(np.broadcast_arrays(*v), -1) for v in (origins, directions))
        return first, second
