"""A fully associative cache that evicts the line least recently used."""

from __future__ import annotations

import numpy as np
from numba import njit


def lines_of(first_bits: np.ndarray, bits: np.ndarray | int, line_bits: int) -> np.ndarray:
    """The lines that reads of `bits` from each of `first_bits` touch, in turn."""
    first = first_bits // line_bits
    counts = (first_bits + bits - 1) // line_bits - first + 1
    return np.repeat(first - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())


@njit(cache=True)
def misses(lines: np.ndarray, capacity: int) -> np.ndarray:
    """Those of `lines` that miss when read in turn through an empty cache of `capacity` lines."""
    if len(lines) == 0:
        return lines
    missing = np.empty_like(lines)
    last_use = np.full(lines.max() + 1, -1)
    # The cache holds the lines last used at `oldest` or later.
    oldest = missed = 0
    for now in range(len(lines)):
        hit = last_use[lines[now]] >= oldest
        last_use[lines[now]] = now
        if not hit:
            missing[missed] = lines[now]
            missed += 1
            if missed > capacity:
                while last_use[lines[oldest]] != oldest:
                    oldest += 1
                oldest += 1
    return missing[:missed]
