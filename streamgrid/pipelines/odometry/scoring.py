"""How well the poses agree with those of exact search, and which scans were flagged."""

from collections.abc import Mapping

import numpy as np

from streamgrid.host import Arrays
from streamgrid.pipelines.odometry.tracking import Status
from streamgrid.pipelines.odometry.trajectory import step_differences

# A step agrees with exact search if it is this close.
CLOSE_METRES, CLOSE_DEGREES = 0.005, 0.01
_FLAGS = {
    Status.TOO_FEW_FEATURES: "too few features to match",
    Status.DEGENERATE: "a degenerate scene, such as one plane or a tunnel",
    Status.NO_MATCH: "no pose fits; the scans are too far apart, or need more iterations",
}


def scores(outputs: Arrays, exact: np.ndarray) -> dict[str, float]:
    """`exact` has the poses of the first scans, by exact search."""
    metres, degrees = step_differences(outputs["poses"][: len(exact)], exact)
    close, status = (metres <= CLOSE_METRES) & (degrees <= CLOSE_DEGREES), outputs["status"]
    return {
        "agreement": close.mean() if len(close) else 1.0,
        "worst_step_metres": metres.max(initial=0),
        "worst_step_degrees": degrees.max(initial=0),
        "tracked_scans": np.sum(status == Status.TRACKED),
        **{flag.name.lower(): np.sum(status == flag) for flag in _FLAGS},
    }


def warnings(quality: Mapping[str, float]) -> list[str]:
    scans = sum(quality[flag.name.lower()] for flag in _FLAGS) + quality["tracked_scans"]
    found = [
        f"{quality[flag.name.lower()]:.0f} of {scans:.0f} scans flagged: {cause}. What could "
        f"not be measured is predicted; they have status {flag.value} in outputs.npz."
        for flag, cause in _FLAGS.items()
        if quality[flag.name.lower()]
    ]
    if scans < 2:
        found.append("one scan has no motion to find. Give two or more, or their folder.")
    if quality.get("times_assumed"):
        found.append(
            "the scans have no attribute 'time', so deskew took each sweep to go clockwise from "
            "straight behind, as KITTI's do. If yours do not, give times or --set deskew=false."
        )
    if quality["agreement"] < 1:
        found.append(
            f"a step is up to {1000 * quality['worst_step_metres']:.1f} mm and "
            f"{quality['worst_step_degrees']:.3f} degrees from that of exact search. Try a "
            "larger chunk, with deadline=none."
        )
    return found
