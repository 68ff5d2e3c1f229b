import numpy as np
import pytest
from scipy.spatial import cKDTree

import streamgrid as sg
from streamgrid.geometry.recall import found_slots


@pytest.mark.parametrize(
    ("file", "least"),
    [
        ("lidar/kitti_00/velodyne/000000.bin", 0.98),
        ("lidar/nuscenes_lidar_top.pcd.bin", 0.98),
        ("scans/bun_zipper.ply", 0.95),
    ],
)
def test_recall_against_scipy_with_no_settings(data, file, least):
    result, points = (
        sg.run("knn", data / file, backend="cycle"),
        sg.read(data / file).points.astype(float),
    )
    neighbors, report = result.outputs["neighbors"], result.report
    last = cKDTree(points).query(points, 16)[0][:, -1:]
    step = report["settings"]["resolution"]
    beyond = np.linalg.norm(points[neighbors] - points[:, None], axis=2) - last
    near = beyond <= np.minimum(step, last / 4)
    assert (np.diff(np.sort(neighbors), axis=1) > 0).all()
    assert report["quality"]["recall"] == pytest.approx(near.mean())
    assert (beyond <= step).mean() >= least
    # An eighth of the nuScenes rows lie in heaps smaller than a step, which no search can order.
    assert near[last[:, 0] >= step].mean() >= least
    assert report["activity"]["distance_evaluations"] <= 256 * len(points)


def test_repeats_empty_slots_and_far_points_earn_no_recall():
    points = np.arange(4.0)[:, None] * [1, 0, 0]
    neighbors = np.array([[0, 1], [1, 1], [2, -1], [3, 0]])
    for step in (0.1, 1000):
        assert found_slots(points, np.ones(4, bool), neighbors, step) == (5, 8)


@pytest.mark.parametrize("pipeline", ["knn", "range"])
def test_a_heap_within_one_step_gets_advice_on_the_step_and_not_on_the_window(pipeline):
    rng = np.random.default_rng(0)
    cloud = np.concatenate([0.005 + 0.001 * rng.random((64, 3)), 1 + rng.random((256, 3))])
    settings = {"k": 4, "split": "serial", "chunk": 320, "deadline": None, "resolution": 0.01}

    def report(**changes):
        return sg.run(pipeline, cloud, backend="cycle", settings=settings | changes).report

    heaped = report()
    assert heaped["quality"]["crowded"] == 0.2
    (warning,) = heaped["warnings"]
    assert "20% of the points" in warning and "min_range" in warning and "window" not in warning
    for mended in (report(min_range=0.1), report(resolution=1e-6, bits=22)):
        assert [*mended["quality"]] == ["recall"] and not mended.get("warnings")
    (warning,) = report(chunk=16, window=1)["warnings"]
    assert "window" in warning
