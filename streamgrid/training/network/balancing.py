"""Shares multipliers among a network's layers, which all work at once."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from streamgrid.checks import whole
from streamgrid.dataflow.operators.dense import MAX_MULTIPLIERS, MAX_REUSE
from streamgrid.dataflow.operators.tiling import MAX_ROWS
from streamgrid.training.network.description import FRAME, LinearLayer
from streamgrid.training.network.searches import Searches

FOLDINGS = ("balanced", "proportional")
# Tokens that share each read of a weight. Reads of a large memory cost enough to repay the most.
_REUSE = 4
_MANY_WEIGHTS = 2**17
# Each row has a requantiser, which shorter rows would not repay.
_LEAST_COLUMNS = 8
# A cycle of the period weighs as much as this many of latency.
_BATCH = 16


class Folding(NamedTuple):
    """A layer's arguments to `streamgrid.dense`."""

    multipliers: int | None = None
    rows: int | None = None
    reuse: int = 1


class _Array(NamedTuple):
    multipliers: int
    rows: int
    cycles: int


def multiply_accumulates(searches: Searches) -> dict[str, int]:
    """Counts each layer's products in a frame."""
    description = searches.description
    return {
        layer.name: searches.tokens(layer.rows) * description.input_width(layer) * layer.width
        for layer in description.all(LinearLayer)
    }


def pace(searches: Searches, multipliers: int | None, how: str) -> int | None:
    """The cycles a frame that the index work should keep to, if the layers set any."""
    if multipliers is None or how != "balanced":
        return None
    return sum(multiply_accumulates(searches).values()) // multipliers


def foldings(searches: Searches, multipliers: int | None, how: str) -> dict[str, Folding]:
    """With None, each layer's multipliers are left to a target."""
    layers, work = searches.description.all(LinearLayer), multiply_accumulates(searches)
    chosen = dict.fromkeys(work, Folding())
    if multipliers is not None and how == "balanced":
        chosen = _balanced(searches, whole("multipliers", multipliers))
    elif multipliers is not None:
        count, total = whole("multipliers", multipliers), sum(work.values())
        chosen = {
            name: Folding(min(math.ceil(count * own / total), MAX_MULTIPLIERS))
            for name, own in work.items()
        }
    if how != "balanced":
        return chosen
    return {each.name: chosen[each.name]._replace(reuse=_reuse(searches, each)) for each in layers}


def _reuse(searches: Searches, layer: LinearLayer) -> int:
    is_large = searches.description.input_width(layer) * layer.width >= _MANY_WEIGHTS
    return math.gcd(MAX_REUSE if is_large else _REUSE, searches.tokens(layer.rows))


def _balanced(searches: Searches, multipliers: int) -> dict[str, Folding]:
    """Each layer gets the fewest that keep to a period, and the layers after the pooling the rest.

    Those work one after another, so all their time is latency. The period is the one that takes a
    batch of frames through soonest.
    """
    options = {
        layer.name: _options(searches, layer) for layer in searches.description.all(LinearLayer)
    }

    def within(cycles: int) -> dict[str, _Array]:
        return {name: next(o for o in own if o.cycles <= cycles) for name, own in options.items()}

    fastest = max(min(cycles for *_, cycles in own) for own in options.values())
    times = sorted({cycles for own in options.values() for *_, cycles in own if cycles >= fastest})
    place = bisect_left(
        times, True, key=lambda t: sum(o.multipliers for o in within(t).values()) <= multipliers
    )
    head = [layer.name for layer in searches.description.all(LinearLayer) if layer.rows == FRAME]

    def batch_cycles(chosen: Mapping[str, _Array]) -> int:
        period = max(array.cycles for array in chosen.values())
        return _BATCH * period + sum(chosen[name].cycles for name in head)

    least = times[min(place, len(times) - 1)]
    near = (t for t in times if least <= t <= least * (1 + len(head) / _BATCH))
    chosen = min(
        (_with_spare(within(t), options, head, multipliers) for t in near), key=batch_cycles
    )
    return {name: Folding(array.multipliers, array.rows) for name, array in chosen.items()}


def _with_spare(
    chosen: dict[str, _Array],
    options: Mapping[str, Sequence[_Array]],
    head: Sequence[str],
    multipliers: int,
) -> dict[str, _Array]:
    """Gives what is left of `multipliers` to the slowest layer of the `head`, a step at a time."""
    while head:
        name = max(head, key=lambda each: chosen[each].cycles)
        others = sum(array.multipliers for each, array in chosen.items() if each != name)
        faster = next((o for o in options[name] if o.cycles < chosen[name].cycles), None)
        if faster is None or others + faster.multipliers > multipliers:
            break
        chosen[name] = faster
    return chosen


def _options(searches: Searches, layer: LinearLayer) -> list[_Array]:
    """The arrays that it can have, the least hardware first."""
    inputs, tokens = searches.description.input_width(layer), searches.tokens(layer.rows)
    heights, widths = (
        {-(-size // n) for n in range(1, size + 1)} for size in (layer.width, inputs)
    )
    return sorted(
        _Array(rows * columns, rows, tokens * -(-layer.width // rows) * -(-inputs // columns))
        for rows in heights
        for columns in widths
        if rows <= MAX_ROWS and rows * columns <= MAX_MULTIPLIERS
        if rows == 1 or columns >= min(inputs, _LEAST_COLUMNS)
    )
