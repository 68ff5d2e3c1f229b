import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import cKDTree

import streamgrid as sg
from streamgrid.cloud.scenes import street_scan
from streamgrid.kernels.leaf_ranking import ranked_leaves
from streamgrid.sim.backend import Backend
from streamgrid.sim.rtl.backend import RtlBackend


def search(points, k, backend=Backend, units=None, **settings):
    found = sg.knn(sg.source(**settings), k=k, units=units)
    graph = sg.Graph(neighbors=found.index, distances2=found.distance2)
    frames = points if isinstance(points, list) else [points]
    results = [(each["neighbors"], each["distances2"]) for each in backend().run(graph, frames)]
    return results if isinstance(points, list) else results[0]


def brute_force(points, k, allowed=True):
    """Nearest first, ties to the lower row, and -1 and inf where there are too few."""
    distances2 = np.where(allowed, ((points[:, None] - points) ** 2).sum(2), np.inf)
    distances2 = np.pad(distances2, ((0, 0), (0, k)), constant_values=np.inf)
    order = np.argsort(distances2, axis=1, kind="stable")[:, :k]
    nearest = np.take_along_axis(distances2, order, 1)
    return np.where(np.isfinite(nearest), order, -1), nearest


@given(
    st.integers(0, 90),
    st.sampled_from([3, 60, 65536]),
    st.integers(1, 9),
    st.sampled_from([(2, 4), (4, 32), (5, 10), (20, 20)]),
    st.tuples(st.integers(0, 2), st.integers(0, 2)),
)
def test_with_no_deadline_it_is_exact_within_the_window(count, extent, k, sizes, window):
    (leaf, chunk), rng = sizes, np.random.default_rng(count)
    points = rng.integers(0, extent, (count, 3)).astype(float)
    offsets = np.arange(count) // chunk - np.arange(count)[:, None] // chunk
    expected = brute_force(points, k, (offsets >= -window[0]) & (offsets <= window[1]))
    settings = {"chunk": chunk, "leaf": leaf, "window": window, "deadline": None}
    np.testing.assert_array_equal(
        search(points, k, split="serial", resolution=1, **settings), expected
    )


def test_an_even_window_shifts_at_the_border():
    points = np.arange(12.0)[:, None] * [1, 0, 0]
    neighbors, _ = search(points, 8, split="serial", chunk=4, leaf=4, window=2, deadline=None)
    seen = [sorted({row // 4 for row in neighbors[query]}) for query in (0, 4, 8)]
    assert seen == [[0, 1], [1, 2], [1, 2]]


def test_a_longer_deadline_never_finds_worse_neighbours():
    points = street_scan(1, beams=16, columns=200).points.astype(float)
    runs = [search(points, 8, chunk=128, deadline=d)[1] for d in (16, 64, 256, None)]
    assert (np.diff(np.minimum(runs, 1e9), axis=0) <= 0).all()
    assert (runs[0] > runs[1]).any()


@pytest.mark.parametrize("units", [1, 4, 32, 64])
def test_folding_changes_no_result(units):
    points = np.random.default_rng(0).normal(size=(300, 3))
    settings = {"chunk": 64, "deadline": 32}
    np.testing.assert_array_equal(
        search(points, 4, units=units, **settings), search(points, 4, **settings)
    )


@pytest.mark.parametrize("backend", [Backend, RtlBackend])
def test_corners_ties_duplicates_and_too_few_points(backend):
    corners = np.array([[0, 0, 0], [65535, 65535, 65535.0]])
    ties = np.array([[1, 1, 1], [2, 1, 1], [0, 1, 1], [1, 2, 1], [1, 0, 1], [1, 1, 2.0]])
    frames = [corners, ties, np.full((7, 3), 9.0), np.zeros((1, 3))]
    settings = {"split": "serial", "resolution": 1, "chunk": 8, "leaf": 2, "deadline": 8}
    results = search(frames, 3, backend, **settings)
    assert results[0][1][0].tolist() == [0, 12_884_508_675, np.inf]
    for frame, result in zip(frames, results, strict=True):
        np.testing.assert_array_equal(result, brute_force(frame, 3))


def test_georeferenced_coordinates_keep_their_centimetres():
    local = np.random.default_rng(0).integers(0, 300, (200, 3)) / 100
    _, distances2 = search(local + np.array([4_485_513, 636_001, 411]), 4, deadline=None)
    np.testing.assert_allclose(np.sqrt(distances2), cKDTree(local).query(local, 4)[0], atol=0.001)


@pytest.mark.parametrize("extent", [4, 500, 65536])
@pytest.mark.parametrize("k", [5, 16, 40])
def test_with_no_deadline_large_chunks_and_long_lists_are_exact_too(extent, k):
    points = np.random.default_rng(k).integers(0, extent, (900, 3)).astype(float)
    settings = {"split": "serial", "resolution": 1, "chunk": 600, "leaf": 4, "deadline": None}
    np.testing.assert_array_equal(search(points, k, **settings), brute_force(points, k))


@pytest.mark.parametrize(("extent", "visits"), [(1, 7), (3, 20), (1000, 5), (1000, 400)])
def test_leaves_rank_by_gap_then_by_centres_then_by_place(extent, visits):
    rng = np.random.default_rng(visits)
    low, high = np.sort(rng.integers(0, extent + 1, (2, 3, 500)), axis=0)
    filled = rng.random(500) < 0.9
    boxes = np.vstack([low, high, filled])
    ranked = ranked_leaves(boxes, boxes, np.ones((1, 1), bool), 0, visits)
    for job in np.flatnonzero(filled)[:20]:
        below, above = low[:, [job]] - high, low - high[:, [job]]
        gaps = (np.maximum(below, above).clip(0) ** 2).sum(0)
        expected = np.lexsort((abs(below - above).sum(0), gaps, ~filled))[:visits]
        np.testing.assert_array_equal(ranked[job], expected)
