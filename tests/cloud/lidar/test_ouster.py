import json

import numpy as np
import pytest

import streamgrid as sg
from streamgrid.cloud.lidar.ouster import from_metadata
from tests.cloud.lidar.captures import capture, metadata

FLAT = metadata()
ANGLES = {name: FLAT[name] for name in ("beam_altitude_angles", "beam_azimuth_angles")}
SECTIONS = {
    "sensor_info": {"prod_line": "OS-1-16"},
    "beam_intrinsics": {
        **ANGLES,
        "beam_to_lidar_transform": [1, 0, 0, 15.806, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1],
    },
    "lidar_data_format": {**FLAT["data_format"], "columns_per_frame": 512, "fps": 10},
    "config_params": {"lidar_mode": "512x10", "udp_profile_lidar": None},
}


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(FLAT).encode("utf-8-sig"),
        json.dumps(FLAT, indent=1).replace("\n", "\r\n").encode("utf-16"),
        json.dumps(SECTIONS).encode(),
        json.dumps({**SECTIONS, "config_params": {}}).encode(),
        json.dumps({**FLAT, "lidar_origin_to_beam_origin_mm": None}).encode(),
    ],
    ids=["BOM", "UTF-16", "sections", "no mode", "no origin"],
)
def test_every_form_of_metadata_gives_the_same_points(tmp_path, text):
    path = capture(tmp_path / "a.pcap", FLAT, 1)
    (tmp_path / "other.json").write_bytes(text)
    given = sg.read(path, metadata=tmp_path / "other.json")
    np.testing.assert_array_equal(given.points, sg.read(path).points)


def test_the_oldest_metadata_names_no_model_and_no_profile():
    angles = {name: np.repeat(values, 4).tolist() for name, values in ANGLES.items()}
    lidar = from_metadata(json.dumps({**angles, "lidar_mode": "2048x10"}))
    assert (lidar.name, lidar.layout.size) == ("OS-1-64:2048x10:LEGACY", 12_608)


def test_a_window_of_columns_leaves_packets_out():
    assert from_metadata(json.dumps(metadata(column_window=[480, 40]))).blind == 32 - 2 - 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "damaged"),
        ("[1]", "damaged"),
        ("[" * 100_000, "damaged"),
        (" " * 2**21, "at most 1,048,576 bytes"),
        ("{}", "no 'beam_altitude_angles'"),
        (metadata(prod_line="OS-9-16"), "model OS-9-16 .* is unknown"),
        (metadata(profile="FIVE_WORD_PIXEL"), "FIVE_WORD_PIXEL is unknown"),
        (metadata(header_type="FUSA"), "FUSA_RNG15_RFL8_NIR8 is unknown"),
        (metadata(mode="99999999x10"), "lidar_mode '99999999x10' is unknown"),
        (metadata(beam_azimuth_angles=[0]), "16 beams' altitudes, but 1 azimuths"),
        (metadata(beam_altitude_angles=[float("nan")] * 16), "elevation must be"),
        (metadata(lidar_origin_to_beam_origin_mm=10**400), "damaged"),
        (metadata(column_window=[0, 10**12]), "column_window"),
        (metadata(lidar_to_sensor_transform=np.eye(4)[::-1].tolist()), "leaves the sensor's axis"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_absurd_metadata(tmp_path, text, message):
    path = capture(tmp_path / "a.pcap", FLAT, 1)
    path.with_suffix(".json").write_text(text if isinstance(text, str) else json.dumps(text))
    with pytest.raises(sg.InputError, match=rf"a\.json: .*{message}.*--metadata"):
        sg.read(path)


def test_real_captures_match_the_makers_library(data):
    sdk, core = pytest.importorskip("ouster.sdk"), pytest.importorskip("ouster.sdk.core")
    for path in sorted((data / "packets/ouster").glob("*.pcap")):
        source = sdk.open_source(str(path))
        (scan,) = next(iter(source))
        ranges = scan.field("RANGE")
        expected = core.XYZLut(source.sensor_info[0])(ranges)
        expected[ranges == 0] = np.nan
        points = sg.read_frames(path)[0].points.reshape(*ranges.T.shape, -1, 3)[:, :, 0]
        np.testing.assert_allclose(
            points, expected.transpose(1, 0, 2), atol=1e-4, err_msg=path.name
        )
