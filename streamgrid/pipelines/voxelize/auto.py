"""Chooses the settings of `voxelize` that are left on `auto`. `boxes` bound each frame."""

import bisect
import itertools
import math
from dataclasses import replace
from typing import Literal

import numpy as np

from streamgrid import Approximation, InputError
from streamgrid.host import slots_of, split_of, window_of
from streamgrid.pipelines.voxelize.sizes import Voxel, common_step

# The most bits with which the `voxelize` operator numbers the voxels along an axis.
MOST_BITS = 20
POINTS_IN_AUTO_VOXEL = 3
# Up to this many tokens for each voxel, the host has next to nothing left to merge.
FEW_REPEATS = 1.05


def _cell_numbers(points: np.ndarray, voxel: Voxel) -> np.ndarray:
    """A number for each point's voxel. A rare collision only sways the choice of a setting."""
    cells = np.floor((points / voxel).clip(-(2.0**62), 2.0**62)).astype(np.int64)
    return cells @ np.array([1, 2**21, 2**42])


def voxel_size(points: np.ndarray, boxes: list[np.ndarray]) -> float:
    """The finest round size at which a voxel holds a few distinct points, on average."""
    extent = float(np.ptp(boxes, axis=1).max())
    if extent == 0:
        return 1.0
    if not 1e-100 < extent < 1e100:
        raise InputError(
            f"a frame spans {extent:g}, which no real cloud does. Check the file's format, or "
            "skip far points with --set max_range=R."
        )
    finest = max(extent / 2 ** (MOST_BITS - 1), float(np.abs(boxes).max()) / 2**48)
    exponents = range(
        math.floor(math.log10(finest)), math.ceil(math.log10(max(extent, finest))) + 1
    )
    sizes = [float(f"{digit}e{e}") for e, digit in itertools.product(exponents, (1, 2, 5))]
    sizes = [size for size in sizes if size >= finest]

    def occupied(voxel: float) -> int:
        return len(np.unique(_cell_numbers(points, voxel)))

    # Eight voxels meet at the origin, so no size need give fewer.
    most = max(occupied(sizes[0]) / POINTS_IN_AUTO_VOXEL, 8)
    candidates = [size for size in sizes if size >= extent / 10] if most == 8 else sizes
    place = bisect.bisect_left(candidates[:-1], True, key=lambda size: occupied(size) <= most)
    return candidates[place]


def best_split(points: np.ndarray, voxel: Voxel, approximation: Approximation) -> str:
    """The input's own order if it keeps voxels together, or else the split that does so best."""
    cells, chunk = _cell_numbers(points, voxel), approximation.chunk
    window = window_of(approximation)
    held = window.span - window.even

    def emitted(split: str) -> int:
        streamed = cells[slots_of(split_of(replace(approximation, split=split)), points, chunk)]
        order = np.argsort(streamed, kind="stable")
        opens = (np.diff(streamed[order]) != 0) | (np.diff(order // chunk) >= held)
        return 1 + int(opens.sum())

    if len(points) == 0 or emitted("serial") <= FEW_REPEATS * len(np.unique(cells)):
        return "serial"
    return min(("serial", "azimuth", "axis"), key=emitted)


def bits_for(boxes: list[np.ndarray], sizes: Voxel, given: int | Literal["auto"]) -> int:
    """Checks the `given` bits. `auto` spares a bit, so that somewhat larger frames fit too."""
    voxel = common_step(sizes)
    reach, extent = np.abs(boxes).max(), np.ptp(boxes, axis=1).max()
    if reach >= voxel * 2**50:
        raise InputError(
            f"voxel={voxel:g} is finer than float64 can hold at coordinate {reach:g}. Use "
            "larger voxels, or skip far points with --set max_range=R."
        )
    # The origin moves down to where the grids of all three axes meet.
    lead = math.lcm(*(round(size / voxel) for size in np.ravel(sizes))) - 1
    needed = (int(np.ptp(np.floor(np.divide(boxes, voxel)), axis=1).max()) + lead).bit_length()
    bits = min(max(needed + 1, 8), MOST_BITS) if given == "auto" else given
    if needed > bits:
        more = f"--set bits={needed} or " if needed <= MOST_BITS else ""
        raise InputError(
            f"a frame spans {extent:.6g}, but {bits} bits of voxels of {voxel:g} cover "
            f"{voxel * 2**bits:.6g}. Use {more}larger voxels, or skip far points with "
            "--set max_range=R."
        )
    return bits
