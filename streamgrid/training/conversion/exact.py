"""A description's index work in floats, by the very functions that its module calls."""

from __future__ import annotations

import torch
from torch import Tensor

from streamgrid.training.functional import ball_query, farthest_point_sample, group, knn
from streamgrid.training.network.description import (
    SOURCE,
    Blend,
    NeighborSearch,
    NetworkDescription,
    Sampling,
)
from streamgrid.training.network.neighborhoods import Neighborhoods
from streamgrid.training.network.passes import kept_slots


def exact_neighborhoods(description: NetworkDescription, shapes: Tensor) -> Neighborhoods:
    """For (B, N, C) `shapes`. Nothing is quantised, so it has no `steps`."""
    points = {SOURCE: shapes[..., :3].detach()}
    found: dict[str, Tensor] = {}
    lists: dict[str, Tensor] = {}

    def add(name: str, indices: Tensor, among: Tensor) -> None:
        firsts = torch.arange(len(among), device=among.device) * among.shape[1]
        rows = indices + firsts.view(-1, *[1] * (indices.ndim - 1))
        found[name], lists[name] = indices, rows.masked_fill(indices < 0, -1).flatten(0, 1)

    for step in description.steps.values():
        if isinstance(step, Sampling):
            add(step.name, farthest_point_sample(points[step.of], step.count), points[step.of])
            points[step.name] = group(points[step.of], found[step.name])
        elif isinstance(step, NeighborSearch) and step.among is None:
            listed = _listed(step, points[step.references], points[step.queries])
            add(step.name, kept_slots(listed, step), points[step.references])
        elif isinstance(step, Blend) and (search := description.search(step.search)):
            offsets = (
                group(points[search.references], found[step.search]) - points[step.rows][:, :, None]
            )
            lists[step.name] = offsets.norm(dim=-1).flatten(0, 1) ** step.power
    slots = {
        name: torch.arange(own[..., 0].numel()).view(own.shape[:2]) for name, own in points.items()
    }
    frames = {name: own.flatten() // own.shape[1] for name, own in slots.items()}
    return Neighborhoods(slots[SOURCE][:0], shapes.flatten(0, 1), slots, frames, lists)


def _listed(search: NeighborSearch, references: Tensor, queries: Tensor) -> Tensor:
    if search.radius is None:
        return knn(references, search.depth, queries=queries, pad="empty")
    select = "first" if search.first else "nearest"
    return ball_query(search.radius, search.depth, references, queries, select=select)
