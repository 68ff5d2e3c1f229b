"""Finds a step so coarse that the hardware cannot tell a frame's points apart.

RTL and kernels agree on such a frame, so no other check notices.
"""

from __future__ import annotations

import numpy as np
from numba import njit

from streamgrid.cloud.fixed_point import bounding_box
from streamgrid.dataflow.graph import Graph
from streamgrid.dataflow.operators.voxelize import MergeVoxels
from streamgrid.dataflow.types import XYZ
from streamgrid.driver.encoding import Frame, all_points
from streamgrid.threads import in_pieces

_MOST_MERGED_SHARE = 0.25
# Far points are to blame if the frame is this many times wider than nine tenths of its points.
_FAR_RATIO = 100
_FEWEST_VOXELS_ACROSS = 4
_MIXING = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9], np.uint64)


def coarse_step_warning(graph: Graph, frame: Frame) -> str | None:
    """What to tell the user if the resolved `graph` loses much of `frame` to its step."""
    sources = [s for s in graph.point_sources if s not in graph.declared_sources]
    read = {
        stage.producers[name]
        for stage in graph.stages.values()
        for name, fields in stage.needs.items()
        if fields.keys() & XYZ
    }
    placing = [source for source in sources if source.name in read]
    if not placing:
        return None
    chosen = graph.approximations[placing[0].name]
    points, step = np.asarray(all_points(graph, frame).points), float(chosen.resolution)
    usable = chosen.usable(points)
    points = points if usable.all() else points[usable]
    if _cells_at_least(points, step) >= (1 - _MOST_MERGED_SHARE) * len(points):
        return None
    points = points.astype(np.float64)
    cells = _distinct_rows(np.floor(points / step))
    if cells >= (1 - _MOST_MERGED_SHARE) * len(points):
        return None
    # Points that are equal in the file, such as a sensor's padding, are no loss.
    distinct = _distinct_rows(points)
    if cells >= (1 - _MOST_MERGED_SHARE) * distinct:
        return None
    bulk = np.ptp(np.percentile(points, [5, 95], axis=0), axis=0).max()
    span = np.ptp(bounding_box(points), axis=0).max()
    has_far_points = span > _FAR_RATIO * bulk > 0
    makes_voxels = any(isinstance(stage.operator, MergeVoxels) for stage in graph.stages.values())
    if makes_voxels and not (has_far_points and bulk < _FEWEST_VOXELS_ACROSS * step):
        return None
    advice = (
        "Use a finer resolution or more bits. If another frame's far points forced this step, "
        "leave them out with --set max_range=R."
    )
    if has_far_points:
        advice = (
            f"Most of the frame spans {bulk:.3g}, but far points stretch it to {span:.3g}: leave "
            "them out, as with --set max_range=R."
        )
    return (
        f"a step of {step:g} is too coarse: it rounds a frame's {distinct:,} distinct points to "
        f"only {cells:,}, so the results are unreliable. {advice}"
    )


def _cells_at_least(points: np.ndarray, step: float) -> int:
    """A little fewer than the occupied cells, which clears most frames without a sort."""
    seen = np.zeros(2 ** (4 * len(points)).bit_length(), bool)
    given = np.require(points, None, ["C", "W"])
    in_pieces(lambda start, stop: _mark_cells(given[start:stop], step, seen), len(points), 8)
    return int(np.count_nonzero(seen))


@njit(cache=True, nogil=True)
def _mark_cells(points: np.ndarray, step: float, seen: np.ndarray) -> None:
    for row in range(len(points)):
        key = np.uint64(0)
        for axis in range(3):
            cell = min(max(np.floor(points[row, axis] / step), -(2.0**62)), 2.0**62)
            key += np.uint64(np.int64(cell)) * _MIXING[axis]
        seen[key >> np.uint64(32) & np.uint64(len(seen) - 1)] = True


def _distinct_rows(rows: np.ndarray) -> int:
    """Counts the distinct rows of N x 3 floats by a 64-bit hash, far faster than `np.unique`."""
    words = np.ascontiguousarray(rows + 0.0).view(np.uint64)
    keys = np.sort((words ^ words >> np.uint64(32)) @ _MIXING)
    return int(np.count_nonzero(keys[1:] != keys[:-1])) + (len(keys) > 0)
