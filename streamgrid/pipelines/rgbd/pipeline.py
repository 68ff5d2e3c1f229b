"""The graph of `voxelize`, with a host function that merges all frames into one map."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from streamgrid import Approximation, Backend, Graph, InputError
from streamgrid.host import Arrays, Frames
from streamgrid.pipelines.rgbd.scene import room_frames
from streamgrid.pipelines.voxelize import merging, scoring
from streamgrid.pipelines.voxelize.pipeline import Voxelize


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
    takes_packets: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.deferred not in (True, False):
            raise InputError(f"deferred={self.deferred} is impossible. Use true or false.")

    def host(self, backend: Backend, frames: Frames, *graphs: Graph) -> Arrays:
        emitted = merging.emitted(backend, graphs[0], frames)
        merged = merging.merged(backend, emitted, self.size, self.color, self.deferred)
        return merged | {"offsets": np.array([0, len(merged["centers"])])}

    def quality(self, frames: Frames, outputs: Arrays) -> dict[str, float]:
        return scoring.scores([map(self.usable_points, frames)], self.size, outputs)

    def warnings(self, quality: Mapping[str, float]) -> list[str]:
        """Frames overlap, so a voxel that comes out more than once is no cause for a warning."""
        return []

    def scene(self, seed: int) -> Frames:
        return room_frames(seed)
