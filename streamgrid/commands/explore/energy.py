"""Finds the setting of least energy.

Energy depends on the data, and may fall as a deadline or a window grows. So every setting is run,
unless its floor is above the best's energy, its plan is over a limit, or its quality must be short.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from streamgrid.commands.explore.cluster import Evaluator
from streamgrid.commands.explore.goal import Goal
from streamgrid.commands.explore.lines import Lines, Space
from streamgrid.settings import Settings

# It is not the number of workers, so that every cluster evaluates the same settings.
_LINES_AT_ONCE = 8
# A floor adds up the same terms as a run, in another order.
_ROUNDING = 1e-9


def search_for_energy(evaluate: Evaluator, space: Space, goal: Goal, monotone: bool) -> None:
    """Searches the space; the results are then in the evaluator's `asked`."""
    lines = Lines(evaluate, space, goal, monotone)
    # Of each line, the settings that are still in question. The longest deadline is taken first.
    waiting = [
        [{**other, **window, **deadline} for deadline in lines.deadlines]
        for other, least in lines.least_windows()
        for window in lines.windows[least:]
    ]
    floors = _floors(evaluate, [line[-1] for line in waiting])
    waiting = [waiting[i] for i in sorted(range(len(waiting)), key=floors.__getitem__)]
    best = None
    while waiting:
        taken = waiting[:_LINES_AT_ONCE]
        least = best["energy_with_host_pj"] if best else math.inf
        grid = [line.pop() for line in taken]
        rivals = _rivals(evaluate, goal, grid, least)
        points = evaluate.each("everything", [grid[i] for i in rivals])
        for i, point in zip(rivals, points, strict=True):
            # A shorter deadline visits only what this one did.
            if monotone and "error" not in point and not goal.good_enough(point):
                taken[i].clear()
        best = goal.best([*points, *([best] if best else [])])
        waiting = [line for line in waiting if line]
    lines.try_the_widest()


def _floors(evaluate: Evaluator, grid: Sequence[Settings]) -> list[float]:
    """A setting with no floor is left for its run to judge."""
    return [floor.get("energy_with_host_pj", 0) for floor in evaluate.each("floor", grid)]


def _rivals(evaluate: Evaluator, goal: Goal, grid: Sequence[Settings], least: float) -> list[int]:
    """The places in `grid` of the settings that could be within the limits and beat `least`."""
    floors = _floors(evaluate, grid)
    rivals = [i for i, floor in enumerate(floors) if floor <= least * (1 + _ROUNDING)]
    if goal.max_memory_bits is None and goal.max_cycles is None:
        return rivals
    costs = evaluate.each("cost", [grid[i] for i in rivals])
    return [i for i, cost in zip(rivals, costs, strict=True) if goal.affordable(cost)]
