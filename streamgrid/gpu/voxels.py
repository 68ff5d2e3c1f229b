"""Morton keys, and the voxels that a sort by them finds."""

from __future__ import annotations

import torch
import triton
import triton.language as tl
from torch import Tensor

from streamgrid.gpu.frames import Frames
from streamgrid.gpu.launch import divided, inverted, launch

MORTON_BITS = 21


def morton_keys(cells: Tensor) -> Tensor:
    """The place of each of (P, 3) `cells` on the Z-order curve. Only their low 21 bits count."""
    keys = cells.new_empty(len(cells))
    launch(
        _interleave,
        triton.cdiv(len(cells), 512),
        cells.contiguous(),
        keys,
        len(cells),
        warps=4,
        BLOCK=512,
    )
    return keys


@triton.jit(do_not_specialize=["count"])
def _interleave(cells, keys, count, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    key = tl.zeros((BLOCK,), tl.int64)
    for axis in tl.static_range(3):
        bits = tl.load(cells + rows * 3 + axis, rows < count, 0) & 0x1FFFFF
        bits = (bits | bits << 32) & 0x1F00000000FFFF
        bits = (bits | bits << 16) & 0x1F0000FF0000FF
        bits = (bits | bits << 8) & 0x100F00F00F00F00F
        bits = (bits | bits << 4) & 0x10C30C30C30C30C3
        bits = (bits | bits << 2) & 0x1249249249249249
        key |= bits << axis
    tl.store(keys + rows, key, rows < count)


def order_by(*keys: Tensor) -> Tensor:
    """The stable order by the first of `keys`, then by the second, and so on."""
    order = keys[-1].argsort(stable=True)
    for key in reversed(keys[:-1]):
        order = order[key[order].argsort(stable=True)]
    return order


def voxel_rows(frames: Frames, voxel: float) -> tuple[Tensor, Tensor, Tensor]:
    """Each voxel's frame and cell, its first point, and each point's voxel.

    Voxels are in order of frame, x, y and z.
    """
    cells = divided(frames.points, voxel).floor().long()
    near = cells - cells.amin(0)
    # A cloud too wide for one key gets one for each 21 bits of its cells.
    shifts = range(0, max(int(near.max()).bit_length(), 1), MORTON_BITS)
    order = order_by(frames.frame, *(morton_keys(near >> shift) for shift in reversed(shifts)))
    places = torch.column_stack([frames.frame, cells])[order]
    opens = torch.nn.functional.pad((places[1:] != places[:-1]).any(1), (1, 0), value=True)
    starts = opens.nonzero()[:, 0]
    listed = order_by(*places[starts].T)
    inverse = torch.empty_like(order).scatter_(0, order, inverted(listed)[opens.cumsum(0) - 1])
    return places[starts[listed]], order[starts[listed]], inverse
