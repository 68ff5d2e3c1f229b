"""Stages that hold the design's enable."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import streamgrid as sg
from streamgrid.extend import Verilog, block
from streamgrid.rtl_templates.verilog import part_test
from streamgrid.sim.backend import Backend
from streamgrid.sim.cycle.backend import CycleBackend
from streamgrid.sim.rtl.backend import RtlBackend
from streamgrid.sim.stalls import Stalls

EXAMPLE = runpy.run_path(Path(__file__).parents[2] / "examples/extending/euclid.py")
divisors, model = EXAMPLE["divisors"], EXAMPLE["model"]
FRAMES = [np.random.default_rng(n).integers(0, 40, (n, 3)).astype(float) for n in (21, 3, 8)]


def points():
    return sg.source(chunk=8, bits=8, resolution=1, split="serial", origin=(0, 0, 0))


def check(stream):
    part_test.of(stream.producer)(stream.producer)


def test_rtl_and_the_cycle_model_agree_when_two_stages_hold_at_once():
    given = points()
    other = given.map(lambda p: {"x": p.z, "y": p.y})
    same = given.map(lambda p: {"x": p.x, "y": p.y})
    graph = sg.Graph(xy=divisors(same), zy=divisors(other, name="second"))
    rtl = RtlBackend()
    cycle = CycleBackend(planner=lambda _: rtl.tallies[graph].plan)
    for frame, result in zip(FRAMES, rtl.run(graph, FRAMES), strict=True):
        x, y, z = frame.astype(int).T
        assert np.array_equal([result["xy"], result["zy"]], [np.gcd(x, y), np.gcd(z, y)])
    cycle.run(graph, FRAMES)
    measured, modelled = rtl.tallies[graph], cycle.tallies[graph]
    assert measured.simulated == modelled.simulated == measured.predicted > 4 * measured.scheduled
    for each in (rtl, cycle):
        each.stalls = Stalls(idle=0.7, stall=0.8, seed=1)
        each.run(graph, FRAMES)
    assert measured.simulated == modelled.simulated > measured.predicted


def test_the_report_has_the_worst_case_and_the_stage_that_held():
    graph = sg.Graph(divisor=divisors(points()))
    slowest, quick = (np.tile([[255.0, y, 0]], (16, 1)) for y in (1, 255))
    report = sg.run(graph, slowest, backend="cycle").report
    assert report["cycles"]["simulated"] == report["cycles"]["worst_case"]
    fast = sg.run(graph, quick, backend="cycle").report
    assert fast["cycles"]["simulated"] == fast["cycles"]["worst_case"] - 16 * 254
    assert {s["name"]: s.get("stall_cycles") for s in fast["stages"]}["euclid"] == 16


def test_a_target_warns_that_it_leaves_the_holds_out():
    graph, target = sg.Graph(divisor=divisors(points())), sg.Target(cycles_per_point=2)
    assert "'euclid' holds" in sg.plan(graph, FRAMES, target=target).report["warnings"][0]


def test_without_a_model_the_block_itself_gives_its_cycles():
    counts = []
    for given in (None, model):
        backend, graph = Backend(), sg.Graph(divisor=divisors(points(), model=given))
        backend.run(graph, FRAMES)
        counts.append(backend.tallies[graph].held["euclid"])
    assert counts[0] == counts[1] > 0


def test_a_model_that_miscounts_is_named():
    with pytest.raises(sg.CheckError, match=r"'euclid'.*gives hold = .*its model"):
        check(divisors(points(), model=lambda p: model(p) | {"hold": 0 * p["x"]}))
    with pytest.raises(sg.GraphError, match=r"'euclid'.*hold = .*0 to 3"):
        Backend().run(sg.Graph(out=divisors(points(), hold=3)), FRAMES)


def test_a_block_that_holds_out_of_turn_is_named(tmp_path):
    (tmp_path / "slow.v").write_text("""
    module slow (input clk, enable, in_strobe, input [7:0] in_x, output reg [7:0] out_x,
                 output reg out_hold = 0);
      reg [7:0] x;
      always @(posedge clk) if (enable) {out_hold, x, out_x} <= {in_strobe, in_x, x};
    endmodule""")
    design, outputs = Verilog(tmp_path / "slow.v", "slow"), {"x": sg.fixed(8)}
    with pytest.raises(sg.CheckError, match="latency"):
        check(block(design, points(), outputs=outputs, latency=3, interval=3, hold=1))
    with pytest.raises(sg.CheckError, match="holds for invalid tokens"):
        check(block(design, points(), outputs=outputs, latency=2, interval=2, hold=1))
    with pytest.raises(sg.GraphError, match="port out_hold"):
        block(design, points(), outputs=outputs, latency=2)
