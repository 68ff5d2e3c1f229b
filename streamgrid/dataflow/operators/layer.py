"""The integers of a dense layer, checked, with the formats that hardware holds them in."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from streamgrid.checks import whole
from streamgrid.dataflow.operators.rounding import (
    BIAS_BITS,
    MAX_SHIFT,
    MULTIPLIER_BITS,
    WEIGHT_BITS,
)
from streamgrid.dataflow.types import Field, fixed
from streamgrid.errors import GraphError

MAX_CHANNELS = 4096
CHANNEL_FORMATS = {
    "bias": fixed(BIAS_BITS, signed=True),
    "multiplier": fixed(MULTIPLIER_BITS),
    "shift": Field(0, MAX_SHIFT),
    "leak": fixed(MULTIPLIER_BITS),
}


@dataclass(frozen=True, eq=False)
class Layer:
    """`weights` is outputs x inputs, in the format `weight`. `channels` has each output's numbers.

    A layer that gives its raw accumulators has a bias alone. One that is `loaded` gets its numbers
    through a port, so nothing about its hardware may depend on them.
    """

    weights: np.ndarray
    weight: Field
    channels: dict[str, np.ndarray]
    bits: int
    relu: bool
    loaded: bool

    @classmethod
    def checked(
        cls,
        weights: ArrayLike,
        weight_bits: int,
        channels: dict[str, ArrayLike],
        bits: int,
        relu: bool,
        loaded: bool,
    ) -> Layer:
        weight = fixed(whole("weight_bits", weight_bits, 2, WEIGHT_BITS), signed=True)
        matrix = _integers("weights", weights, weight)
        if matrix.ndim != 2 or not all(0 < size <= MAX_CHANNELS for size in matrix.shape):
            raise GraphError(
                f"weights have shape {matrix.shape}. Give outputs x inputs, each from 1 to "
                f"{MAX_CHANNELS:,}."
            )
        columns = {}
        for name, given in channels.items():
            values = _integers(name, given, CHANNEL_FORMATS[name])
            if values.shape not in ((), matrix.shape[:1]):
                raise GraphError(
                    f"{name} has shape {values.shape}. Give one number, or one for each of the "
                    f"{len(matrix)} outputs."
                )
            columns[name] = np.broadcast_to(values, len(matrix))
        return cls(
            matrix.astype(np.int8), weight, columns, whole("bits", bits, 2, 24), relu, loaded
        )

    @property
    def outputs(self) -> int:
        return self.weights.shape[0]

    @property
    def inputs(self) -> int:
        return self.weights.shape[1]

    @property
    def requantises(self) -> bool:
        return "multiplier" in self.channels

    @property
    def multiplier_bits(self) -> int:
        factors = [f.width for name, f in self.formats().items() if name in ("multiplier", "leak")]
        return max(factors, default=0)

    def formats(self) -> dict[str, Field]:
        """The formats of `channels`: as narrow as their values allow, unless they are loaded."""
        if self.loaded:
            return {name: CHANNEL_FORMATS[name] for name in self.channels}
        return {
            n: Field(min(int(v.min()), 0), max(int(v.max()), 0)) for n, v in self.channels.items()
        }

    def products(self, operand: Field) -> Field:
        """What a weight times an input like `operand` may be."""
        weight = self.weight
        corners = [w * x for w in (weight.low, weight.high) for x in (operand.low, operand.high)]
        return Field(min(corners), max(corners))

    def sums(self, operand: Field) -> Field:
        """What an accumulator may hold at any time, given inputs like `operand`."""
        product, bias = self.products(operand), self.formats()["bias"]
        return Field(self.inputs * product.low + bias.low, self.inputs * product.high + bias.high)


def _integers(name: str, given: ArrayLike, format: Field) -> np.ndarray:
    try:
        values = np.asarray(given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise GraphError(f"{name} must be an array of integers: {error}") from error
    if values.dtype.kind not in "iu":
        raise GraphError(f"{name} must be integers, not {values.dtype}. Quantise them first.")
    outside = (values < format.low) | (values > format.high)
    if outside.any():
        raise GraphError(
            f"{name} must lie in {format.low:,} to {format.high:,}, but one is "
            f"{values[outside].flat[0]:,}. Use a coarser scale."
        )
    return values.astype(np.int64)
