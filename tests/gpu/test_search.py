from dataclasses import replace

import numpy as np
import pytest
import torch

from streamgrid import Approximation, InputError, PointCloud, ToolError, geometry, training
from streamgrid.training import operators
from streamgrid.training.clouds import CloudTensors
from tests.gpu.clouds import ragged

SLABS = Approximation(split="axis", chunk=16, leaf=2, deadline=10, resolution=0.03, bits=8)
SETTINGS = {
    "axis": SLABS,
    "serial with no deadline": replace(SLABS, split="serial", deadline=None, window=(2, 0)),
    "even window of fixed chunks": replace(SLABS, chunks=6, window=2, leaf=4, deadline=12),
    "morton in odd leaves": replace(SLABS, split="morton", chunk=24, leaf=3, deadline=13),
    "azimuth within ranges": replace(SLABS, split="azimuth", min_range=0.3, max_range=0.8),
    "grid": replace(
        SLABS, split="grid", grid=(2, 3, 1), window=(2, 2), chunk=32, leaf=16, deadline=32
    ),
    "balanced": replace(SLABS, split="balanced", grid=(3, 1, 2), window=2, max_range=0.9),
    "many visits": replace(SLABS, leaf=1, deadline=18, window=2),
    "auto": Approximation(chunks=4, leaf=4, deadline=16),
}
every_setting = pytest.mark.parametrize("chosen", SETTINGS.values(), ids=SETTINGS)


def lists_of(function):
    return lambda *arguments, **keywords: vars(function(*arguments, **keywords))


def brute_force(points, queries, k):
    """Nearest first and ties to the lower row, in float64."""
    frames = [torch.repeat_interleave(each.lengths) for each in (queries, points)]
    x, y, z = (queries.points.double()[:, None] - points.points.double()).square().unbind(2)
    squares = (x + y + z).where(frames[0][:, None] == frames[1], torch.inf)
    nearest, rows = squares.sort(stable=True)
    return rows.where(nearest.isfinite(), -1)[:, :k]


@pytest.mark.parametrize(("k", "dtype"), [(5, torch.float32), (35, torch.float64)])
def test_exact_search_has_the_trees_distances_and_gives_ties_to_the_lower_row(both, k, dtype):
    points, queries = ragged(dtype=dtype), ragged((9, 4, 5, 20, 0), 1, dtype=dtype)
    found, expected = both(geometry.knn, points, k, queries=queries)
    assert torch.equal(found.distances2.cpu(), expected.distances2)
    assert torch.equal(found.indices.cpu(), brute_force(points, queries, k))


def test_a_whole_ball_is_as_wide_as_the_fullest(both):
    found, expected = both(geometry.radius_search, ragged((45, 0, 6), extent=2), 0.4)
    assert torch.equal(found.distances2.cpu(), expected.distances2)
    assert expected.indices.shape[1] > 32


def test_gradients_are_the_cpus(both):
    def gradient(points):
        points = points.clone().requires_grad_()
        found = geometry.radius_search(points, 0.5, 3, queries=points[:, :4] * 0.9)
        return torch.autograd.grad(found.distances2[found.valid].sum(), points)[0].cpu()

    torch.testing.assert_close(*both(gradient, torch.rand(2, 9, 3, generator=torch.manual_seed(0))))


@every_setting
def test_knn_equals_numba(same, chosen):
    expected = same(training.knn, ragged(), 4, approximation=chosen, pad="empty")
    assert (expected < 0).any() and (expected >= 0).any()


@every_setting
def test_sampling_equals_numba(same, chosen):
    same(training.farthest_point_sample, ragged(seed=1), 7, approximation=chosen)


@pytest.mark.parametrize("name", ["axis", "even window of fixed chunks", "grid"])
def test_the_balls_around_samples_equal_numba(same, name):
    points, chosen = ragged(seed=2), SETTINGS[name]
    picks = training.farthest_point_sample(points, 9, approximation=chosen, pad="empty")
    offsets = torch.nn.functional.pad((picks >= 0).sum(1).cumsum(0), (1, 0))
    centers = PointCloud(points.points[picks[picks >= 0]], offsets)
    same(training.ball_query, 0.3, 3, points, centers, approximation=chosen)


@pytest.mark.parametrize("name", ["serial with no deadline", "azimuth within ranges"])
def test_three_nn_equals_numba(same, name):
    points = ragged(seed=3, dtype=torch.float64)
    centers = ragged((30, 2, 0, 9, 0), 4, dtype=torch.float64)
    same(training.three_nn, points, centers, approximation=SETTINGS[name])


