"""Shares multipliers among a network's layers, which all work at once."""

from __future__ import annotations

import math
from bisect import bisect_left
from typing import NamedTuple

from streamgrid.checks import whole
from streamgrid.dataflow.operators.dense import MAX_MULTIPLIERS
from streamgrid.dataflow.operators.tiling import MAX_ROWS
from streamgrid.training.network.description import Dense
from streamgrid.training.network.searches import Searches

FOLDINGS = ("balanced", "proportional")
# Tokens that share each read of a weight.
_REUSE = 4
# Each row has a requantiser, which shorter rows would not repay.
_LEAST_COLUMNS = 8


class Folding(NamedTuple):
    """A layer's arguments to `streamgrid.dense`."""

    multipliers: int | None = None
    rows: int | None = None
    reuse: int = 1


def multiply_accumulates(searches: Searches) -> dict[str, int]:
    """Counts each layer's products in a frame."""
    description = searches.description
    return {
        layer.name: searches.tokens(layer.rows) * description.input_width(layer) * layer.width
        for layer in description.all(Dense)
    }


def pace(searches: Searches, multipliers: int | None, how: str) -> int | None:
    """The cycles a frame that the index work should keep to, if the layers set any."""
    if multipliers is None or how != "balanced":
        return None
    return sum(multiply_accumulates(searches).values()) // multipliers


def foldings(searches: Searches, multipliers: int | None, how: str) -> dict[str, Folding]:
    """With None, each layer's multipliers are left to a target."""
    layers, work = searches.description.all(Dense), multiply_accumulates(searches)
    chosen = dict.fromkeys(work, Folding())
    if multipliers is not None and how == "balanced":
        chosen = _balanced(searches, whole("multipliers", multipliers))
    elif multipliers is not None:
        count, total = whole("multipliers", multipliers), sum(work.values())
        chosen = {
            name: Folding(min(math.ceil(count * own / total), MAX_MULTIPLIERS))
            for name, own in work.items()
        }
    reuse = _REUSE if how == "balanced" else 1
    return {
        each.name: chosen[each.name]._replace(reuse=math.gcd(reuse, searches.tokens(each.rows)))
        for each in layers
    }


def _balanced(searches: Searches, multipliers: int) -> dict[str, Folding]:
    """The least time for the slowest layer, and for each layer the fewest that keep up with it."""
    options = {layer.name: _options(searches, layer) for layer in searches.description.all(Dense)}

    def within(cycles: int) -> dict[str, tuple[int, int, int]]:
        return {name: next(o for o in own if o[2] <= cycles) for name, own in options.items()}

    fastest = max(min(cycles for *_, cycles in own) for own in options.values())
    times = sorted({cycles for own in options.values() for *_, cycles in own if cycles >= fastest})
    place = bisect_left(
        times, True, key=lambda t: sum(o[0] for o in within(t).values()) <= multipliers
    )
    chosen = within(times[min(place, len(times) - 1)])
    return {name: Folding(count, rows) for name, (count, rows, _) in chosen.items()}


def _options(searches: Searches, layer: Dense) -> list[tuple[int, int, int]]:
    """Each array's multipliers, rows and cycles a frame, the least hardware first."""
    inputs, tokens = searches.description.input_width(layer), searches.tokens(layer.rows)
    heights, widths = (
        {-(-size // n) for n in range(1, size + 1)} for size in (layer.width, inputs)
    )
    return sorted(
        (rows * columns, rows, tokens * -(-layer.width // rows) * -(-inputs // columns))
        for rows in heights
        for columns in widths
        if rows <= MAX_ROWS and rows * columns <= MAX_MULTIPLIERS
        if rows == 1 or columns >= min(inputs, _LEAST_COLUMNS)
    )
