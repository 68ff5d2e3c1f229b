"""How well the voxels agree with a plain floor, and how often the hardware gave each."""

from collections.abc import Iterable, Mapping

import numpy as np

from streamgrid import Approximation
from streamgrid.geometry import VoxelMap
from streamgrid.host import Arrays
from streamgrid.pipelines.voxelize.sizes import Voxel

MANY_REPEATS = 2.0


def scores(maps: Iterable[Iterable[np.ndarray]], voxel: Voxel, outputs: Arrays) -> dict[str, float]:
    """`maps` has, for each map in `outputs`, the points of the frames that went into it.

    `agreement` is the share of voxels that both the pipeline and a plain floor give.
    """
    shared = either = voxels = 0
    found = np.split(outputs["centers"] / voxel, outputs["offsets"][1:-1])
    for frames, centers in zip(maps, found, strict=True):
        exact, given = VoxelMap(1), VoxelMap(1)
        given.insert(centers)
        voxels += len(given)
        for points in frames:
            exact.insert(points / voxel)
        wanted = len(exact)
        exact.insert(centers)
        shared, either = shared + wanted + len(given) - len(exact), either + len(exact)
    emitted = int(outputs["emitted"].sum())
    return {
        "agreement": shared / either if either else 1.0,
        "voxels": voxels,
        "emitted": emitted,
        "emitted_per_voxel": emitted / voxels if voxels else 1.0,
    }


def warnings(quality: Mapping[str, float], chosen: Approximation) -> list[str]:
    if quality["emitted_per_voxel"] <= MANY_REPEATS:
        return []
    repeats = f"the hardware gave each voxel {quality['emitted_per_voxel']:.1f} times"
    if chosen.image:
        return [f"{repeats}. Try a larger chunk or window."]
    return [
        f"{repeats}, and the host merged them. Try a larger chunk or window, or another split than "
        f"{chosen.split}."
    ]
