import json

import numpy as np
import pytest

import streamgrid as sg
from streamgrid.cloud.lidar.names import lidar_named
from tests.cloud.lidar.captures import OWN, capture, ip_packets, metadata, pcap, sent

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def written(path, datagrams, described=None):
    path.write_bytes(pcap(ip_packets(datagrams)))
    if described:
        path.with_suffix(".json").write_text(json.dumps(described))
    return path


@pytest.mark.parametrize("name", ["VLP-16:1200rpm", "VLP-32C:900rpm:dual", "HDL-32E:1200rpm"])
def test_a_velodyne_tells_its_model_mode_and_speed(tmp_path, name):
    assert sg.read_frames(capture(tmp_path / "a.pcap", name, 1))[0].lidar.name == name


def test_a_capture_that_starts_in_the_middle_of_a_turn(tmp_path):
    datagrams = sent(metadata())
    whole = sg.read(written(tmp_path / "whole.pcap", datagrams, metadata()))
    late = sg.read(written(tmp_path / "late.pcap", datagrams[10:], metadata()))
    missed = 10 * 16 * 16
    assert late.lengths.tolist() == [512 * 16] * 2
    assert np.isnan(late.points[:missed]).all()
    np.testing.assert_array_equal(late.points[missed:], whole.points[missed:])


def test_a_json_beside_a_velodyne_is_not_its_metadata(tmp_path):
    path = written(tmp_path / "a.pcap", sent(), {"driver": "Ada"})
    assert sg.read_frames(path)[0].lidar.model.startswith("VLP-16")
    with pytest.raises(sg.InputError, match=r"not an Ouster's metadata.*--metadata"):
        sg.read(path, metadata=tmp_path / "a.json")


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (metadata(profile="LEGACY"), "packets have 1,280 bytes, but the metadata"),
        (metadata(mode="512x10"), "another mode than OS-1-16:512x10"),
        (metadata(mode="512x20"), "another mode than OS-1-16:512x20"),
        (metadata(mode="2048x10"), "another mode than OS-1-16:2048x10"),
    ],
)
def test_the_metadata_of_another_setting(tmp_path, other, message):
    path = written(tmp_path / "a.pcap", sent(metadata(mode="1024x10"), 1), other)
    with pytest.raises(sg.InputError, match=f"{message}.*--metadata FILE"):
        sg.read(path)


def test_the_metadata_of_another_unit(tmp_path):
    serial = (992100000001).to_bytes(5, "little")
    datagrams = [(t, payload[:7] + serial + payload[12:]) for t, payload in sent(metadata(), 1)]
    sg.read(written(tmp_path / "a.pcap", datagrams, metadata()))
    with pytest.warns(UserWarning, match=r"from the unit 992100000001.*--metadata FILE"):
        sg.read(written(tmp_path / "a.pcap", datagrams, metadata(prod_sn="992100000002")))


@pytest.mark.parametrize("other", ["VLP-16:1200rpm", "VLP-32C:1200rpm"])
@pytest.mark.parametrize("later", [0, 7, 10**6])
def test_two_sensors_on_one_address(tmp_path, other, later):
    def shifted(payload):
        microseconds = int.from_bytes(payload[1200:1204], "little") + later + 600
        return payload[:1200] + microseconds.to_bytes(4, "little") + payload[1204:]

    second = [(time + 1, shifted(payload)) for time, payload in sent(other, 3, seed=1)]
    with pytest.raises(sg.InputError, match=r"two sensors.*share one address and port"):
        sg.read(written(tmp_path / "a.pcap", sorted(sent("VLP-16:1200rpm", 3) + second)))


def test_a_description_picks_its_own_stream_and_refuses_others(tmp_path):
    (own := tmp_path / "own.toml").write_text(OWN)
    mine, path = ip_packets(sent(own), host=2), tmp_path / "a.pcap"
    path.write_bytes(pcap(ip_packets(sent()) + mine))
    assert sg.read_frames(path, metadata=own)[0].lidar == lidar_named(str(own))
    path.write_bytes(pcap(ip_packets(sent(own)) + mine))
    with pytest.raises(sg.InputError, match=r"2 sensors.*--topic"):
        sg.read(path, metadata=own)
    with pytest.raises(
        sg.InputError, match=r"1,206 bytes do not have .*own.toml describes, of 164"
    ):
        sg.read(capture(path), metadata=own)


def test_packets_that_all_come_at_once(tmp_path):
    (tmp_path / "a.toml").write_text(
        OWN.replace("= 4\nblock_h", "= 2\nblock_h").replace("header = 4", "header = 48")
    )
    datagrams = [(0, payload) for _, payload in sent(tmp_path / "a.toml", 12)]
    assert sg.read_frames(written(tmp_path / "a.pcap", datagrams))[0].lidar.burst == 256


def test_packets_that_are_left_out_are_counted(tmp_path):
    datagrams = [*sent(), (0, bytes(20)), (0, bytes(1206)), (0, bytes(1206))]
    with pytest.warns(UserWarning, match="left out packets: 1 cut short, 2 not this sensor's"):
        sg.read(written(tmp_path / "a.pcap", datagrams))
