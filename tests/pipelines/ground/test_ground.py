"""`ground` on a generated street, whose road is known, and on labelled scans."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import streamgrid as sg
from streamgrid.host import street_scan
from streamgrid.rtl_templates.verilog import emit

STREET = street_scan(0)
ABOVE_ROAD = STREET.points[:, 2] + 1.7
ROAD, CLEAR = abs(ABOVE_ROAD) < 0.03, ABOVE_ROAD > 0.5


def run(points, **settings):
    return sg.run("ground", points, backend="cycle", settings=settings)


def mounted(pitch=0, roll=0):
    """The street as a sensor with this attitude sees it."""
    return Rotation.from_euler("xy", [roll, pitch], degrees=True).inv().apply(STREET.points)


def assert_finds_the_road(flags):
    assert flags[ROAD].mean() > 0.99 and flags[CLEAR].mean() < 0.005


def test_with_no_input_it_flags_the_road_in_rtl_at_a_point_a_cycle(tmp_path):
    result = sg.run("ground", None, tmp_path / "out", save=tmp_path / "flagged.ply")
    report, flags = result.report, result.outputs["ground"]
    assert_finds_the_road(flags)
    assert report["period"] == report["settings"]["chunk"]
    assert report["memory_bits"]["total"] <= 16 * 8192
    assert next(iter(report["quality"])) == "agreement" and report["quality"]["agreement"] > 0.998
    assert report["warnings"] == []
    assert (tmp_path / "out/ground.png").read_bytes().startswith(b"\x89PNG")
    assert sg.read(tmp_path / "flagged.ply")["ground"].tolist() == flags.tolist()


@pytest.mark.parametrize(
    "points, says",
    [
        (mounted(pitch=15, roll=-10), "slopes by 18 degrees"),
        (mounted(roll=180), "upside down"),
        (STREET.points + np.array([0, 0, 1.1]), "is 0.60 m from the sensor"),
    ],
)
def test_another_mounting_gets_a_warning_whose_advice_mends_it(points, says):
    (warning,) = run(points).report["warnings"]
    assert says in warning
    advice = (word.rstrip(".").split("=") for word in warning.split() if "=" in word)
    mended = run(points, **{name: float(value) for name, value in advice})
    assert mended.report["warnings"] == []
    assert_finds_the_road(mended.outputs["ground"])


def test_a_mounting_needs_no_new_hardware():
    other = {"height": 0.5, "pitch": 7, "roll": 170, "slope": 0.1, "thickness": 0.1}
    plans = (
        sg.plan("ground", settings=each).plans[0] for each in ({}, other | {"resolution": 0.01})
    )
    first, second = (emit(plan).sources for plan in plans)
    assert first == second


@pytest.mark.parametrize(
    "points",
    [STREET.points[ABOVE_ROAD > 0.1], np.random.default_rng(0).normal(size=(3000, 3)) / 100],
)
def test_a_scan_with_no_ground_gets_a_warning(points):
    assert any("no ground was found" in warning for warning in run(points).report["warnings"])


@pytest.mark.parametrize("scale, offset, says", [(1, 5e5, "not in a map's"), (60, 0, "too coarse")])
def test_a_cloud_that_is_no_scan_in_metres_is_refused(scale, offset, says):
    with pytest.raises(sg.InputError, match=says):
        run(np.vstack([STREET.points * scale, [1, 1, 1]]) + offset)


def test_chunks_that_are_no_sectors_get_a_warning():
    assert "too wide a sector" in run(STREET, split="axis").report["warnings"][0]


def test_a_scan_in_firing_order_needs_no_sort():
    points = STREET.points[np.argsort(-np.arctan2(*STREET.points.T[:2]))]
    report = run(points).report
    assert report["settings"]["split"] == "serial"
    assert not any("sort" in step["name"] for step in report["host_steps"])


def test_it_takes_packets_with_no_host():
    result = sg.run("ground", backend="cycle", settings={"lidar": "VLP-16"})
    assert result.report["host_steps"] == [] and result.report["warnings"] == []
    assert result.report["quality"]["agreement"] > 0.998 and result.outputs["ground"].mean() > 0.1


def test_labels_give_an_f1_on_which_explore_tunes():
    semantic = np.where(ROAD, 40, 50)
    semantic[::10] = 70
    labelled = sg.PointCloud(STREET.points, attributes={"semantic": semantic})
    result = run(labelled)
    flags, road = result.outputs["ground"][semantic != 70], ROAD[semantic != 70]
    f1 = 2 * (flags & road).sum() / (flags.sum() + road.sum())
    assert next(iter(result.report["quality"].items())) == ("f1", pytest.approx(f1))
    space = {"chunk": [512], "slope": [0.4], "thickness": [0.05, 1.0]}
    study = sg.explore("ground", labelled, min_quality=f1, space=space, workers=0)
    assert study.report["best"]["settings"]["thickness"] == 0.05


def test_on_a_drive_that_it_was_not_tuned_on(data):
    report = run(data / "lidar/kitti_10/velodyne/000000.bin").report
    assert report["quality"]["f1"] > 0.97 and report["warnings"] == []


@pytest.mark.parametrize("settings", [{"height": -1}, {"height": 99}, {"pitch": 80}, {"roll": "a"}])
def test_an_impossible_mounting_is_refused(settings):
    with pytest.raises(sg.InputError, match=next(iter(settings))):
        sg.plan("ground", settings=settings)
