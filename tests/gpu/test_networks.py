from dataclasses import replace

import numpy as np
import torch

from streamgrid import Approximation, training
from streamgrid.training.datasets.shapes import Shapes
from streamgrid.training.fit.batches import Epoch
from streamgrid.training.network.description import (
    SOURCE,
    Blend,
    NeighborSearch,
    NetworkDescription,
    Sampling,
)
from streamgrid.training.network.neighborhoods import Linker
from streamgrid.training.network.searches import Searches
from tests.gpu.clouds import ragged

SLABS = Approximation(
    split="axis", chunk=16, chunks=4, leaf=2, deadline=12, bits=8, resolution=2**-6
)
LEVELS = (training.Level(16, 0.4, 4, (4,)), training.Level(4, 0.7, 3, (4,)))


def pointnet(approximation, **sizes):
    architecture = training.Architecture(points=64, levels=LEVELS, summary=(4,), outputs=2, **sizes)
    return training.PointNet2(architecture, approximation)


def test_a_pointnets_neighbourhoods_equal_numbas_on_ragged_shapes(same):
    model = pointnet(SLABS, ups=((4,), (4,), (4,)))
    same(lambda shapes: model.neighborhoods(shapes), ragged((64, 0, 21), extent=5))


def test_first_balls_sliced_lists_and_roots_equal_numbas_in_joined_chunks(same):
    steps = [
        Sampling("few", SOURCE, 32),
        Sampling("fewer", "few", 4),
        NeighborSearch("ball", "few", SOURCE, 3, 0.3, first=True),
        NeighborSearch("wide", "fewer", "few", 3, 0.6, first=True),
        NeighborSearch("thin", "few", "few", 2, 0.25, slots=(1, 3)),
        NeighborSearch("back", "few", "fewer", 3),
        Blend("blend", "few", 1, "unused", "back", power=1),
    ]
    searches = Searches(NetworkDescription(64, steps, "blend"), replace(SLABS, deadline=None))
    assert searches.chunks("fewer") < searches.chunks("few")

    def link(shapes):
        return torch.utils._pytree.tree_map(torch.as_tensor, Linker(searches)(shapes))

    same(link, ragged((64, 64), extent=5).to_dense())


def test_training_batches_are_linked_on_the_models_device(both, device):
    shapes = Shapes(
        np.random.default_rng(0).normal(size=(2, 64, 3)).astype(np.float32), np.zeros(2, int)
    )
    linker = pointnet(replace(SLABS, deadline=None)).linker()
    found, expected = both(lambda: Epoch(shapes, linker, 2, (0, 1), device=device)[0].neighborhoods)
    for name, lists in expected.lists.items():
        assert found.lists[name].device.type == device.type
        np.testing.assert_array_equal(found.lists[name].cpu(), lists)
