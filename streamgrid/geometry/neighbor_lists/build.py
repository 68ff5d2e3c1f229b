"""The functions that build a neighbour list, and that say what it will cost."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TypeGuard, overload

import numpy as np
from numpy.typing import ArrayLike

from streamgrid.cloud.arrays import Array, as_array_beside, dtype_name, is_tensor, to_numpy
from streamgrid.errors import InputError
from streamgrid.geometry.arguments import Points, length, one_of
from streamgrid.geometry.neighbor_lists.images import Images
from streamgrid.geometry.neighbor_lists.methods import SEARCHES, Method, estimate_costs, find_pairs
from streamgrid.geometry.neighbor_lists.result import NeighborList
from streamgrid.geometry.neighbor_lists.systems import Systems


@overload
def neighbor_list(
    positions: Points,
    cutoff: float,
    cell: ArrayLike | None = ...,
    pbc: ArrayLike | None = ...,
    *,
    half: bool = ...,
    targets: ArrayLike | None = ...,
    method: Method = ...,
    batch_idx: ArrayLike | None = ...,
    out: tuple[Array, Array] | None = ...,
) -> NeighborList: ...


@overload
def neighbor_list(
    positions: Points,
    cutoff: Sequence[float],
    cell: ArrayLike | None = ...,
    pbc: ArrayLike | None = ...,
    *,
    half: bool = ...,
    targets: ArrayLike | None = ...,
    method: Method = ...,
    batch_idx: ArrayLike | None = ...,
    out: tuple[Array, Array] | None = ...,
) -> tuple[NeighborList, ...]: ...


def neighbor_list(
    positions: Points,
    cutoff: float | Sequence[float],
    cell: ArrayLike | None = None,
    pbc: ArrayLike | None = None,
    *,
    half: bool = False,
    targets: ArrayLike | None = None,
    method: Method = "auto",
    batch_idx: ArrayLike | None = None,
    out: tuple[Array, Array] | None = None,
) -> NeighborList | tuple[NeighborList, ...]:
    """Every pair of atoms closer than `cutoff`. Several cutoffs give a list each, from one search.

    Each frame of `positions` is a system. `cell` has lattice vectors in rows and `pbc` a flag for
    each, either shared or given for each system; a cell without `pbc` is periodic along all three.
    Positions need not be wrapped, and the cutoff may exceed the cell. An atom is not its own
    neighbour, but its periodic images are.

    `half` keeps each pair once, in the row of its lower atom. `targets` gives rows to those atoms
    only, in that order. `batch_idx` gives the system of each of (P, 3) positions, in ascending
    order. `out` is arrays for the `indices` and the `shifts` of the longest cutoff's list, which
    then are views of their first rows.
    """
    one_of(method, "method", ("auto", *SEARCHES))
    cutoffs = _cutoffs(cutoff)
    systems = Systems.checked(positions, cell, pbc, batch_idx)
    room = None if out is None else partial(_first_rows, _buffers(out, systems))
    rows = _targets(targets, systems)
    pairs, used = find_pairs(systems, rows, max(cutoffs), bool(half), method, room)
    longest = NeighborList(systems, pairs, max(cutoffs), used)
    if room:
        indices, shifts = room(len(pairs.indices))
        if isinstance(pairs.indices, np.ndarray) and str(indices.device) != "cpu":
            # The host searched for another device, and so wrote to copies.
            indices[:], shifts[:] = longest.indices, longest.shifts
        longest.indices, longest.shifts = indices, shifts
    return tuple(longest.within(each) for each in cutoffs) if _is_several(cutoff) else longest


def neighbor_list_costs(
    positions: Points,
    cutoff: float | Sequence[float],
    cell: ArrayLike | None = None,
    pbc: ArrayLike | None = None,
    *,
    targets: ArrayLike | None = None,
    batch_idx: ArrayLike | None = None,
) -> dict[str, float]:
    """Each method's estimated search time in seconds, cheapest first. "auto" takes the first."""
    longest = max(_cutoffs(cutoff))
    systems = Systems.checked(positions, cell, pbc, batch_idx)
    rows = _targets(targets, systems)
    if len(rows) == 0:
        return dict.fromkeys(SEARCHES, 0.0)
    return estimate_costs(Images.around(systems, rows, longest))


def _is_several(cutoff: float | Sequence[float]) -> TypeGuard[Sequence[float]]:
    return isinstance(cutoff, list | tuple) or getattr(cutoff, "ndim", 0) > 0


def _cutoffs(cutoff: float | Sequence[float]) -> list[float]:
    if _is_several(cutoff) and len(cutoff):
        return [length("cutoff", each) for each in cutoff]
    return [length("cutoff", cutoff)]


def _targets(targets: ArrayLike | None, systems: Systems) -> np.ndarray:
    count = len(systems.user_positions)
    if targets is None:
        return np.arange(count)
    rows = to_numpy(targets)
    if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
        raise InputError(
            f"targets must be a row of atom indices, but has shape {rows.shape} "
            f"and dtype {rows.dtype}."
        )
    if (outside := (rows < 0) | (rows >= count)).any():
        raise InputError(f"targets holds {rows[outside][0]}, but there are {count} atoms.")
    return rows.astype(np.int64)


def _buffers(out: object, systems: Systems) -> list[Array]:
    if (
        isinstance(out, tuple | list)
        and len(out) == 2
        and all(hasattr(each, "shape") for each in out)
    ):
        arrays = [as_array_beside(each, "out", systems.user_positions) for each in out]
        count = arrays[0].shape[:1]
        forms = [(tuple(each.shape), dtype_name(each), _is_plain(each)) for each in out]
        if count and forms == [((*count,), "int64", True), ((*count, 3), "int32", True)]:
            return arrays
    raise InputError(
        "out must be two contiguous arrays that can be written: int64 of shape (capacity,) for the "
        "indices, and int32 of shape (capacity, 3) for the shifts."
    )


def _is_plain(values: Array) -> bool:
    return (
        values.is_contiguous()
        if is_tensor(values)
        else values.flags.carray and values.dtype.isnative
    )


def _first_rows(buffers: list[Array], count: int) -> tuple[Array, Array]:
    indices, shifts = buffers
    if count > len(indices):
        raise InputError(
            f"out has room for {len(indices):,} pairs, but there are {count:,}. Give larger arrays."
        )
    return indices[:count], shifts[:count]
