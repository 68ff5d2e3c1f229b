import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import streamgrid as sg
from streamgrid import Approximation, InputError, PointCloud, training
from streamgrid.sim.backend import Backend

AXIS = Approximation(split="axis", chunk=16, deadline=16, leaf=4, resolution=2**-10)
GRID = Approximation(
    split="grid",
    grid=(3, 3, 1),
    chunk=32,
    window=(2, 2),
    engine="kdtree",
    deadline=10,
    banks=2,
    resolution=2**-10,
)
WHOLE = Approximation(split="serial", chunk=96, window=1, deadline=None, bits=20)


def cloud(*shape, seed=0):
    return torch.rand(*shape, 3, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("approximation", [None, WHOLE])
def test_without_splitting_the_neighbours_are_the_true_ones(approximation):
    points, queries = cloud(2, 96), cloud(2, 11, seed=1)
    found = training.knn(points, 5, queries=queries, approximation=approximation)
    distances, three = training.three_nn(queries, points, approximation=approximation)
    for frame in range(2):
        table = cdist(queries[frame], points[frame])
        assert found[frame].tolist() == np.argsort(table)[:, :5].tolist()
        assert np.allclose(distances[frame], np.sort(table)[:, :3], atol=1e-4)
    assert torch.equal(three, found[..., :3])


@pytest.mark.parametrize("approximation", [AXIS, GRID])
def test_they_pick_what_the_graph_picks(approximation):
    points = cloud(3, 96)
    source = sg.source("points", approximation)
    centers = sg.sample(source, 4)
    xyz = centers["x", "y", "z"]
    graph = sg.Graph(
        picks=centers.index,
        ball=sg.range_search(xyz, source, radius=0.3, k=6).index,
        own=sg.knn(source, k=6).index,
    )
    count = 4 * (9 if approximation.grid else 96 // approximation.chunk)
    options = {"approximation": approximation, "pad": "empty"}
    for frame, expected in zip(points, Backend().run(graph, list(points.numpy())), strict=True):
        picks = training.farthest_point_sample(frame, count, **options)[0]
        picks = picks[picks >= 0]
        assert picks.tolist() == expected["picks"].tolist()
        ball = training.ball_query(0.3, 6, frame, frame[picks], **options)
        assert ball.tolist() == expected["ball"].tolist()
        own = training.knn(frame, 6, **options)
        assert own.tolist() == expected["own"].tolist()
        assert not torch.equal(own, training.knn(frame, 6))


@settings(max_examples=10)
@given(st.lists(st.integers(1, 70), min_size=1, max_size=4), st.sampled_from([None, AXIS]))
def test_packed_frames_and_shuffled_batch_vectors_equal_single_frames(lengths, approximation):
    points, offsets = cloud(sum(lengths)), np.cumsum([0, *lengths])
    options = {"approximation": approximation}
    alone = [
        training.knn(frame, 4, **options) + int(first)
        for frame, first in zip(points.split(lengths), offsets, strict=False)
    ]
    packed = training.knn(PointCloud(points, offsets.tolist()), 4, **options)
    assert torch.equal(packed, torch.cat(alone))
    batch = torch.repeat_interleave(torch.tensor(lengths))
    order = torch.as_tensor(np.argsort(-batch.numpy(), kind="stable"))
    shuffled = training.knn(points[order], 4, batch=batch[order], **options)
    assert torch.equal(order[shuffled], packed[order])


@pytest.mark.parametrize("approximation", [None, WHOLE])
def test_ball_query_can_select_and_pad_as_pointnet2_ops_does(approximation):
    points, queries = cloud(2, 96), torch.cat([cloud(2, 9, seed=1), torch.full((2, 1, 3), 2.0)], 1)
    found = training.ball_query(
        0.3, 8, points, queries, select="first", approximation=approximation
    )
    for frame in range(2):
        for query, distances in enumerate(cdist(queries[frame], points[frame])):
            hits = np.flatnonzero(distances < 0.3)[:8].tolist() or [0]
            assert found[frame, query].tolist() == hits + hits[:1] * (8 - len(hits))


@pytest.mark.parametrize("approximation", [None, WHOLE])
@pytest.mark.parametrize("radius", [1.0, 0.7, 0.1])
def test_the_first_in_a_ball_lie_strictly_inside_it(radius, approximation):
    points = torch.tensor([[0, radius, 0], [0, 0, 0], [0.99 * radius, 0, 0]])
    options = {"select": "first", "pad": "empty", "approximation": approximation}
    assert training.ball_query(radius, 3, points, points[1:2], **options).tolist() == [[1, 2, -1]]


@pytest.mark.parametrize("approximation", [None, AXIS, Approximation(chunk=16, leaf=4)])
@pytest.mark.parametrize(
    ("lengths", "asking"),
    [((9, 7, 0), (2, 0, 3)), ((0, 9, 7), (4, 12, 0)), ((5, 0), (0, 0)), ((0, 0), (2, 1))],
)
def test_any_frame_may_have_no_points_or_no_queries(lengths, asking, approximation):
    points, queries = cloud(sum(lengths)), cloud(sum(asking), seed=1)
    batch, query_batch = (torch.repeat_interleave(torch.tensor(n)) for n in (lengths, asking))
    options = {"batch": batch, "query_batch": query_batch, "approximation": approximation}
    apart = torch.cdist(queries, points) + 9 * (query_batch[:, None] != batch)
    expected = [int(row.argmin()) if (row < 9).any() else -1 for row in apart]
    assert training.knn(points, 1, queries=queries, **options).flatten().tolist() == expected
    distances, three = training.three_nn(queries, points, **options)
    assert three[:, 0].tolist() == expected
    assert torch.equal(distances.isinf(), three < 0)
    first = training.ball_query(2, 3, points, queries, select="first", **options)
    assert torch.equal(training.group(points, first).any(-1), three >= 0)

    packed = PointCloud(points, np.cumsum([0, *lengths]).tolist())
    picks = training.farthest_point_sample(packed, 2, approximation=approximation)
    assert (picks >= 0).all(1).tolist() == [length > 0 for length in lengths]
    order = training.sort(packed, points[:, 0], approximation=approximation)
    assert torch.equal(batch[order], batch)


@pytest.mark.parametrize("engine", ["tiles", "kdtree"])
def test_a_count_of_chunks_alone_cuts_the_frame_into_that_many(engine):
    points = cloud(2, 96)

    def results(**size):
        chosen = Approximation(split="axis", window=1, deadline=None, engine=engine, **size)
        picks = training.farthest_point_sample(points, 12, approximation=chosen)
        order = training.sort(points, points[..., 1], approximation=chosen)
        return picks, order, training.knn(points, 4, approximation=chosen)

    torch.testing.assert_close(results(chunks=6), results(chunk=16))
    assert not torch.equal(results(chunks=6)[2], training.knn(points, 4))


def test_sampling_gives_the_count_asked_for_or_pads():
    points = cloud(2, 96)
    picks = training.farthest_point_sample(points, 20, approximation=AXIS)
    assert [len(set(row)) for row in picks.tolist()] == [20, 20]
    line = torch.tensor([[0.0, 0, 0], [0, 0, 0], [5, 0, 0], [5, 0, 0]])
    assert training.farthest_point_sample(line, 6).tolist() == [[0, 2, 1, 3, 0, 0]]
    assert training.farthest_point_sample(line, 5, pad="empty").tolist() == [[0, 2, 1, 3, -1]]


def test_sort_is_exact_or_stays_within_its_chunks():
    points = cloud(2, 96)
    keys = points[..., 1].round(decimals=1)
    assert torch.equal(training.sort(points, keys), keys.argsort(stable=True))
    isolated = Approximation(split="serial", chunk=16, window=1)
    chunked = keys.view(2, 6, 16).argsort(stable=True, descending=True)
    expected = (chunked + 16 * torch.arange(6)[:, None]).flatten(1)
    assert torch.equal(
        training.sort(points, keys, approximation=isolated, descending=True), expected
    )


def test_padding_gathers_zeros_and_gets_no_gradient():
    values = torch.rand(1, 3, 2, requires_grad=True)
    grouped = training.group(values, torch.tensor([[[1, 1, -1]]]))
    grouped.sum().backward()
    assert grouped[0, 0, 2].tolist() == [0, 0]
    assert values.grad[0, :, 0].tolist() == [0, 2, 0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: training.knn(p, 0), "k=0"),
        (lambda p: training.knn(p.transpose(1, 2), 3), "x, y, z"),
        (lambda p: training.knn(p * torch.nan, 3), "finite"),
        (lambda p: training.knn(p, 3, queries=p[:1]), "paired by position"),
        (lambda p: training.knn(p[0], 3, batch=torch.zeros(5, dtype=int)), "batch vector"),
        (lambda p: training.knn(p[0], 3, query_batch=torch.zeros(96, dtype=int)), "with queries"),
        (lambda p: training.knn(p, 3, pad="last"), "pad must be"),
        (lambda p: training.knn(p, 3, approximation=Approximation(chunk=16, chunks=2)), "chunks=6"),
        (lambda p: training.ball_query(0, 3, p), "radius=0"),
        (lambda p: training.group(p, torch.full((2, 4), 96)), "from -1 to 95"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call(cloud(2, 96))
