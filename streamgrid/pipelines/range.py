"""The `range` pipeline."""

from __future__ import annotations

from dataclasses import dataclass

from streamgrid import Graph, range_search, source
from streamgrid.host import Arrays, Frames, positive
from streamgrid.pipelines.knn import Knn
from streamgrid.pipelines.search_scoring import search_scores


@dataclass(frozen=True, kw_only=True)
class Range(Knn):
    """The nearest k neighbours of every point that lie within a radius."""

    radius: float = 0.5

    def __post_init__(self) -> None:
        positive("radius", self.radius)

    def graph(self) -> Graph:
        points = source("points", self.approximation)
        found = range_search(
            points, radius=self.radius, k=self.k, units=self.units, with_exact=self.proves
        )
        exact = {"exact": found.exact} if self.proves else {}
        return Graph(
            neighbors=found.index,
            distances2=found.distance2,
            count=found.count,
            full=found.full,
            **exact,
        )

    def quality(self, frames: Frames, outputs: Arrays) -> dict[str, float]:
        return search_scores(self, frames, outputs, self.radius)
