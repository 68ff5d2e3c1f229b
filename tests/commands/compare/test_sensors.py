"""`compare` on a sensor's packets."""

import numpy as np
import pytest

import streamgrid as sg
from tests.cloud.lidar.toys import recording, toy_ouster

LIDAR = toy_ouster()
PIXELS, COUNT_BEAT = 1024, 1
SEARCH = {"k": 4, "engine": "image", "deadline": 33, "chunk": 128, "leaf": 8}
ON_CHIP = ("unsplit", "tigris", "one_chunk", "isolated", "split", "streamgrid")


@pytest.fixture(scope="module")
def turns():
    return recording(LIDAR, np.random.default_rng(0), 1)[:]


def high(approximation):
    points = sg.source("points", approximation)
    return sg.Graph(high=points.filter(lambda p: p.z > 0.5).compact())


def test_every_design_has_our_front_end_and_pays_only_for_what_it_sends(turns):
    result = sg.compare(high, turns)
    designs = result.report["designs"]
    ours = designs["streamgrid"]
    # Three coordinates of 3 bytes, the pixel and the valid byte fill a beat of 16 bytes.
    assert 0 < len(result.outputs["high"]) < PIXELS / 2
    for row in designs.values():
        assert row["dram_bits"] == 128 * (len(result.outputs["high"]) + COUNT_BEAT)
        # A model leaves out the register of the one parameter.
        assert 0 <= ours["memory_bits"] - row["memory_bits"] < 32
        assert row["energy_with_host_pj"] == row["energy_pj"]
        assert row["energy_pj"] == pytest.approx(ours["energy_pj"], rel=0.01)


def test_denoise_holds_two_turns_of_numbered_pixels_without_a_split(turns):
    designs = sg.compare("denoise", turns, settings=SEARCH).report["designs"]
    for name in ON_CHIP:
        kept = round(designs[name]["quality"]["kept"] * np.isfinite(turns[0].points[:, 0]).sum())
        assert designs[name]["dram_bits"] == 128 * (kept + COUNT_BEAT)
    assert designs["cached"]["dram_bits"] > designs["unsplit"]["dram_bits"]
    held = designs["unsplit"]["breakdown"]["memory_bits"]["buffers"]
    assert 0 <= held - 2 * PIXELS * (3 * 17 + 10) < 2000


@pytest.mark.parametrize(("pipeline", "settings"), [("knn", {}), ("range", {"radius": 1.0})])
def test_searches_that_flag_exact_lists(turns, pipeline, settings):
    designs = sg.compare(
        pipeline, turns, designs=["one_chunk", "isolated"], settings=SEARCH | settings
    ).report["designs"]
    assert (
        designs["isolated"]["quality"]["recall"] < designs["one_chunk"]["quality"]["recall"] > 0.99
    )


def test_a_design_that_merges_a_whole_turn_sends_fewer_voxels(turns):
    settings = {"voxel": 2.0, "chunk": 64, "window": 1}
    designs = sg.compare("voxelize", turns, settings=settings).report["designs"]
    bits = {name: row["dram_bits"] for name, row in designs.items()}
    assert bits["unsplit"] == bits["one_chunk"] < bits["streamgrid"]


def test_a_design_that_falls_behind_the_sensor_is_left_out(turns):
    # A pixel may take 4.5 cycles.
    target = sg.Target(clock=4.5 * PIXELS / LIDAR.turn_seconds / 0.95)
    report = sg.compare("knn", turns, settings=SEARCH, target=target).report
    assert "packets would" in report["designs_left_out"]["split"]
    assert report["packets"]["overrun"] == 0
