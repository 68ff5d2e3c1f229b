"""How well `denoise` agrees with the same rule on exact search, and with labels."""

from collections.abc import Iterable, Mapping

import numpy as np

from streamgrid import Approximation, PointCloud
from streamgrid.pipelines.denoise.exact import Sensor, stays
from streamgrid.pipelines.search_scoring import search_advice

POOR_AGREEMENT = 0.99
# SemanticKITTI's class of outliers, which in SnowyKITTI is the snow.
STRAY = 1


def scores(
    decided: Iterable[tuple[np.ndarray, np.ndarray]],
    k: int,
    sensor: Sensor,
    slack: float,
    near: float,
    farthest: float | None,
) -> dict[str, float]:
    """`decided` has each frame's points, and which of them the hardware kept."""
    agreed = kept = total = 0
    for points, keep in decided:
        agreed += (keep == stays(points, k, sensor, slack, near, farthest)).sum()
        kept, total = kept + keep.sum(), total + len(points)
    return {"agreement": agreed / total if total else 1.0, "kept": kept / total if total else 1.0}


def labels_only_strays(frame: PointCloud) -> bool:
    """Whether its labels mark strays and nothing else, so that they are the score to tune on."""
    return "semantic" in frame and frame["semantic"].max(initial=0) == STRAY


def label_scores(
    decided: Iterable[tuple[PointCloud, np.ndarray]], approximation: Approximation
) -> dict[str, float]:
    """Of the dropped points against the labelled strays, if any streamed."""
    dropped = labelled = both = 0
    for frame, keep in decided:
        if "semantic" in frame:
            usable = approximation.usable(frame.points)
            drops, strays = ~keep[usable], frame["semantic"][usable] == STRAY
            dropped, labelled = dropped + drops.sum(), labelled + strays.sum()
            both += (drops & strays).sum()
    if not labelled:
        return {}
    return {
        "iou": both / (dropped + labelled - both),
        "precision": both / max(dropped, 1),
        "recall": both / labelled,
    }


def warnings(quality: Mapping[str, float], approximation: Approximation) -> list[str]:
    found, agreement = [], quality["agreement"]
    if agreement < POOR_AGREEMENT:
        advice = search_advice(approximation)
        found.append(f"only {agreement:.1%} of points agree with exact search. {advice}")
    if quality["kept"] < 0.9:
        found.append(f"only {quality['kept']:.1%} of points are kept. Try a larger slack or near.")
    return found
