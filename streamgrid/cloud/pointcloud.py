"""Frames of points, packed end to end."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np


class PointCloud:
    """Frame `b` is `points[offsets[b]:offsets[b + 1]]`; each attribute has one row per point."""

    def __init__(
        self, points: Any, offsets: Any = None, attributes: Mapping[str, Any] | None = None
    ) -> None:
        self.points = points
        self.offsets = np.array([0, len(points)], np.int64) if offsets is None else offsets
        self.attributes = dict(attributes or {})

    def frames(self) -> Iterator[PointCloud]:
        """Each frame as a cloud of its own, sharing this one's memory."""
        for start, stop in pairwise(self.offsets.tolist()):
            rows = {name: values[start:stop] for name, values in self.attributes.items()}
            yield PointCloud(self.points[start:stop], attributes=rows)

    @classmethod
    def concatenate(cls, clouds: Sequence[PointCloud]) -> PointCloud:
        """The frames of all `clouds`, with the attributes that they all have."""
        lengths = np.concatenate([np.diff(cloud.offsets) for cloud in clouds])
        shared = [n for n in clouds[0].attributes if all(n in c.attributes for c in clouds)]
        return cls(
            np.concatenate([cloud.points for cloud in clouds]),
            np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64),
            {name: np.concatenate([c.attributes[name] for c in clouds]) for name in shared},
        )
