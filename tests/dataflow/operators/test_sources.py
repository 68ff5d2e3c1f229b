"""Sources of other fields, fixed origins and floats, and compact outputs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamgrid as sg

FIXED = {"chunk": 8, "origin": (-10, -20, -3), "resolution": 0.01, "bits": 12}
ROW = ["x", "y", "z", "intensity"]


def run(graph, *frames, **parameters):
    return sg.Backend().run(graph, frames, parameters)


def test_a_source_may_have_no_coordinates():
    counts = sg.source(coordinates=False, chunk=4, attributes={"count": sg.fixed(8)})
    graph = sg.Graph(twice=counts * 2)
    cloud = sg.PointCloud(np.zeros((5, 3)), attributes={"count": np.arange(5)})
    assert run(graph, cloud)[0]["twice"].tolist() == [0, 2, 4, 6, 8]


def test_a_fixed_origin_gives_a_point_the_same_steps_in_every_frame():
    graph = sg.Graph(steps=sg.source(split="serial", **FIXED).map(lambda p: p.xyz.steps()))
    point = [1.005, 2.005, 0.005]
    for out in run(graph, np.array([point, [0, 0, 0]]), np.array([point, [-9, -9, -2]])):
        assert out["steps"][0].tolist() == [1100, 2200, 300]


def test_a_point_outside_a_fixed_origin_s_box_is_refused():
    with pytest.raises(sg.InputError, match="origin"):
        run(sg.Graph(copy=sg.source(**FIXED)), np.array([[-11.0, 0, 0]]))


def float_graph():
    formats = {"intensity": sg.fixed(8, 8)}
    return sg.Graph(p=sg.source(floats=ROW, attributes=formats, **FIXED))


def cloud_of(rows):
    return sg.PointCloud(rows[:, :3], attributes={"intensity": rows[:, 3]})


@given(seed=st.integers(0, 2**16))
def test_floats_are_sent_as_they_lie_and_quantised_on_chip(seed):
    rows = np.random.default_rng(seed).uniform([-10, -20, -3, 0], [30, 20, 37, 0.99], (16, 4))
    rows, graph = rows.astype(np.float32), float_graph()
    assert sg.encode(graph, cloud_of(rows)).packets["s_axis_points"] == rows.tobytes()
    (out,) = run(graph, cloud_of(rows))
    assert np.abs(out["p"] - rows[:, :3]).max() <= 0.0053
    assert np.abs(out["p_intensity"] - rows[:, 3]).max() <= 2**-8


def test_a_row_that_is_not_finite_is_no_point():
    rows = np.array([[1, 2, 3, 0.5], [np.nan, 0, 0, 0], [0, np.inf, 0, 0]], np.float32)
    assert np.isfinite(run(float_graph(), cloud_of(rows))[0]["p"][:, 0]).tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"floats": ["x", "y", "z"]}, "an origin"),
        ({"floats": ["x", "y"], **FIXED}, "each of x, y, z once"),
        ({"floats": ["x", "y", "z"], "split": "axis", **FIXED}, "no split"),
        ({"origin": (0, 0, 0)}, "fixed resolution"),
        ({"coordinates": False}, "needs attributes"),
        ({"lidar": "OS-1-16", "origin": (0, 0, 0)}, "own origin"),
    ],
)
def test_a_source_that_cannot_be_built_is_refused(keywords, cause):
    with pytest.raises(sg.GraphError, match=cause):
        sg.source(**keywords)


@given(seed=st.integers(0, 2**16), count=st.integers(1, 40), least=st.sampled_from([-1, 0.5, 9]))
def test_a_compact_output_gives_each_survivor_with_its_row(seed, count, least):
    cloud = np.random.default_rng(seed).integers(0, 100, (count, 3)) / 100 + 0.005
    points = sg.source(split="axis", **FIXED)
    graph = sg.Graph(high=points.filter(lambda p: p.z.steps() >= 300 + 100 * least).compact())
    (out,) = run(graph, cloud)
    kept = cloud[:, 2] > least
    np.testing.assert_array_equal(out["high_valid"], kept)
    assert sorted(out["high_rows"]) == np.flatnonzero(kept).tolist()
    np.testing.assert_allclose(out["high"], cloud[out["high_rows"]], atol=1e-6)
