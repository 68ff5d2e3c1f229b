"""A PointNet++'s index work as one torch operator, so that a whole model can be traced."""

import ast
from functools import lru_cache

import torch
from torch import Tensor

from streamgrid.training.clouds import Batch, CloudTensors
from streamgrid.training.network.neighborhoods import Linker, Neighborhoods
from streamgrid.training.network.searches import BLENDED, Searches
from streamgrid.training.operators import frame_count


@lru_cache(64)
def linker_from(searches: str) -> Linker:
    return Linker(Searches.from_json(ast.literal_eval(searches)))


def linked(shapes: CloudTensors, searches: str, levels: int) -> Neighborhoods:
    """What `linker_from(searches)` gives for the frames of `shapes`, as tensors."""
    steps, members, shape_of, answered, *lists = _neighborhoods(*shapes, searches)
    centers, balls, nearest, weights = (lists[i * levels : (i + 1) * levels] for i in range(4))
    return Neighborhoods(steps, centers, balls, members, shape_of, nearest, weights, answered)


@torch.library.custom_op("streamgrid::neighborhoods", mutates_args=())
def _neighborhoods(
    points: Tensor, batch: Tensor | None, offsets: Tensor | None, searches: str
) -> list[Tensor]:
    """The single tensors of `Neighborhoods`, and then its lists end to end."""
    given = Batch.of(CloudTensors(points, batch, offsets), "shapes")
    found = linker_from(searches)(given.frames())
    parts = [found.steps, found.members, found.shapes, found.answered]
    parts += [*found.centers, *found.balls, *found.nearest, *found.weights]
    return [given.tensor(part) for part in parts]


@_neighborhoods.register_fake
def _fake(
    points: Tensor, batch: Tensor | None, offsets: Tensor | None, searches: str
) -> list[Tensor]:
    def empty(*shape: int | torch.SymInt, dtype: torch.dtype = torch.int64) -> Tensor:
        return points.new_empty(shape, dtype=dtype)

    architecture = linker_from(searches).searches.architecture
    unknown = torch.library.get_ctx().new_dynamic_size
    frames = frame_count(CloudTensors(points, batch, offsets))
    counts: list[int | torch.SymInt] = [
        points.numel() // 3,
        *(unknown(min=1) for _ in architecture.levels),
    ]
    parts = [
        empty(counts[0], 3, dtype=torch.int32),
        empty(frames, unknown(min=1)),
        empty(counts[-1]),
        empty(counts[0] if architecture.ups else frames, dtype=torch.bool),
    ]
    parts += [empty(count) for count in counts[1:]]
    parts += [empty(counts[i + 1], level.k) for i, level in enumerate(architecture.levels)]
    return parts + [empty(count, BLENDED) for count in 2 * counts[:-1] if architecture.ups]
