"""The searches over a whole window, against brute force."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import streamgrid as sg
from streamgrid.dataflow.operators.window_search import first_in_ball, nearest_features
from streamgrid.sim.backend import Backend

SLABS = sg.Approximation(split="serial", chunk=8, chunks=4, window=3, leaf=4, resolution=1, bits=4)
CHUNK_OF = np.arange(29) // 8
OUTSIDE = abs(CHUNK_OF[:, None] - CHUNK_OF) > 1


def least(scores, k):
    order = np.argsort(np.where(OUTSIDE, np.inf, scores), axis=1, kind="stable")[:, :k]
    return np.where(
        np.isinf(np.take_along_axis(np.where(OUTSIDE, np.inf, scores), order, 1)), -1, order
    )


@given(st.integers(0, 2**16), st.sampled_from([1, 7, 40]), st.sampled_from([1, 5, 20]))
def test_features_of_any_width_give_the_nearest_in_the_window(seed, width, k):
    features = np.random.default_rng(seed).integers(-2, 2, (29, width))
    points = sg.source("points", SLABS, attributes={"f": sg.fixed(8, signed=True, count=width)})
    graph = sg.Graph(index=nearest_features(points.f, k, SLABS, "search"))
    (found,) = Backend().run(graph, [sg.PointCloud(np.zeros((29, 3)), attributes={"f": features})])
    assert np.array_equal(found["index"], least(cdist(features, features, "sqeuclidean"), k))


@given(st.integers(0, 2**16), st.booleans())
def test_a_ball_gives_the_first_points_strictly_inside(seed, ranked):
    rng = np.random.default_rng(seed)
    xyz, ranks = rng.integers(0, 5, (29, 3)).astype(float), rng.permutation(29)
    points = sg.source("points", SLABS, attributes={"rank": sg.fixed(5)})
    ball = first_in_ball(
        points["x", "y", "z"], points, 3, 6, "rank" if ranked else None, SLABS, "ball"
    )
    (found,) = Backend().run(sg.Graph(index=ball), [sg.PointCloud(xyz, attributes={"rank": ranks})])
    scores = np.where(cdist(xyz, xyz) < 3, ranks if ranked else np.arange(29) % 8, np.inf)
    assert np.array_equal(found["index"], least(scores, 6))
