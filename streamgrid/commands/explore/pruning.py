"""Finds the best setting of a space without evaluating most of it.

Two things are monotone. A longer deadline visits all that a shorter one does. And with no deadline,
a window sees all that a narrower one does, of the same chunks or of chunks that divide its own; so
that search is a ceiling on every deadline and engine. Cost comes from plans, with no simulation.
"""

from __future__ import annotations

import heapq
import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice, product

from streamgrid.commands.explore.cluster import Evaluator
from streamgrid.commands.explore.goal import Goal
from streamgrid.report.types import Point
from streamgrid.settings import Setting, Settings

Space = Mapping[str, Sequence[Setting]]
_SAME_CEILING = ("engine", "units", "leaf", "group", "banks", "elision")
# A deadline between the shortest and the longest may need a little less memory than either.
_LEAST_MEMORY_SHARE = 0.8
_MOST_FOR_THE_FRONT = 16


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


class Pruner:
    """Searches a space line by line, cheapest first. A line fixes everything but the deadline."""

    def __init__(self, evaluate: Evaluator, space: Space, goal: Goal, monotone: bool) -> None:
        self._evaluate, self._goal, self._monotone = evaluate, goal, monotone
        self._size = math.prod(len(values) for values in space.values())
        deadlines, windows = (_ladder(name, space.get(name, ())) for name in ("deadline", "window"))
        self._deadlines, self._windows = deadlines or [{}], windows or [{}]
        ladders = {"deadline": deadlines, "window": windows}
        self._others = grid_of({n: values for n, values in space.items() if not ladders.get(n)})
        self._has_ceiling = monotone and len(self._deadlines) > 2
        self._best: Point | None = None

    def run(self) -> None:
        """Searches the space; the results are then in the evaluator's `asked`."""
        for_the_front = _MOST_FOR_THE_FRONT
        for line, floor in self._cheapest_first(self._least_windows()):
            if not self._is_beaten(floor, _LEAST_MEMORY_SHARE):
                self._try(line, floor)
            elif for_the_front and self.evaluations < self._size // 3:
                # The best is known; what is left of a third of the space widens the front.
                for_the_front -= 1
                self._evaluate("everything", {**line, **self._deadlines[len(self._deadlines) // 2]})
            else:
                break
        if all("error" in point for point in self._evaluate.asked["everything"].values()):
            self._try_the_widest()

    @property
    def evaluations(self) -> int:
        return sum(len(self._evaluate.asked[what]) for what in ("quality", "everything"))

    def _least_windows(self) -> list[tuple[Settings, int]]:
        """Each of the other settings, with the first window whose ceiling is good enough."""
        if not self._has_ceiling:
            return [(other, 0) for other in self._others]

        def family(other: Settings) -> str:
            return repr({n: v for n, v in other.items() if n not in (*_SAME_CEILING, "chunk")})

        families = {family(other): other for other in self._others}
        with ThreadPoolExecutor(len(families)) as pool:
            stairs = dict(zip(families, pool.map(self._staircase, families.values()), strict=True))
        return [(other, stairs[family(other)][_chunk_of(other)]) for other in self._others]

    def _staircase(self, other: Settings) -> dict[int, int]:
        """For each chunk, from large to small, the first window whose ceiling is good enough."""
        shared = {n: v for n, v in other.items() if n not in (*_SAME_CEILING, "chunk")}
        least: dict[int, int] = {}
        for chunk in sorted(set(map(_chunk_of, self._others)), reverse=True):
            sliding = shared.get("split") not in ("grid", "balanced")
            multiples = (w for c, w in least.items() if sliding and chunk and c % chunk == 0)
            window = max(multiples, default=0)
            while window < len(self._windows):
                sized = {"chunk": chunk} if chunk else {}
                ceiling = self._evaluate(
                    "quality", {**shared, **sized, **self._windows[window], "deadline": None}
                )
                # A setting that only one engine refuses says nothing about the others.
                if "error" in ceiling or self._goal.good_enough(ceiling):
                    break
                window += 1
            least[chunk] = window
        return least

    def _cheapest_first(
        self, starts: list[tuple[Settings, int]]
    ) -> Iterator[tuple[Settings, Point]]:
        """Lines with their least costs, cheapest first. A wider window follows a narrower."""
        heap: list[tuple[tuple[float, ...], int, Settings, int, Point]] = []
        order = count()

        def push(entries: list[tuple[Settings, int]]) -> None:
            entries = [(other, w) for other, w in entries if w < len(self._windows)]
            lines = [{**other, **self._windows[w]} for other, w in entries]
            # Asked for together, they are planned side by side.
            self._costs([{**line, **self._deadlines[end]} for line in lines for end in (0, -1)])
            for (other, window), line in zip(entries, lines, strict=True):
                cost = self._floor(line)
                if cost is None:
                    push([(other, window + 1)])
                elif self._goal.affordable(cost, _LEAST_MEMORY_SHARE):
                    heapq.heappush(heap, (self._goal.cost(cost), next(order), other, window, cost))

        push(starts)
        while heap:
            _, _, other, window, cost = heapq.heappop(heap)
            yield {**other, **self._windows[window]}, cost
            push([(other, window + 1)])

    def _floor(self, line: Settings) -> Point | None:
        """The least memory and cycles at a line's two ends, or None if no deadline is possible.

        The longest deadline can need far less memory, since a whole window needs no ranking.
        """
        ends: list[Point] = []
        for deadlines in (self._deadlines, self._deadlines[::-1]):
            costs = (self._costs([{**line, **deadline}])[0] for deadline in deadlines)
            ends += islice((cost for cost in costs if "error" not in cost), 1)
        if not ends:
            return None
        return {
            "memory_bits": min(end["memory_bits"] for end in ends),
            "cycles": min(end["cycles"] for end in ends),
        }

    def _costs(self, grid: list[Settings]) -> list[Point]:
        """Each setting's cost. Splits that only sort have the same hardware, and share a plan."""
        sorting = ("azimuth", "axis", "morton")
        plain = [{**s, "split": "serial"} if s.get("split") in sorting else s for s in grid]
        return self._evaluate.each("cost", plain)

    def _try(self, line: Settings, floor: Point) -> None:
        grid = [{**line, **deadline} for deadline in self._deadlines]
        rivals = []
        for settings in grid:
            (cost,) = self._costs([settings])
            if self._goal.affordable(cost) and not self._is_beaten(cost):
                rivals.append((settings, cost))
            elif "error" not in cost:
                from_here_on: Point = {**floor, "cycles": cost["cycles"]}
                if self._is_beaten(from_here_on, _LEAST_MEMORY_SHARE):
                    break

        def passes(rival: tuple[Settings, Point]) -> bool:
            return self._goal.good_enough(self._evaluate("everything", rival[0]))

        if self._monotone and rivals:
            # Once there is a best, most lines fail, and the longest deadline shows it at once.
            hopeless = self._best is not None and not passes(rivals[-1])
            rivals = [] if hopeless else rivals[bisect_left(rivals, True, key=passes) :]
        for rival in sorted(rivals, key=lambda rival: self._goal.cost(rival[1])):
            if passes(rival):
                break
        self._best = self._goal.best(self._evaluate.asked["everything"].values())

    def _is_beaten(self, cost: Point, share: float = 1) -> bool:
        best = self._best
        return best is not None and share * self._goal.cost(cost)[0] > self._goal.cost(best)[0]

    def _try_the_widest(self) -> None:
        """Every line was ruled out unseen, so find how near the goal the space comes."""
        largest = max(map(_chunk_of, self._others))
        engine = self._others[0].get("engine")
        widest = [
            {**other, **self._windows[-1], **self._deadlines[-1]}
            for other in self._others
            if (_chunk_of(other), other.get("engine")) == (largest, engine)
        ]
        self._evaluate.each("everything", widest)
