"""`streamgrid info`, and the real files that it has to open."""

import argparse
import csv
import json

import numpy as np
import pytest

from streamgrid.cli.files import add_info_command
from streamgrid.cloud import files
from streamgrid.cloud.files import read, write


@pytest.fixture
def info(capsys):
    def info(*words):
        parser = argparse.ArgumentParser()
        add_info_command(parser.add_subparsers())
        args = parser.parse_args(["info", *map(str, words)])
        assert args.handler(args) == 0
        return capsys.readouterr().out

    return info


def test_plain_output_with_a_reader_option(info, tmp_path):
    (tmp_path / "a.csv").write_text("3,2,4877429.623\n")
    lines = info(tmp_path / "a.csv", "--columns", "z,y,x").splitlines()
    assert ["min", "4877429.623", "2", "3"] in [line.split() for line in lines]


def test_an_empty_frame_has_no_bounds(info, tmp_path):
    (tmp_path / "a.csv").write_text("x,y,z\n")
    result = json.loads(info(tmp_path / "a.csv", "--json"))
    assert (result["points"], result["min"], result["max"]) == (0, None, None)


def test_files_from_other_projects_match_their_own_readers(info, data):
    with (data / "formats" / "expected.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    assert len(rows) == 30
    for row in rows:
        result = json.loads(info(data / "formats" / row["name"], "--json"))
        for key in ("points", "finite_points"):
            assert result[key] == int(row[key]), row["name"]
        for key in ("min", "max"):
            expected = np.array(row[f"{key}_xyz"].split(), float)
            np.testing.assert_allclose(result[key], expected, rtol=1e-6, err_msg=row["name"])


@pytest.mark.parametrize(
    ("name", "frames", "points"),
    [
        ("lidar/kitti_00", 16, 1_959_619),
        ("lidar/nuscenes_lidar_top.pcd.bin", 1, 34_688),
        ("lidar/ouster_os2_128.bin", 1, 119_682),
        ("lidar/pair", 2, 69_792 + 69_088),
        ("modelnet10.npz", 908, 908 * 1024),
        ("shapenet_planes.npz", 16, 16 * 2048),
        ("scans", 5, 35_947 + 40_256 + 40_097 + 112_586 + 112_624),
        ("splats", 3, 2 * 152_746 + 31_000),
        ("rgbd/tum", 2, 2 * 640 * 480),
    ],
)
def test_real_data_opens(data, name, frames, points):
    summary = files.info(data / name)
    assert (summary.frames, summary.points) == (frames, points)


def test_compressed_splats_match_their_decoded_twin(data):
    plain, packed = (read(data / "splats" / n) for n in ("biker.ply", "biker.compressed.ply"))
    np.testing.assert_allclose(packed.points, plain.points, atol=1e-6)
    for name in ("sh", "opacity", "scale", "rotation"):
        np.testing.assert_allclose(packed[name], plain[name], atol=1e-4)


@pytest.mark.parametrize("suffix", [".ply", ".pcd", ".las", ".npy"])
@pytest.mark.parametrize("name", ["laspy_extrabytes.las", "pdal_autzen-utm.pcd", "pdal_autzen.pts"])
def test_surveys_round_trip_to_the_millimetre(data, tmp_path, name, suffix):
    cloud = read(data / "formats" / name)
    write(tmp_path / f"out{suffix}", cloud)
    back = read(tmp_path / f"out{suffix}")
    np.testing.assert_allclose(back.points, cloud.points, rtol=0, atol=1e-5)
    for attribute, values in cloud.attributes.items():
        np.testing.assert_array_equal(back[attribute], values, err_msg=attribute)
