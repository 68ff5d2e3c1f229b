import numpy as np
import pytest
from scipy.spatial import cKDTree

import streamgrid as sg
from streamgrid.cloud.scenes import street_scan
from tests import yosys

KITTI = "lidar/kitti_00/velodyne/000000.bin"


def exact_rule(points, settings):
    distances = cKDTree(points).query(points, settings["k"])[0]
    allowed = np.maximum(settings["slack"] * np.linalg.norm(points, axis=1), settings["near"])
    return np.sqrt((distances**2).mean(1)) <= allowed


def test_the_demo_runs_in_rtl_and_drops_the_strays(tmp_path):
    result = sg.run("denoise", None, tmp_path / "out")
    report, keep, scene = result.report, result.outputs["keep"], street_scan(0)
    assert report["cycles"]["simulated"] == report["cycles"]["predicted"]
    assert all(buffer["peak"] == buffer["depth"] for buffer in report["buffers"])
    sources = {path.name: path.read_text() for path in (tmp_path / "out/rtl").glob("*.v")}
    assert yosys.memory_bits(sources, "streamgrid_top", tmp_path) == report["memory_bits"]["total"]
    assert report["memory_bits"]["total"] <= 48 * 8192
    assert keep[~scene["stray"]].mean() > 0.95
    assert keep[scene["stray"]].mean() < 0.05
    assert (tmp_path / "out/denoise.png").read_bytes().startswith(b"\x89PNG")


def test_a_real_scan_in_rtl(data):
    result = sg.run("denoise", data / KITTI)
    report, keep = result.report, result.outputs["keep"]
    agreement = (
        keep == exact_rule(sg.read(data / KITTI).points.astype(float), report["settings"])
    ).mean()
    assert agreement == pytest.approx(report["quality"]["agreement"])
    assert agreement >= 0.995
    assert keep.mean() >= 0.97
    assert report["cycles"]["simulated"] == report["cycles"]["predicted"] <= 18 * len(keep)
    assert report["activity"]["distance_units"] == 16


def test_strays_added_to_a_real_scan_are_dropped(data):
    scan = sg.read(data / KITTI).points
    strays = np.random.default_rng(0).uniform([-40, -40, -1.5], [40, 40, 3], (1500, 3))
    strays = strays[cKDTree(scan).query(strays)[0] > 1]
    keep = sg.run("denoise", np.vstack([scan, strays]), backend="cycle").outputs["keep"]
    assert keep[: len(scan)].mean() >= 0.97
    assert keep[len(scan) :].mean() <= 0.05


@pytest.mark.parametrize("farthest", [6, 1e9])
def test_nothing_beyond_farthest_is_dropped(farthest):
    scene = street_scan(0, beams=16, columns=300)
    plain, limited = (
        sg.run("denoise", scene, backend="cycle", settings={"farthest": each})
        for each in (None, farthest)
    )
    ranges = np.linalg.norm(scene.points, axis=1)
    clear, expected = abs(ranges - farthest) > 0.01, plain.outputs["keep"] | (ranges > farthest)
    assert limited.outputs["keep"][clear].tolist() == expected[clear].tolist()
    assert limited.report["quality"]["agreement"] >= plain.report["quality"]["agreement"] - 0.001
    assert "farthest2" not in plain.plans[0].graph.parameters


@pytest.mark.parametrize("others, first", [(0, "iou"), (40, "agreement")])
def test_labels_give_an_iou_which_leads_if_they_mark_only_strays(others, first):
    scene = street_scan(0, beams=16, columns=300)
    labels = {"semantic": np.where(scene["stray"], 1, others)}
    result = sg.run("denoise", sg.PointCloud(scene.points, attributes=labels), backend="cycle")
    dropped, quality = ~result.outputs["keep"], result.report["quality"]
    assert quality["iou"] == (dropped & scene["stray"]).sum() / (dropped | scene["stray"]).sum()
    assert next(iter(quality)) == first


def test_snow_is_dropped(data):
    scan = data / "lidar/snowy_kitti/velodyne/000044.bin"
    settings = {"slack": 0.05, "near": 0, "farthest": 15}
    report = sg.run("denoise", scan, backend="cycle", settings=settings).report
    assert report["quality"]["iou"] > 0.85


def test_a_map_far_from_zero_is_measured_from_its_centre():
    ground = np.random.default_rng(0).uniform(0, [20, 20, 0.02], (3000, 3))
    points = np.vstack([ground, [[5, 5, 6]]]) + np.array([636_000, 4_485_513, 400])
    result = sg.run("denoise", points, backend="cycle")
    assert result.report["settings"]["sensor"] == "centre"
    assert result.outputs["keep"][:-1].mean() > 0.97
    assert not result.outputs["keep"][-1]


@pytest.mark.parametrize("points", [np.empty((0, 3)), np.ones((1, 3)), np.eye(3), np.ones((40, 3))])
def test_tiny_frames_agree_with_the_exact_rule(points):
    result = sg.run("denoise", points, backend="cycle")
    assert result.outputs["keep"].tolist() == [len(points) >= 16] * len(points)
