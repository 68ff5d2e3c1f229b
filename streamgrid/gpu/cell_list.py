"""A cell list for periodic and open systems. A thread walks the cells around one atom.

Cells are hashed into buckets, so empty space costs nothing. A periodic axis has a whole number of
cells, and a step beyond the last comes round with a shift. An open axis comes round with none.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from streamgrid.gpu.launch import inverted, launch_lanes, offsets_of, running_total, uploaded
from streamgrid.gpu.lists import load_point

_MOST_CELLS = tl.constexpr(2**13)
# What x, y, z and the system are multiplied by in a cell's hash.
_X, _Y, _Z, _SYSTEM = (tl.constexpr(each) for each in (73856093, 19349663, 83492791, 49979687))
_ROWS = 4


class CellList:
    """The atoms of a batch, sorted into cells at least `reach` wide.

    `cells` and `duals` are those of `Systems`.
    """

    def __init__(
        self, positions: Tensor, system: Tensor, cells: np.ndarray, duals: np.ndarray, reach: float
    ) -> None:
        device, positions = positions.device, positions.detach().double()
        margins = np.linalg.norm(duals, axis=1) * reach * (1 + 1e-6)
        periodic, most = margins > 0, _MOST_CELLS.value
        counts = np.floor(1 / np.maximum(margins, 1 / most)).clip(min=1)
        axes = duals * counts[:, None] + _open_axes(cells, periodic) / (reach * (1 + 1e-6))
        around = np.ceil(margins * counts).clip(min=1)
        self._grids = uploaded(np.hstack([counts, around, periodic]).astype(np.int32), device)
        self._lattices, grid = uploaded(cells, device), self._grids[system]
        places = (positions[:, :, None] * uploaded(axes, device)[system]).sum(1)
        places = places.floor().clamp(-(2.0**60), 2.0**60).long()
        own, wraps = places % grid[:, :3], places // grid[:, :3] * grid[:, 6:]
        x, y, z = own.T
        self._mask = triton.next_power_of_2(2 * len(positions)) - 1
        hashes = x * _X.value + y * _Y.value + z * _Z.value + system * _SYSTEM.value
        buckets, order = (hashes & self._mask).sort(stable=True)
        self._buckets, self._places = offsets_of(buckets, self._mask + 1), inverted(order)
        keys = ((system * most + x) * most + y) * most + z
        self._positions = positions[order].contiguous()
        # For each atom in turn: its cell's key, its number, and the cells it lies from the origin.
        self._atoms = torch.column_stack([keys[order], order, wraps[order]])

    def pairs(
        self,
        targets: Tensor,
        cutoff: float,
        half: bool,
        room: Callable[[int], tuple[Tensor, Tensor]],
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The offsets of the rows of `targets`, and their indices and shifts in `room(pairs)`."""
        places, rows = self._places[targets].sort()
        counts, limit = torch.empty_like(rows), self._positions.new_full((1,), cutoff * cutoff)
        given = (self._positions, self._atoms, self._buckets, self._grids, self._lattices)
        asked = (*given, places, rows, limit)
        launch_lanes(
            _pairs, len(rows), *asked, counts, None, None, self._mask, int(half), ROWS=_ROWS
        )
        offsets = running_total(counts)
        indices, shifts = room(int(offsets[-1]))
        if len(indices):
            written = (offsets, indices, shifts)
            launch_lanes(_pairs, len(rows), *asked, *written, self._mask, int(half), ROWS=_ROWS)
        return offsets, indices, shifts


def _open_axes(cells: np.ndarray, periodic: np.ndarray) -> np.ndarray:
    """A column for each open axis: a unit vector that no periodic shift moves an atom along."""
    # The rows that span no lattice vector come last.
    spare = np.linalg.svd(cells)[2]
    ranks = periodic.sum(1, keepdims=True) + np.cumsum(~periodic, axis=1) - 1
    chosen = np.take_along_axis(spare, ranks.clip(0, 2)[:, :, None], 1)
    return (chosen * ~periodic[:, :, None]).mT


