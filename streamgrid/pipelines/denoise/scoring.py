"""How well `denoise` agrees with the same rule on exact search."""

from collections.abc import Iterable, Mapping

import numpy as np

from streamgrid import Approximation
from streamgrid.pipelines.denoise.exact import Sensor, spread_and_range
from streamgrid.pipelines.search_scoring import search_advice

POOR_AGREEMENT = 0.99


def scores(
    decided: Iterable[tuple[np.ndarray, np.ndarray]],
    k: int,
    sensor: Sensor,
    slack: float,
    near: float,
) -> dict[str, float]:
    """`decided` has each frame's points, and which of them the hardware kept."""
    agreed = kept = total = 0
    for points, keep in decided:
        if len(points):
            spread, ranges = spread_and_range(points, points, k, sensor)
            agreed += (keep == (spread <= np.maximum(slack * ranges, near))).sum()
            kept, total = kept + keep.sum(), total + len(points)
    return {"agreement": agreed / total if total else 1.0, "kept": kept / total if total else 1.0}


def warnings(quality: Mapping[str, float], approximation: Approximation) -> list[str]:
    found, agreement = [], quality["agreement"]
    if agreement < POOR_AGREEMENT:
        advice = search_advice(approximation)
        found.append(f"only {agreement:.1%} of points agree with exact search. {advice}")
    if quality["kept"] < 0.9:
        found.append(f"only {quality['kept']:.1%} of points are kept. Try a larger slack or near.")
    return found
