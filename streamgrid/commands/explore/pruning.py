"""Finds the setting of least memory or cycles without evaluating most of a space.

Cost comes from plans, with no simulation. A longer deadline visits all that a shorter one does.
"""

from __future__ import annotations

import heapq
from bisect import bisect_left
from collections.abc import Iterator
from itertools import count, islice

from streamgrid.commands.explore.cluster import Evaluator
from streamgrid.commands.explore.goal import Goal
from streamgrid.commands.explore.lines import Lines, Space
from streamgrid.report.types import Point
from streamgrid.settings import Settings

# A deadline between the shortest and the longest may need a little less memory than either.
_LEAST_MEMORY_SHARE = 0.8
_MOST_FOR_THE_FRONT = 16


class Pruner:
    """Searches a space line by line, cheapest first."""

    def __init__(self, evaluate: Evaluator, space: Space, goal: Goal, monotone: bool) -> None:
        self._evaluate, self._goal, self._monotone = evaluate, goal, monotone
        self._lines = Lines(evaluate, space, goal, monotone)
        self._deadlines, self._windows = self._lines.deadlines, self._lines.windows
        self._best: Point | None = None

    def run(self) -> None:
        """Searches the space; the results are then in the evaluator's `asked`."""
        for_the_front = _MOST_FOR_THE_FRONT
        for line, floor in self._cheapest_first(self._lines.least_windows()):
            if not self._is_beaten(floor, _LEAST_MEMORY_SHARE):
                self._try(line, floor)
            elif for_the_front and self.evaluations < self._lines.size // 3:
                # The best is known; what is left of a third of the space widens the front.
                for_the_front -= 1
                self._evaluate("everything", {**line, **self._deadlines[len(self._deadlines) // 2]})
            else:
                break
        self._lines.try_the_widest()

    @property
    def evaluations(self) -> int:
        return sum(len(self._evaluate.asked[what]) for what in ("quality", "everything"))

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
        # A run that stalls costs more than its plan, so the first to pass may not be the cheapest.
        tried: list[Point] = []
        for settings, cost in sorted(rivals, key=lambda rival: self._goal.cost(rival[1])):
            if (best := self._goal.best(tried)) and self._goal.cost(best) <= self._goal.cost(cost):
                break
            tried.append(self._evaluate("everything", settings))
        self._best = self._goal.best(self._evaluate.asked["everything"].values())

    def _is_beaten(self, cost: Point, share: float = 1) -> bool:
        best = self._best
        return best is not None and share * self._goal.cost(cost)[0] > self._goal.cost(best)[0]
