import numpy as np
import pytest

from streamgrid.cloud.files import info, read, read_frames
from streamgrid.errors import InputError

libe57 = pytest.importorskip("pye57").libe57
HALF = 0.5**0.5


def write_e57(path, *scans):
    """Each scan is its fields, and the numbers of its pose by their paths."""
    file = libe57.ImageFile(str(path), "w")
    file.extensionsAdd("", libe57.E57_V1_0_URI)
    file.extensionsAdd("nor", "http://www.libe57.org/E57_NOR_surface_normals.txt")
    file.root().set("data3D", data3d := libe57.VectorNode(file, True))
    for fields, numbers in scans:
        scan, prototype = libe57.StructureNode(file), libe57.StructureNode(file)
        for name in ("pose", "pose/rotation", "pose/translation") if numbers else ():
            scan.set(name, libe57.StructureNode(file))
        for name, value in numbers.items():
            scan.set(name, libe57.FloatNode(file, value))
        arrays, buffers = [], libe57.VectorSourceDestBuffer()
        for name, values in fields.items():
            whole = isinstance(values[0], int)
            node = libe57.IntegerNode(file, 0, 0, 65535) if whole else libe57.FloatNode(file)
            prototype.set(name, node)
            arrays.append(np.array(values, "q" if whole else "d"))
            buffers.append(libe57.SourceDestBuffer(file, name, arrays[-1], len(values), True, True))
        points = libe57.CompressedVectorNode(file, prototype, libe57.VectorNode(file, True))
        scan.set("points", points)
        data3d.append(scan)
        writer = points.writer(buffers)
        writer.write(len(arrays[0]))
        writer.close()
    file.close()
    return path


@pytest.fixture
def site(tmp_path):
    posed = {f"cartesian{axis}": [x, 9.0] for axis, x in zip("XYZ", [1.0, 0.0, 2.0], strict=True)}
    posed |= {f"nor:normal{axis}": [float(axis == "X")] * 2 for axis in "XYZ"}
    posed |= {"colorRed": [65535, 0], "colorGreen": [2570, 0], "colorBlue": [0, 0]}
    posed |= {"cartesianInvalidState": [0, 2], "rowIndex": [3, 4], "intensity": [0.25, 0.0]}
    # A quarter turn about z, then 10 m along x.
    pose = {"pose/rotation/z": HALF, "pose/rotation/w": HALF, "pose/translation/x": 10.0}
    spherical = {
        "sphericalRange": [2.0, 1.0],
        "sphericalAzimuth": [np.pi / 2, 0.0],
        "sphericalElevation": [np.pi / 6, 0.0],
        "sphericalInvalidState": [0, 1],
    }
    return write_e57(tmp_path / "site.e57", (posed, pose), (spherical, {}))


def test_each_scan_is_a_frame_in_the_files_coordinates(site):
    posed, spherical = read_frames(site)
    np.testing.assert_allclose(posed.points, [[10, 1, 2], [np.nan] * 3], atol=1e-12)
    np.testing.assert_allclose(posed["normal"][0], [0, 1, 0], atol=1e-12)
    assert posed.headers[0].viewpoint == (10, 0, 0, HALF, 0, 0, HALF)
    assert posed["color"][0].tolist() == [255, 10, 0]
    assert (posed["row"].tolist(), posed["intensity"][0]) == ([3, 4], 0.25)
    np.testing.assert_allclose(spherical.points, [[0, 3**0.5, 1], [np.nan] * 3], atol=1e-12)


@pytest.mark.parametrize("damage", ["cut", "cut in the header", "flipped"])
def test_a_damaged_file_is_refused_and_left_alone(site, damage):
    whole = site.read_bytes()
    flipped = whole[:120] + bytes([whole[120] ^ 1]) + whole[121:]
    content = {"cut": whole[:-1024], "cut in the header": whole[:20], "flipped": flipped}[damage]
    site.write_bytes(content)
    with pytest.raises(InputError, match=r"site\.e57: it is truncated, damaged"):
        info(site)
    assert site.read_bytes() == content


def test_a_file_without_scans(tmp_path):
    with pytest.raises(InputError, match="no scans"):
        read(write_e57(tmp_path / "a.e57"))


def test_the_bunny_of_the_reference_library(data):
    summary = info(data / "recordings/bunnyInt32.e57")
    assert summary.points == 30571
    np.testing.assert_allclose(summary.min, [-0.094689, 0.040011, -0.061873])
