import pytest

from streamgrid import InputError
from streamgrid.cloud.lidar.names import lidar_named
from tests.cloud.lidar.captures import OWN


@pytest.mark.parametrize(
    ("given", "name", "packet_bytes"),
    [
        ("os1-64", "OS-1-64:1024x10:RNG19", 12_544),
        ("OS-2-128:LEGACY:2048x10", "OS-2-128:2048x10:LEGACY", 24_896),
        ("OS-0-32:burst=2:RNG19_DUAL", "OS-0-32:1024x10:RNG19_DUAL:burst=2", 8_448),
        ("vlp-16:dual:blind=3", "VLP-16:600rpm:dual:blind=3", 1206),
    ],
)
def test_a_name_is_completed_and_gives_the_same_sensor_again(given, name, packet_bytes):
    lidar = lidar_named(given)
    assert (lidar.name, lidar.layout.size) == (name, packet_bytes)
    assert lidar_named(name) == lidar


def test_a_file_may_have_any_path(tmp_path):
    (folder := tmp_path / "my.toml files").mkdir()
    (folder / "Own.TOML").write_text(OWN)
    lidar = lidar_named(f"{folder}/Own.TOML:600rpm")
    assert (lidar.turn_seconds, lidar.pixels) == (0.1, 512)
    assert lidar_named(lidar.name) == lidar


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Pandar64", "is unknown. Use an Ouster such as OS-1-64, HDL-32E"),
        ("OS-1-64:600rpm", "not an option of OS-1-64. Give a mode"),
        ("VLP-16:1024x10", "not an option of VLP-16. Give a speed such as 600rpm or dual"),
        ("VLP-16:00rpm", "rpm=0.0 is impossible"),
        ("VLP-16:blind=999999", "blind=999999 is impossible"),
        ("none.toml", "none.toml: No such file"),
    ],
)
def test_bad_names(name, message):
    with pytest.raises(InputError, match=message):
        lidar_named(name)
