"""A file means after reading, and after writing, what it meant before."""

import io
import struct
import warnings

import laspy
import lazrs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamgrid as sg
from streamgrid.cloud.files import joined, read, with_headers_of, write
from streamgrid.cloud.header import Header
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.errors import InputError

WKT = 'GEOGCS["Réseau"]'
KEYS = struct.pack("<8H", 1, 1, 0, 1, 3072, 0, 1, 32633)
POSE = (1.5, -2, 3, 0, 0, 0, 1)


def survey(path, version, point_format, records=(), later_records=()):
    las = laspy.LasData(laspy.LasHeader(version=version, point_format=point_format))
    las.header.scales = [1e-7, 1e-7, 0.01]
    las.x, las.y, las.z = [12.3456789, 12.4, 12.5], [48.1234567, 48.2, 48.3], [0, 900.01, 3000]
    las.gps_time = [3e8, 3e8 + 1, 3e8 + 2]
    las.header.global_encoding.gps_time_type = laspy.header.GpsTimeType.STANDARD
    las.vlrs.extend(laspy.VLR("LASF_Projection", n, record_data=data) for n, data in records)
    if later_records:
        las.evlrs = laspy.vlrs.vlrlist.VLRList(
            laspy.VLR("LASF_Projection", n, record_data=data) for n, data in later_records
        )
    las["scan_angle_rank" if point_format < 6 else "scan_angle"] = [-30, 0, 12]
    if point_format == 8:
        las.nir = [1, 300, 65535]
    las.write(path)
    return las


@pytest.mark.parametrize("suffix", [".las", ".laz"])
def test_las_keeps_time_infrared_degrees_and_a_reference_system_after_the_points(tmp_path, suffix):
    source = survey(tmp_path / "a.las", "1.4", 8, later_records=[(2112, WKT.encode() + b"\0")])
    write(tmp_path / f"b{suffix}", read(tmp_path / "a.las").select([True, False, True]))
    saved = laspy.read(tmp_path / f"b{suffix}")
    assert saved.vlrs.get("WktCoordinateSystemVlr")[0].string == WKT
    assert saved.header.global_encoding.gps_time_type == laspy.header.GpsTimeType.STANDARD
    assert not list(saved.point_format.extra_dimension_names)
    assert (list(saved.nir), list(saved.scan_angle)) == ([1, 65535], [-30, 12])
    np.testing.assert_allclose(saved.xyz, source.xyz[::2], rtol=0, atol=1e-9)


def test_an_old_scan_angle_goes_to_the_new_field_in_its_unit(tmp_path):
    survey(tmp_path / "a.las", "1.2", 1)
    write(tmp_path / "b.las", read(tmp_path / "a.las"))
    assert list(laspy.read(tmp_path / "b.las").scan_angle) == [-5000, 0, 2000]


def test_geotiff_keys_stay_in_a_point_format_that_allows_them(tmp_path):
    survey(tmp_path / "a.las", "1.2", 3, [(34735, KEYS)])
    write(tmp_path / "b.las", read(tmp_path / "a.las"))
    saved = laspy.read(tmp_path / "b.las")
    assert (saved.point_format.id, saved.header.global_encoding.wkt) == (3, False)
    assert saved.vlrs.get("GeoKeyDirectoryVlr")[0].geo_keys[0].value_offset == 32633
    assert list(saved.scan_angle_rank) == [-30, 0, 12]


@pytest.mark.parametrize("chunk_size", [0, 50, 2**32 - 1])
def test_a_laz_from_before_there_were_chunks(load, chunk_size):
    las = laspy.LasData(laspy.LasHeader(version="1.2", point_format=0))
    las.x = las.y = las.z = np.arange(200.0)
    las.write(modern := io.BytesIO(), do_compress=True)
    head, laszip = modern.getvalue()[:281], bytearray(modern.getvalue()[281:321])
    laszip[38] = 1  # the first version of the points' coding
    compressor = lazrs.LasZipCompressor(stream := io.BytesIO(), lazrs.LazVlr(bytes(laszip)))
    compressor.compress_many(las.points.array.tobytes())
    compressor.done()
    (table,) = struct.unpack_from("<q", stream.getvalue())
    laszip[0], laszip[12:16] = 1, struct.pack("<I", chunk_size)
    cloud = load(".laz", head + laszip + stream.getvalue()[8:table])
    assert cloud.points[:, 2].tolist() == list(range(200))


def pcd(fields, sizes, types, counts, rows, more="WIDTH 2\n"):
    head = f"FIELDS {fields}\nSIZE {sizes}\nTYPE {types}\nCOUNT {counts}\n{more}"
    return f"{head}DATA ascii\n{rows}"


