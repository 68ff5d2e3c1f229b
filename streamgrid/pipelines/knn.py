"""The `knn` pipeline."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from streamgrid import Graph, Pipeline, knn, source
from streamgrid.host import Arrays, Frames
from streamgrid.pipelines.search_scoring import recall_warnings, search_scores


@dataclass(frozen=True, kw_only=True)
class Knn(Pipeline):
    """The k nearest neighbours of every point."""

    k: int = 16
    units: int | None = None

    monotone: ClassVar[bool] = True

    def graph(self) -> Graph:
        points = source("points", self.approximation)
        found = knn(points, k=self.k, units=self.units, with_exact=self.proves)
        exact = {"exact": found.exact} if self.proves else {}
        return Graph(neighbors=found.index, distances2=found.distance2, **exact)

    @property
    def proves(self) -> bool:
        """Whether its engine flags the lists that are exact."""
        return self.approximation.engine == "image"

    def quality(self, frames: Frames, outputs: Arrays) -> dict[str, float]:
        return search_scores(self, frames, outputs)

    def warnings(self, quality: Mapping[str, float]) -> list[str]:
        return recall_warnings(quality, self.approximation)
