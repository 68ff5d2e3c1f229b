from dataclasses import replace

import numpy as np
import pytest
import torch

from streamgrid import Approximation, InputError, PointCloud
from streamgrid import geometry as g
from streamgrid.pipelines.range import Range
from streamgrid.sim.rtl.backend import RtlBackend

RNG = np.random.default_rng(0)
CLOUD = PointCloud(RNG.integers(0, 40, (150, 3)).astype(float), [0, 60, 60, 150])
QUERIES = PointCloud(RNG.integers(0, 40, (30, 3)).astype(float), [0, 0, 5, 30])
HURRIED = Approximation(
    split="axis", chunk=8, engine="kdtree", deadline=9, group=2, banks=2, resolution=1, bits=6
)


def test_it_returns_what_the_rtl_does():
    pipeline, backend = Range(approximation=HURRIED, k=3, radius=12), RtlBackend()
    rtl = pipeline.host(backend, list(CLOUD.frames()), pipeline.graph())
    found = g.radius_search(CLOUD, 12, 3, approximation=HURRIED)
    assert backend.mismatches == 0
    assert np.array_equal(found.indices, rtl["neighbors"])
    assert np.array_equal(found.distances2, rtl["distances2"])
    assert not np.array_equal(found.distances2, g.radius_search(CLOUD, 12, 3).distances2)


@pytest.mark.parametrize("queries", [None, QUERIES])
@pytest.mark.parametrize("engine", ["tiles", "kdtree"])
@pytest.mark.parametrize(
    "split",
    [
        {"split": "serial", "chunk": 32, "window": 7},
        {"split": "morton", "chunk": 32, "window": 7},
        {"split": "grid", "grid": (2, 2, 1), "chunk": 64, "window": (2, 2)},
    ],
)
def test_a_window_over_everything_is_exact(split, engine, queries):
    whole = Approximation(**split, engine=engine, deadline=None, resolution=1)
    found = g.knn(CLOUD, 4, queries=queries, approximation=whole)
    assert np.array_equal(found.distances2, g.knn(CLOUD, 4, queries=queries).distances2)
    offsets = CLOUD.points[found.indices] - (queries or CLOUD).points[:, None]
    assert np.array_equal((offsets**2).sum(2)[found.valid], found.distances2[found.valid])


def test_queries_share_the_chunk_boundaries_of_the_points():
    line = np.arange(256.0)[:, None] * [1, 0, 0]
    slabs = Approximation(split="axis", chunk=32, resolution=1)
    assert np.array_equal(
        g.knn(line, 1, queries=line[200:], approximation=slabs).indices[:, 0], np.arange(200, 256)
    )


def test_a_count_of_chunks_alone_cuts_the_frame_into_that_many():
    points = np.random.default_rng(0).random((128, 3))
    by_count, by_size = (
        g.knn(points, 4, approximation=Approximation(split="axis", window=1, **size)).indices
        for size in ({"chunks": 8}, {"chunk": 16})
    )
    assert np.array_equal(by_count, by_size)
    assert not np.array_equal(by_count, g.knn(points, 4).indices)


def test_a_batch_equals_its_frames_alone():
    alone = [g.knn(frame, 3, approximation=HURRIED).distances2 for frame in CLOUD.frames()]
    assert np.array_equal(g.knn(CLOUD, 3, approximation=HURRIED).distances2, np.concatenate(alone))


def test_a_share_of_a_full_search_is_profiled():
    scan = Approximation(split="axis", chunk=16, leaf=4, resolution=1, deadline="25%")
    found, in_steps = (g.knn(CLOUD, 3, approximation=a) for a in (scan, replace(scan, deadline=12)))
    assert np.array_equal(found.indices, in_steps.indices)


def test_gradients_follow_the_neighbours_that_were_found():
    points = torch.tensor(CLOUD.points[:60], requires_grad=True)
    found = g.knn(points, 3, approximation=HURRIED)
    by_hand = (points[found.indices] - points[:, None]).square().sum()
    assert torch.allclose(
        *(torch.autograd.grad(y, points)[0] for y in (found.distances2.sum(), by_hand))
    )


def test_bad_arguments_are_named():
    with pytest.raises(InputError, match=r"^k is needed"):
        g.radius_search(CLOUD, 1, approximation=HURRIED)
    with pytest.raises(InputError, match=r"^approximation='kdtree' is not"):
        g.knn(CLOUD, 1, approximation="kdtree")
