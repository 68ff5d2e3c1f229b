"""Timings as rows of integers that compiled code steps through, as a sequencer does."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numba import njit

from streamgrid.dataflow.timing import Timing, span_of

# A row's first entry is the cycle of its next word. Its levels follow, innermost first.
NEXT = 0
_INDEX, _COUNT, _GAP = 1, 2, 3
_LEVEL = 3


def counters_of(timings: Sequence[Timing]) -> np.ndarray:
    levels = 1 + max((len(timing.word_loops) for timing in timings), default=0)
    rows = np.zeros((len(timings), 1 + _LEVEL * levels), np.int64)
    for row, timing in zip(rows, timings, strict=True):
        row[NEXT] = timing.at(0)
        word, loops = timing.shift // timing.lanes, timing.word_loops
        for level, (count, stride) in enumerate([*reversed(loops), (0, timing.period)]):
            word, index = divmod(word, count) if count else (0, 0)
            gap = stride - span_of(loops[len(loops) - level :])
            row[1 + _LEVEL * level : 1 + _LEVEL * (level + 1)] = index, count, gap
    return rows


@njit(cache=True, inline="always")
def step(counters: np.ndarray, row: int) -> None:
    """Moves `row` on to its next word. The outermost level has count 0, so it never wraps."""
    level = 0
    while True:
        counters[row, level + _INDEX] += 1
        if counters[row, level + _INDEX] != counters[row, level + _COUNT]:
            counters[row, NEXT] += counters[row, level + _GAP]
            return
        counters[row, level + _INDEX] = 0
        level += _LEVEL
