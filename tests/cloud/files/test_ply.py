import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamgrid.errors import InputError

CODES = {"uchar": "B", "short": "h", "int32": "i", "float": "f", "double": "d"}
FORMATS = {"ascii": None, "binary_little_endian": "<", "binary_big_endian": ">"}
XYZ = "property float x\nproperty float y\nproperty float z\n"


def ply(storage, elements):
    """Each element is a name, its property lines, and rows of (type, value) pairs."""
    header, body = f"ply\nformat {storage} 1.0\ncomment end_header # no\n", b""
    for name, properties, rows in elements:
        header += f"element {name} {len(rows)}\n" + "".join(f"property {p}\n" for p in properties)
        for row in rows:
            if storage == "ascii":
                body += " ".join(str(value) for _, value in row).encode() + b"\n"
            else:
                body += b"".join(struct.pack(FORMATS[storage] + CODES[t], v) for t, v in row)
    return (header + "end_header\n").encode() + body


@st.composite
def meshes(draw, storages=tuple(FORMATS)):
    names = draw(st.permutations(["x", "y", "z", "quality"]))
    kinds = [draw(st.sampled_from(list(CODES))) for _ in names]
    rows = draw(st.lists(st.tuples(*[st.integers(0, 255)] * 4), max_size=6))
    faces = draw(st.lists(st.integers(0, 5), min_size=1, max_size=4))
    vertex = (
        "vertex",
        [f"{kind} {name}" for kind, name in zip(kinds, names, strict=True)],
        [list(zip(kinds, row, strict=True)) for row in rows],
    )
    face = (
        "face",
        ["list short int32 vertex_indices", "uchar flag"],
        [[("short", size), *[("int32", 1)] * size, ("uchar", 9)] for size in faces],
    )
    content = ply(draw(st.sampled_from(storages)), draw(st.permutations([vertex, face])))
    return content, {name: [row[i] for row in rows] for i, name in enumerate(names)}


@given(meshes())
def test_any_layout_gives_its_vertices(load, mesh):
    content, columns = mesh
    cloud = load(".ply", content)
    assert cloud.points.T.tolist() == [columns[axis] for axis in "xyz"]
    assert cloud["quality"].tolist() == columns["quality"]


@given(meshes(storages=["binary_little_endian", "binary_big_endian"]), st.integers(1, 120))
def test_any_truncation_is_refused(load, mesh, lost):
    with pytest.raises(InputError, match=r"cloud\.ply: "):
        load(".ply", mesh[0][:-lost])


@pytest.mark.parametrize("storage", FORMATS)
@pytest.mark.parametrize("lengths", [(2, 2), (1, 3)])
def test_lists_on_vertices_are_stepped_over_with_a_warning(load, storage, lengths):
    rows = [
        [("float", n), ("uchar", n), *[("short", 7)] * n, ("float", 5), ("float", 6)]
        for n in lengths
    ]
    properties = ["float x", "list uchar short views", "float y", "float z"]
    with pytest.warns(UserWarning, match="views"):
        cloud = load(".ply", ply(storage, [("vertex", properties, rows)]))
    assert cloud.points.tolist() == [[n, 5, 6] for n in lengths]


def test_survey_coordinates_declared_as_float_keep_their_digits(load):
    header = f"ply\nformat ascii 1.0\nelement vertex 1\n{XYZ}end_header\n"
    assert load(".ply", header + "4877429.623 1 2\n").points[0, 0] == 4877429.623
    assert load(".ply", header + "0.1 1 2\n").points.dtype == np.float32


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        (f"element vertex 2\n{XYZ}end_header\n1 2 3\n", "after 1 of the 2 points"),
        (f"element vertex 1\n{XYZ}end_header\n1 2 3\n4 5 6\n", "line 9 is past"),
        (f"element vertex 1\n{XYZ}end_header\n1 two 3\n", "line 8, column 2"),
        (f"element vertex 9999999999\n{XYZ}end_header\n", "beyond the limit"),
        (f"element vertex -1\n{XYZ}end_header\n", "line 3: '-1' is not a count"),
        ("element vertex 1\nproperty float x\nproperty float y\nend_header\n1 2\n", "no z"),
        ("element vertex 1\nproperty quad x\n", "line 4 is not valid"),
        ("element face 0\nend_header\n", "no 'vertex' element"),
        (
            f"element vertex 1\n{XYZ}element face 1\nproperty list uchar int v\nend_header\n"
            "1 2 3\n3 0 0",
            "line 11 does not hold",
        ),
    ],
)
def test_bad_ply(load, rest, message):
    with pytest.raises(InputError, match=message):
        load(".ply", "ply\nformat ascii 1.0\n" + rest)


def test_binary_points_beyond_the_count_are_refused(load):
    header = f"ply\nformat binary_little_endian 1.0\nelement vertex 1\n{XYZ}end_header\n"
    with pytest.raises(InputError, match="12 bytes from byte"):
        load(".ply", header.encode() + struct.pack("<6f", *range(6)))


def test_splat_coefficients_are_stored_colour_by_colour(load):
    names = ["x", "y", "z", *(f"f_dc_{i}" for i in range(3)), *(f"f_rest_{i}" for i in range(9))]
    names += ["opacity", *(f"scale_{i}" for i in range(3)), *(f"rot_{i}" for i in range(4))]
    row = [("float", value) for value in range(len(names))]
    cloud = load(".ply", ply("ascii", [("vertex", [f"float {name}" for name in names], [row])]))
    assert {name: values[0].tolist() for name, values in cloud.attributes.items()} == {
        "sh": [[3, 4, 5], [6, 9, 12], [7, 10, 13], [8, 11, 14]],
        "opacity": 15,
        "scale": [16, 17, 18],
        "rotation": [19, 20, 21, 22],
    }


def test_compressed_splat_with_higher_coefficients(load):
    bounds = [
        f"{side}_{kind}{a}" for kind in ("", "scale_") for side in ("min", "max") for a in "xyz"
    ]
    packed = ["position", "rotation", "scale", "color"]
    header = ["ply", "format binary_little_endian 1.0", "element chunk 1"]
    header += [f"property float {name}" for name in bounds] + ["element vertex 1"]
    header += [f"property uint packed_{name}" for name in packed] + ["element sh 1"]
    header += [f"property uchar f_rest_{i}" for i in range(9)] + ["end_header\n"]
    body = struct.pack("<12f", 0, 0, 0, 2047, 1023, 2047, -4, -4, -4, 0, 0, 0)
    rotation = 2 << 30 | 1023 << 20 | 512 << 10 | 512
    body += struct.pack("<4I", 5 << 21 | 6 << 11 | 7, rotation, 2047, 0xFF00FF33)
    cloud = load(".ply", "\n".join(header).encode() + body + bytes([0, 128, 255] * 3))
    np.testing.assert_allclose(cloud.points, [[5, 6, 7]], rtol=1e-6)
    np.testing.assert_allclose(cloud["rotation"], [[0.5**0.5, 0, 0.5**0.5, 0]], atol=1e-3)
    np.testing.assert_allclose(cloud["scale"], [[-4, -4, 0]])
    np.testing.assert_allclose(cloud["opacity"], [np.log(0.2 / 0.8)], rtol=1e-5)
    np.testing.assert_allclose(0.5 + 0.28209479 * cloud["sh"][0, 0], [1, 0, 1], atol=1e-6)
    np.testing.assert_allclose(cloud["sh"][0, 1:, 0], [-4, 1 / 64, 4])
