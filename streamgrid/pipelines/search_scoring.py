"""How much of an exact search a pipeline found, and how it could find more."""

import numpy as np

from streamgrid import Approximation, Pipeline
from streamgrid.host import Frames, found_slots, window_of

POOR_RECALL = 0.95


def recall(
    pipeline: Pipeline, frames: Frames, neighbors: np.ndarray, radius: float = np.inf
) -> float:
    step, totals = float(pipeline.approximation.resolution), np.zeros(2)
    for frame, start, rows in pipeline.per_frame(frames, neighbors):
        usable = pipeline.approximation.usable(frame.points)
        own_rows = np.where(rows < 0, -1, rows - start)
        totals += found_slots(frame.points, usable, own_rows, step, radius)
    return float(totals[0] / totals[1]) if totals[1] else 1.0


def search_advice(chosen: Approximation) -> str:
    """Settings that let a search see more."""
    wider = f"--set chunk={4 * chosen.chunk} or --set window={window_of(chosen).span + 4}"
    if chosen.grid is not None:
        wider = "a coarser grid or a wider window"
    longer = f", with --set deadline={2 * chosen.deadline}" if chosen.deadline else ""
    elides = chosen.engine == "kdtree" and chosen.deadline and chosen.elision
    patient = " With --set elision=0 no subtree is skipped." if elides else ""
    return f"Try {wider}{longer}, or another split than {chosen.split}.{patient}"
