"""Pairs that are found and kept on the positions' own device."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from streamgrid.cloud.arrays import beside
from streamgrid.geometry.neighbor_lists.images import reach_around
from streamgrid.geometry.neighbor_lists.pairs import Pairs, Room
from streamgrid.geometry.neighbor_lists.systems import Systems
from streamgrid.gpu.cell_list import CellList
from streamgrid.gpu.launch import running_total


class DevicePairs(Pairs):
    """`Pairs` whose arrays are tensors."""

    def rows(self) -> Tensor:
        return torch.repeat_interleave(self.offsets.diff(), output_size=len(self.indices))

    def within(self, systems: Systems, cutoff: float) -> Pairs:
        positions, centers = systems.user_positions.detach().double(), self.centers()
        cells = beside(systems.cells, positions)[beside(systems.system_of_atom, positions)[centers]]
        # Term by term, to round as the search does.
        u, v, w = (self.shifts[:, :, None] * cells).unbind(1)
        x, y, z = ((positions[self.indices] - positions[centers]) + (u + v + w)).square().T
        kept = x + y + z < cutoff * cutoff
        offsets = running_total(kept)[self.offsets]
        return DevicePairs(self.targets, offsets, self.indices[kept], self.shifts[kept])


class DeviceFinder:
    """As `methods.Finder`, by the GPU's cell list."""

    method = "cell_list"

    def __init__(self, systems: Systems, targets: np.ndarray, cutoff: float) -> None:
        positions = systems.user_positions.detach()
        reach, _ = reach_around(systems, targets, cutoff)
        # An open axis is cut along a slanted direction, which rounds as wrapping does.
        reach += 1e-13 * systems.farthest
        system = beside(systems.system_of_atom, positions)
        self._cells = CellList(positions, system, systems.cells, systems.duals, reach)
        self._targets, self._cutoff = beside(targets, positions), cutoff

    def pairs(self, rows: slice, half: bool, room: Room | None = None) -> Pairs:
        targets = self._targets[rows]

        def new(count: int) -> tuple[Tensor, Tensor]:
            return targets.new_empty(count), targets.new_empty(count, 3, dtype=torch.int32)

        return DevicePairs(targets, *self._cells.pairs(targets, self._cutoff, half, room or new))
