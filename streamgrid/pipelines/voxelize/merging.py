"""The host's part in `voxelize`: it merges the voxels that the hardware gave more than once."""

from collections.abc import Iterable, Iterator

import numpy as np

from streamgrid import Backend, Graph, PointCloud
from streamgrid.geometry import VoxelMap
from streamgrid.host import Arrays, Frames, Lazy
from streamgrid.pipelines.voxelize.sizes import Voxel

# Modelled: a cell, a colour, a count and a row, through the four passes of a radix sort.
_MERGE_BYTES = 20 * 4 * 2


def emitted(backend: Backend, graph: Graph, frames: Frames) -> Iterator[Arrays]:
    """Each frame's voxels as the hardware gave them, sorted by their first packed row."""

    def numbered(frame: PointCloud) -> PointCloud:
        rows = {"row": np.arange(len(frame.points))}
        return PointCloud(frame.points, attributes=frame.attributes | rows)

    first_row = 0
    for arrays in backend.stream(graph, Lazy(frames, numbered)):
        arrays["centers_row"] += first_row
        first_row += arrays.points["points"]
        order = np.argsort(arrays["centers_row"])
        yield {name: each[order] for name, each in arrays.items()}


def merged(
    backend: Backend,
    parts: Iterable[Arrays],
    voxel: Voxel,
    color: str | None,
    deferred: bool = False,
) -> Arrays:
    """One map from the `parts` that `emitted` gave, with every voxel once."""
    voxels, rows = VoxelMap(1, "mean" if color == "mean" else "first", deferred), []
    for part in parts:
        held = 0 if deferred else len(voxels)
        backend.host_steps.add("merge voxels", (held + len(part["centers"])) * _MERGE_BYTES)
        colors, counts = part.get("centers_color"), part["centers_count"]
        voxels.insert(part["centers"] / voxel, colors, counts, summed=color == "mean")
        rows.append(part["centers_row"])
    colors = voxels.colors
    return {
        "centers": voxels.centers * voxel,
        **({} if colors is None else {"colors": colors}),
        "counts": voxels.counts,
        "rows": np.concatenate(rows)[voxels.firsts],
        "emitted": np.array([len(each) for each in rows]),
    }
