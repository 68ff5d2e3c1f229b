"""The traffic of a declared stage: each token's number, and a checksum of its chunk's reads."""

from __future__ import annotations

from collections.abc import Mapping, Set

import numpy as np

from streamgrid.dataflow.operators.declared import (
    CHECKSUM_BITS,
    DeclaredGlobal,
    DeclaredStage,
    DeclaredStencil,
)
from streamgrid.dataflow.types import Field, Tokens
from streamgrid.kernels.evaluate import kernel


@kernel(DeclaredStencil)
def stencil_traffic(op: DeclaredStencil, inputs: Mapping[str, Tokens], live: Set[str]) -> Tokens:
    return _written(op, _terms(op, inputs), op.trailing)


@kernel(DeclaredGlobal)
def global_traffic(op: DeclaredGlobal, inputs: Mapping[str, Tokens], live: Set[str]) -> Tokens:
    """Read `n` takes word `n` of chunk `n % span` of the window."""
    terms, window = _terms(op, inputs), op.window
    chunks, reads = np.arange(len(terms))[:, None], np.arange(op.rates.reads.count)
    member = reads % window.span
    inside = op.type.window_members(window, len(terms) * op.type.chunk)[:, member]
    taken = terms[(chunks + member - window.before) % len(terms), reads]
    return _written(op, np.where(inside, taken, 0), 0)


def _terms(op: DeclaredStage, inputs: Mapping[str, Tokens]) -> np.ndarray:
    """What each read adds to the checksum, as chunks x reads."""
    reads = op.rates.reads
    total = 0
    for i, (name, tokens) in enumerate(inputs.items()):
        folded = _folded(tokens, op.inputs[name].producer.type.fields, op.checksum_bits)
        total += folded.reshape(-1, reads.chunk) ^ (np.arange(reads.chunk) + i)
    return np.reshape(total, (-1, reads.count, reads.points)).sum(axis=2)


def _folded(tokens: Tokens, fields: Mapping[str, Field], bits: int) -> np.ndarray:
    """The exclusive or of a valid token's numbers, cut into pieces of `bits`, and of 1."""
    folded = np.ones(len(tokens), np.int64)
    for name, values in tokens.fields.items():
        width = fields[name].width
        number = np.bitwise_xor.reduce(values.reshape(len(tokens), -1), axis=1) & (2**width - 1)
        for start in range(0, width, bits):
            folded ^= number >> start
    return np.where(tokens.valid, folded, 0) & (2**bits - 1)


def _written(op: DeclaredStage, terms: np.ndarray, trailing: int) -> Tokens:
    rates, given = op.rates, op.type
    frames = 1 if given.open_frames else len(terms) // given.chunks
    sums = terms.cumsum(axis=1).reshape(frames, -1) & (2**op.checksum_bits - 1)
    writes = np.arange(len(terms) // frames * rates.writes.count)
    newest = (writes * rates.writes.every + rates.gathering) // rates.reads.every - trailing
    checksums = np.where(newest >= 0, sums[:, np.maximum(newest, 0)], 0).repeat(given.lanes)

    numbers = np.tile(np.arange(given.chunk), len(terms))[:, None]
    fields = {}
    for name, field in given.fields.items():
        piece = (numbers + np.arange(field.count or 1)) & (2**CHECKSUM_BITS - 1)
        values = (piece | piece << CHECKSUM_BITS) & field.high
        if name == "value":
            values[:, 0] ^= checksums
        fields[name] = values if field.count else values[:, 0]
    return Tokens(np.ones(len(numbers), bool), fields)
