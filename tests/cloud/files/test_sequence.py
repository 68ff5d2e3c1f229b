import numpy as np
import pytest

from streamgrid.cloud.files import formats, info, raw, read, read_frames, write
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.errors import InputError


@pytest.fixture
def folder(tmp_path):
    for number in (10, 9, 1):
        (tmp_path / f"scan{number}.xyz").write_text(f"{number} 0 0\n")
    (tmp_path / "poses.txt").write_text("5 5 5\n")
    (tmp_path / "._scan1.xyz").write_bytes(b"\0")
    return tmp_path


@pytest.mark.parametrize("pattern", ["", "scan*.xyz"])
def test_frames_come_in_natural_order(folder, pattern):
    cloud = read(folder / pattern)
    assert cloud.points[:, 0].tolist() == [1, 9, 10]
    assert cloud.offsets.tolist() == [0, 1, 2, 3]


def test_frames_are_read_on_access(folder):
    frames = read_frames([folder], limit=2)
    (folder / "scan9.xyz").write_text("7 7 7\n")
    assert [path.name for path in frames.paths] == ["scan1.xyz", "scan9.xyz"]
    assert frames[-1].points.tolist() == [[7, 7, 7]]
    assert len(frames[1:]) == 1


def test_files_of_different_precision_and_fields(tmp_path):
    np.save(tmp_path / "1.npy", np.ones((2, 4), np.float32))
    (tmp_path / "2.xyz").write_text("0.1 0 nan\n")
    with pytest.warns(UserWarning, match="left out intensity"):
        assert read(tmp_path).points[:, 0].tolist() == [1, 1, 0.1]
    summary = info(tmp_path)
    assert (summary.frames, summary.points, summary.finite_points) == (2, 3, 2)
    assert (summary.min, summary.fields) == ([1, 1, 1], ["x", "y", "z", "intensity"])


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("missing.ply", {}, "no such file"),
        ("*.ply", {}, "no file matches"),
        ("nothing", {}, "no point-cloud files"),
        ("empty.bin", {}, "0 bytes"),
        ("mesh.obj", {}, "suffix"),
        ("scan1.xyz", {"limit": 0}, "at least 1"),
        ("scan1.xyz", {"limit": 1.5}, "whole number"),
        ("scan1.xyz", {"columns": 4.5}, "--columns"),
        ("scan1.xyz", {"colums": 4}, "no reader option 'colums'"),
        ("scan1.xyz", {"columns": "x,y"}, "--columns"),
        ("scan1.xyz", {"encoding": "morse"}, "--encoding"),
    ],
)
def test_bad_requests(folder, name, options, message):
    (folder / "nothing").mkdir()
    (folder / "empty.bin").touch()
    (folder / "mesh.obj").write_text("v 1 2 3")
    with pytest.raises(InputError, match=message):
        read(folder / name, **options)


def test_attributes_of_different_types_are_promoted(tmp_path):
    for name, values in (("a.ply", np.uint8([200])), ("b.pcd", np.float32([0.5])), ("c.npy", [-3])):
        write(tmp_path / name, PointCloud(np.ones((1, 3)), attributes={"intensity": values}))
    assert read(tmp_path)["intensity"].tolist() == [200, 0.5, -3]


def test_attributes_that_cannot_be_joined_are_named(tmp_path):
    for name, values in (("a.npy", [1]), ("b.npy", ["car"])):
        write(tmp_path / name, PointCloud(np.ones((1, 3)), attributes={"label": np.array(values)}))
    with pytest.raises(InputError, match="'label' is numbers in frame 0, but text in frame 1"):
        read(tmp_path)


def test_a_recordings_frames_are_read_on_access_and_passed_on_as_they_are(tmp_path, monkeypatch):
    class Turn(PointCloud):
        pass

    asked = []

    class Recording:
        def __len__(self):
            return 1000

        def __getitem__(self, index):
            asked.append(index)
            if index == 9:
                raise InputError("turn 9 is damaged.")
            return Turn(np.full((1, 3), float(index)))

    monkeypatch.setitem(formats.RECORDINGS, ".rec", "raw.read")
    monkeypatch.setattr(raw, "read", lambda path, options: Recording())
    for name in ("a.rec", "a.json"):
        (tmp_path / name).write_text("-")
    frames = read_frames(tmp_path, topic="/points")
    assert (len(frames), asked) == (1000, [])
    assert type(frames[7]) is Turn and asked == [7]
    assert [path.name for path in frames.paths] == ["a.rec", "a.json"]
    with pytest.raises(InputError, match=r"a\.rec: turn 9 is damaged"):
        frames[9]
