"""A limited bandwidth: each port is sure of its share, and what it leaves goes to any other."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numba import njit

# An account earns so many bytes a cycle, up to its most.
_RATE, _MOST, _CREDIT = range(3)
_ROUNDING = 1e-9


def limits_of(bandwidth: float | None, shares: Sequence[float], sizes: np.ndarray) -> np.ndarray:
    """An account for each port, whose beats have these `sizes`, and last a common one."""
    if bandwidth is None:
        return np.zeros((0, 3))
    spare = max(bandwidth - sum(shares), 0)
    own = [
        (share, size + share if share else 0, 0) for share, size in zip(shares, sizes, strict=True)
    ]
    return np.array([*own, (spare, bandwidth + sizes.max(), 0)], float)


@njit(cache=True, inline="always")
def earn(limits: np.ndarray) -> None:
    """Lets a cycle pass."""
    unused = 0.0
    for port in range(len(limits) - 1):
        credit = limits[port, _CREDIT] + limits[port, _RATE]
        limits[port, _CREDIT] = min(credit, limits[port, _MOST])
        unused += credit - limits[port, _CREDIT]
    limits[-1, _CREDIT] = min(limits[-1, _CREDIT] + limits[-1, _RATE] + unused, limits[-1, _MOST])


@njit(cache=True, inline="always")
def spend(limits: np.ndarray, port: int, size: int) -> bool:
    """Pays for a beat of `port`, if it can."""
    own = min(limits[port, _CREDIT], size)
    can = own + limits[-1, _CREDIT] + _ROUNDING >= size
    if can:
        limits[port, _CREDIT] -= own
        limits[-1, _CREDIT] -= size - own
    return can
