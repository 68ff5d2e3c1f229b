"""A frame's results on their way out: in the user's units, and in the input's row order."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from streamgrid.dataflow.graph import Graph, array_names
from streamgrid.dataflow.operator import Operator
from streamgrid.dataflow.types import SLOT, Field, Tokens
from streamgrid.driver.beats import comes_once_a_frame, port_of
from streamgrid.driver.encoding import Encoded, Placement
from streamgrid.errors import InputError


class FrameArrays(dict[str, np.ndarray]):
    """One frame's results by name. `points` is the number of input rows of each source."""

    def __init__(self, points: Mapping[str, int]) -> None:
        super().__init__()
        self.points = points


def decode(encoded: Encoded, packets: Mapping[str, bytes]) -> dict[str, np.ndarray]:
    """One frame's results by name, in the user's units and the input's row order.

    `encoded` is what `encode` gave for the frame, and `packets` are the `tdata` bytes of each
    output port, by its prefix, up to `tlast`.
    """
    outputs = {}
    for stage in encoded.graph.outputs:
        port = port_of(stage)
        outputs[stage.name] = port.unpack(bytes(packets.get(port.name, b"")))
        periods = 1 if comes_once_a_frame(stage) else encoded.periods
        expected = periods * stage.operator.type.tokens
        if len(outputs[stage.name]) != expected:
            raise InputError(
                f"{port.name} has {len(outputs[stage.name])} tokens; this frame gives {expected}."
            )
    return arrays_of(encoded, outputs)


def source_behind(graph: Graph, maker: Operator) -> str | None:
    """The source's name if `maker` is one, so that its tokens are the input's points."""
    # A folded stage is a copy of its operator, but keeps the original in its order.
    return next((s.name for s in graph.point_sources if s.operator.type.order.of is maker), None)


def arrays_of(encoded: Encoded, outputs: Mapping[str, Tokens]) -> FrameArrays:
    """One frame's results, named by `array_names`.

    An output with a token for each point has a row for each input row, which is empty (False, 0,
    NaN, or -1 and inf in a neighbour list) where the point was skipped or filtered; `name_valid`
    tells which, after a filter. Every other output has a row for each valid token.
    """
    arrays = FrameArrays({name: each.points for name, each in encoded.placements.items()})
    for stage in encoded.graph.outputs:
        tokens, given = outputs[stage.name], stage.operator.type
        streamed = np.flatnonzero(tokens.valid)
        chunk_of = streamed // given.chunk
        places = chunk_of * given.chunk + tokens[SLOT][streamed] if given.shuffled else streamed
        placement = _placement(encoded, given.order.of)
        # The token behind each row of the result, or -1.
        if placement is None:
            behind = streamed[np.argsort(places)]
        else:
            rows = placement.rows[places]
            behind = np.full(placement.points, -1)
            behind[rows[rows >= 0]] = streamed[rows >= 0]
            if given.filtered:
                arrays[f"{stage.operator.name}_valid"] = behind >= 0
        for name, fields in array_names(stage).items():
            columns = [
                _column(encoded, tokens[f], stage.fields[f], behind, given.chunk) for f in fields
            ]
            arrays[name] = columns[0] if len(columns) == 1 else np.stack(columns, 1)
    return arrays


def _placement(encoded: Encoded, maker: Operator) -> Placement | None:
    source = source_behind(encoded.graph, maker)
    return None if source is None else encoded.placements[source]


def _is_whole(field: Field) -> bool:
    """Whether int64 holds all that it can mean, which an empty slot's infinity rules out."""
    unit, spare_bits = field.unit, 63 + field.signed - field.width
    return unit.power == 0 and unit.empty is None and 0 <= -unit.fraction <= spare_bits


def _column(
    encoded: Encoded, raw: np.ndarray, field: Field, behind: np.ndarray, chunk: int
) -> np.ndarray:
    """A field in the user's units. It works in place on one copy, as new memory is slow."""
    unit, values = field.unit, raw.take(behind, axis=0)
    missing = behind < 0 if unit.empty is None else values == unit.empty
    missing[behind < 0] = True
    filler: float = 0
    if unit.index is not None:
        window_start = (behind // chunk - unit.index.before) * unit.index.chunk
        np.add(values.T, window_start, out=values.T)
        if (placement := _placement(encoded, unit.index.of)) is not None:
            placement.rows.take(values, mode="clip", out=values)
        filler = -1
    elif _is_whole(field):
        values = values.astype(bool) if unit.flag else values << -unit.fraction
    else:
        values = values * (2.0**-unit.fraction * encoded.quantiser.step**unit.power)
        if unit.axis is not None:
            values += encoded.quantiser.zero(unit.axis)
        filler = np.nan if unit.empty is None else np.inf
    values[missing] = filler
    return values
