"""The `rgbd` pipeline."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from streamgrid import Approximation, Graph, PointCloud
from streamgrid.cloud.rgbd_scene import room_frames
from streamgrid.cloud.voxel_map import VoxelMap
from streamgrid.errors import InputError
from streamgrid.host.pipeline import Frames
from streamgrid.pipelines.voxelize import Voxelize
from streamgrid.sim.backend import Arrays, Backend


@dataclass(frozen=True, kw_only=True)
class Rgbd(Voxelize):
    """Depth and colour frames to one voxel map.

    The hardware voxelizes each frame as its pixels stream in. The host merges each into the map
    at once, or with `deferred` all of them at the end, which gives the same map.
    """

    approximation: Approximation = Approximation(split="serial", chunk=1024, window=2)
    deferred: bool = False

    # Frames that were each normalised on their own would not fit together.
    normalizable: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.deferred not in (True, False):
            raise InputError(f"deferred={self.deferred} is impossible. Use true or false.")

    def host(self, backend: Backend, frames: Frames, *graphs: Graph) -> Arrays:
        emitted = self._emitted(backend, frames, graphs[0])
        merged = self._merged(backend, emitted, self.deferred)
        return merged | {"offsets": np.array([0, len(merged["centers"])])}

    def _exact_maps(self, frames: Frames) -> Iterator[VoxelMap]:
        exact = VoxelMap(float(self.voxel))
        for frame in frames:
            exact.insert(self._usable(frame))
        yield exact

    def warnings(self, quality: Mapping[str, float]) -> list[str]:
        """None: frames overlap, so voxels are meant to come out more than once."""
        return []

    def scene(self, seed: int) -> list[PointCloud]:
        return room_frames(seed)
