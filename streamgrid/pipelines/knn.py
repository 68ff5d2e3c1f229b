"""The `knn` pipeline."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from streamgrid import Graph, Pipeline, knn, source
from streamgrid.cloud.approximation import window_of
from streamgrid.geometry.recall import found_slots
from streamgrid.host.pipeline import Frames
from streamgrid.sim.backend import Arrays

POOR_RECALL = 0.95


@dataclass(frozen=True, kw_only=True)
class Knn(Pipeline):
    """The k nearest neighbours of every point."""

    k: int = 16
    units: int | None = None

    monotone: ClassVar[bool] = True

    def graph(self) -> Graph:
        found = knn(source("points", self.approximation), k=self.k, units=self.units)
        return Graph(neighbors=found.index, distances2=found.distance2)

    def quality(self, frames: Frames, outputs: Arrays) -> dict[str, float]:
        return {"recall": self._recall(frames, outputs["neighbors"], np.inf)}

    def _recall(self, frames: Frames, neighbors: np.ndarray, radius: float) -> float:
        step, totals = float(self.approximation.resolution), np.zeros(2)
        for frame, start, rows in self.per_frame(frames, neighbors):
            usable = self.approximation.usable(frame.points)
            own_rows = np.where(rows < 0, -1, rows - start)
            totals += found_slots(frame.points, usable, own_rows, step, radius)
        return float(totals[0] / totals[1]) if totals[1] else 1.0

    def warnings(self, quality: Mapping[str, float]) -> list[str]:
        if quality["recall"] >= POOR_RECALL:
            return []
        return [f"recall is only {quality['recall']:.3f}. {search_advice(self)}"]


def search_advice(pipeline: Pipeline) -> str:
    """Settings that let a search see more."""
    chosen = pipeline.approximation
    wider = f"--set chunk={4 * chosen.chunk} or --set window={window_of(chosen).span + 4}"
    if chosen.grid is not None:
        wider = "a coarser grid or a wider window"
    longer = f", with --set deadline={2 * chosen.deadline}" if chosen.deadline else ""
    elides = chosen.engine == "kdtree" and chosen.deadline and chosen.elision
    patient = " With --set elision=0 no subtree is skipped." if elides else ""
    return f"Try {wider}{longer}, or another split than {chosen.split}.{patient}"
