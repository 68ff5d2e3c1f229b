"""Scores a model on labelled shapes, which it sees just as the pipelines give them to hardware."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from streamgrid.training.datasets.shapes import Shapes, normalized, passes
from streamgrid.training.fit.scores import class_scores, part_scores, predicted
from streamgrid.training.network.neighborhoods import Linker, Neighborhoods
from streamgrid.training.network.stored import Labels

_BATCH = 16


def _batches(shapes: Shapes, linker: Linker, draw: int) -> Iterator[Neighborhoods]:
    """Batches with no augmentation. A shape with too many points gives those of one `draw`."""
    rows = passes(shapes.points.shape[1], linker.searches.description.points)[draw]
    for start in range(0, len(shapes), _BATCH):
        points = shapes.points[start : start + _BATCH, rows]
        yield linker(normalized(points) if linker.searches.architecture else points)


@torch.no_grad()
def scored(
    forward: Callable[[Neighborhoods], tuple[Tensor, Tensor]],
    shapes: Shapes,
    linker: Linker,
    labels: Labels,
) -> dict[str, float]:
    def answers(draw: int) -> tuple[np.ndarray, np.ndarray]:
        pairs = [
            [each.cpu().numpy() for each in forward(b)] for b in _batches(shapes, linker, draw)
        ]
        logits, answered = map(np.concatenate, zip(*pairs, strict=True))
        return logits, answered

    description = linker.searches.description
    if description.task == "classify":
        return class_scores(predicted(*answers(0)), shapes.labels)
    assert shapes.parts is not None
    guesses, own = np.empty(shapes.parts.shape, np.int64), labels.parts_of_categories
    for draw, rows in enumerate(passes(shapes.points.shape[1], description.points)):
        logits, answered = (np.split(each, len(shapes)) for each in answers(draw))
        for shape, category in enumerate(shapes.labels):
            guesses[shape, rows] = predicted(logits[shape], answered[shape], own[category])
    return part_scores(list(guesses), list(shapes.parts), shapes.labels, own)
