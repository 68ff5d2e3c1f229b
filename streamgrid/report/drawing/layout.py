"""Places in rows, joined by routes: their order in each row, and then their positions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

Place = Hashable
Rows = list[list[Place]]
Hop = tuple[Place, Place]

_GAP = 16
_SWEEPS = 8
# Beyond this many places the linear program takes seconds, and rows are only centred.
_MOST_STRAIGHTENED = 4000
# What a pixel of the picture's width costs, against a pixel sideways on a route.
_WIDTH_COST = 6


def across(
    rows: Rows, routes: Sequence[Sequence[Place]], widths: Mapping[Place, float]
) -> dict[Place, float]:
    """Each place's centre, from the left edge. A route has one place in each row that it spans."""
    hops = [hop for route in routes for hop in pairwise(route)]
    rows = _untangled(rows, hops, widths)
    if len(widths) <= _MOST_STRAIGHTENED:
        ends = {place for route in routes for place in (route[0], route[-1])}
        x = _straightened(rows, hops, widths, ends)
    else:
        x = {place: at for row in rows for place, at in _centred(row, widths).items()}
    left = min(at - widths[place] / 2 for place, at in x.items())
    return {place: at - left for place, at in x.items()}


def _centred(row: Sequence[Place], widths: Mapping[Place, float]) -> dict[Place, float]:
    room = np.array([widths[place] + _GAP for place in row])
    return dict(zip(row, (room.cumsum() - room / 2 - room.sum() / 2).tolist(), strict=True))


def _untangled(rows: Rows, hops: Sequence[Hop], widths: Mapping[Place, float]) -> Rows:
    """Sweeps down and up, sorting each row by its neighbours; keeps the fewest crossings."""
    above: dict[Place, list[Place]] = defaultdict(list)
    below: dict[Place, list[Place]] = defaultdict(list)
    for upper, lower in hops:
        above[lower].append(upper)
        below[upper].append(lower)
    x = {place: at for row in rows for place, at in _centred(row, widths).items()}

    def crossings(row: Sequence[Place]) -> int:
        ends = np.array([at for place in row for at in sorted(x[p] for p in below[place])])
        return int(np.triu(ends[:, None] > ends).sum())

    tried = []
    for sweep in range(_SWEEPS):
        neighbours, in_turn = (below, rows[::-1]) if sweep % 2 else (above, rows)
        for row in in_turn:
            near = {place: [x[p] for p in neighbours[place] or [place]] for place in row}
            x |= _centred(sorted(row, key=lambda p: (sum(near[p]) / len(near[p]), x[p])), widths)
        rows = [sorted(row, key=x.__getitem__) for row in rows]
        tried.append((sum(map(crossings, rows)), sweep, rows))
    return min(tried)[2]


def _straightened(
    rows: Rows, hops: Sequence[Hop], widths: Mapping[Place, float], ends: set[Place]
) -> dict[Place, float]:
    """The least sideways travel and width. A route bends by choice next to its `ends`."""
    column = {place: number for number, place in enumerate(widths)}
    unit = sparse.identity(len(column) + len(hops) + 1, format="csr")
    travel, right_edge = unit[len(column) : -1], unit[[-1] * len(rows)]

    def x(places: Sequence[Place]) -> sparse.csr_matrix:
        return unit[[column[place] for place in places]]

    def shift(pairs: Sequence[Hop]) -> sparse.csr_matrix:
        return x([a for a, _ in pairs]) - x([b for _, b in pairs])

    beside = [pair for row in rows for pair in pairwise(row)]
    at_most = [
        (shift(hops) - travel, [0.0] * len(hops)),
        (-shift(hops) - travel, [0.0] * len(hops)),
        (shift(beside), [-_GAP - (widths[a] + widths[b]) / 2 for a, b in beside]),
        (-x([row[0] for row in rows]), [-widths[row[0]] / 2 for row in rows]),
        (x([row[-1] for row in rows]) - right_edge, [-widths[row[-1]] / 2 for row in rows]),
    ]
    costs = [0] * len(column) + [1 if a in ends or b in ends else 3 for a, b in hops]
    left_sides, limits = zip(*at_most, strict=True)
    solved = linprog([*costs, _WIDTH_COST], sparse.vstack(left_sides), np.concatenate(limits))
    return dict(zip(column, solved.x.tolist(), strict=False))
