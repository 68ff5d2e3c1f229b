"""The rule of `ground` in floats."""

import numpy as np

from streamgrid.pipelines.ground.rule import (
    KERB,
    MIDDLES,
    MOST_RISE,
    MOST_RISE_IF_TALL,
    RINGS,
    TALL,
    THICKNESS_IF_TALL,
    GroundRule,
)


def ground_flags(points: np.ndarray, sectors: np.ndarray, rule: GroundRule) -> np.ndarray:
    """A flag for each of `points`, whose `sectors` are numbered from 0."""
    z = points @ rule.up + rule.height
    rings = np.minimum(8 * np.sqrt(np.hypot(points[:, 0], points[:, 1])), RINGS - 1).astype(int)
    count = sectors.max(initial=0) + 1
    lowest, highest = np.full((RINGS, count), np.inf), np.full((RINGS, count), -np.inf)
    np.minimum.at(lowest, (rings, sectors), z)
    np.maximum.at(highest, (rings, sectors), z)
    tall = highest - lowest > TALL
    limits = np.where(tall, min(rule.thickness, THICKNESS_IF_TALL), rule.thickness)
    level, reached = np.zeros(count), np.zeros(count)
    for ring, middle in enumerate(MIDDLES):
        rise, reach = lowest[ring] - level, KERB + rule.slope * (middle - reached)
        follows = (abs(rise) <= reach) & (
            rise <= np.where(tall[ring], MOST_RISE_IF_TALL, MOST_RISE)
        )
        level, reached = np.where(follows, lowest[ring], level), np.where(follows, middle, reached)
        limits[ring] += level
    return z <= limits[rings, sectors]
