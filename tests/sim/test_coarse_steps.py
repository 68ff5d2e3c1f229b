import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamgrid as sg
from streamgrid.sim.coarse_steps import _distinct_rows

CLOUD = np.random.default_rng(0).random((200, 3))
WITH_FAR_POINT = np.r_[CLOUD, [[3e6, 0, 0]]]
QUICK = {"backend": "cycle", "target": sg.Target(solver_seconds=0)}


def heights():
    return sg.Graph(height=sg.source(chunk=8).z)


def too_coarse(result):
    return [warning for warning in result.report.get("warnings", []) if "too coarse" in warning]


@pytest.mark.parametrize("pipeline", ["knn", "range", "denoise", "voxelize", heights])
def test_one_far_point_ruins_the_step_and_is_blamed(pipeline):
    assert not too_coarse(sg.run(pipeline, CLOUD, **QUICK))
    result = sg.run(pipeline, [CLOUD, WITH_FAR_POINT], **QUICK)
    assert "max_range" in too_coarse(result)[0]
    assert result.report.get("quality", {}).get("recall", 0) < 0.5


def test_a_plan_warns_of_a_step_that_was_given():
    graph = sg.Graph(height=sg.source(chunk=8, resolution=0.5).z)
    assert "200 distinct points to only 8," in too_coarse(sg.plan(graph, CLOUD))[0]


def test_repeated_points_large_voxels_and_unused_coordinates_are_no_loss():
    assert not too_coarse(sg.plan(heights, np.r_[CLOUD, np.zeros((900, 3))]))
    assert not too_coarse(sg.run("voxelize", CLOUD, settings={"voxel": 0.5}, **QUICK))
    cloud = sg.PointCloud(WITH_FAR_POINT, attributes={"a": np.arange(201)})
    assert not too_coarse(sg.plan(sg.Graph(a=sg.source(attributes={"a": sg.fixed(8)}).a), cloud))


def test_a_score_of_no_points_says_so():
    report = sg.run("knn", np.full((5, 3), np.nan), **QUICK).report
    assert "no point" in report["warnings"][0]


@given(st.lists(st.tuples(*[st.sampled_from([-0.0, 0.0, 1.0, -1.0, 2.0, 0.5, 1e9])] * 3)))
def test_distinct_rows_are_counted(rows):
    assert _distinct_rows(np.reshape(rows, (-1, 3))) == len(set(rows))
