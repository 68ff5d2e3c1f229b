"""A PointNet++'s index work as one torch operator, so that a whole model can be traced."""

import ast
from functools import lru_cache

import torch
from torch import Tensor

from streamgrid.training.clouds import Batch, CloudTensors
from streamgrid.training.network.description import (
    BLENDED,
    SOURCE,
    Blend,
    NeighborSearch,
    NetworkDescription,
    Sampling,
)
from streamgrid.training.network.neighborhoods import Linker, Neighborhoods
from streamgrid.training.network.searches import Searches
from streamgrid.training.operators import frame_count


@lru_cache(64)
def linker_from(searches: str) -> Linker:
    return Linker(Searches.from_json(ast.literal_eval(searches)))


def linked(shapes: CloudTensors, searches: str, description: NetworkDescription) -> Neighborhoods:
    """What `linker_from(searches)` gives for the frames of `shapes`, as tensors."""
    steps, *parts = _neighborhoods(*shapes, searches)
    levels = [SOURCE, *(step.name for step in description.all(Sampling))]
    listed = [*levels[1:], *(step.name for step in description.all(NeighborSearch))]
    listed += [step.name for step in description.all(Blend)]
    slots, frames, lists = (
        {name: parts.pop(0) for name in names} for names in (levels, levels, listed)
    )
    return Neighborhoods(steps, steps[:, :0], slots, frames, lists)


@torch.library.custom_op("streamgrid::neighborhoods", mutates_args=())
def _neighborhoods(
    points: Tensor, batch: Tensor | None, offsets: Tensor | None, searches: str
) -> list[Tensor]:
    """The `steps` of `Neighborhoods`, and then its slots, frames and lists end to end."""
    given, linker = CloudTensors(points, batch, offsets), linker_from(searches)
    if linker.runs_on_gpu(points):
        from streamgrid.training import on_gpu

        (frames,) = on_gpu.counted(on_gpu.Batch.of(given, "shapes"))
        found = linker.on_gpu(frames, frames.points)
    else:
        found = linker(Batch.of(given, "shapes").frames())
    parts = [found.steps, *found.slots.values(), *found.frames.values(), *found.lists.values()]
    return [torch.as_tensor(part, device=points.device).contiguous() for part in parts]


@_neighborhoods.register_fake
def _fake(
    points: Tensor, batch: Tensor | None, offsets: Tensor | None, searches: str
) -> list[Tensor]:
    def empty(*shape: int | torch.SymInt, dtype: torch.dtype = torch.int64) -> Tensor:
        return points.new_empty(shape, dtype=dtype)

    chosen = linker_from(searches).searches
    description, frames = chosen.description, frame_count(CloudTensors(points, batch, offsets))
    picks = {
        s.name: torch.library.get_ctx().new_dynamic_size(min=1) for s in description.all(Sampling)
    }
    counts: dict[str, int | torch.SymInt] = {SOURCE: points.numel() // 3, **picks}
    return [
        empty(counts[SOURCE], 3, dtype=torch.int32),
        *(empty(frames, chosen.tokens(level)) for level in counts),
        *(empty(count) for count in (*counts.values(), *picks.values())),
        *(empty(counts[search.queries], search.k) for search in description.all(NeighborSearch)),
        *(empty(counts[blend.rows], BLENDED) for blend in description.all(Blend)),
    ]
