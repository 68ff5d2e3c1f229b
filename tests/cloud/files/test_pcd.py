import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamgrid.errors import InputError

STORAGES = ["ascii", "binary", "binary_compressed"]


def pcd(storage, fields, height=1):
    """`fields` are pairs of a name and an N × COUNT array."""
    arrays = [values for _, values in fields]
    count = len(arrays[0])
    header = (
        f"# .PCD v0.7\nVERSION 0.7\nFIELDS {' '.join(name for name, _ in fields)}\n"
        f"SIZE {' '.join(str(a.itemsize) for a in arrays)}\n"
        f"TYPE {' '.join(a.dtype.kind.upper() for a in arrays)}\n"
        f"COUNT {' '.join(str(a.shape[1]) for a in arrays)}\n"
        f"WIDTH {count // height}\nHEIGHT {height}\nPOINTS {count}\nDATA {storage}\n"
    )
    if storage == "ascii":
        lines = (" ".join(str(v) for a in arrays for v in a[row]) + "\n" for row in range(count))
        return (header + "".join(lines)).encode()
    if storage == "binary":
        return header.encode() + b"".join(a[r].tobytes() for r in range(count) for a in arrays)
    plain = b"".join(values.tobytes() for name, values in fields if name != "_")
    runs = [plain[start : start + 32] for start in range(0, len(plain), 32)]
    packed = b"".join(bytes([len(run) - 1]) + run for run in runs)  # LZF of literals only
    return header.encode() + struct.pack("<II", len(packed), len(plain)) + packed


@st.composite
def field_lists(draw, fewest=0):
    count = draw(st.integers(fewest, 5))
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    kinds = st.sampled_from(["<f4", "<f8", "u1", "<i2", "<u4", "<i8"])
    widths = [("x", 1), ("y", 1), ("z", 1), ("histogram", 3), ("_", 2), ("_", 1)]
    return [
        (name, rng.integers(0, 200, (count, width)).astype(draw(kinds)))
        for name, width in draw(st.permutations(widths))
    ]


@given(st.sampled_from(STORAGES), field_lists())
def test_any_layout_gives_its_fields(load, storage, fields):
    cloud, by_name = load(".pcd", pcd(storage, fields)), dict(fields)
    np.testing.assert_array_equal(cloud.points, np.hstack([by_name[axis] for axis in "xyz"]))
    np.testing.assert_array_equal(cloud["histogram"], by_name["histogram"], strict=True)
    assert list(cloud.attributes) == ["histogram"]


@given(st.sampled_from(STORAGES[1:]), field_lists(fewest=1), st.integers(1, 130))
def test_any_truncation_is_refused(load, storage, fields, lost):
    with pytest.raises(InputError, match=r"cloud\.pcd: "):
        load(".pcd", pcd(storage, fields)[:-lost])


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("kind", ["<f4", "<u4"])
def test_organised_cloud_with_packed_colour(load, storage, kind):
    axis = np.array([[1], [np.nan], [3], [4]], "<f4")
    rgb = np.array([[0x0A141E], [0x4A8080E1], [0], [0xFF0000]], "<u4").view(kind)
    cloud = load(".pcd", pcd(storage, [*((a, axis) for a in "xyz"), ("rgb", rgb)], height=2))
    np.testing.assert_array_equal(cloud.points, np.hstack([axis] * 3), strict=True)
    assert cloud["color"].tolist() == [[10, 20, 30], [128, 128, 225], [0, 0, 0], [255, 0, 0]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("FIELDS x y z\nPOINTS 2\nDATA ascii\n1 2 3\n", "after 1 of the 2"),
        ("FIELDS x y z\nPOINTS 1\nDATA ascii\n1 2 3\n1 2 3\n", "line 5 is past"),
        ("FIELDS x y z\nPOINTS 0\nDATA binary\nabcdefghijkl", "12 bytes from byte"),
        ("FIELDS x y z\nWIDTH 2\nHEIGHT 2\nPOINTS 3\nDATA ascii\n", "WIDTH × HEIGHT is 4"),
        ("FIELDS x y z\nSIZE 4 4\nPOINTS 0\nDATA ascii\n", "line 2: SIZE has 2 values"),
        ("FIELDS x y z\nSIZE 4 4 3\nPOINTS 0\nDATA ascii\n", "field 'z' has TYPE"),
        ("FIELDS x y\nPOINTS 0\nDATA ascii\n", "no z"),
        ("FIELDS x y z\nPOINTS 9999999999\nDATA binary\n", "beyond the limit"),
        ("FIELDS x y z\nPOINTS 1\nDATA zip\n", "line 3 is not valid"),
        (b"FIELDS x y z\nPOINTS 1\nDATA binary_compressed\n\2\0\0\0\x0c\0\0\0\xff\xff", "damaged"),
        (b"FIELDS x y z\nPOINTS 2\nDATA binary_compressed\n\0\0\0\0\x0c\0\0\0", "block holds 12"),
    ],
)
def test_bad_pcd(load, content, message):
    with pytest.raises(InputError, match=message):
        load(".pcd", content)
