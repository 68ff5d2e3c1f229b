"""A checked batch of atomic systems, each with its cell."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from streamgrid.cloud.arrays import Array, as_array, is_tensor, like, to_numpy
from streamgrid.errors import InputError
from streamgrid.geometry.arguments import Points, as_cloud, packed, per_frame
from streamgrid.geometry.segments import magnitude, segment_of_rows


@dataclass(frozen=True, eq=False)
class Systems:
    """Copies of the user's positions and cells, so that an integrator may change its own arrays."""

    user_positions: Array
    """In the user's library and dtype, with gradients; `user_cells` likewise."""
    user_cells: Array
    system_of_atom: np.ndarray
    """On the host, as are the fields below."""
    cells: np.ndarray
    """Lattice vectors in rows, zero along open axes."""
    duals: np.ndarray
    """`position @ dual` counts cells along each periodic axis, and is zero along open ones."""

    @classmethod
    def checked(
        cls,
        positions: Points,
        cell: ArrayLike | None,
        pbc: ArrayLike | None,
        batch_idx: ArrayLike | None = None,
    ) -> Systems:
        if batch_idx is not None:
            cells = as_array([] if cell is None else cell, "cell")
            positions = packed(positions, "positions", batch_idx, len(cells) * (cells.ndim == 3))
        cloud = as_cloud(positions, "positions")
        periodic = _periodic_axes(cell is not None if pbc is None else pbc, cloud.frame_count)
        if cell is None:
            if periodic.any():
                raise InputError("pbc has a periodic axis, so cell must give the lattice vectors.")
            cell = like(np.zeros((3, 3)), cloud.points)
        user_cells = _copy(per_frame(cell, "cell", cloud, 3, 3))
        user_positions = _copy(cloud.points)
        cells = np.ascontiguousarray(to_numpy(user_cells) * periodic[:, :, None], np.float64)
        return cls(
            user_positions,
            user_cells,
            segment_of_rows(cloud.offsets),
            cells,
            _duals(cells, periodic, np.finfo(to_numpy(user_cells).dtype).eps),
        )

    @cached_property
    def positions(self) -> np.ndarray:
        """In float64 on the host."""
        return np.ascontiguousarray(to_numpy(self.user_positions), np.float64)

    @cached_property
    def farthest(self) -> float:
        """The greatest magnitude of a coordinate."""
        return magnitude(self.user_positions)


def _copy(values: Array) -> Array:
    return values.clone() if is_tensor(values) else values.copy()


def _periodic_axes(pbc: ArrayLike, count: int) -> np.ndarray:
    flags = to_numpy(pbc)
    if flags.shape not in ((), (3,), (1, 3), (count, 3)) or not np.isin(flags, (0, 1)).all():
        raise InputError(
            f"pbc must be one boolean, three, or three for each of the {count} systems, "
            f"but has shape {flags.shape} and dtype {flags.dtype}."
        )
    return np.broadcast_to(flags.astype(bool), (count, 3))


def _duals(cells: np.ndarray, periodic: np.ndarray, precision: float) -> np.ndarray:
    duals = np.zeros_like(cells)
    some = np.flatnonzero(periodic.any(1))
    left, sizes, right = np.linalg.svd(cells[some])
    needed = np.arange(3) < periodic[some].sum(1, keepdims=True)
    if (singular := (needed & (sizes <= 4 * precision * sizes[:, :1])).any(1)).any():
        system = some[singular.argmax()]
        raise InputError(
            f"cell is singular in system {system}: its periodic vectors "
            f"{cells[system, periodic[system]].tolist()} are not independent. "
            "Correct them, or mark the unused axes as open with pbc."
        )
    inverses = np.divide(1, sizes, out=np.zeros_like(sizes), where=needed)
    duals[some] = (right.mT * inverses[:, None]) @ left.mT
    return duals * periodic[:, None, :]
