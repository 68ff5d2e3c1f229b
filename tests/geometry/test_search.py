import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from streamgrid import PointCloud, read
from streamgrid.geometry import knn, radius_search

frame_pairs = st.lists(st.tuples(st.integers(0, 12), st.integers(0, 5)), min_size=1, max_size=4)


def on_lattice(rng, lengths):
    """Whole coordinates in a small box, so that duplicates and ties abound."""
    points = rng.integers(0, 4, (sum(lengths), 3)).astype(float)
    return PointCloud(points, np.cumsum([0, *lengths]))


@given(frame_pairs, st.integers(1, 8), st.sampled_from([None, 1.0, 2.0, 2.5]), st.integers(0, 99))
def test_searches_equal_brute_force_within_each_frame(frames, k, radius, seed):
    rng = np.random.default_rng(seed)
    points, queries = (on_lattice(rng, lengths) for lengths in zip(*frames, strict=True))
    all_pairs = cdist(queries.points, points.points, "sqeuclidean")
    point_frame, query_frame = (np.repeat(range(len(frames)), c.lengths) for c in (points, queries))
    all_pairs[query_frame[:, None] != point_frame] = np.inf
    if radius is None:
        found = knn(points, k, queries=queries)
    else:
        found = radius_search(points, radius, k, queries=queries)
        all_pairs[all_pairs > radius**2] = np.inf
    all_pairs = np.pad(all_pairs, ((0, 0), (0, k)), constant_values=np.inf)

    np.testing.assert_array_equal(found.distances2, np.sort(all_pairs)[:, :k])
    np.testing.assert_array_equal(np.take_along_axis(all_pairs, found.indices, 1), found.distances2)
    np.testing.assert_array_equal(found.valid, np.isfinite(found.distances2))
    assert (found.indices[~found.valid] == -1).all()
    for row, count in zip(found.indices, found.counts, strict=True):
        assert len(set(row[:count])) == count


def test_radius_search_without_k_returns_what_scipy_does():
    points = np.random.default_rng(0).random((400, 3))
    found = radius_search(points, 0.2)
    expected = KDTree(points).query_ball_point(points, 0.2, return_sorted=True)
    assert [sorted(row[row >= 0]) for row in found.indices] == list(expected)
    assert found.indices.shape[1] == max(map(len, expected))
    assert radius_search(points, 0.1, queries=points + 9).indices.shape == (400, 0)


def test_knn_equals_scipy_on_a_lidar_sweep(data):
    points = read(data / "lidar/nuscenes_lidar_top.pcd.bin").points
    found = knn(points, 8)
    distances, _ = KDTree(points).query(points, 8)
    np.testing.assert_allclose(found.distances2, distances**2, rtol=1e-6)
    assert (np.diff(found.distances2) >= 0).all()


def test_float64_keeps_its_precision_far_from_the_origin():
    points = 5e6 + np.array([[0, 0, 0], [0.003, 0, 0], [0.001, 0, 0]])
    assert knn(points, 3).indices[0].tolist() == [0, 2, 1]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_dense_batch_of_tensors_gives_packed_indices_in_its_own_shape(dtype):
    points = torch.rand(2, 20, 3, dtype=dtype, generator=torch.Generator().manual_seed(0))
    found = knn(points, 4, queries=points[:, :5])
    distances, indices = torch.cdist(points[:, :5], points).topk(4, largest=False)
    torch.testing.assert_close(found.indices, indices + torch.tensor([0, 20])[:, None, None])
    torch.testing.assert_close(found.distances2, distances**2)


def test_gradients_reach_points_and_queries_past_empty_slots():
    def distances2(points, queries):
        found = knn(PointCloud(points, [0, 2, 2, 7]), 3, queries=PointCloud(queries, [0, 2, 3, 5]))
        return found.distances2[found.valid]

    rng = np.random.default_rng(0)
    inputs = [torch.tensor(rng.random((count, 3)), requires_grad=True) for count in (7, 5)]
    assert torch.autograd.gradcheck(distances2, inputs)
