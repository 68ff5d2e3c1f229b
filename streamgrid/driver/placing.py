"""Which row of a source's cloud goes into each slot."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from streamgrid.cloud.approximation import split_of
from streamgrid.cloud.grids import Grid
from streamgrid.cloud.splits import Serial, slots_of
from streamgrid.dataflow.graph import Graph
from streamgrid.errors import GraphError, InputError


@dataclass(frozen=True, eq=False)
class Offered:
    """A source's points, which of them are `usable`, and the host's own `rows` if it gave any."""

    points: np.ndarray
    usable: np.ndarray
    rows: np.ndarray | None


def place(graph: Graph, offered: Mapping[str, Offered]) -> dict[str, np.ndarray]:
    """For each source, the row in each slot, or -1. Sources that are joined are placed together."""
    together = {name: {name} for name in offered}
    keeps_gaps = {name for name in offered if graph.stages[name].is_image}
    for stage in graph.stages.values():
        for pair in stage.operator.in_step:
            names = {pair.first, pair.second}
            if any(offered[name].rows is not None for name in names):
                _check_serial(graph, stage.name, {n for n in names if offered[n].rows is None})
                keeps_gaps |= names
            elif not _same_cuts(graph, pair.first, pair.second, or_cells=not pair.by_row):
                _check_serial(graph, stage.name, names)
                keeps_gaps |= names
            elif pair.by_row or offered[pair.first].points is offered[pair.second].points:
                group = together[pair.first] | together[pair.second]
                if len({graph.stages[name].operator.type.chunk for name in group}) == 1:
                    together |= dict.fromkeys(group, group)

    placed: dict[str, np.ndarray] = {}
    for name, given in offered.items():
        if given.rows is not None:
            placed[name] = _checked(name, given.rows, len(given.points))
        elif name not in placed:
            members = [each for other, each in offered.items() if other in together[name]]
            rows = _by_split(graph, name, members, bool(keeps_gaps & together[name]))
            placed |= dict.fromkeys(together[name], rows)
    for name, rows in placed.items():
        slots = graph.stages[name].operator.type
        if not slots.open_frames and len(rows) > slots.tokens:
            raise InputError(
                f"a frame needs {len(rows):,} slots, but source {name!r} takes {slots.chunks} "
                f"chunks of {slots.chunk}. Use chunks={math.ceil(len(rows) / slots.chunk)}."
            )
    return {name: _only_usable(rows, offered[name].usable) for name, rows in placed.items()}


def _same_cuts(graph: Graph, first: str, second: str, or_cells: bool) -> bool:
    """Whether both have one split and one chunk; with `or_cells`, one grid will do."""
    a, b = graph.approximations[first], graph.approximations[second]
    same_cells = or_cells and isinstance(split_of(a), Grid)
    return (a.split, a.grid) == (b.split, b.grid) and (a.chunk == b.chunk or same_cells)


def _check_serial(graph: Graph, stage: str, names: set[str]) -> None:
    for name in sorted(names):
        if not isinstance(split_of(graph.approximations[name]), Serial):
            raise GraphError(
                f"stage {stage!r}: it joins source {name!r}, which is sorted by "
                f"split={graph.approximations[name].split}, with one that is placed otherwise. "
                "Give both the same split and chunk, or split='serial', or a Placed cloud."
            )


def _by_split(graph: Graph, name: str, members: list[Offered], keeps_gaps: bool) -> np.ndarray:
    """The rows that any member can use, in the order of source `name`'s split."""
    approximation, slots = graph.approximations[name], graph.stages[name].operator.type
    split = split_of(approximation)
    if isinstance(split, Grid) and (slots.open_frames or split.chunks != slots.chunks):
        raise InputError(
            f"split={approximation.split} shapes the hardware, so it cannot replace auto in "
            f"a finished graph. Give it to source({name!r}, ...)."
        )
    length = max(len(member.points) for member in members)
    if keeps_gaps and isinstance(split, Serial):
        return np.arange(length)
    points, usable = members[0].points, members[0].usable
    if len(members) > 1:
        points, usable = np.zeros((length, 3), points.dtype), np.zeros(length, bool)
        # A row is sorted by the first source that has a point there.
        for member in reversed(members):
            own = np.flatnonzero(member.usable)
            points[own], usable[own] = member.points[own], True
    if usable.all():
        return slots_of(split, points, slots.chunk)
    rows = np.flatnonzero(usable)
    order = slots_of(split, points[rows], slots.chunk)
    return np.where(order >= 0, rows[order], -1)


def _checked(source: str, given: np.ndarray, points: int) -> np.ndarray:
    rows = np.asarray(given)
    if rows.ndim != 1 or (
        rows.size and (rows.dtype.kind not in "iu" or rows.min() < -1 or rows.max() >= points)
    ):
        raise InputError(
            f"the placement for source {source!r} must be a list with a row number below "
            f"{points} for each slot, or -1 for an empty one."
        )
    return rows.astype(np.int64)


def _only_usable(rows: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """`rows`, with an empty slot for each that is unusable or lies beyond the cloud."""
    if usable.all() and rows.max(initial=-1) < len(usable):
        return rows
    return np.where(np.append(usable, False)[np.minimum(rows, len(usable))], rows, -1)
