"""How commands set a pipeline up for a capture, and what a stored folder keeps of it."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import streamgrid as sg
from tests.cloud.lidar.captures import OWN, capture, ip_packets, metadata, pcap, sent

RELEASED = Path(__file__).parents[1] / "released" / "folders"
SMALL = {"k": 4, "deadline": 17}
CLOUD = np.random.default_rng(0).random((300, 3))


def run(*arguments, **options):
    return sg.run(*arguments, backend="cycle", **options)


def steps(result):
    return [step["name"] for step in result.report["host_steps"]]


@pytest.fixture(scope="module")
def units(tmp_path_factory):
    """Captures of two units of one model."""
    folder = tmp_path_factory.mktemp("units")
    return [capture(folder / f"{seed}.pcap", metadata(seed), 1, seed) for seed in range(2)]


@pytest.fixture(scope="module")
def stored(tmp_path_factory, units):
    folder = tmp_path_factory.mktemp("stored") / "design"
    sg.plan("denoise", units[0], folder, settings=SMALL)
    return folder


def test_a_folder_takes_another_units_calibration(stored, units):
    result = run(stored, units[1])
    read = sg.read(units[1]).points[result.outputs["points_rows"]]
    assert steps(result) == []
    assert np.abs(result.outputs["points"] - read).max() < 0.005


def test_a_folder_runs_on_generated_packets(stored):
    report = run(stored).report
    assert report["settings"]["lidar"] == "OS-1-16:512x10:RNG15"
    assert report["packets"]["accepted"] == 32


def test_a_folder_keeps_its_sensor_until_told(stored, tmp_path):
    other = capture(tmp_path / "a.pcap")
    with pytest.raises(sg.InputError, match=r"capture is of VLP-16.*lidar=auto"):
        sg.plan(stored, other)
    settings = sg.plan(stored, other, settings={"lidar": "auto"}).report["settings"]
    assert (settings["lidar"][:6], settings["deadline"]) == ("VLP-16", 17)
    with pytest.raises(sg.InputError, match=r"points, not packets.*lidar=none"):
        sg.plan(stored, CLOUD)
    assert "quantise" in steps(run(stored, CLOUD, settings={"lidar": None}))


def test_another_model_whose_packets_fit_runs_with_a_warning(stored, tmp_path):
    faster = capture(tmp_path / "a.pcap", metadata(mode="512x20"), 1)
    with pytest.warns(UserWarning, match="the capture is of OS-1-16:512x20"):
        sg.plan(stored, faster)


@pytest.mark.parametrize("name", ["denoise", "voxelize"])
def test_a_released_folder_decodes_on_the_host_unless_told(units, name):
    result = run(RELEASED / name, units[0])
    assert steps(result)[0] == "decode packets"
    assert result.report["memory_bits"] == sg.plan(RELEASED / name).report["memory_bits"]
    assert steps(run(RELEASED / name, units[0], settings={"lidar": "auto"})) == []


def test_a_pipelines_defaults_for_a_sensor_give_way_only_to_the_user(units):
    denoise = sg.bundled_pipelines()["denoise"]

    def engine(pipeline, **settings):
        return sg.plan(pipeline, units[0], settings=settings).report["settings"]["engine"]

    assert engine(denoise) == "image"
    assert engine(denoise, engine="tiles") == engine(denoise, packets=False) == "tiles"
    assert engine(denoise.with_settings({"engine": "kdtree"})) == "kdtree"

    class Wide(sg.Pipeline):
        approximation = sg.Approximation(window=2)

        def graph(self):
            return sg.Graph(points=sg.source("points", self.approximation))

        def lidar_defaults(self, lidar, given):
            return {"window": 5}

    assert (
        sg.plan(Wide(approximation=Wide.approximation), units[0]).report["settings"]["window"] == 5
    )


def test_a_users_sensor_moves_with_its_folder(tmp_path):
    (own := tmp_path / "my.toml files" / "own.toml").parent.mkdir()
    own.write_text(OWN)
    path = capture(tmp_path / "a.pcap", own)
    first = run("denoise", path, tmp_path / "first", settings={**SMALL, "lidar": str(own)})
    own.unlink()
    again = run(shutil.move(tmp_path / "first", tmp_path / "moved"), path)
    assert again.report["packets"]["accepted"] == 32
    np.testing.assert_array_equal(again.outputs["points"], first.outputs["points"])


def test_several_captures_must_be_of_one_unit(units, tmp_path):
    datagrams, paths = sent("VLP-16:1200rpm", 1), [tmp_path / "a.pcap", tmp_path / "b.pcap"]
    # The angles of the shorter one stray less from their columns.
    paths[0].write_bytes(pcap(ip_packets(datagrams[:1])))
    paths[1].write_bytes(pcap(ip_packets(datagrams)))
    assert len(run("denoise", paths, settings=SMALL).report["frames"]) == 2
    with pytest.raises(sg.InputError, match="Run one capture at a time"):
        run("denoise", units, settings=SMALL)


def test_a_graph_that_names_a_velodyne_takes_its_captures(tmp_path):
    graph = sg.Graph(points=sg.source(lidar="VLP-16:1200rpm").compact())
    path = capture(tmp_path / "a.pcap", "VLP-16:1200rpm", 1)
    assert len(run(graph, path).outputs["points"]) == sg.info(path).finite_points


def test_pauses_that_a_sensor_would_not_wait_for(units):
    def warned(bandwidth):
        result = run("denoise", units[0], settings=SMALL, bandwidth=bandwidth)
        return any("packets would overrun" in warning for warning in result.report["warnings"])

    assert warned(0.01) and not warned(1)


def test_a_turn_cannot_be_normalised_on_its_way(units):
    with pytest.raises(sg.InputError, match=r"--normalize .* lidar=none"):
        sg.plan("knn", units[0], normalize="basic")
