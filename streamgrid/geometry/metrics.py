"""Distances between clouds."""

from __future__ import annotations

from typing import Literal

from streamgrid.cloud.arrays import Array, beside, library
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.geometry.arguments import Points, as_filled_pair, one_of
from streamgrid.geometry.search import nearest_rows
from streamgrid.geometry.segments import segment_mean, segment_of_rows


def chamfer(
    source: Points,
    target: Points,
    *,
    squared: bool = True,
    symmetric: bool = True,
    reduction: Literal["mean", "sum", "none"] = "mean",
) -> Array:
    """The mean squared distance from a source point to its nearest target, plus the reverse.

    `symmetric=False` leaves out the reverse, and `squared=False` averages plain distances.
    `reduction` combines the frames; "none" gives a value for each. Gradients reach both clouds,
    with the choice of neighbours held fixed.
    """
    one_of(reduction, "reduction", ("mean", "sum", "none"))
    one, other = as_filled_pair(source, target)
    values = _mean_gap(one, other, squared)
    if symmetric:
        values = values + _mean_gap(other, one, squared)
    if reduction == "none":
        return values
    return values.mean() if reduction == "mean" else values.sum()


def _mean_gap(start: PointCloud, end: PointCloud, squared: bool) -> Array:
    nearest = beside(nearest_rows(end, start, 1)[0][:, 0], end.points)
    gaps = end.points[nearest] - start.points
    # Unlike a square root, the norm has a finite gradient where two points coincide.
    sizes = (gaps * gaps).sum(-1) if squared else library(gaps).linalg.norm(gaps, axis=-1)
    return segment_mean(sizes, segment_of_rows(start.offsets), start.frame_count)
