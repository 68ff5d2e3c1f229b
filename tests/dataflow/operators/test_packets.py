"""The front end's points against floats, and the FIFO that a sensor's cadence asks for."""

from dataclasses import replace

import numpy as np
import pytest

import streamgrid as sg
from streamgrid.cloud.lidar.generated import datagrams_of
from streamgrid.cloud.lidar.names import lidar_named
from streamgrid.cloud.lidar.turns import Recording
from streamgrid.rtl_templates.verilog import emit
from tests.cloud.lidar import toys

SENSORS = [
    *(f"OS-1-16:512x10:{profile}" for profile in ("LEGACY", "RNG15", "RNG19", "RNG19_DUAL")),
    *(f"{model}:1200rpm" for model in ("VLP-16", "VLP-16:dual", "VLP-32C", "HDL-32E")),
]


def through(graph, frames):
    return sg.Backend().run(graph, frames)


@pytest.mark.parametrize("name", SENSORS)
def test_points_lie_within_a_centimetre_of_the_floats_out_to_120_metres(name):
    rng = np.random.default_rng(0)
    lidar = lidar_named(name)
    turn = Recording(lidar, datagrams_of(lidar, lambda _, d: rng.uniform(0.5, 120, len(d))))[0]
    formats = {"intensity": sg.fixed(16), "ring": sg.fixed(5), "column": sg.fixed(12)}
    (out,) = through(sg.Graph(p=sg.source(lidar=turn.lidar, attributes=formats)), [turn])
    returned = np.isfinite(turn.points[:, 0])
    assert returned.sum() > 0.45 * len(returned)
    np.testing.assert_array_equal(np.isfinite(out["p"][:, 0]), returned)
    assert np.linalg.norm(out["p"] - turn.points, axis=1)[returned].max() < 0.01
    for field in formats:
        np.testing.assert_array_equal(out[f"p_{field}"][returned], turn.attributes[field][returned])


def test_a_wall_is_where_the_scene_put_it():
    def wall(origins, directions):
        metres = (7 - origins[:, 0]) / directions[:, 0]
        return np.where(directions[:, 0] > 0.3, metres, np.inf)

    lidar = lidar_named("OS-0-16:512x10")
    turn = Recording(lidar, datagrams_of(lidar, wall))[0]
    (out,) = through(sg.Graph(p=sg.source(lidar=turn.lidar).compact()), [turn])
    assert len(out["p"]) > 2000
    assert np.abs(out["p"][:, 0] - 7).max() < 0.006


def test_another_unit_changes_the_tables_and_not_the_verilog():
    lidar = toys.toy_ouster()
    bent = replace(lidar.unit, elevation=lidar.unit.elevation + 0.001, azimuth=-lidar.unit.azimuth)
    graphs = [
        sg.Graph(p=sg.knn(sg.source(lidar=each, chunk=64), k=2, engine="image", deadline=9))
        for each in (lidar, replace(lidar, unit=bent))
    ]
    plans = [sg.Backend().plan(graph) for graph in graphs]
    assert emit(plans[0]).sources == emit(plans[1]).sources
    assert sg.weight_image(plans[0].graph) != sg.weight_image(plans[1].graph)


def planned(lidar="OS-1-32", clock=60e6, **settings):
    settings = {"lidar": lidar, "engine": "image", **settings}
    return sg.plan("knn", settings=settings, target=sg.Target(clock=clock)).report


def fifo(report):
    return next(stage["fifo_packets"] for stage in report["stages"] if "fifo_packets" in stage)


def test_the_fifo_grows_with_the_load_and_with_bursts_and_is_counted():
    usual, slow, bursts = planned(), planned(clock=1.5e6), planned("OS-1-32:burst=4")
    assert fifo(usual) < fifo(slow) and fifo(usual) < fifo(bursts)
    # Sixteen columns of 32 ranges of 19 bits, and of a number of 10 bits with a flag.
    each = 16 * (32 * 19 + 11)
    grown = bursts["memory_bits"]["total"] - usual["memory_bits"]["total"]
    assert grown == (fifo(bursts) - fifo(usual)) * each


def test_a_folding_that_cannot_keep_up_is_refused_with_the_clock_that_would():
    with pytest.raises(sg.CheckError, match=r"packets would be lost.*--clock 45MHz"):
        planned(clock=40e6, units=1)
    assert planned(clock=45e6, units=1)["period"] == 32 * 1024 * 128


@pytest.mark.parametrize("backend", ["cycle", "rtl"])
def test_packets_overrun_only_when_they_come_faster_than_the_sensor_sends(backend):
    lidar = toys.toy_ouster()
    datagrams = toys.noisy_datagrams(lidar, np.random.default_rng(0), 4)

    def copy():
        return sg.Graph(p=sg.source(lidar=lidar, chunk=64).compact())

    def run(datagrams):
        frames = Recording(lidar, datagrams)[:]
        return sg.run(copy, frames, backend=backend, target=sg.Target(clock=10e6))

    steady = run(datagrams)
    assert steady.report["packets"]["overrun"] == 0
    assert steady.report["host_steps"] == []
    # The second turn comes all at once, at its end.
    rushed = run(
        [(datagrams[31][0] if 16 <= n < 32 else t, p) for n, (t, p) in enumerate(datagrams)]
    )
    counts = rushed.report["packets"]
    assert counts["overrun"] > 0
    assert counts["accepted"] + counts["overrun"] == len(datagrams)
    last = [result.outputs["p"][result.outputs["p_offsets"][-2] :] for result in (steady, rushed)]
    np.testing.assert_array_equal(*last)
