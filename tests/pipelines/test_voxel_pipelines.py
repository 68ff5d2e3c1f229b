import numpy as np
import pytest

import streamgrid as sg
from streamgrid.cloud.files import read_frames


def run(pipeline, inputs=None, **settings):
    return sg.run(pipeline, inputs, backend="cycle", settings=settings)


def plain_voxels(points, colors, voxel, color):
    finite = np.isfinite(points).all(axis=1)
    cells = np.floor(points[finite].astype(float) / voxel)
    # Sorting one number is far quicker than np.unique(axis=0).
    numbers = np.ravel_multi_index((cells - cells.min(0)).astype(int).T, [2**20] * 3)
    _, firsts, inverse, counts = np.unique(numbers, True, True, True)
    if colors is None or color == "first":
        return (cells[firsts] + 0.5) * voxel, colors is None or colors[finite][firsts]
    sums = np.stack([np.bincount(inverse, channel) for channel in colors[finite].T], 1)
    return (cells[firsts] + 0.5) * voxel, np.rint(sums / counts[:, None])


def colored(points):
    colors = np.random.default_rng(0).integers(0, 256, (len(points), 3), np.uint8)
    return sg.PointCloud(points, attributes={"color": colors})


@pytest.mark.parametrize("voxel", [0.25, 0.1, 0.001, 1 / 3, 500])
def test_a_scan_gives_exactly_the_floored_voxels_with_few_repeats(data, voxel):
    scan = data / "lidar/kitti_00/velodyne/000000.bin"
    result = run("voxelize", scan, voxel=voxel)
    centers, _ = plain_voxels(sg.read(scan).points, None, voxel, None)
    assert np.array_equal(result.outputs["centers"], centers)
    assert result.report["quality"]["agreement"] == 1
    if voxel < 1:
        assert len(centers) <= result.report["quality"]["emitted"] <= 1.05 * len(centers)


@pytest.mark.parametrize("color", ["first", "mean"])
@pytest.mark.parametrize("split", ["serial", "axis"])
def test_the_host_finishes_what_the_window_misses_frame_by_frame(color, split):
    points = np.random.default_rng(1).normal(size=(900, 3)) + np.array([-4e5, 5e6, 0])
    points[::50] = np.nan
    frames = [colored(points), colored(points[:0]), colored(points[1:2]), colored(points[:200])]
    result = run("voxelize", frames, voxel=0.7, color=color, split=split, chunk=8)
    outputs, offsets = result.outputs, result.outputs["offsets"]
    assert offsets[1] == offsets[2] and result.report["quality"]["emitted_per_voxel"] > 1.2
    assert "merge voxels" in [step["name"] for step in result.report["host_steps"]]
    for i in (0, 2, 3):
        centers, colors = plain_voxels(frames[i].points, frames[i]["color"], 0.7, color)
        assert np.array_equal(outputs["centers"][offsets[i] : offsets[i + 1]], centers)
        assert np.array_equal(outputs["colors"][offsets[i] : offsets[i + 1]], colors)


@pytest.mark.parametrize("voxel", [(0.16, 0.16, 4), [0.5, 0.3, 0.7]])
def test_each_axis_may_have_its_own_size(voxel):
    points = np.random.default_rng(2).normal(-7, 2, (900, 3))
    result = run("voxelize", points, voxel=voxel, chunk=64)
    assert np.array_equal(result.outputs["centers"], plain_voxels(points, None, voxel, None)[0])
    assert result.report["quality"]["agreement"] == 1


@pytest.mark.parametrize("scale", [1e-3, 1, 1e4])
def test_the_auto_voxel_thins_a_cloud_of_any_scale(scale):
    points = np.random.default_rng(0).random((6000, 3)) * [scale, scale, 0]
    assert 6000 / 20 < len(run("voxelize", points).outputs["centers"]) <= 6000 / 3


@pytest.mark.parametrize("count", [0, 1, 50])
def test_empty_and_identical_clouds(count):
    assert list(run("voxelize", np.ones((count, 3))).outputs["counts"]) == [count][:count]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"voxel": 0}, "above 0"),
        ({"voxel": (1, 2)}, "x, y and z"),
        ({"voxel": 1e-7}, "larger voxels"),
        ({"voxel": 1e-300}, "float64"),
        ({"voxel": 0.01, "bits": 4}, "--set bits=7"),
        ({"color": "mean"}, "color=none"),
        ({"color": "last"}, "first, mean or none"),
    ],
)
def test_bad_settings_give_the_way_out(settings, message):
    with pytest.raises(sg.InputError, match=message):
        run("voxelize", np.eye(3), **settings)


@pytest.mark.parametrize("color", ["first", "mean"])
def test_the_room_equals_numpy_at_once_and_deferred(data, color):
    frames = list(read_frames(data / "rgbd/room"))
    whole = sg.PointCloud.concatenate(frames)
    centers, colors = plain_voxels(whole.points, whole["color"], 0.02, color)
    assert len(frames) == 5
    for deferred in (False, True):
        outputs = run("rgbd", frames, voxel=0.02, color=color, deferred=deferred).outputs
        assert np.array_equal(outputs["centers"], centers)
        assert np.array_equal(outputs["colors"], colors)


def test_rgbd_has_a_scene_of_its_own():
    result = run("rgbd")
    assert all(frame["skipped"] for frame in result.report["frames"])
    assert result.report["quality"]["agreement"] == 1
    assert len(np.unique(result.outputs["colors"], axis=0)) > 100
