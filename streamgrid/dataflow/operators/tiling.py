"""How a dense layer is folded onto its multipliers, and how its numbers lie in memory for that."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from streamgrid.dataflow.operators.layer import Layer
from streamgrid.dataflow.table import Table

# Terms that one level of a row's adder tree sums between registers.
TREE_RADIX = 4
# This keeps a word of biases, multipliers and shifts within what tools take.
MAX_ROWS = 512


@dataclass(frozen=True)
class Tiling:
    """`rows` outputs at once, each from `columns` inputs a cycle.

    An output takes `steps` cycles, and a token takes `passes` of those.
    """

    rows: int
    columns: int
    passes: int
    steps: int

    @classmethod
    def of(cls, layer: Layer, multipliers: int, rows: int | None = None) -> Tiling:
        """With no `rows` given it fills one before it adds another, as each has a requantiser."""
        steps = math.ceil(layer.inputs / (multipliers // (rows or 1)))
        rows = rows or min(max(multipliers // layer.inputs, 1), MAX_ROWS)
        passes = math.ceil(layer.outputs / rows)
        rows, columns = math.ceil(layer.outputs / passes), math.ceil(layer.inputs / steps)
        return cls(rows, columns, passes, steps)

    @property
    def cycles(self) -> int:
        return self.passes * self.steps

    @property
    def multipliers(self) -> int:
        return self.rows * self.columns

    @property
    def levels(self) -> int:
        """The number of levels in a row's adder tree."""
        return next(level for level in range(self.columns) if TREE_RADIX**level >= self.columns)


def tables_of(layer: Layer, tiling: Tiling) -> tuple[Table, Table]:
    """A word of weights for each cycle of a token, and a word of channels for each pass.

    Both hold row 0's numbers lowest. Rows and columns beyond the layer's own are zero.
    """
    spare_outputs = (0, tiling.passes * tiling.rows - layer.outputs)
    spare_inputs = (0, tiling.steps * tiling.columns - layer.inputs)
    matrix = np.pad(layer.weights, (spare_outputs, spare_inputs))
    tiles = matrix.reshape(tiling.passes, tiling.rows, tiling.steps, tiling.columns).swapaxes(1, 2)
    columns = [
        (np.pad(layer.channels[name], spare_outputs), format.width)
        for name, format in layer.formats().items()
    ]
    return (
        Table.packed("weights", tiling.cycles, [(tiles.ravel(), layer.weight.width)]),
        Table.packed("channels", tiling.passes, columns),
    )