def test_pcd_keeps_its_viewpoint_image_vectors_and_alpha(load, tmp_path):
    more = "WIDTH 1\nHEIGHT 2\nVIEWPOINT 1.5 -2 3 0 0 0 1\n"
    rows = f"1 2 3 7 8 {0x80102030}\n" * 2
    cloud = load(
        ".pcd", pcd("x y z _ h rgba", "8 8 8 1 2 4", "F F F U I U", "1 1 1 0 2 1", rows, more)
    )
    write(tmp_path / "b.pcd", cloud)
    head, body = (tmp_path / "b.pcd").read_bytes().split(b"DATA binary\n")
    entries = {key: " ".join(words) for key, *words in map(str.split, head.decode().splitlines())}
    assert tuple(map(float, entries["VIEWPOINT"].split())) == POSE
    assert (entries["FIELDS"], entries["COUNT"]) == ("x y z h rgba", "1 1 1 2 1")
    assert (entries["WIDTH"], entries["HEIGHT"]) == ("1", "2")
    assert body == struct.pack("<3f2hI", 1, 2, 3, 7, 8, 0x80102030) * 2


def test_pcd_stays_double_where_single_would_round(tmp_path):
    write(tmp_path / "a.pcd", PointCloud([[600000.001, 2, 3]]))
    assert read(tmp_path / "a.pcd").points.tolist() == [[600000.001, 2, 3]]


def test_a_packed_colour_printed_as_an_integer(load):
    cloud = load(
        ".pcd", pcd("x y z rgb", "4 4 4 4", "F F F F", "1 1 1 1", f"1 2 3 {0xFF0A141F}\n" * 2)
    )
    assert cloud["color"].tolist() == [[10, 20, 31]] * 2


def framed(*headers):
    return joined(PointCloud(np.eye(3)[:2], headers=[header]) for header in headers)


def test_headers_follow_their_frames():
    first, second = Header(WKT, image_shape=(2, 1)), Header(viewpoint=POSE, image_shape=(2, 1))
    cloud = PointCloud.concatenate(framed(first, second).astype(np.float32).frames())
    assert cloud.headers == (first, second)
    assert cloud.select([True, True, True, False]).headers == (first, Header(viewpoint=POSE))
    with pytest.raises(InputError, match="one for each of the 1 frames"):
        PointCloud(np.eye(3), headers=[first, second])


def test_a_result_takes_the_headers_of_its_input():
    frames = list(framed(*[Header(WKT, image_shape=(2, 1))] * 2).frames())
    moved = PointCloud(np.eye(3)[[0, 1, 1, 0]], [0, 2, 4])
    assert with_headers_of(frames, moved).headers == (frames[0].headers[0], Header(WKT))
    assert with_headers_of(frames, PointCloud(np.eye(3))).headers == (Header(WKT),)


def test_geometry_keeps_the_facts_that_still_hold():
    cloud = framed(Header(WKT, True, POSE, (2, 1)))
    assert sg.geometry.transform(cloud, np.eye(4)).headers == (Header(WKT, True, None, (2, 1)),)
    assert sg.geometry.voxelize(cloud, 0.5).cloud.headers == (Header(WKT, True, POSE),)


@pytest.mark.parametrize("pipeline", ["denoise", "knn", "voxelize", "rgbd"])
def test_save_keeps_the_reference_system(tmp_path, pipeline):
    cloud = PointCloud(np.random.default_rng(0).random((80, 3)), [0, 40, 80], {}, [Header(WKT)] * 2)
    sg.run(pipeline, cloud, backend="cycle", save=tmp_path / "a.laz")
    assert laspy.read(tmp_path / "a.laz").vlrs.get("WktCoordinateSystemVlr")[0].string == WKT


@pytest.mark.parametrize(
    ("suffix", "headers", "message"),
    [
        (".ply", [Header(WKT)], "reference system, which .ply cannot"),
        (".pcd", [Header(standard_time=True)], "kind of GPS time"),
        (".las", [Header(viewpoint=POSE)], "viewpoint"),
        (".npy", [Header(image_shape=(2, 1))], "height and width"),
        (".las", [Header(WKT), Header("other")], "reference system, in which the frames differ"),
    ],
)
def test_each_loss_gets_a_warning(tmp_path, suffix, headers, message):
    with pytest.warns(UserWarning, match=message):
        write(tmp_path / f"a{suffix}", framed(*headers))


INTEGERS = st.one_of(
    st.lists(st.integers(low, low + 2**64 - 1), min_size=1, max_size=4) for low in (0, -(2**63))
)


@given(INTEGERS, st.sampled_from(["csv", "pcd", "ply", "ply with lists"]))
def test_64_bit_integers_in_text(load, values, form):
    signed, count = max(values) < 2**63, len(values)
    rows = "".join(f"1 2 3 {value}{' 1 9' * ('lists' in form)}\n" for value in values)
    if form == "csv":
        text = "x,y,z,time\n" + rows.replace(" ", ",")
    elif form == "pcd":
        types = "F F F " + "UI"[signed]
        text = pcd("x y z time", "4 4 4 8", types, "1 1 1 1", rows, f"WIDTH {count}\n")
    else:
        properties = ["float x", "float y", "float z", "u" * (not signed) + "int64 time"]
        properties += ["list uchar int near"] * ("lists" in form)
        text = f"ply\nformat ascii 1.0\nelement vertex {count}\n"
        text += "".join(f"property {each}\n" for each in properties) + "end_header\n" + rows
    with warnings.catch_warnings(action="ignore"):
        assert load("." + form[:3], text)["time"].tolist() == values


