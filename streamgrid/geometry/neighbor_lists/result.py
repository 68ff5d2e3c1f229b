"""A neighbour list in the user's arrays, and the forms that it can take."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from streamgrid.checks import whole
from streamgrid.cloud.arrays import (
    Array,
    as_array_beside,
    as_array_like,
    beside,
    is_tensor,
    library,
    like,
)
from streamgrid.errors import InputError
from streamgrid.geometry.arguments import length
from streamgrid.geometry.neighbor_lists.pairs import Pairs
from streamgrid.geometry.neighbor_lists.systems import Systems
from streamgrid.geometry.segments import magnitude, widen


class NeighborList:
    """Pairs in compressed sparse rows: row `r` is `indices[offsets[r]:offsets[r + 1]]`.

    Row `r` belongs to atom `targets[r]` and has `counts[r]` pairs, in no particular order. The pair
    (i, j) reaches from `positions[i]` to `positions[j] + shift @ cell`, with its row of `shifts`.
    `method` names the search that found the pairs.
    """

    def __init__(self, systems: Systems, pairs: Pairs, cutoff: float, method: str) -> None:
        self._systems, self._pairs = systems, pairs
        self.cutoff, self.method = cutoff, method
        self.targets: Array = self._for_user(pairs.targets)
        self.offsets: Array = self._for_user(pairs.offsets)
        self.counts: Array = self._for_user(pairs.offsets[1:] - pairs.offsets[:-1])
        self.indices: Array = self._for_user(pairs.indices)
        self.shifts: Array = self._for_user(pairs.shifts)

    def __repr__(self) -> str:
        return (
            f"NeighborList(rows={len(self.targets)}, pairs={len(self.indices)}, "
            f"cutoff={self.cutoff:g}, method={self.method!r})"
        )

    def coo(self) -> Array:
        """The row and the neighbour of each pair, in an array of shape (2, pairs)."""
        return library(self.indices).stack([self._for_user(self._pairs.rows()), self.indices])

    def matrix(
        self,
        values: ArrayLike | None = None,
        *,
        width: int | None = None,
        fill: float = -1,
        out: Array = None,
    ) -> Array:
        """The neighbours, or other per-pair `values`, in rows padded with `fill`.

        `width` defaults to the longest row. A row that does not fit is an error. `out` is an array
        to fill in place of a new one, and then has the width.
        """
        given = self.indices if values is None else as_array_beside(values, "values", self.indices)
        if tuple(given.shape[:1]) != (len(self.indices),):
            raise InputError(
                f"values has shape {tuple(given.shape)}, "
                f"but needs one row for each of the {len(self.indices)} pairs."
            )
        counts, longest = self.counts, int(magnitude(self.counts))
        if out is not None:
            out = as_array_like(out, "out", given)
            width = out.shape[1] if width is None and out.ndim > 1 else width
        width = longest if width is None else whole("width", width, least=0)
        if width < longest:
            raise InputError(
                f"width is {width}, but atom {int(self.targets[counts.argmax()])} has {longest} "
                f"neighbours. Use width={longest} or more, or leave it out."
            )
        shape = (len(counts), width, *given.shape[1:])
        if out is None:
            out = library(given).full(shape, fill, dtype=given.dtype, device=given.device)
        elif tuple(out.shape) == shape:
            out[...] = fill
        else:
            raise InputError(f"out has shape {tuple(out.shape)}, but needs {shape}.")
        out[self._for_user(np.arange(width)) < counts[:, None]] = given
        return out

    def vectors(self) -> Array:
        """From each row's atom to its neighbour; differentiable in the positions and the cell."""
        systems = self._systems
        if not is_tensor(systems.user_positions):
            return like(self._pairs.vectors(systems), systems.user_positions)
        positions, cells = widen(systems.user_positions), widen(systems.user_cells)
        shifts = like(self.shifts, cells)
        if len(cells) == 1:
            steps = shifts @ cells[0]
        else:
            system = self._for_user(systems.system_of_atom)[self.indices]
            steps = (shifts[:, :, None] * cells[system]).sum(1)
        gaps = positions[self.indices] - positions[self._for_user(self._pairs.centers())]
        return like(gaps + steps, systems.user_positions)

    def distances(self) -> Array:
        """The lengths of `vectors()`."""
        if is_tensor(self.indices):
            return self.vectors().norm(dim=1)
        squares = self._pairs.distances2(self._systems)
        return like(np.sqrt(squares, out=squares), self._systems.user_positions)

    def within(self, cutoff: float) -> NeighborList:
        """The list for a shorter cutoff, without a new search."""
        cutoff = length("cutoff", cutoff)
        if cutoff > self.cutoff:
            raise InputError(
                f"cutoff is {cutoff:g}, but this list only reaches {self.cutoff:g}. "
                "Build the list with the longer cutoff."
            )
        if cutoff == self.cutoff:
            return self
        pairs = self._pairs.within(self._systems, cutoff)
        return NeighborList(self._systems, pairs, cutoff, self.method)

    def _for_user(self, values: np.ndarray) -> Array:
        return beside(values, self._systems.user_positions)
