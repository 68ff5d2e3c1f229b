"""Runs a graph's kernels once for a whole batch of frames of fixed chunks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from streamgrid.dataflow.graph import Graph, Stage
from streamgrid.dataflow.types import SLOT, Tokens
from streamgrid.driver.encoding import Encoded, Frame, encode
from streamgrid.kernels.evaluate import evaluate


def evaluate_batch(graph: Graph, frames: Sequence[Frame]) -> dict[str, np.ndarray]:
    return outputs_by_slot(graph, _joined_tokens([encode(graph, frame) for frame in frames]))


def outputs_by_slot(graph: Graph, sources: Mapping[str, Tokens]) -> dict[str, np.ndarray]:
    """Each output's one field, with a row for each slot and -1 where there is nothing.

    Slots count on from frame to frame, and an index is a slot of the stream that it points into.
    """
    outputs = evaluate(graph, sources)
    return {stage.name: _by_slot(stage, outputs[stage.name]) for stage in graph.outputs}


def looked_up(table: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """`table[slots]`, and -1 for a slot of -1."""
    return np.append(table, -1)[slots]


def _joined_tokens(frames: Sequence[Encoded]) -> dict[str, Tokens]:
    def joined(parts: list[Tokens]) -> Tokens:
        fields = {name: np.concatenate([p[name] for p in parts]) for name in parts[0].fields}
        return Tokens(np.concatenate([part.valid for part in parts]), fields)

    return {name: joined([frame.tokens[name] for frame in frames]) for name in frames[0].tokens}


def _by_slot(stage: Stage, tokens: Tokens) -> np.ndarray:
    (name,) = stage.fields.keys() - {SLOT}
    given, unit = stage.operator.type, stage.fields[name].unit
    streamed = np.flatnonzero(tokens.valid)
    raw, chunks = tokens[name][streamed], streamed // given.chunk
    values = raw
    if unit.index:
        oldest = (chunks - unit.index.before) * unit.index.chunk
        values = raw + oldest.reshape((-1,) + (1,) * (raw.ndim - 1))
    if unit.empty is not None:
        values = np.where(raw == unit.empty, -1, values)
    result = np.full(tokens[name].shape, -1)
    result[chunks * given.chunk + tokens[SLOT][streamed] if given.shuffled else streamed] = values
    return result
