"""Whatever is done to a file, reading gives a cloud or an InputError that names the file."""

import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamgrid.cloud.files import write
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.errors import InputError

TEXTS = {
    "a.ply": "ply\nformat ascii 1.0\nelement vertex 2\nproperty float x\nproperty float y\n"
    "property int z\nelement face 1\nproperty list uchar int v\nend_header\n1 2 3\n4 5 6\n2 0 1\n",
    "a.pcd": "FIELDS x y z rgb\nSIZE 4 4 8 4\nTYPE F F F U\nCOUNT 1 1 1 1\nWIDTH 2\nHEIGHT 1\n"
    "POINTS 2\nDATA ascii\n1 2 3 4\n5 6 7 8\n",
    "a.off": "COFF\n2 1 0\n1 2 3 4 5 6 7\n1 2 3 4 5 6 7\n2 0 1\n",
    "a.csv": 'Title\nid;X;Y;Z;R;G;B\n"a";1,5;2;3;4;5;6\n# note\nb;1,5;2;3;4;5;6\n',
    "a.pts": "2\n1.5 2 3 4 5 6 7\n1.5 2 3 4 5 6 7\n",
}
BINARIES = ["b.ply", "b.pcd", "b.npy", "b.las", "b.laz"]
INSERTS = [b"", b" ", b"\n", b"-", b"0", b"9" * 12, b",", b'"', b"#", b"nan", b"\0", b"\xff", b"x"]


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    points = np.random.default_rng(0).random((20, 3), np.float32)
    for name in BINARIES:
        write(folder / name, PointCloud(points, attributes={"ring": np.arange(20)}))
    np.savez_compressed(folder / "b.npz", points=points)
    points.tofile(folder / "b.bin")
    binaries = {path.name: path.read_bytes() for path in folder.iterdir()}
    return {name: text.encode() for name, text in TEXTS.items()} | binaries


@pytest.mark.parametrize("name", [*TEXTS, "b.ply", "b.pcd", "b.npy", "b.npz", "b.bin"])
@given(st.lists(st.tuples(st.integers(0, 170), st.integers(0, 4), st.sampled_from(INSERTS))))
def test_edits_never_crash_a_reader(load, samples, name, edits):
    content = samples[name]
    for at, removed, inserted in edits[:4]:
        content = content[:at] + inserted + content[at + removed :]
    try:
        assert load(name[1:], content).points.shape[1] == 3
    except InputError as error:
        assert f"cloud{name[1:]}: " in str(error)


@pytest.mark.parametrize("name", [*BINARIES, "b.npz"])
@given(share=st.floats(0, 0.999))
def test_no_truncated_file_gives_a_cloud(load, samples, name, share):
    with pytest.raises(InputError, match=f"cloud{name[1:]}: "):
        load(name[1:], samples[name][: int(share * len(samples[name]))])


def test_las_header_that_promises_fewer_points(load, samples):
    content = bytearray(samples["b.las"])
    struct.pack_into("<Q", content, 247, 19)
    with pytest.raises(InputError, match="promises 19 points, but 20 fit"):
        load(".las", content)


def test_laz_decoder_makes_no_points_out_of_the_chunk_table(load, data):
    content = bytearray((data / "formats" / "laspy_autzen_trim.laz").read_bytes())
    struct.pack_into("<I", content, 107, 110_001)
    with pytest.raises(InputError, match="fewer points than its header promises"):
        load(".laz", content)


def test_laz_with_a_wild_number_of_chunks(load, samples):
    content = bytearray(samples["b.laz"])
    (points_start,) = struct.unpack_from("<I", content, 96)
    (table_start,) = struct.unpack_from("<q", content, points_start)
    struct.pack_into("<I", content, table_start + 4, 2**32 - 1)
    with pytest.raises(InputError, match="no chunk table"):
        load(".laz", content)


@pytest.mark.parametrize("name", ["b.las", "b.laz"])
@pytest.mark.parametrize("count", [21, 1000, 200_000_000, 2**40])
def test_las_header_that_promises_more_points(load, samples, name, count):
    content = bytearray(samples[name])
    struct.pack_into("<Q", content, 247, count)
    with pytest.raises(InputError, match=r"truncated|beyond the limit"):
        load(name[1:], content)
