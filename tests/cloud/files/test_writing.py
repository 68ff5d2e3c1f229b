import struct

import laspy
import numpy as np
import pytest

from streamgrid.cloud.files import check_writable, read, write
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.errors import InputError

SUFFIXES = [".ply", ".pcd", ".las", ".laz", ".npy"]


def survey(count=50):
    rng = np.random.default_rng(0)
    attributes = {
        "color": rng.integers(0, 256, (count, 3), np.uint8),
        "normal": rng.normal(size=(count, 3)).astype(np.float32),
        "intensity": rng.random(count, np.float32),
        "ring": rng.integers(0, 64, count, np.uint16),
        "time": 1.7e9 + rng.random(count),
        "classification": rng.integers(0, 20, count, np.uint8),
        "keep": rng.random(count) < 0.5,
        "neighbors": rng.integers(-1, count, (count, 12)),
        "sh": rng.normal(size=(count, 4, 3)).astype(np.float32),
        "rotation": rng.normal(size=(count, 4)).astype(np.float32),
    }
    points = rng.uniform(0, 5e4, (count, 3)) + np.array([6e5, 5.6e6, 0])
    return PointCloud(points, attributes=attributes)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("count", [0, 1, 50])
def test_round_trip(tmp_path, suffix, count):
    cloud = survey(count)
    write(tmp_path / f"out{suffix}", cloud)
    back = read(tmp_path / f"out{suffix}")
    tolerance = 1e-4 if suffix in (".las", ".laz") else 0
    np.testing.assert_allclose(back.points, cloud.points, rtol=0, atol=tolerance)
    for name, values in cloud.attributes.items():
        np.testing.assert_array_equal(back[name], values, err_msg=name)


@pytest.mark.parametrize("suffix", [".ply", ".pcd", ".npy"])
def test_float32_nan_and_frames_survive(tmp_path, suffix):
    points = np.array([[0.1, 2, 3], [np.nan, 5, 6], [7, 8, np.inf]], np.float32)
    write(tmp_path / f"out{suffix}", PointCloud(points, [0, 1, 3]))
    back = read(tmp_path / f"out{suffix}")
    np.testing.assert_array_equal(back.points, points, strict=True)
    assert back["frame"].tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    ("suffix", "declaration", "body"),
    [
        (".ply", b"property uchar red\n", struct.pack("<3f3B", 1, 2, 3, 10, 20, 30)),
        (".pcd", b"FIELDS x y z rgb\n", struct.pack("<3fI", 1, 2, 3, 0x0A141E)),
    ],
    ids=["ply", "pcd"],
)
def test_colour_is_where_viewers_look(tmp_path, suffix, declaration, body):
    color = np.array([[10, 20, 30]], np.uint8)
    write(tmp_path / f"a{suffix}", PointCloud(np.float32([[1, 2, 3]]), None, {"color": color}))
    content = (tmp_path / f"a{suffix}").read_bytes()
    assert declaration in content
    assert content.endswith(b"\n" + body)


def test_las_uses_its_standard_fields(tmp_path):
    cloud = survey()
    cloud.attributes["intensity"] = np.arange(50.0)
    write(tmp_path / "out.las", cloud)
    las = laspy.read(tmp_path / "out.las")
    np.testing.assert_array_equal(las.intensity, np.arange(50))
    np.testing.assert_array_equal(las.gps_time, cloud["time"])
    np.testing.assert_array_equal(las.red >> 8, cloud["color"][:, 0])
    np.testing.assert_allclose(las.header.maxs, cloud.points.max(axis=0), rtol=0, atol=1e-4)


def test_what_a_format_cannot_hold_is_announced(tmp_path):
    with pytest.warns(UserWarning, match="left out 1 others"):
        write(tmp_path / "out.las", PointCloud([[1, 2, 3], [np.nan, 0, 0]]))
    assert read(tmp_path / "out.las").points.tolist() == [[1, 2, 3]]
    with pytest.warns(UserWarning, match="text attribute 'id'"):
        write(tmp_path / "out.ply", PointCloud([[1, 2, 3]], attributes={"id": ["a"]}))


def test_packed_colour_does_not_replace_an_attribute_of_its_name(tmp_path):
    cloud = PointCloud([[1, 2, 3]], attributes={"color": np.uint8([[1, 2, 3]]), "rgb": [7]})
    with pytest.raises(InputError, match="two columns are named 'rgb'"):
        write(tmp_path / "out.pcd", cloud)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "out.las").write_text("old")
    with pytest.raises(InputError, match=r"out\.las: the points span"):
        write(path, PointCloud([[0, 0, 0], [1e7, 0, 0]]))
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


def test_bad_targets_are_refused_early(tmp_path):
    (tmp_path / "folder.ply").mkdir()
    (tmp_path / "file").touch()
    for name, message in [("a.obj", "suffix"), ("folder.ply", "folder"), ("file/a.ply", "folder")]:
        with pytest.raises(InputError, match=message):
            check_writable(tmp_path / name)
