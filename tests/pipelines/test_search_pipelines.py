import math

import numpy as np
import pytest

import streamgrid as sg
from streamgrid.cloud.scenes import street_scan


@pytest.fixture(scope="module")
def scan(data):
    return sg.read(data / "lidar/kitti_00/velodyne/000000.bin")


@pytest.fixture(scope="module")
def wedge():
    return street_scan(0).points[:2000]


def test_the_kdtree_elides_and_keeps_its_recall_on_kitti(scan):
    report = sg.run("knn", scan, backend="cycle", settings={"engine": "kdtree"}).report
    assert report["settings"]["group"] >= 8
    assert report["settings"]["deadline"] <= 256
    assert report["activity"]["subtrees_elided"] > 0
    assert report["quality"]["recall"] >= 0.95
    assert report["cycles"]["simulated"] == report["cycles"]["predicted"]


def test_range_stays_within_its_radius_on_kitti(scan):
    result = sg.run("range", scan, backend="cycle", settings={"radius": 0.5})
    assert result.report["quality"]["recall"] >= 0.98
    rows, slots = np.nonzero(result.outputs["neighbors"] >= 0)
    offsets = scan.points[result.outputs["neighbors"][rows, slots]] - scan.points[rows]
    allowed = 0.5 + 3**0.5 * result.report["settings"]["resolution"]
    assert np.linalg.norm(offsets, axis=1).max() <= allowed


def test_a_share_of_a_full_traversal_is_stored_as_steps(wedge):
    settings = {"engine": "kdtree", "chunk": 64, "k": 4}
    full = sg.run("knn", wedge, backend="cycle", settings={**settings, "deadline": None}).report
    mean_steps = full["activity"]["distance_evaluations"] / len(wedge)
    planned = sg.plan("knn", wedge, settings={**settings, "deadline": "25%"}).report
    assert planned["settings"]["deadline"] == math.ceil(mean_steps / 4)
    assert full["cycles"]["simulated"] > full["cycles"]["predicted"]


def test_a_share_needs_something_to_profile():
    settings = {"engine": "kdtree", "chunk": 8, "deadline": 0.5}
    with pytest.raises(sg.InputError, match="no search to profile"):
        sg.plan("knn", np.full((3, 3), np.nan), settings=settings)