@pytest.mark.parametrize("cell", ["1152921504606846977,0", "1.152.921.504.606.846.977"])
def test_64_bit_integers_as_spreadsheets_write_them(load, cell):
    assert load(".csv", f"x;y;z;t\n1,5;2;3;{cell}\n")["time"].tolist() == [2**60 + 1]


def test_64_bit_integers_beside_a_gap_are_rounded_with_a_warning(load):
    with pytest.warns(UserWarning, match="rounded the 64-bit integers in column 4"):
        load(".csv", f"x,y,z,t\n1,2,3,{2**60 + 1}\n1,2,3,\n")


@pytest.mark.filterwarnings("ignore:PLY has no 64-bit")
@pytest.mark.parametrize("suffix", [".ply", ".pcd", ".las", ".npy"])
@pytest.mark.parametrize("values", [np.uint64([2**64 - 1, 5]), np.int64([-(2**63) + 1, 2**60 + 1])])
def test_64_bit_integers_are_written_whole(tmp_path, suffix, values):
    write(tmp_path / f"a{suffix}", PointCloud(np.eye(3)[:2], attributes={"time": values}))
    np.testing.assert_array_equal(read(tmp_path / f"a{suffix}")["time"], values, strict=True)


def test_a_splat_is_written_in_the_usual_order(tmp_path):
    shapes = {
        "id": (),
        "rotation": (4,),
        "scale": (2,),
        "opacity": (),
        "sh": (4, 3),
        "normal": (3,),
    }
    attributes = {name: np.ones((1, *shape), np.float32) for name, shape in shapes.items()}
    write(tmp_path / "a.ply", PointCloud(np.ones((1, 3)), attributes=attributes))
    lines = (tmp_path / "a.ply").read_bytes().split(b"end_header")[0].decode().splitlines()[3:]
    stems = dict.fromkeys(line.split()[-1].rstrip("_0123456789") for line in lines)
    assert " ".join(stems) == "x y z nx ny nz f_dc f_rest opacity scale rot id"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_binary_data_that_starts_like_a_line_ending(load, newline):
    lines = ["ply", "format binary_little_endian 1.0", "element vertex 1"]
    lines += [f"property uchar {axis}" for axis in "xyz"] + ["end_header", "\n\r\n"]
    assert load(".ply", newline.join(lines)).points.tolist() == [[10, 13, 10]]


@pytest.mark.parametrize(
    ("colors", "expected"),
    [
        ("0.2,1.02,-0.0001", [51, 255, 0]),
        ("20.4,255.0001,0", [20, 255, 0]),
        ("0.2,3.5,1", None),
    ],
)
def test_float_colours_beyond_their_range(load, colors, expected):
    cloud = load(".csv", f"x,y,z,r,g,b\n1,2,3,{colors}\n")
    assert cloud["color"].tolist() == [expected] if expected else cloud["green"].tolist() == [3.5]


@pytest.mark.parametrize(
    ("suffix", "rows", "first_color"),
    [
        (".xyz", ["10 20 30 255", "11 21 31 255"], [10, 20, 30]),
        (".xyz", [".2 .4 .6 1", ".3 .5 .7 1"], [51, 102, 153]),
        (".xyz", ["10 20 30 900", "11 21 31 7"], [10, 20, 30]),
        (".xyz", ["10 20 30 255 0 0 1", "11 21 31 255 0 1 0"], [10, 20, 30]),
        (".xyz", ["900 10 20 30", "7 11 21 31"], [10, 20, 30]),
        (".xyz", ["0 10 20 30", "0 11 21 31"], [10, 20, 30]),
        (".pts", ["9 10 20 30", "7 11 21 31"], [10, 20, 30]),
        (".xyz", ["9 10 20 30", "7 11 21 31"], None),
    ],
)
def test_a_colour_beside_one_more_column(load, suffix, rows, first_color):
    text = "".join(f"1 2 3 {row}\n" for row in rows)
    if first_color:
        assert load(suffix, text)["color"][0].tolist() == first_color
    else:
        with pytest.raises(InputError, match="--columns x,y,z,r,g,b,alpha"):
            load(suffix, text)


@pytest.mark.parametrize(
    ("comment", "row", "is_refused"),
    [
        ("# id east north up", "7 1 2 3", True),
        ("% shot,lon,lat,alt\n% -,deg,deg,m", "7,1,2,3", True),
        ("# id x y z", "7 1 2 3 9", True),
        ("# range azimuth elevation", "1 2 3", True),
        ("# exported by some tool", "1 2 3 9", False),
        ("# east wing scan", "1 2 3", False),
        ("# x y z", "1 2 3 9", False),
    ],
)
def test_a_comment_that_names_other_columns(load, comment, row, is_refused):
    text = f"{comment}\n{row}\n"
    if is_refused:
        with pytest.raises(InputError, match=r"seems to name the columns.*--columns"):
            load(".txt", text)
    else:
        assert load(".txt", text).points.tolist() == [[1, 2, 3]]
