"""Coordinates as whole steps from an origin. Only the host knows the step and the origin."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from streamgrid.errors import InputError
from streamgrid.threads import in_pieces

# float64 holds whole numbers exactly up to here.
_EXACT_STEPS = 2.0**52
# A length times this floors to its whole number of steps, where 0.3 / 0.1 would give one fewer.
NUDGE = 1 + 2**-48


@dataclass(frozen=True)
class Quantiser:
    """Coordinate `p` on axis `a` is `floor(p / step) - origin[a]`."""

    step: float
    origin: tuple[int, ...] = (0, 0, 0)

    @classmethod
    def fit(cls, bounds: np.ndarray, step: float, bits: int, align: int = 1) -> Quantiser:
        """Puts `bounds` (low and high corner) in `bits`, from a multiple of `align` steps."""
        if np.abs(bounds).max() >= _EXACT_STEPS * step:
            raise InputError(
                f"resolution={step:g} is finer than float64 can hold at coordinate "
                f"{np.abs(bounds).max():g}. Use --set resolution=auto."
            )
        low, high = np.floor(bounds / step).astype(np.int64)
        origin = low // align * align
        axis = int(np.argmax(high - origin))
        needed = int(high[axis] - origin[axis]).bit_length()
        if needed > bits:
            raise InputError(
                f"the cloud spans {bounds[1, axis] - bounds[0, axis]:.6g} in {'xyz'[axis]}, but "
                f"{bits} bits at resolution {step:g} cover {step * 2**bits:.6g}. Use --set "
                f"resolution={finest_resolution(bounds, bits):g} or --set bits={needed}, or skip "
                "far points with --set max_range=R."
            )
        return cls(step, tuple(origin.tolist()))

    def check_covers(self, bounds: np.ndarray, bits: int) -> None:
        """Refuses `bounds` that `bits` do not reach from an origin that is fixed."""
        steps = np.floor(bounds / self.step) - self.origin
        if (outside := (steps < 0) | (steps >= 2**bits)).any():
            corner, axis = np.argwhere(outside)[0]
            low = self.origin[axis] * self.step
            raise InputError(
                f"the cloud reaches {bounds[corner, axis]:.6g} in {'xyz'[axis]}, but {bits} bits "
                f"from the fixed origin cover {low:.6g} to {low + self.step * 2**bits:.6g}. Move "
                "the origin, or use more bits or a coarser resolution."
            )

    def zero(self, axis: int) -> float:
        """Where step 0 lies: the middle of its cell, since quantisation floors."""
        return (self.origin[axis] + 0.5) * self.step


def bounding_box(points: np.ndarray) -> np.ndarray:
    """The low and the high corner, as float64; both are zero for no points."""
    if len(points) == 0:
        return np.zeros((2, 3))

    def bound(start: int, stop: int) -> list[np.ndarray]:
        # Column by column is several times faster than reducing an N x 3 array along N.
        columns = np.ascontiguousarray(points[start:stop].T)
        return [columns.min(1), columns.max(1)]

    corners = np.array(in_pieces(bound, len(points), 3), np.float64)
    return (
        corners[0] if len(corners) == 1 else np.array([corners[:, 0].min(0), corners[:, 1].max(0)])
    )


def finest_resolution(bounds: np.ndarray, bits: int) -> float:
    """The finest step of 1, 2 or 4 times a power of ten at which `bounds` fits in `bits`."""
    extent = float((bounds[1] / 2 - bounds[0] / 2).max()) * 2 or 1.0
    least = max(extent / (2**bits - 2), 2 * float(np.abs(bounds).max()) / _EXACT_STEPS, 1e-100)
    if not least < 1e100:
        raise InputError(
            f"coordinates reach {np.abs(bounds).max():g}, which no real cloud does. "
            "Check the file's format, or skip far points with --set max_range=R."
        )
    exponent = math.floor(math.log10(least))
    return next(s for d in (1, 2, 4, 10, 20) if (s := float(f"{d}e{exponent}")) >= least)
