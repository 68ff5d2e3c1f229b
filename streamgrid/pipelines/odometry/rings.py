"""Which beam measured each point of a scan, and the order in which it swept them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streamgrid import InputError, PointCloud

_ELEVATION_BIN = np.radians(0.02)
# Where beams may start, in metres above the scan's zero.
_HEIGHTS = np.linspace(-0.25, 0.25, 101)
_PROBES = 4096


@dataclass(frozen=True)
class Rings:
    """`rows` of a scan, ring by ring and around each, and the number of each one's `ring`."""

    rows: np.ndarray
    ring: np.ndarray
    sorted_on_host: bool

    @property
    def length(self) -> float:
        """The number of points in the ring of a typical point."""
        return float(np.median(np.bincount(self.ring)[self.ring])) if len(self.ring) else 0.0


def rings_of(scan: PointCloud, usable: np.ndarray) -> Rings:
    """Finds the rings from the attribute `ring`, the file's order, or else the elevations."""
    rows = np.flatnonzero(usable)
    if len(rows) < 2:
        return Rings(rows, np.zeros(len(rows), np.int64), False)
    x, y, z = np.asarray(scan.points)[rows].astype(np.float64).T
    azimuth, elevation = np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))
    turns = _turns(azimuth, elevation)
    if "ring" in scan:
        given = np.asarray(scan["ring"])[rows]
        if given.ndim != 1 or not np.isfinite(given).all():
            raise InputError("attribute 'ring' must be one finite number for each point.")
        ring = np.unique(given, return_inverse=True)[1]
    else:
        ring = _beams(np.hypot(x, y), z) if turns is None else turns
    if turns is not None and np.count_nonzero(np.diff(ring)) <= ring.max():
        return Rings(rows, ring, False)
    order = np.lexsort((azimuth, ring))
    return Rings(rows[order], ring[order], True)


def _turns(azimuth: np.ndarray, elevation: np.ndarray) -> np.ndarray | None:
    """The whole turns before each point, or None unless the points go round the sensor."""
    steps = (np.diff(azimuth) + np.pi) % (2 * np.pi) - np.pi
    usual = np.median(steps)
    if np.mean(steps * usual > 0) < 0.9 or np.median(np.abs(np.diff(elevation))) > abs(usual):
        return None
    # A beam only moves forwards, so a long step back is most of a turn without returns.
    forwards = steps * np.sign(usual)
    forwards[forwards < -np.pi / 8] += 2 * np.pi
    swept = np.maximum.accumulate(np.cumsum(np.append(0, forwards)))
    # Rings begin ahead, behind or at the first point: wherever the elevation then jumps most.
    first = azimuth[0] * np.sign(usual)
    starts = np.array([first, first + np.pi, abs(usual) / 2]) % (2 * np.pi)
    jumps = np.abs(np.diff(elevation))
    choices = (((swept + start) // (2 * np.pi)).astype(np.int64) for start in starts)
    return max(choices, key=lambda turns: jumps[np.diff(turns) > 0].sum())


def _beams(out: np.ndarray, up: np.ndarray) -> np.ndarray:
    """Each point's nearest peak of elevations, seen from the height that makes them sharpest."""
    from scipy.ndimage import gaussian_filter1d
    from scipy.signal import find_peaks

    def bins_from(height: float, rows: np.ndarray | slice) -> np.ndarray:
        return ((np.arctan2(up[rows] - height, out[rows]) + 2) / _ELEVATION_BIN).astype(np.int64)

    probes = np.random.default_rng(0).integers(len(up), size=_PROBES)
    height = max(_HEIGHTS, key=lambda each: (np.bincount(bins_from(each, probes)) ** 2).sum())
    bins = bins_from(height, slice(None))
    density = gaussian_filter1d(np.bincount(bins, minlength=bins.max() + 8).astype(float), 1.5)
    peaks, found = find_peaks(density, prominence=0)
    peaks = peaks[found["prominences"] > density[peaks] / 3]
    return np.searchsorted((peaks[1:] + peaks[:-1]) / 2, bins)
