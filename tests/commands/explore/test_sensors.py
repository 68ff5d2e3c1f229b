"""`explore` on a sensor's packets."""

import json
import shlex

import pytest

import streamgrid as sg
from streamgrid.cli import main
from tests.cloud.lidar.captures import OWN, capture


@pytest.fixture
def path(tmp_path):
    """Two turns of 512 pixels, from a sensor that is too fast for 60 MHz with one unit."""
    (tmp_path / "a.toml").write_text(OWN.replace("rpm = 1200", "rpm = 9000"))
    return capture(tmp_path / "a.pcap", tmp_path / "a.toml")


def test_the_command_that_it_gives_runs_the_best_design(path, tmp_path):
    # The deadline is that of points, which a sensor's default would replace.
    sweep = {"engine": ["image"]}
    report = sg.explore("knn", path, tmp_path / "out", sweep=sweep, workers=0).report
    assert main([*shlex.split(report["command"])[1:], "--backend", "cycle"]) == 0
    again = json.loads((tmp_path / "out/best/report.json").read_text())
    assert again["settings"]["deadline"] == 256
    assert again["quality"] == report["quality"]


def test_a_setting_is_scored_whatever_clock_it_needs(path):
    settings, space = {"engine": "tiles", "units": 1, "leaf": 1}, {"deadline": [1024]}
    with pytest.raises(sg.CheckError, match="at 60 MHz"):
        sg.plan("knn", path, settings={**settings, "deadline": 1024})
    options = {"settings": {**settings, "window": 3}, "target": sg.Target(clock=1e9), "workers": 0}
    study = sg.explore("knn", path, min_quality=0.5, space=space, **options).report
    assert study["exploration"]["held_out"]["quality"]["recall"] > 0.9


def test_the_sensor_is_no_axis(path):
    with pytest.raises(sg.InputError, match="Explore each sensor apart"):
        sg.explore("knn", path, sweep={"lidar": ["VLP-16", "HDL-32E"]}, workers=0)
