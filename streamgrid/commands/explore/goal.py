"""What makes one evaluated setting good enough, and better than another."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass

from streamgrid.checks import positive
from streamgrid.errors import InputError
from streamgrid.report.types import Point

OBJECTIVES = ("product", "memory", "cycles", "energy")


def quality_of(point: Point) -> float:
    """The pipeline's first score."""
    return next(iter(point.get("quality", {}).values()), -math.inf)


@dataclass(frozen=True)
class Goal:
    """The limits of a study, and the cost to `minimise`. `max_cycles` is for all frames."""

    min_quality: float | None = None
    max_memory_bits: float | None = None
    max_cycles: float | None = None
    minimise: str = "product"

    def __post_init__(self) -> None:
        if self.minimise not in OBJECTIVES:
            raise InputError(f"--minimise {self.minimise} is unknown. Use {', '.join(OBJECTIVES)}.")
        for name in ("min_quality", "max_memory_bits", "max_cycles"):
            if getattr(self, name) is not None:
                positive(name, getattr(self, name), or_zero=name == "min_quality")

    def good_enough(self, point: Point) -> bool:
        enough = self.min_quality is None or quality_of(point) >= self.min_quality
        return enough and "error" not in point

    def affordable(self, point: Point, share: float = 1) -> bool:
        """Whether `share` of its memory, and its cycles, are within the limits."""
        return (
            "error" not in point
            and share * point["memory_bits"] <= (self.max_memory_bits or math.inf)
            and point["cycles"] <= (self.max_cycles or math.inf)
        )

    def cost(self, point: Point) -> tuple[float, ...]:
        memory, cycles = point["memory_bits"], point["cycles"]
        if self.minimise == "energy":
            return point["energy_with_host_pj"], -quality_of(point), memory, cycles
        first = {"product": memory * cycles, "memory": memory, "cycles": cycles}[self.minimise]
        return first, memory, cycles

    def best(self, points: Iterable[Point]) -> Point | None:
        """The cheapest that meets the goal; of equals, the best in quality, then in energy."""
        meeting = [point for point in points if self.good_enough(point) and self.affordable(point)]
        return min(meeting, key=self._rank, default=None)

    def front(self, points: Iterable[Point]) -> list[Point]:
        """The points that no other beats in quality and in cost at once, by rising quality.

        Cost is memory and cycles; or, if that is the goal, energy among those within the limits.
        """
        rivals = [point for point in points if "error" not in point]
        if self.minimise == "energy":
            rivals = [*filter(self.affordable, rivals)] or rivals
        scored = {self._scores(p): p for p in sorted(rivals, key=self._rank, reverse=True)}

        def beaten(own: tuple[float, ...]) -> bool:
            return any(other != own and all(map(operator.le, other, own)) for other in scored)

        return [scored[score] for score in sorted(scored, reverse=True) if not beaten(score)]

    def _scores(self, point: Point) -> tuple[float, ...]:
        if self.minimise == "energy":
            return -quality_of(point), point["energy_with_host_pj"]
        return -quality_of(point), point["memory_bits"], point["cycles"]

    def _rank(self, point: Point) -> tuple[tuple[float, ...], str]:
        figures = (*self.cost(point), -quality_of(point), point["energy_with_host_pj"])
        return figures, repr(point["settings"])
