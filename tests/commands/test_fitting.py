"""`--device`: the estimate against Yosys, and the folding that it chooses."""

import json
from dataclasses import replace

import numpy as np
import pytest

import streamgrid as sg
from streamgrid.cli import main
from streamgrid.commands.synth import devices
from streamgrid.commands.synth.fabrics import ECP5, ICE40, XC7, MemoryShape

CLOUD = np.random.default_rng(0).normal(size=(64, 3))


def products():
    points = sg.source(chunk=16, bits=12)
    return sg.Graph(out=points.map(lambda p: p.xyz.steps().dot(p.xyz.steps()), name="squares"))


@pytest.fixture
def with_dsps(monkeypatch):
    def change(dsps):
        device = devices.DEVICES["ecp5-25"]
        capacity = {**device.capacity, "dsps": dsps}
        monkeypatch.setitem(devices.DEVICES, "ecp5-25", replace(device, capacity=capacity))

    return change


@pytest.mark.parametrize(("dsps", "period"), [(1, 48), (2, 32), (5, 16), (13, 4)])
def test_it_takes_the_fastest_folding_that_fits(with_dsps, dsps, period):
    with_dsps(dsps)
    report = sg.plan(products, CLOUD, device="ecp5-25").report
    assert report["period"] == period and report["estimate"]["dsps"] <= dsps


def test_with_a_rate_it_takes_the_least_and_names_what_does_not_fit(with_dsps):
    with_dsps(5)
    slow = sg.plan(products, CLOUD, device="ecp5-25", target=sg.Target(cycles_per_point=10))
    assert (slow.report["period"], slow.report["estimate"]["dsps"]) == (48, 1)
    with pytest.raises(sg.CheckError, match=r"6 DSPs, and it has 5\. Stage 'squares' takes 6"):
        sg.plan(products, CLOUD, device="ecp5-25", target=sg.Target(cycles_per_point=0.5))


def test_a_folder_keeps_its_device_and_its_folding(tmp_path, with_dsps, capsys):
    script = tmp_path / "area.py"
    script.write_text(
        "import streamgrid as sg\n"
        "def area():\n"
        "    points = sg.source(chunk=16, bits=12)\n"
        "    return sg.Graph(out=points.x.steps() * points.y.steps())\n"
    )

    def period(folder, *options):
        assert main(["plan", str(folder), "-o", str(tmp_path / "out"), *options]) == 0
        return json.loads((tmp_path / "out/report.json").read_text())["period"]

    with_dsps(2)
    assert period(script, "--device", "ECP5-25") == 8
    assert "2 DSPs on ecp5-25" in capsys.readouterr().out
    with_dsps(4)
    assert period(tmp_path / "out") == 8
    assert period(tmp_path / "out", "--device", "ice40-up5k") == 2
    assert main(["plan", str(script), "-o", str(tmp_path / "no"), "--device", "z80"]) == 2


def test_the_estimate_is_near_what_yosys_maps(tmp_path):
    def design():
        points = sg.source(chunk=512, bits=12)
        above = points.z.map(lambda z, low: (z - low).steps(), points.z.reduce("min").broadcast())
        return sg.Graph(out=above * points.x.steps())

    options = {"device": "ice40-up5k", "target": sg.Target(cycles_per_point=1)}
    estimate = sg.plan(design, CLOUD, **options).report["estimate"]
    mapped = sg.synth(design, CLOUD, **options).report["synthesis"]
    assert estimate["block_rams"] == mapped["block_rams"] > 0
    assert estimate["dsps"] == mapped["dsps"] == 1
    assert estimate["luts"] == pytest.approx(mapped["luts"], rel=0.25)


@pytest.mark.parametrize(
    ("fabric", "depth", "width", "blocks"),
    [(ECP5, 2048, 49, 6), (ECP5, 16, 34, 0), (ICE40, 256, 17, 2), (XC7, 512, 36, 1)],
)
def test_memory_counts_in_whole_blocks(fabric, depth, width, blocks):
    assert fabric.memory(MemoryShape(depth, width, is_written=True))["block_rams"] == blocks