def test_the_weights_of_three_nn_equal_numba(same):
    points, centers, name = ragged(seed=3), ragged((30, 2, 0, 9, 0), 4), "serial with no deadline"
    clouds = [part for each in (centers, points) for part in CloudTensors.of(each, None, "points")]
    same(operators.three_nn_weights, *clouds, operators.approximation_text(SETTINGS[name]))


def test_two_clouds_that_are_split_as_one_equal_numba(same):
    queries = ragged((13, 4, 5, 20, 0), 1)
    search = lists_of(geometry.radius_search)
    same(search, ragged(), 0.45, 3, queries=queries, approximation=SLABS)


def test_a_deadline_that_is_a_share_is_profiled(same):
    same(lists_of(geometry.knn), ragged(), 2, approximation=replace(SLABS, deadline=0.25))


@pytest.mark.parametrize(
    ("chosen", "dtype"), [(None, torch.float32), (None, torch.float64), (SLABS, torch.float32)]
)
def test_the_first_in_a_ball_equal_the_cpus_even_on_its_edge(same, chosen, dtype):
    same(
        training.ball_query,
        0.3,
        4,
        ragged(extent=4, dtype=dtype),
        approximation=chosen,
        select="first",
    )


def test_dense_batches_in_narrow_programs_equal_numba(same, warp_wide):
    points = ragged((40, 40), extent=2000).to_dense()
    wide = replace(SLABS, bits=24, resolution=2**-15)
    same(training.knn, points, 3, approximation=wide)
    same(lambda *pair: training.three_nn(*pair)[0], points, points[:, :7] + 0.01)
    same(training.farthest_point_sample, points, 5, approximation=wide)


def test_an_unsorted_batch_vector_equals_numba(same):
    points, rng = ragged((50,), extent=500).points, np.random.default_rng(0)
    batch, asking = torch.tensor(rng.choice([0, 2, 3], 50)), torch.tensor([4, 0, 1, 2])
    options = {"queries": points[:4] + 0.05, "batch": batch, "query_batch": asking}
    same(training.knn, points, 3, approximation=replace(SLABS, bits=12), **options)
    same(training.ball_query, 40.0, 3, points, select="first", **options)
    same(training.farthest_point_sample, points, 3, batch=batch)


@pytest.mark.parametrize("lengths", [(20, 0, 3), (100, 0, 0, 0, 0, 0, 2, 0)])
def test_exact_sampling_equals_numba_also_beyond_its_registers(same, lengths):
    same(geometry.farthest_point_sample, ragged(lengths, extent=2), 22)


def test_kdtree_stays_on_the_cpu_and_its_results_come_back(monkeypatch, device):
    points, tree = ragged((40,)).points[None], replace(SLABS, engine="kdtree")
    expected = training.knn(points, 3, approximation=tree)
    monkeypatch.setenv("STREAMGRID_KERNELS", "triton")
    assert torch.equal(training.knn(points.to(device), 3, approximation=tree), expected.to(device))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"chunks": 2}, "more points than 2 chunks of 16"),
        ({"bits": 4}, "does not fit in 4 bits"),
        ({"split": "grid", "grid": (2, 1, 1), "window": 1}, "cell of the grid has more points"),
        ({"deadline": 3}, "deadline=3 is too short"),
        ({"max_range": None}, "must be finite"),
    ],
)
def test_what_the_cpu_refuses_is_refused(monkeypatch, device, change, message):
    if device.type == "cuda":
        pytest.skip("a device-side assertion would end the CUDA context")
    points = ragged()
    if "max_range" in change:
        points.points[3, 1] = torch.nan
    for kernels in ("cpu", "triton"):
        monkeypatch.setenv("STREAMGRID_KERNELS", kernels)
        with pytest.raises(InputError, match=message if kernels == "triton" else None):
            training.knn(points, 4, approximation=replace(SLABS, **change))


def test_a_choice_of_kernels_that_cannot_be_had_is_refused(monkeypatch):
    monkeypatch.setenv("STREAMGRID_KERNELS", "cuda")
    with pytest.raises(InputError, match="Use triton or cpu"):
        geometry.knn(ragged(), 1)
    monkeypatch.setenv("STREAMGRID_KERNELS", "triton")
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ToolError, match="needs a CUDA device"):
        geometry.knn(ragged(), 1)
    monkeypatch.setattr("streamgrid.gpu.find_spec", lambda name: None)
    with pytest.raises(ToolError, match="pip install triton"):
        geometry.knn(ragged(), 1)
