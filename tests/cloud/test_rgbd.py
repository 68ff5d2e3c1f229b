import json

import numpy as np
import pytest
from PIL import Image

from streamgrid.cloud.files import read, read_frames
from streamgrid.errors import InputError
from streamgrid.geometry import unproject

DEPTH = np.array([[2000, 0], [4000, 1000]], np.uint16)
COLOR = np.arange(12, dtype=np.uint8).reshape(2, 2, 3)
CAMERA = {"fx": 2, "fy": 4, "cx": 1, "cy": 0, "depth_scale": 1000}
IN_CAMERA = [[-1, 0, 2], [np.nan] * 3, [-2, 1, 4], [0, 0.25, 1]]
# A quarter turn about z, then 10 m along x.
IN_WORLD = [[10, -1, 2], [np.nan] * 3, [9, -2, 4], [9.75, 0, 1]]
QUATERNION_POSE = f"10 0 0 0 0 {0.5**0.5} {0.5**0.5}\n"


def record(folder, depths=("1",), colors=("1",), camera=CAMERA):
    for kind, stems, image in [("depth", depths, DEPTH), ("rgb", colors, COLOR)]:
        (folder / kind).mkdir()
        for index, stem in enumerate(stems):
            Image.fromarray(image + (kind == "rgb") * np.uint8(index)).save(
                folder / kind / f"{stem}.png"
            )
    if camera:
        (folder / "intrinsics.json").write_text(json.dumps(camera))
    return folder


def test_each_pixel_keeps_its_row():
    cloud = unproject(DEPTH, (2, 4, 1, 0), depth_scale=1000, color=COLOR)
    np.testing.assert_array_equal(cloud.points, IN_CAMERA)
    assert cloud["color"][2].tolist() == [6, 7, 8]
    with pytest.raises(InputError, match="four numbers"):
        unproject(DEPTH, np.eye(3))


@pytest.mark.parametrize(
    "pose",
    [
        QUATERNION_POSE,
        "# time first\n5.0 " + QUATERNION_POSE,
        "0 -1 0 10 1 0 0 0 0 0 1 0\n",
        "0 -1 0 10\n1 0 0 0\n0 0 1 0\n0 0 0 1\n",
    ],
)
def test_poses_in_each_notation(tmp_path, pose):
    (record(tmp_path) / "poses.txt").write_text(pose)
    np.testing.assert_allclose(read(tmp_path).points, IN_WORLD, atol=1e-12)
    np.testing.assert_array_equal(read(tmp_path, poses="none").points, IN_CAMERA)
    names = {path.name for path in read_frames(tmp_path).paths}
    assert names == {"1.png", "poses.txt", "intrinsics.json"}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("k.json", '{"intrinsic_matrix": [2, 0, 0, 0, 4, 0, 1, 0, 1], "width": 2, "height": 2}'),
        ("k.txt", "2 0 1\n0 4 0\n0 0 1\n"),
    ],
)
def test_camera_files(tmp_path, name, text):
    (record(tmp_path, camera=None) / name).write_text(text)
    cloud = read(tmp_path, intrinsics=tmp_path / name, depth_scale=1000)
    np.testing.assert_array_equal(cloud.points, IN_CAMERA)


