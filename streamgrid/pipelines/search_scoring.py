"""How much of an exact search a pipeline found, and how it could find more."""

from collections.abc import Mapping

import numpy as np

from streamgrid import Approximation, Pipeline
from streamgrid.host import Arrays, Frames, found_slots, window_of

POOR_RECALL = 0.95


def search_scores(
    pipeline: Pipeline, frames: Frames, outputs: Arrays, radius: float = np.inf
) -> dict[str, float]:
    """The recall, and if the engine flags lists as exact, the share that it flags.

    Where the recall is poor only because some lists lie within one step, `crowded` is their share.
    """
    approximation = pipeline.approximation
    step, totals, points = float(approximation.resolution), np.zeros(2), 0
    for frame, start, rows in pipeline.per_frame(frames, outputs["neighbors"]):
        usable = approximation.usable(frame.points)
        totals += found_slots(frame.points, usable, _own_rows(rows, start), step, radius)
        points += int(usable.sum())
    found, slots = totals.tolist()
    scores = {"recall": found / slots if slots else 1.0}
    if "exact" in outputs:
        flagged = sum(
            int(flags.sum()) for _, _, flags in pipeline.per_frame(frames, outputs["exact"])
        )
        scores["proved_exact"] = flagged / max(points, 1)
    if scores["recall"] < POOR_RECALL:
        lists, missed = _crowded_lists(pipeline, frames, outputs, radius)
        if (found + missed) / slots >= POOR_RECALL:
            scores["crowded"] = lists / points
    return scores


def _own_rows(rows: np.ndarray, start: int) -> np.ndarray:
    return np.where(rows < 0, -1, rows - start)


def _crowded_lists(
    pipeline: Pipeline, frames: Frames, outputs: Arrays, radius: float
) -> tuple[int, int]:
    """How many lists end within a step of their query on each axis, and the slots they miss."""
    step, lists, missed = float(pipeline.approximation.resolution), 0, 0
    found, squares = (pipeline.per_frame(frames, outputs[n]) for n in ("neighbors", "distances2"))
    for (frame, start, rows), (_, _, distances2) in zip(found, squares, strict=True):
        is_crowded = distances2[:, -1] < (2 * step) ** 2
        if is_crowded.any():
            usable = pipeline.approximation.usable(frame.points)
            only_theirs = np.where(is_crowded[:, None], _own_rows(rows, start), -1)
            filled, _ = found_slots(frame.points, usable, only_theirs, step, radius)
            lists += int(is_crowded.sum())
            missed += rows[is_crowded].size - filled
    return lists, missed


def recall_warnings(quality: Mapping[str, float], chosen: Approximation) -> list[str]:
    if quality["recall"] >= POOR_RECALL:
        return []
    advice = search_advice(chosen)
    if "crowded" in quality:
        advice = (
            f"{quality['crowded']:.0%} of the points have all their neighbours within a step of "
            f"{chosen.resolution:g}, too close to tell apart. Use more bits and a finer "
            "resolution, or if they lie at the sensor, leave them out with --set min_range=R."
        )
    return [f"recall is only {quality['recall']:.3f}. {advice}"]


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
