"""All that decides a training run's result. A resumed run must have the same."""

from __future__ import annotations

import math
from dataclasses import dataclass

from streamgrid.checks import positive, whole
from streamgrid.dataflow.operators.rounding import WEIGHT_BITS
from streamgrid.errors import InputError

BATCH_SIZES = {"classify": 32, "segment": 8}
LEARNING_RATE = 0.008
WARM_UP = 0.1
# The share of the epochs, at the end, that train in 8 bits.
QUANTIZED = 0.15


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """`data` is a digest of the shapes, and `init` one of the weights that it starts from."""

    exact: bool
    epochs: int
    batch_size: int
    learning_rate: float
    seed: int
    validation: float
    processes: int
    data: str
    init: str | None
    weight_bits: int = WEIGHT_BITS

    def __post_init__(self) -> None:
        whole("epochs", self.epochs, 0 if self.init else 1)
        whole("seed", self.seed, 0, 2**32 - 1)
        whole("weight_bits", self.weight_bits, 2, WEIGHT_BITS)
        positive("learning_rate", self.learning_rate)
        if whole("batch_size", self.batch_size, 2) < 2 * self.processes:
            raise InputError(
                f"a batch of {self.batch_size} shapes cannot give each of {self.processes} "
                "processes the two that batch norm needs. Use a larger batch, or fewer processes."
            )

    @property
    def float_epochs(self) -> int:
        """An exact run is all in floats. Others need at least one such epoch, for batch norm."""
        if self.exact:
            return self.epochs
        return min(max(self.epochs - math.ceil(QUANTIZED * self.epochs), 1), self.epochs)

    def rate(self, done: float) -> float:
        """The learning rate when the share `done` of the run is over: a ramp, then a cosine."""
        if done < WARM_UP:
            return self.learning_rate * done / WARM_UP
        return self.learning_rate * (1 + math.cos(math.pi * (done - WARM_UP) / (1 - WARM_UP))) / 2


def default_epochs(task: str, shapes: int, fine_tuning: bool) -> int:
    """Segmentation sets may be tiny, and then need more passes."""
    epochs = 30 if task == "classify" else min(max(8000 // shapes, 30), 60)
    return epochs // 3 if fine_tuning else epochs
