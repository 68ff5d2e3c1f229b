"""A space as lines, each of which fixes everything but the deadline, and those that are hopeless.

With no deadline, a window sees all that a narrower one does, of the same chunks or of chunks that
divide its own. So that search is a ceiling on the quality of every deadline and engine.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import product

from streamgrid.commands.explore.cluster import Evaluator
from streamgrid.commands.explore.goal import Goal
from streamgrid.settings import Setting, Settings

Space = Mapping[str, Sequence[Setting]]
_SAME_CEILING = ("engine", "units", "leaf", "group", "banks", "elision")


def grid_of(space: Space) -> list[Settings]:
    return [dict(zip(space, values, strict=True)) for values in product(*space.values())]


def _ladder(name: str, values: Sequence[Setting]) -> list[Settings] | None:
    """`values` from least to most, if each one's search holds the one before's."""
    is_odd = name != "window" or all(isinstance(v, int) and v % 2 for v in values)
    if not values or not is_odd or not all(v is None or isinstance(v, int) for v in values):
        return None
    rising = sorted(set(values), key=lambda v: v if isinstance(v, int) else math.inf)
    return [{name: value} for value in rising]


def _chunk_of(settings: Settings) -> int:
    """The chunk's size, or 0 where the space has none."""
    chunk = settings.get("chunk")
    return chunk if isinstance(chunk, int) else 0


class Lines:
    """A line is one of `others` with one of `windows`. Those and `deadlines` rise."""

    def __init__(self, evaluate: Evaluator, space: Space, goal: Goal, monotone: bool) -> None:
        self._evaluate, self._goal = evaluate, goal
        self.size = math.prod(len(values) for values in space.values())
        deadlines, windows = (_ladder(name, space.get(name, ())) for name in ("deadline", "window"))
        self.deadlines, self.windows = deadlines or [{}], windows or [{}]
        ladders = {"deadline": deadlines, "window": windows}
        self.others = grid_of({n: values for n, values in space.items() if not ladders.get(n)})
        self._has_ceiling = monotone and len(self.deadlines) > 2

    def least_windows(self) -> list[tuple[Settings, int]]:
        """Each of the other settings, with the first window whose ceiling is good enough."""
        if not self._has_ceiling:
            return [(other, 0) for other in self.others]

        def family(other: Settings) -> str:
            return repr({n: v for n, v in other.items() if n not in (*_SAME_CEILING, "chunk")})

        families = {family(other): other for other in self.others}
        with ThreadPoolExecutor(len(families)) as pool:
            stairs = dict(zip(families, pool.map(self._staircase, families.values()), strict=True))
        return [(other, stairs[family(other)][_chunk_of(other)]) for other in self.others]

    def _staircase(self, other: Settings) -> dict[int, int]:
        """For each chunk, from large to small, the first window whose ceiling is good enough."""
        shared = {n: v for n, v in other.items() if n not in (*_SAME_CEILING, "chunk")}
        least: dict[int, int] = {}
        for chunk in sorted(set(map(_chunk_of, self.others)), reverse=True):
            sliding = shared.get("split") not in ("grid", "balanced")
            multiples = (w for c, w in least.items() if sliding and chunk and c % chunk == 0)
            window = max(multiples, default=0)
            while window < len(self.windows):
                sized = {"chunk": chunk} if chunk else {}
                ceiling = self._evaluate(
                    "quality", {**shared, **sized, **self.windows[window], "deadline": None}
                )
                # A setting that only one engine refuses says nothing about the others.
                if "error" in ceiling or self._goal.good_enough(ceiling):
                    break
                window += 1
            least[chunk] = window
        return least

    def try_the_widest(self) -> None:
        """If every line was ruled out unseen, finds how near the goal the space comes."""
        if any("error" not in point for point in self._evaluate.asked["everything"].values()):
            return
        largest = max(map(_chunk_of, self.others))
        engine = self.others[0].get("engine")
        widest = [
            {**other, **self.windows[-1], **self.deadlines[-1]}
            for other in self.others
            if (_chunk_of(other), other.get("engine")) == (largest, engine)
        ]
        self._evaluate.each("everything", widest)
