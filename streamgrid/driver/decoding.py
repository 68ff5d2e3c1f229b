"""A frame's results on their way out: in the user's units, and in the input's row order."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from streamgrid.dataflow.graph import Graph, Stage, array_names, has_pixels, is_compact
from streamgrid.dataflow.operator import Operator
from streamgrid.dataflow.operators.output import PIXEL
from streamgrid.dataflow.types import SLOT, Field, Tokens
from streamgrid.driver.beats import comes_once_a_frame, port_of
from streamgrid.driver.encoding import Encoded
from streamgrid.driver.handing import FrameArrays
from streamgrid.driver.rows import place_indices, place_numbers, rows_of_tokens, tokens_of_rows
from streamgrid.errors import InputError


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
        if has_pixels(stage):
            expected = 1 + int(outputs[stage.name][PIXEL][-1:].sum())
        elif is_compact(stage):
            expected = 1 + int(outputs[stage.name].valid.sum())
        if len(outputs[stage.name]) != expected:
            raise InputError(
                f"{port.name} has {len(outputs[stage.name])} tokens; this frame gives {expected}."
            )
    return arrays_of(encoded, outputs)


def source_behind(graph: Graph, maker: Operator) -> str | None:
    """The source's name if `maker` is one, so that its tokens are the input's points."""
    # A folded stage is a copy of its operator, but keeps the original in its order.
    return next((s.name for s in graph.point_sources if s.operator.type.order.of is maker), None)


def numbered_by(graph: Graph, maker: Operator) -> str | None:
    """The stage whose rows an index into `maker`'s tokens names: their source, or first output."""
    placed = (stage for stage in graph.outputs if has_pixels(stage) or not is_compact(stage))
    outputs = (stage.name for stage in placed if stage.operator.type.order.of is maker)
    return source_behind(graph, maker) or next(outputs, None)


def arrays_of(encoded: Encoded, outputs: Mapping[str, Tokens]) -> FrameArrays:
    """One frame's results, named by `array_names`.

    An output with a token for each point has a row for each input row, which is empty (False, 0,
    NaN, or -1 and inf in a neighbour list) where the point was skipped or filtered; `name_valid`
    tells which, after a filter. Every other output has a row for each valid token. So has a compact
    one, in the order sent; with pixels, `name_rows` then has each point's input row.
    """
    arrays = FrameArrays({name: each.points for name, each in encoded.placements.items()})
    graph = encoded.graph
    # For each source and output, the row of each slot; and for each output, the token of each row.
    rows = {name: each.rows for name, each in encoded.placements.items()}
    behind = {}
    placed: dict[tuple[object, ...], np.ndarray] = {}
    outputs = dict(outputs)
    for stage in graph.outputs:
        tokens, given = outputs[stage.name], stage.operator.type
        if is_compact(stage):
            behind[stage] = tokens[PIXEL][:-1] if has_pixels(stage) else np.arange(len(tokens) - 1)
            token_at = np.full(encoded.periods * given.tokens, -1)
            token_at[behind[stage]] = np.arange(len(tokens) - 1)
            outputs[stage.name], rows[stage.name] = tokens.take(token_at), token_at
            arrays.points[stage.name] = len(tokens) - 1
            if has_pixels(stage) and (source := source_behind(graph, given.order.of)):
                own, name = rows[source][behind[stage]], stage.operator.name
                arrays[f"{name}_rows"] = own
                arrays[f"{name}_valid"] = np.bincount(own, minlength=arrays.points[source]) > 0
            continue
        slots = tokens[SLOT] if given.shuffled else None
        if source := source_behind(graph, given.order.of):
            # Outputs of one stream, such as a search's indices and distances, are placed once.
            order = (source, given.chunk, id(tokens.valid), id(slots))
            if order not in placed:
                count = arrays.points[source]
                placed[order] = tokens_of_rows(
                    tokens.valid, slots, given.chunk, rows[source], count
                )
            behind[stage] = placed[order]
        else:
            places = streamed = np.flatnonzero(tokens.valid)
            if slots is not None:
                places = streamed // given.chunk * given.chunk + slots[streamed]
            behind[stage], arrays.points[stage.name] = streamed[np.argsort(places)], len(places)
            rows[stage.name] = np.full(len(tokens), -1)
            rows[stage.name][np.sort(places)] = np.arange(len(places))
    for stage, taken in behind.items():
        if stage.operator.type.filtered and stage.name not in rows:
            arrays[f"{stage.operator.name}_valid"] = taken >= 0
        tokens = outputs[stage.name]
        if (id(taken), len(tokens)) not in placed:
            placed[id(taken), len(tokens)] = rows_of_tokens(taken, len(tokens))
        both_ways = taken, placed[id(taken), len(tokens)]
        for name, fields in array_names(stage).items():
            columns = [_column(encoded, stage, tokens, f, *both_ways, rows) for f in fields]
            arrays[name] = columns[0] if len(columns) == 1 else np.stack(columns, 1)
    return arrays


def _is_whole(field: Field) -> bool:
    """Whether int64 holds all that it can mean, which an empty slot's infinity rules out."""
    unit, spare_bits = field.unit, 63 + field.signed - field.width
    return unit.power == 0 and unit.empty is None and 0 <= -unit.fraction <= spare_bits


def _column(
    encoded: Encoded,
    output: Stage,
    tokens: Tokens,
    name: str,
    behind: np.ndarray,
    targets: np.ndarray,
    rows: Mapping[str, np.ndarray],
) -> np.ndarray:
    """A field in the user's units, from the token `behind` each row and each token's row."""
    field, raw, step = output.fields[name], tokens[name], encoded.quantiser.step
    unit, shape = field.unit, (len(behind), *raw.shape[1:])
    filler: float = 0
    if unit.index is not None:
        values, filler = np.empty(shape, np.int64), -1
        window = (output.operator.type.chunk, unit.index.chunk, unit.index.before)
        names = rows[stage] if (stage := numbered_by(encoded.graph, unit.index.of)) else None
        place_indices(raw, targets, unit.empty, window, names, values)
    elif _is_whole(field):
        values = raw.take(behind, axis=0)
        values = values.astype(bool) if unit.flag else values << -unit.fraction
    else:
        values, filler = np.empty(shape, np.float64), np.nan if unit.empty is None else np.inf
        scale = 2.0**-unit.fraction * step**unit.power
        zero = 0.0 if unit.axis is None else encoded.quantiser.zero(unit.axis)
        place_numbers(raw, targets, unit.empty, scale, zero, values)
    values[np.flatnonzero(behind < 0)] = filler
    return values
