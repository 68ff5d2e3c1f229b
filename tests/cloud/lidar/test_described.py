import struct

import numpy as np
import pytest
import yaml

import streamgrid as sg
from streamgrid.cloud.lidar.names import lidar_named
from tests.cloud.lidar.captures import OWN, capture, ip_packets, metadata, pcap, velodyne_toml

VELODYNE = velodyne_toml()


def test_a_users_sensor_gives_the_points_that_its_packets_mean(tmp_path):
    def packet(first):
        records = struct.pack("<HBx", 2500, 9) * 8
        blocks = (struct.pack("<H2xI", c, 781 * c) + records for c in range(first, first + 4))
        return struct.pack("<HH", 0xCAFE, 5) + b"".join(blocks)

    (tmp_path / "a.toml").write_text(OWN, encoding="utf-8-sig")
    datagrams = [(781_000 * first, packet(first)) for first in range(0, 64, 4)]
    (tmp_path / "a.pcap").write_bytes(pcap(ip_packets(datagrams)))
    cloud = sg.read(tmp_path / "a.pcap")
    around, up = np.meshgrid(
        -np.arange(64) * np.pi / 32, np.radians(np.arange(-14, 15, 4)), indexing="ij"
    )
    rays = np.stack([np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)], -1)
    np.testing.assert_allclose(cloud.points, 10 * rays.reshape(-1, 3), atol=1e-5)
    assert set(cloud["intensity"]) == {9}


@pytest.mark.parametrize(
    ("text", "old", "new", "message"),
    [
        (OWN, "format = 1", "format = 2", "format 2"),
        (OWN, "format = 1", "format = ", "does not describe a sensor"),
        (OWN, "format = 1", "format = " + "[" * 5000, "does not describe a sensor"),
        (OWN, "rpm = 1200", "", "needs the entry 'rpm'"),
        (OWN, "rpm = 1200", "rpm = 1e-300", "rpm=1e-300 is impossible"),
        (OWN, "rpm", "speed", "'speed' is unknown"),
        (OWN, "blocks = 4", "blocks = 1_000_000_000", "blocks=1000000000 is impossible"),
        (OWN, "header = 4", "header = 1_000_000", "the packet's size"),
        (OWN, "record = 2,", "record = 4,", "the byte of intensity"),
        (OWN, "record = 2,", "", "needs its byte"),
        (OWN, "angle_steps = 64", "angle_steps = 100", "power of two"),
        (OWN, "[0xCAFE]", "[]", "at least one of its values"),
        (OWN, "[0xCAFE]", "[-1]", "a signature's value"),
        (OWN, "-14,", "-140,", "from -90 to 90"),
        (OWN, "[beams]", "[beams]\nup = 3", "the limit is 0.25 m"),
        (OWN, "[beams]", '[modes."a:b"]\n[beams]', "cannot name a mode"),
        (VELODYNE, "55.296e-6", "1e-320", "column_seconds=.* is impossible"),
        (VELODYNE, "55.296e-6", "1e-6", "columns=.* is impossible"),
        (VELODYNE, "time_unit = 1e-6", "time_unit = 1e-300", "time_unit=1e-300 is impossible"),
        (VELODYNE, "1200, bits = 32", "1200, bits = 8", "with 8 bits of time"),
    ],
    ids=lambda value: value.strip()[:12],
)
def test_absurd_descriptions(tmp_path, text, old, new, message):
    (tmp_path / "own.toml").write_text(text.replace(old, new, 1))
    with pytest.raises(sg.InputError, match=rf"own\.toml.*{message}"):
        lidar_named(str(tmp_path / "own.toml"))


def lasers(count=16, **corrections):
    """A VLP-16's file, with the lasers in no order."""
    degrees = [n - 15 if n % 2 == 0 else n for n in range(count)]
    rows = [{"laser_id": n, "vert_correction": float(np.radians(d))} for n, d in enumerate(degrees)]
    return yaml.safe_dump({"lasers": [row | corrections for row in reversed(rows)]})


def test_a_calibration_turns_and_lengthens_the_beams(tmp_path):
    path, file = capture(tmp_path / "a.pcap"), tmp_path / "unit.yaml"
    nominal = sg.read(path).points
    file.write_text(lasers())
    np.testing.assert_allclose(sg.read(path, calibration=file).points, nominal, atol=1e-5)
    file.write_text(lasers(rot_correction=np.pi / 2))
    turned = nominal[:, [1, 0, 2]] * [-1, 1, 1]
    np.testing.assert_allclose(sg.read(path, calibration=file).points, turned, atol=1e-5)
    file.write_text(lasers(dist_correction=0.1))
    moved = np.linalg.norm(sg.read(path, calibration=file).points - nominal, axis=1)
    np.testing.assert_allclose(moved[np.isfinite(moved)], 0.1, atol=1e-5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "No such file"),
        ("a: [", "not a YAML file of lasers"),
        ("lasers: 3", "not a YAML file of lasers"),
        (lasers(vert_correction=[1, 2]), "not a YAML file of lasers"),
        (lasers(8), "has 8 lasers; the sensor has 16"),
        (lasers(vert_correction=15), "in radians"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_bad_calibrations(tmp_path, text, message):
    if text:
        (tmp_path / "unit.yaml").write_text(text)
    with pytest.raises(sg.InputError, match=rf"--calibration .*unit\.yaml.*{message}"):
        sg.read(capture(tmp_path / "a.pcap"), calibration=tmp_path / "unit.yaml")


def test_an_ouster_takes_no_calibration(tmp_path):
    with pytest.raises(sg.InputError, match="Leave out --calibration"):
        sg.read(capture(tmp_path / "a.pcap", metadata(), 1), calibration="unit.yaml")
