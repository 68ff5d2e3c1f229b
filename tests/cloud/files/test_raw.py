import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamgrid.cloud.files import read
from streamgrid.errors import InputError


def scan(count, width, seed=0):
    rng = np.random.default_rng(seed)
    position = rng.normal(0, [20, 20, 1], (count, 3))
    extra = {
        3: [],
        4: [rng.random(count)],
        5: [rng.integers(0, 256, count), np.arange(count) % 32],
        6: list(rng.integers(0, 256, (3, count))),
    }
    return np.column_stack([position, *extra[width]]).astype("<f4")


@given(st.integers(3, 6), st.integers(4, 40), st.integers(0, 99))
def test_the_values_tell_the_width_where_the_size_does_not(load, width, sixties, seed):
    rows = scan(60 * sixties, width, seed)
    cloud = load(".bin", rows.tobytes())
    np.testing.assert_array_equal(cloud.points, rows[:, :3], strict=True)
    names = {3: [], 4: ["intensity"], 5: ["intensity", "ring"], 6: ["color"]}
    assert list(cloud.attributes) == names[width]


@given(st.integers(1, 15), st.integers(300, 360))
def test_a_scan_cut_inside_a_point_is_refused(load, lost, count):
    with pytest.raises(InputError, match=f"inside point {count}"):
        load(".bin", scan(count, 4).tobytes()[:-lost])


def test_columns_that_look_alike_need_the_option(load):
    content = np.random.default_rng(0).random(6000, np.float32).tobytes()
    with pytest.raises(InputError, match=r"4 or 5 or 6 float32.*--columns"):
        load(".bin", content)
    assert len(load(".bin", content, columns=6).points) == 1000
    assert len(load(".pcd.bin", content).points) == 1200
    assert list(load(".bin", content, columns="x,y,z,_,time").attributes) == ["time"]


def test_other_bytes_are_not_taken_for_float32(load):
    with pytest.raises(InputError, match="do not look like"):
        load(".bin", np.random.default_rng(0).normal(size=(301, 4)).tobytes())


def test_semantic_kitti_labels_give_their_class(tmp_path):
    for name, values in [("velodyne/0.bin", np.ones(8, "<f4")), ("labels/0.label", [40, 0x7000A])]:
        (tmp_path / name).parent.mkdir()
        np.asarray(values, None if "bin" in name else "<u4").tofile(tmp_path / name)
    assert read(tmp_path, columns=4)["semantic"].tolist() == [40, 10]
    (tmp_path / "labels/0.label").write_bytes(bytes(4))
    with pytest.warns(UserWarning, match="1 labels for 2 points"):
        assert "semantic" not in read(tmp_path / "velodyne/0.bin", columns=4)
