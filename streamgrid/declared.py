"""Stages given by shapes and rates alone: the paper's interface, with no computation.

A stage reads `i_shape[0]` points of each input every `i_freq` cycles, times `reuse`, and writes
`o_shape[0]` every `o_freq`. `stage` is the cycles from an output's last read to its write. A token
is `o_shape[1]` attributes of `bits` each, in the field `value`. Declared stages read the streams of
real operators, and the other way round.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Unpack

from streamgrid.dataflow.operators.declared import (
    DeclaredGlobal,
    DeclaredReduction,
    DeclaredSource,
    DeclaredStencil,
    ReadRates,
)
from streamgrid.dataflow.operators.rates import Shape
from streamgrid.dataflow.stream import Stream

__all__ = ["global_op", "reduction", "source", "stencil"]


class Declaration(ReadRates, total=False):
    """`window` defaults to (0, 0), `bits` to 16 and all the others to 1."""

    o_shape: Shape
    window: Sequence[int]
    bits: int


def source(
    name: str = "source", *, points: int, o_shape: Shape = 1, o_freq: int = 1, bits: int = 16
) -> Stream:
    """A port that gives `points` in each chunk. In simulation it streams seeded random tokens."""
    return DeclaredSource(name, points, o_shape, o_freq, bits).output


def stencil(*inputs: Stream, name: str = "stencil", **declaration: Unpack[Declaration]) -> Stream:
    """Output `n` reads inputs `n - window[0]` to `n + window[1]`, across chunks too."""
    return DeclaredStencil(name, inputs, **declaration).output


def reduction(
    *inputs: Stream, name: str = "reduction", **declaration: Unpack[Declaration]
) -> Stream:
    """Each output sums up the inputs that were read since the one before."""
    return DeclaredReduction(name, inputs, **declaration).output


def global_op(
    *inputs: Stream, name: str = "global_op", **declaration: Unpack[Declaration]
) -> Stream:
    """Starts when it has a whole chunk, `window[0]` chunks before it and `window[1]` after."""
    return DeclaredGlobal(name, inputs, **declaration).output
