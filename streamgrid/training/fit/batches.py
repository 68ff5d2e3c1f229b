"""Augmented batches with their index work done, each a pure function of the seed and its step."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from streamgrid.cloud.arrays import Array
from streamgrid.training.datasets.shapes import Shapes, normalized
from streamgrid.training.network.neighborhoods import Linker, Neighborhoods

STRETCH = 0.2
JITTER = 0.005


class Example(NamedTuple):
    neighborhoods: Neighborhoods
    targets: Array


@dataclass(frozen=True, eq=False)
class Epoch(Dataset[Example]):
    """One pass over `shapes` in whole batches of `size`, which `ranks` processes share.

    The index work is done on `device`, if there is one and the GPU kernels can do it.
    """

    shapes: Shapes
    linker: Linker
    size: int
    seed: tuple[int, int]
    rank: int = 0
    ranks: int = 1
    device: torch.device | None = None

    def __len__(self) -> int:
        return len(self.shapes) // self.size

    def __getitem__(self, step: int) -> Example:
        order = np.random.default_rng(self.seed).permutation(len(self.shapes))
        chosen = self.shapes[
            order[step * self.size : (step + 1) * self.size][self.rank :: self.ranks]
        ]
        rng = np.random.default_rng((*self.seed, step + 1, self.rank))
        searches, stored = self.linker.searches, chosen.points.shape[1]
        # A new order gives sampling another start, and a new subset if there are points to spare.
        rows = rng.permutation(stored)[: searches.description.points]
        given = chosen.points.take(rows, 1)
        points = _augmented(given, rng)
        points = points if searches.architecture else _placed_like(given, points)
        stays = self.device is None or not self.linker.runs_on_gpu(
            torch.empty(1, device=self.device)
        )
        near = self.linker(points if stays else torch.as_tensor(points, device=self.device))
        if searches.description.task == "segment":
            assert chosen.parts is not None
            return Example(near, chosen.parts[:, rows].astype(np.int64).ravel())
        return Example(near, chosen.labels.astype(np.int64))

    def loaded(self, workers: int) -> Iterator[Example]:
        # Its own generator, so that the number of workers leaves dropout's numbers alone.
        return iter(DataLoader(self, None, num_workers=workers, generator=torch.Generator()))


def _augmented(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Stretches each shape along each axis, perhaps mirrors it in x, and jitters its points."""
    axes = np.swapaxes(normalized(points), 1, 2)
    stretch = np.exp(rng.uniform(-STRETCH, STRETCH, (len(points), 3, 1)))
    stretch[:, 0] *= rng.choice((-1, 1), (len(points), 1))
    noise = (rng.random(axes.shape, np.float32) - 0.5) * (2 * JITTER)
    return normalized(np.swapaxes(axes * stretch + noise, 1, 2))


def _placed_like(given: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    """Gives normalised `shapes` the centres and the radii of those `given`."""
    centers = given.mean(1, keepdims=True)
    return shapes * np.linalg.norm(given - centers, axis=2).max(1)[:, None, None] + centers
