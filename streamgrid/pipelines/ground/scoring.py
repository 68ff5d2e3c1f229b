"""How well `ground` agrees with SemanticKITTI's labels, and with its own rule in floats."""

from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from streamgrid import Approximation, PointCloud
from streamgrid.host import slots_of, split_of
from streamgrid.pipelines.ground.exact import ground_flags
from streamgrid.pipelines.ground.mounting import Mounting, mounting_of
from streamgrid.pipelines.ground.rule import GroundRule

# Road, parking, sidewalk, other ground, lane marking and terrain.
GROUND_CLASSES = (40, 44, 48, 49, 60, 72)
# Unlabelled points, outliers, and vegetation, which has both lawns and trees.
IGNORED_CLASSES = (0, 1, 70)
# In degrees. A wider chunk has points far apart in each ring.
WIDE_SECTOR = 12.0


def sectors_of(frame: PointCloud, approximation: Approximation) -> tuple[np.ndarray, np.ndarray]:
    """The rows of `frame` that stream, in that order, and the chunk of each."""
    usable = approximation.usable(frame.points)
    if lidar := approximation.image:
        rows = lidar.streamed_rows()
    else:
        points = frame.points[usable].astype(np.float64)
        slots = slots_of(split_of(approximation), points, approximation.chunk)
        rows = np.append(np.flatnonzero(usable), -1)[slots]
    filled = np.flatnonzero(np.append(usable, False)[rows])
    return rows[filled], filled // approximation.chunk


def sector_width(points: np.ndarray, sectors: np.ndarray) -> float:
    """The degrees around the sensor that the median sector spans, if it is evenly filled."""
    if len(points) == 0:
        return 0.0
    angles, counts = np.arctan2(points[:, 1], points[:, 0]), np.bincount(sectors)
    sums = np.hypot(np.bincount(sectors, np.cos(angles)), np.bincount(sectors, np.sin(angles)))
    resultant = np.median(sums[counts > 0] / counts[counts > 0])
    return float(np.degrees(np.sqrt(24 * max(1 - resultant, 0))))


def label_counts(semantic: np.ndarray, flags: np.ndarray) -> dict[str, int]:
    scored, labelled = ~np.isin(semantic, IGNORED_CLASSES), np.isin(semantic, GROUND_CLASSES)
    sets = {"flagged": flags & scored, "labelled": labelled, "both": flags & labelled}
    return {name: int(members.sum()) for name, members in sets.items()}


def label_scores(counts: Mapping[str, int]) -> dict[str, float]:
    """Nothing unless some point is labelled as ground."""
    if not counts["labelled"]:
        return {}
    return {
        "f1": 2 * counts["both"] / (counts["flagged"] + counts["labelled"]),
        "precision": counts["both"] / max(counts["flagged"], 1),
        "recall": counts["both"] / counts["labelled"],
    }


def scores(
    flagged: Iterable[tuple[PointCloud, np.ndarray]], rule: GroundRule, approximation: Approximation
) -> dict[str, float]:
    counts: Counter[str] = Counter()
    for frame, flags in flagged:
        rows, sectors = sectors_of(frame, approximation)
        points = frame.points[rows].astype(np.float64)
        agreed = flags[rows] == ground_flags(points, sectors, rule)
        counts.update(points=len(rows), agreed=int(agreed.sum()), ground=int(flags.sum()))
        if "semantic" in frame:
            counts.update(label_counts(frame["semantic"], flags))
    return label_scores(counts) | {
        "agreement": counts["agreed"] / counts["points"] if counts["points"] else 1.0,
        "ground_share": counts["ground"] / max(counts["points"], 1),
    }


def mounting_scores(
    frames: Iterable[PointCloud], rule: GroundRule, approximation: Approximation
) -> dict[str, float]:
    """The plane is that of the first frame whose flags are in doubt, or else of the first."""
    planes, widest = [], 0.0
    for frame in frames:
        rows, sectors = sectors_of(frame, approximation)
        points = frame.points[rows].astype(np.float64)
        planes.append(mounting_of(points, rule))
        widest = max(widest, sector_width(points, sectors))
    doubtful = [plane for plane in planes if plane.doubt(rule)]
    return {
        "sector_degrees": widest,
        "doubtful_frames": len(doubtful),
        **{f"plane_{name}": value for name, value in (doubtful or planes)[0]._asdict().items()},
    }


def warnings(quality: Mapping[str, float], rule: GroundRule) -> list[str]:
    found = []
    if doubt := Mounting(*(quality[f"plane_{name}"] for name in Mounting._fields)).doubt(rule):
        frames = quality["doubtful_frames"]
        found.append(doubt + (f" In all, {frames:.0f} frames are in doubt." if frames > 1 else ""))
    if quality["sector_degrees"] > WIDE_SECTOR:
        found.append(
            f"a chunk spans about {quality['sector_degrees']:.0f} degrees, which is too wide a "
            "sector. Try split=azimuth, or a smaller chunk."
        )
    return found
