"""Energies and forces from a pair function, with only a small part of the pairs in memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from streamgrid.cloud.arrays import Array, as_array_beside, beside, library, like
from streamgrid.errors import InputError
from streamgrid.geometry.arguments import Points, length, one_of
from streamgrid.geometry.neighbor_lists.methods import SEARCHES, Method, finder
from streamgrid.geometry.neighbor_lists.result import NeighborList
from streamgrid.geometry.neighbor_lists.systems import Systems
from streamgrid.geometry.segments import segment_sum

PairFunction = Callable[[Array, Array, Array], tuple[Array, Array]]

_FIRST_BLOCK_ATOMS = 1024
# A block has about this many pairs, or two for each atom, since it also costs a pass over those.
_BLOCK_PAIRS = 2**18


class PairForces(NamedTuple):
    """The energy of each system, and the force on each atom, packed."""

    energies: Array
    forces: Array


def pair_forces(
    positions: Points,
    cutoff: float,
    pair_fn: PairFunction,
    cell: ArrayLike | None = None,
    pbc: ArrayLike | None = None,
    *,
    batch_idx: ArrayLike | None = None,
    method: Method = "auto",
) -> PairForces:
    """Sums a potential over the pairs that `neighbor_list` would give, without storing that list.

    `pair_fn(distances, i, j)` takes arrays of pairs, each of which comes once. It gives their
    energies, and the derivatives of those by the distance.
    """
    one_of(method, "method", ("auto", *SEARCHES))
    if not callable(pair_fn):
        raise InputError(f"pair_fn must be a function of (distances, i, j), not {pair_fn!r}.")
    cutoff, systems = length("cutoff", cutoff), Systems.checked(positions, cell, pbc, batch_idx)
    given, count = systems.user_positions, len(systems.user_positions)
    energies, forces = (
        beside(np.zeros(shape), given) for shape in (len(systems.cells), (count, 3))
    )
    search = finder(systems, np.arange(count), cutoff, method) if count else None
    system_of_atom, start, size = beside(systems.system_of_atom, given), 0, _FIRST_BLOCK_ATOMS
    while search and start < count:
        pairs = search.pairs(slice(start, start + size), half=True)
        block = NeighborList(systems, pairs, cutoff, search.method)
        i, j, vectors = beside(pairs.centers(), given), block.indices, block.vectors()
        distances = library(vectors).linalg.norm(vectors, axis=1)
        own, slopes = _checked(pair_fn(distances, i, j), distances)
        # Atoms in one place have no direction to push in.
        pulls = vectors * (slopes / (distances + (distances == 0)))[:, None]
        energies = energies + segment_sum(own, system_of_atom[i], len(energies))
        forces = forces + segment_sum(pulls, i, count) - segment_sum(pulls, j, count)
        start += size
        size = max(min(size * max(_BLOCK_PAIRS, 2 * count) // max(len(j), 1), 2 * size), 1)
    return PairForces(like(energies, given), like(forces, given))


def _checked(result: object, distances: Array) -> list[Array]:
    if isinstance(result, tuple | list) and len(result) == 2:
        arrays = [as_array_beside(each, "the result of pair_fn", distances) for each in result]
        if all(each.shape == distances.shape for each in arrays):
            return arrays
    raise InputError(
        "pair_fn must give two arrays that are shaped like its distances: the energies, and their "
        "derivatives by the distance."
    )
