"""A network of comparators that picks the least few of many keys, in order."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache


@dataclass(frozen=True)
class Comparators:
    """Each of `pairs` leaves its lesser key on its first wire. Later levels read only `kept`."""

    pairs: tuple[tuple[int, int], ...]
    kept: frozenset[int]


@cache
def selection_network(inputs: int, outputs: int) -> tuple[Comparators, ...]:
    """Batcher's odd-even merge sort, less all that the first `outputs` wires do not depend on."""
    levels, run = [], 1
    while run < inputs:
        gap = run
        while gap:
            starts = range(gap % run, inputs - gap, 2 * gap)
            wires = (start + i for start in starts for i in range(min(gap, inputs - gap - start)))
            levels.append([(w, w + gap) for w in wires if w // (2 * run) == (w + gap) // (2 * run)])
            gap //= 2
        run *= 2
    needed, pruned = set(range(min(inputs, outputs))), []
    for pairs in reversed(levels):
        if used := tuple(pair for pair in pairs if needed & set(pair)):
            pruned.append(Comparators(used, frozenset(needed)))
            needed |= {wire for pair in used for wire in pair}
    return tuple(reversed(pruned))