def test_a_tum_recording_is_matched_by_time(tmp_path):
    record(tmp_path, ["7.10", "7.50"], ["7.00", "7.11", "7.20"], camera=None)
    (tmp_path / "groundtruth.txt").write_text("7.0 0 0 0 0 0 0 1\n7.095 " + QUATERNION_POSE)
    with pytest.warns(UserWarning, match="1 depth images have no colour or pose"):
        cloud = read(tmp_path, intrinsics="2,4,1,0", depth_scale=1000)
    np.testing.assert_allclose(cloud.points, IN_WORLD, atol=1e-12)
    np.testing.assert_array_equal(cloud["color"], COLOR.reshape(4, 3) + 1)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("intrinsics.json", None, "--intrinsics"),
        ("intrinsics.json", '{"fx": 2, "fy": 4, "cx": 1, "cy": 0}', "--depth-scale"),
        ("intrinsics.json", '{"fx": 2}', "no 'fy'"),
        ("intrinsics.json", "{", "must be JSON"),
        ("intrinsics.json", json.dumps(CAMERA | {"fx": 0}), "not 0"),
        ("intrinsics.json", json.dumps(CAMERA | {"width": 9, "height": 9}), r"for \(9, 9\)"),
        ("poses.txt", QUATERNION_POSE * 2, "2 poses for 1 depth"),
        ("poses.txt", "1 2 3 0 0 0 0\n", "line 1: .* unit quaternion"),
        ("poses.txt", "1 0 0 0 0 1 0 0 0 0 1 0 5 6 7 1\n", "transposed"),
        ("rgb/1.png", None, "no partner"),
        ("rgb/1.png", np.zeros((3, 3, 3), np.uint8), "Register the colour"),
        ("depth/1.png", COLOR, "one channel"),
        ("depth/1.png", "not a picture", r"1\.png: the image cannot be read"),
    ],
)
def test_bad_recordings(tmp_path, name, content, message):
    path = record(tmp_path) / name
    if content is None:
        path.unlink()
    elif isinstance(content, str):
        path.write_text(content)
    else:
        Image.fromarray(content).save(path)
    with pytest.raises(InputError, match=message):
        read(tmp_path)


def test_scannet_with_its_own_colour_camera_and_a_lost_pose(tmp_path):
    for name in ("depth", "color", "pose", "intrinsic"):
        (tmp_path / name).mkdir()
    # A colour pixel holds its own row and column.
    color = np.uint8([[[row, column, 0] for column in range(9)] for row in range(8)])
    for index, lost in enumerate(["-inf", None, "-1.#INF"]):
        Image.fromarray(DEPTH).save(tmp_path / f"depth/{index}.png")
        Image.fromarray(color).save(tmp_path / f"color/{index}.png")
        pose = np.full((4, 4), lost) if lost else np.eye(4)
        np.savetxt(tmp_path / f"pose/{index}.txt", pose, "%s")
    for name, (fx, fy, cx, cy) in {"depth": (2, 4, 1, 0), "color": (6, 8, 5, 4)}.items():
        matrix = [[fx, 0, cx, 0], [0, fy, cy, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
        np.savetxt(tmp_path / f"intrinsic/intrinsic_{name}.txt", matrix)
    with pytest.warns(UserWarning, match="2 depth images have a pose that is not finite"):
        cloud = read(tmp_path)
    np.testing.assert_array_equal(cloud.points, IN_CAMERA)
    assert cloud["color"][:, :2].tolist() == [[4, 2], [4, 5], [6, 2], [6, 5]]


def test_a_larger_colour_image_without_a_camera_is_scaled_with_a_warning(tmp_path):
    Image.fromarray(COLOR.repeat(3, 0).repeat(3, 1)).save(record(tmp_path) / "rgb/1.png")
    with pytest.warns(UserWarning, match="show the depth images' view"):
        np.testing.assert_array_equal(read(tmp_path)["color"], COLOR.reshape(4, 3))


@pytest.mark.parametrize(
    ("start", "ticks"), [(1.7e9, 10**3), (1.7e9, 10**6), (1.7e9, 10**9), (512, 10**9)]
)
def test_names_in_any_unit_of_time_are_paired_by_time(tmp_path, start, ticks):
    def stamps(*milliseconds):
        return [int(start) * ticks + each * ticks // 1000 for each in milliseconds]

    record(tmp_path, [f"d_{t}" for t in stamps(51, 101)], [f"c_{t}" for t in stamps(0, 50, 100)])
    poses = [f"{time} {x} 0 0 0 0 0 1\n" for x, time in enumerate(stamps(2, 52, 102))]
    (tmp_path / "poses.txt").write_text("".join(poses))
    firsts = [(frame["color"][0, 0], frame.points[0, 0]) for frame in read_frames(tmp_path)]
    assert firsts == [(1, 0), (2, 1)]
