"""`diff`: two results side by side."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import zip_longest
from os import PathLike
from typing import TYPE_CHECKING

from streamgrid.commands.diff.arrays import ArrayChange, array_change
from streamgrid.commands.diff.sides import Rows, Side, side_of

if TYPE_CHECKING:
    from streamgrid.commands.result import Result

# Energies are sums of floats, whose last bits depend on the order of adding.
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Change:
    """A value in each result, or None where a result has none."""

    before: object
    after: object

    @property
    def equal(self) -> bool:
        old, new = self.before, self.after
        if isinstance(old, float) and isinstance(new, float):
            return math.isclose(old, new, rel_tol=_ROUNDING) or all(map(math.isnan, (old, new)))
        return old == new

    @property
    def ratio(self) -> float | None:
        """`after` over `before`, if both are numbers and that is finite."""
        old, new = self.before, self.after
        if not (isinstance(old, int | float) and isinstance(new, int | float) and old):
            return None
        return new / old if math.isfinite(new / old) else None


Changes = dict[str, Change]


@dataclass(frozen=True)
class Difference:
    """`figures` and `arrays` have all that either result has; the others, only what differs.

    `designs`, `stages` and `buffers` are by name, and then by figure.
    """

    setup: Changes
    figures: Changes
    designs: dict[str, Changes]
    stages: dict[str, Changes]
    buffers: dict[str, Changes]
    arrays: dict[str, ArrayChange]


def diff(before: str | PathLike[str] | Result, after: str | PathLike[str] | Result) -> Difference:
    """What changes from one result to another. Each is a folder of any command's, or a `Result`.

    It runs nothing and writes nothing. Raises `InputError` for a folder that holds no result, or
    one that is damaged or of a later format.
    """
    old, new = side_of(before), side_of(after)
    sources = {}
    if old.sources is not None and new.sources is not None:
        sources = _paired(old.sources, new.sources)
    return Difference(
        setup=_differing(_paired(old.setup, new.setup) | sources) | _inputs(old, new),
        figures=_figures(old, new),
        designs=_rows(old.designs, new.designs),
        stages=_rows(old.stages, new.stages),
        buffers=_rows(old.buffers, new.buffers),
        arrays={
            name: array_change(old.arrays.get(name), new.arrays.get(name))
            for name in {**old.arrays, **new.arrays}
        },
    )


def _paired(old: Mapping[str, object], new: Mapping[str, object]) -> Changes:
    """In the order of `old`; what only `new` has follows the name that it follows there."""
    following: dict[str | None, list[str]] = {}
    shared = None
    for name in new:
        if name in old:
            shared = name
        else:
            following.setdefault(shared, []).append(name)
    names = following.get(None, []) + [n for own in old for n in (own, *following.get(own, ()))]
    return {name: Change(old.get(name), new.get(name)) for name in names}


def _differing(changes: Changes) -> Changes:
    return {name: change for name, change in changes.items() if not change.equal}


def _inputs(old: Side, new: Side) -> Changes:
    """Inputs are told apart by their content, so one that was only renamed is the same."""
    changes = {}
    for number, pair in enumerate(zip_longest(old.inputs, new.inputs)):
        if None in pair or pair[0][1] != pair[1][1]:
            texts = (each and f"{each[0]} ({each[1][:8]})" for each in pair)
            changes[f"inputs.{number}"] = Change(*texts)
    return changes


def _figures(old: Side, new: Side) -> Changes:
    figures = _paired(old.figures, new.figures)
    if all("cycles.predicted" in side.figures for side in (old, new)):
        # Both are runs, so a host step that one does not list costs it nothing.
        steps = (name for name in figures if name.startswith("host_steps."))
        figures |= {n: Change(old.figures.get(n, 0.0), new.figures.get(n, 0.0)) for n in steps}
    return figures


def _rows(old: Rows, new: Rows) -> dict[str, Changes]:
    """The rows that differ. Of one that both have, a figure that only a run gives is no change."""
    rows = {}
    for name in _paired(old, new) if old and new else ():
        changes = _paired(old.get(name, {}), new.get(name, {}))
        if name in old and name in new:
            changes = {n: c for n, c in changes.items() if n in old[name] and n in new[name]}
        if differing := _differing(changes):
            rows[name] = differing
    return rows
