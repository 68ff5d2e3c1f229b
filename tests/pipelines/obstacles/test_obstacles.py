import json

import numpy as np
import pytest

import streamgrid as sg
from tests.cloud.lidar import toys

# The corners of three walls, whose points lie well inside voxels of 0.25.
WALLS = {"ahead": (6.1, 1, -1), "left": (0.6, 7.1, -1), "behind": (-5.1, -3, -1)}
STRAYS = np.array([[3.1, -4.1, 2.1], [-8.1, 6.1, 1.1]])
RULE = {"slack": 0.05, "near": 0.3, "chunk": 256, "k": 8}


def wall(name):
    along, up = np.mgrid[0.025:1:0.05, 0.025:1:0.05].reshape(2, -1)
    across = (along, 0 * up) if name == "left" else (0 * up, along)
    return np.c_[(*across, up)] + WALLS[name] + [0.01, 0, 0]


def yard():
    radius, angle = np.mgrid[2:10:0.2, 0 : 2 * np.pi : 0.025].reshape(2, -1)
    floor = np.c_[radius * np.cos(angle), radius * np.sin(angle), np.full(len(angle), -1.73)]
    return np.concatenate([floor, STRAYS, *map(wall, WALLS)])


def run(inputs, output=None, backend="cycle", save=None, **settings):
    return sg.run("obstacles", inputs, output, backend=backend, save=save, settings=settings)


def voxels_of(points, voxel=0.25):
    cells, counts = np.unique(np.floor(points / voxel), axis=0, return_counts=True)
    return sorted(np.c_[(cells + 0.5) * voxel, counts].round(6).tolist())


def sent(result):
    return sorted(np.c_[result.outputs["centers"], result.outputs["counts"]].round(6).tolist())


def test_the_walls_stay_and_the_floor_and_the_strays_go(tmp_path):
    result = run(yard(), tmp_path / "out", save=tmp_path / "voxels.ply", **RULE)
    assert sent(result) == voxels_of(np.concatenate([*map(wall, WALLS)]))
    assert result.report["quality"]["agreement"] == 1 and result.report["warnings"] == []
    assert sg.read(tmp_path / "voxels.ply")["count"].sum() == 1200
    assert (tmp_path / "out/obstacles.png").exists()


def test_any_number_of_boxes_keep_and_drop_points(tmp_path):
    crop = [[5, 0, -9, 1e9, 9, 9], [-1e9, -9, -9, -4, 0, 9]]
    exclude = (-6, -4, -2, -5, -2.5, 1, 6, 0, -0.5, 7, 3, 1, 50, 50, 50, 51, 51, 51)
    result = run(yard(), tmp_path, crop=crop, exclude=exclude, voxel=(0.5, 0.25, 1), **RULE)
    ahead, behind = wall("ahead"), wall("behind")
    left = np.concatenate([ahead[ahead[:, 2] < -0.5], behind[behind[:, 1] > -2.5]])
    assert sent(result) == voxels_of(left, np.array([0.5, 0.25, 1]))
    assert sent(sg.run(tmp_path, yard(), backend="cycle")) == sent(result)
    assert result.report["quality"]["agreement"] == 1


def tilted(points, degrees):
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return points @ np.array([[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]])


@pytest.mark.parametrize(
    ("points", "settings", "message"),
    [
        (np.concatenate([*map(wall, WALLS)]), {}, "no ground was found"),
        (tilted(yard(), 20), {}, "slopes by 20 degrees"),
        (yard() * [1, -1, -1], {}, "upside down"),
        (yard(), {"crop": (90, 90, 90, 91, 91, 91)}, "no voxel is left"),
        (yard(), {"merge_window": 1, "voxel": 1}, "gave each voxel"),
    ],
)
def test_a_doubtful_result_gives_a_warning(points, settings, message):
    assert message in " ".join(run(points, **RULE, **settings).report["warnings"])


@pytest.mark.parametrize(
    "settings",
    [
        {"crop": (1, 2, 3)},
        {"crop": "road"},
        {"exclude": (1, 0, 0, 0, 1, 1)},
        {"exclude": (0, 0, 0, 1, 1, np.nan)},
        {"voxel": 0},
        {"voxel": 1e-5},
        {"merge_window": 9},
        {"height": -1},
        {"slack": 2},
    ],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(sg.InputError, match=next(iter(settings))):
        run(yard(), **settings)


def test_from_packets_in_rtl_with_no_host_and_in_beats_of_8_bytes(tmp_path):
    frames = toys.recording(toys.toy_ouster(), np.random.default_rng(0))[:]
    rule = {"k": 3, "deadline": 9, "slack": 0.3, "near": 0, "height": 2, "voxel": 0.5}
    result = run(frames, tmp_path, "rtl", exclude=(0, 0, -9, 1e6, 1e6, 9), **rule)
    report, centers = result.report, result.outputs["centers"]
    assert report["mismatches"] == 0 and report["host_steps"] == []
    assert report["quality"]["agreement"] > 0.9 and len(centers) > 200
    assert not (centers[:, :2] > 0).all(axis=1).any()
    (port,) = json.loads((tmp_path / "rtl/ports.json").read_text())["outputs"]
    assert port["tdata_bytes"] == 8


@pytest.mark.parametrize("engine", ["image", "tiles"])
def test_a_sensor_whose_sectors_are_no_power_of_two_has_defaults_for_each_engine(engine):
    report = sg.plan("obstacles", settings={"lidar": "VLP-32C", "engine": engine}).report
    assert report["settings"]["chunk"] == {"image": 230, "tiles": 512}[engine]


def test_it_is_what_denoise_ground_and_a_floor_give_one_after_another(data):
    capture = data / "packets/ouster/OS-1-32-G_v2.1.1_1024x10.pcap"
    result, points = run(capture), sg.read(capture).points
    keep = sg.run("denoise", capture, backend="cycle").outputs["keep"]
    ground = sg.run("ground", capture, backend="cycle").outputs["ground"]
    wanted = {tuple(each[:3]) for each in voxels_of(points[keep & ~ground])}
    found = {tuple(each[:3]) for each in sent(result)}
    assert len(found & wanted) > 0.97 * len(found | wanted)
    assert len(result.outputs["centers"]) <= 1.05 * len(found)
