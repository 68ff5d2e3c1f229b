"""A PointNet++'s index work as one torch operator, so that a whole model can be traced."""

import ast
from functools import lru_cache
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from streamgrid.training.clouds import Batch, CloudTensors
from streamgrid.training.network.links import Linker, Links
from streamgrid.training.network.searches import BLENDED, Searches
from streamgrid.training.operators import frame_count


@lru_cache(64)
def linker_from(searches: str) -> Linker:
    return Linker(Searches.from_json(ast.literal_eval(searches)))


def linked(shapes: CloudTensors, searches: str) -> Links:
    """What `linker_from(searches)` gives for the frames of `shapes`, as tensors."""
    steps, members, shape_of, answered, *levels = _link(*shapes, searches)
    centers, balls, nearest, weights = (levels[part::4] for part in range(4))
    return Links(steps, centers, balls, members, shape_of, nearest, weights, answered)


@torch.library.custom_op("streamgrid::link", mutates_args=())
def _link(
    points: Tensor, batch: Tensor | None, offsets: Tensor | None, searches: str
) -> list[Tensor]:
    """Four tensors for the batch, then four for each level. A classifier has nothing to blend."""
    given = Batch.of(CloudTensors(points, batch, offsets), "shapes")
    found = linker_from(searches)(given.frames())
    parts = [found.steps, found.members, found.shapes, found.answered]
    for i, (centers, ball) in enumerate(zip(found.centers, found.balls, strict=True)):
        none = np.empty((0, BLENDED), np.int64)
        blend = (found.nearest[i], found.weights[i]) if found.nearest else (none, none.copy())
        parts += [centers, ball, *blend]
    return [given.tensor(part) for part in parts]


@_link.register_fake
def _fake_link(
    points: Tensor, batch: Tensor | None, offsets: Tensor | None, searches: str
) -> list[Tensor]:
    def empty(*shape: int | torch.SymInt, dtype: torch.dtype = torch.int64) -> Tensor:
        return points.new_empty(shape, dtype=dtype)

    architecture = linker_from(searches).searches.architecture
    unknown = torch.library.get_ctx().new_dynamic_size
    frames = frame_count(CloudTensors(points, batch, offsets))
    counts = [points.numel() // 3, *(unknown(min=1) for _ in architecture.levels)]
    parts = [
        empty(counts[0], 3, dtype=torch.int32),
        empty(frames, unknown(min=1)),
        empty(counts[-1]),
        empty(counts[0] if architecture.ups else frames, dtype=torch.bool),
    ]
    for level, (below, centers) in zip(architecture.levels, pairwise(counts), strict=True):
        blend = (below if architecture.ups else 0, BLENDED)
        parts += [empty(centers), empty(centers, level.k), empty(*blend), empty(*blend)]
    return parts
