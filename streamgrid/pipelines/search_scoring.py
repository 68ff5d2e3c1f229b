"""How much of an exact search a pipeline found, and how it could find more."""

import numpy as np

from streamgrid import Approximation, Pipeline
from streamgrid.host import Arrays, Frames, found_slots, window_of

POOR_RECALL = 0.95


def search_scores(
    pipeline: Pipeline, frames: Frames, outputs: Arrays, radius: float = np.inf
) -> dict[str, float]:
    """The recall, and if the engine flags lists as exact, the share that it flags."""
    step, totals, points = float(pipeline.approximation.resolution), np.zeros(2), 0
    for frame, start, rows in pipeline.per_frame(frames, outputs["neighbors"]):
        usable = pipeline.approximation.usable(frame.points)
        own_rows = np.where(rows < 0, -1, rows - start)
        totals += found_slots(frame.points, usable, own_rows, step, radius)
        points += int(usable.sum())
    scores = {"recall": float(totals[0] / totals[1]) if totals[1] else 1.0}
    if "exact" in outputs:
        flagged = sum(
            int(flags.sum()) for _, _, flags in pipeline.per_frame(frames, outputs["exact"])
        )
        scores["proved_exact"] = flagged / max(points, 1)
    return scores


def search_advice(chosen: Approximation) -> str:
    """Settings that let a search see more."""
    if chosen.engine == "image" and chosen.deadline:
        return f"Try more candidates, as with --set deadline={2 * chosen.deadline - 1}."
    wider = f"--set chunk={4 * chosen.chunk} or --set window={window_of(chosen).span + 4}"
    if chosen.grid is not None:
        wider = "a coarser grid or a wider window"
    longer = f", with --set deadline={2 * chosen.deadline}" if chosen.deadline else ""
    elides = chosen.engine == "kdtree" and chosen.deadline and chosen.elision
    patient = " With --set elision=0 no subtree is skipped." if elides else ""
    other = "--set engine=image" if chosen.image else f"another split than {chosen.split}"
    return f"Try {wider}{longer}, or {other}.{patient}"