@triton.jit
def _stepped(cell, step, grid, asks):
    """Along one axis: the cell `step` after the first in reach, and the shift that leads to it."""
    count, around = tl.load(grid, asks, 1), tl.load(grid + 3, asks, 0)
    # Never negative, since Triton's division truncates.
    place = cell + step - around + around * count
    return (place % count).to(tl.int64), (place // count - around) * tl.load(grid + 6, asks, 0)


@triton.jit
def _along(own, other, a, b, c, lattice, asks):
    """One component of a pair's vector, rounded as the CPU rounds it."""
    u, v, w = (
        tl.load(lattice, asks, 0),
        tl.load(lattice + 3, asks, 0),
        tl.load(lattice + 6, asks, 0),
    )
    return (other - own) + (a.to(tl.float64) * u + b.to(tl.float64) * v + c.to(tl.float64) * w)


@triton.jit(do_not_specialize=["mask", "half", "count"])
def _pairs(
    positions,
    atoms,
    buckets,
    grids,
    lattices,
    places,
    rows,
    limits,
    offsets,
    indices,
    shifts,
    mask,
    half,
    count,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
):
    """Writes each row's pairs from its offset. With no `indices`, it writes their count there."""
    lane = tl.program_id(0) * LANES + tl.arange(0, LANES)[None, :]
    asks = lane < count
    place, row, limit = (
        tl.load(places + lane, asks, 0),
        tl.load(rows + lane, asks, 0),
        tl.load(limits),
    )
    x, y, z = load_point(positions + place * 3, asks)
    key, atom = tl.load(atoms + place * 5, asks, 0), tl.load(atoms + place * 5 + 1, asks, 0)
    wrap_a, wrap_b, wrap_c = load_point(atoms + place * 5 + 2, asks)
    cell_z, cell_y = (
        (key % _MOST_CELLS).to(tl.int32),
        (key // _MOST_CELLS % _MOST_CELLS).to(tl.int32),
    )
    cell_x = (key // _MOST_CELLS // _MOST_CELLS % _MOST_CELLS).to(tl.int32)
    system = key // _MOST_CELLS // _MOST_CELLS // _MOST_CELLS
    grid, lattice = grids + system * 9, lattices + system * 9
    around_x, around_y, around_z = load_point(grid + 3, asks)
    width_y, width_z = 2 * around_y + 1, 2 * around_z + 1
    steps = tl.where(asks, (2 * around_x + 1) * width_y * width_z, 0)
    used = tl.zeros((1, LANES), tl.int64)
    if indices is not None:
        used = tl.load(offsets + row, asks, 0)
    for step in range(tl.max(tl.max(steps, 0), 0)):
        near_x, carry_a = _stepped(cell_x, step // width_z // width_y, grid, asks)
        near_y, carry_b = _stepped(cell_y, step // width_z % width_y, grid + 1, asks)
        near_z, carry_c = _stepped(cell_z, step % width_z, grid + 2, asks)
        wanted = ((system * _MOST_CELLS + near_x) * _MOST_CELLS + near_y) * _MOST_CELLS + near_z
        bucket = (near_x * _X + near_y * _Y + near_z * _Z + system * _SYSTEM) & mask
        start = tl.load(buckets + bucket, step < steps, 0)
        length = (tl.load(buckets + bucket + 1, step < steps, 0) - start).to(tl.int32)
        for done in range(0, tl.max(tl.max(length, 0), 0), ROWS):
            turn = done + tl.arange(0, ROWS)[:, None]
            record = atoms + (start + turn) * 5
            hit = tl.load(record, turn < length, -1) == wanted
            other = tl.load(record + 1, hit, 0)
            a, b, c = load_point(record + 2, hit)
            a, b, c = carry_a + wrap_a - a, carry_b + wrap_b - b, carry_c + wrap_c - c
            px, py, pz = load_point(positions + (start + turn) * 3, hit)
            dx, dy = (
                _along(x, px, a, b, c, lattice, asks),
                _along(y, py, a, b, c, lattice + 1, asks),
            )
            dz = _along(z, pz, a, b, c, lattice + 2, asks)
            # Of a pair's two directions, exactly one leads to a later atom or a later image.
            later = tl.where(
                other != atom, other - atom, tl.where(a != 0, a, tl.where(b != 0, b, c))
            )
            hit &= (dx * dx + dy * dy + dz * dz < limit) & (
                (later > 0) | ((later < 0) & (half == 0))
            )
            if indices is not None:
                at = used + tl.cumsum(hit.to(tl.int32), 0) - 1
                tl.store(indices + at, other, hit)
                tl.store(shifts + at * 3, a, hit)
                tl.store(shifts + at * 3 + 1, b, hit)
                tl.store(shifts + at * 3 + 2, c, hit)
            used += tl.sum(hit.to(tl.int32), 0)[None, :]
    if indices is None:
        tl.store(offsets + row, used, asks)
