"""The widest axis of each run, with ties going to x and then y."""

from __future__ import annotations

from collections.abc import Mapping, Set

import numpy as np
from numba import njit

from streamgrid.dataflow.operators.median_cuts import AXIS, KEY, ChooseCuts
from streamgrid.dataflow.types import XYZ, Tokens
from streamgrid.kernels.evaluate import kernel


@njit(cache=True)
def _choose(
    points: tuple[np.ndarray, ...],
    valid: np.ndarray,
    run: int,
    kept: int,
    axes: np.ndarray,
    keys: np.ndarray,
) -> None:
    """Fills `axes` and `keys`, except for the first `kept` tokens of each run."""
    for start in range(0, len(valid), run):
        widest, greatest = 0, -1
        for axis in range(3):
            values, low, high = points[axis], 2**62, -(2**62)
            for i in range(start + kept, start + run):
                if valid[i]:
                    low, high = min(low, values[i]), max(high, values[i])
            if high >= low and high - low > greatest:
                widest, greatest = axis, high - low
        values = points[widest]
        for i in range(start + kept, start + run):
            axes[i], keys[i] = widest, values[i]


@kernel(ChooseCuts)
def choose_cuts(op: ChooseCuts, inputs: Mapping[str, Tokens], live: Set[str]) -> Tokens:
    def padded(values: np.ndarray) -> np.ndarray:
        if op.taken == op.run:
            return np.require(values, None, ["C", "W"])
        return np.pad(values.reshape(-1, op.taken), ((0, 0), (0, op.run - op.taken))).ravel()

    valid = padded(inputs["points"].valid)
    fields = {name: padded(values) for name, values in inputs["points"].fields.items()}
    axes = fields[AXIS].copy() if AXIS in fields else np.zeros(len(valid), np.int64)
    keys = np.full(len(valid), op.type.fields[KEY].low)
    _choose(tuple(fields[axis] for axis in XYZ), valid, op.run, int(op.keeps_first), axes, keys)
    return Tokens(valid, {**fields, AXIS: axes, KEY: keys})
