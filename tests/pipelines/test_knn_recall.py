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
