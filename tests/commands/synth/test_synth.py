import json
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import streamgrid as sg
from streamgrid.cli import main
from streamgrid.commands.synth import devices, tools, yosys
from streamgrid.commands.synth.command import synth
from streamgrid.dataflow.schedule.plan import schedule
from streamgrid.errors import CheckError, InputError, ToolError
from streamgrid.rtl_templates.verilog import emit
from tests.cloud.lidar.toys import toy_ouster

LIBRARY = """library(tiny) {
  cell(INV) { area: 1; pin(A) { direction: input; } pin(Y) { direction: output; function: "!A"; } }
  cell(BUF) { area: 1; pin(A) { direction: input; } pin(Y) { direction: output; function: "A"; } }
  cell(NAND) { area: 1; pin(A) { direction: input; } pin(B) { direction: input; }
    pin(Y) { direction: output; function: "!(A&B)"; } }
  cell(NOR) { area: 1; pin(A) { direction: input; } pin(B) { direction: input; }
    pin(Y) { direction: output; function: "!(A|B)"; } }
  cell("DFF") { area: 5.5; ff(IQ, IQN) { clocked_on: C; next_state: D; }
    pin(C) { direction: input; clock: true; } pin(D) { direction: input; }
    pin(Q) { direction: output; function: "IQ"; } }
}
"""


def products():
    """One multiplier, and a buffer of a chunk."""
    points = sg.source(chunk=1024, chunks=1, bits=8, split="serial", resolution=1.0)
    least = points.x.reduce("min", 1024)
    return sg.Graph(
        out=points.map(
            lambda p, x: (p.x - x).steps() * p.y.steps(), least.broadcast(), name="times"
        )
    )


def run(tmp_path=None, **options):
    return synth(products, np.eye(3), tmp_path, **options).report


@pytest.mark.parametrize("device", ["ecp5-85", "xc7a35t"])
def test_cells_are_counted_in_their_own_stage(device, tmp_path):
    report = run(tmp_path, device=device)
    figures = report["synthesis"]
    assert json.loads((tmp_path / "report.json").read_text())["synthesis"] == figures
    stages = {stage["name"]: stage for stage in figures["stages"]}
    assert figures["dsps"] == stages["times"]["dsps"] == 1
    assert figures["block_rams"] == stages["points"]["block_rams"] > 0
    large = {buffer["name"] for buffer in report["buffers"] if buffer["depth"] >= 1024}
    assert set(figures["buffers_in_block_ram"]) == large
    assert min(stages[yosys.BOUNDARY]["luts"], stages["times"]["flip_flops"]) > 0
    assert figures["memory_bits"] == report["memory_bits"]["total"]
    assert report["warnings"] == []


def test_a_receivers_fifo_is_counted_in_its_source(tmp_path):
    plan = schedule(sg.Graph(points=sg.source(lidar=toy_ouster())))
    bits = yosys.inspect(emit(plan), tmp_path)
    assert bits["points"] == plan.stage_bits(plan.graph.stages["points"]) > 0
    assert bits[yosys.BOUNDARY] == 0


def test_a_receivers_counters_are_taken_off_a_small_packages_pins():
    rtl, device = emit(schedule(sg.Graph(points=sg.source(lidar=toy_ouster())))), "ecp5-25"
    script = yosys._within_pins(devices.DEVICES[device], rtl)
    left = [pin for pin in rtl.shell.pins if not any(f"w:{pin.name}" in line for line in script)]
    assert sum(map(len, left)) <= devices.DEVICES[device].pins < sum(map(len, rtl.shell.pins))
    assert {"clk", "rst", "s_axis_packets_tvalid"} <= {pin.name for pin in left}


def test_liberty_maps_the_logic_and_leaves_memories_as_modules(tmp_path):
    (library := tmp_path / "my cells.lib").write_text(LIBRARY)
    report = run(tmp_path / "out", liberty=library)
    figures, gates = report["synthesis"], (tmp_path / "out/synthesis/netlist.v").read_text()
    assert figures["flip_flops"] == gates.count("  DFF ") > 0
    assert figures["area"] == figures["cells"] + 4.5 * figures["flip_flops"]
    assert figures["memory_bits"] == report["memory_bits"]["total"] > 8 * figures["flip_flops"]
    assert "_sram_" in gates and "always" not in gates


def test_a_library_with_a_clock_gate_has_its_clocks_gated(tmp_path):
    gate = """cell(GATE) { area: 4; clock_gating_integrated_cell: "latch_posedge";
      pin(C) { direction: input; clock_gate_clock_pin: true; }
      pin(E) { direction: input; clock_gate_enable_pin: true; }
      pin(G) { direction: output; clock_gate_out_pin: true; } }"""
    (library := tmp_path / "cells.lib").write_text(f"{LIBRARY.rstrip()[:-1]}{gate}}}")
    flip_flops = run(tmp_path / "out", liberty=library)["synthesis"]["flip_flops"]
    netlist = (tmp_path / "out/synthesis/netlist.v").read_text()
    gates = netlist.count("  GATE ")
    assert 0 < gates < flip_flops / 4
    assert netlist.count(".C(clk)") - gates < flip_flops / 4


def test_a_design_too_large_names_what_is_short_and_keeps_its_report(tmp_path, monkeypatch):
    small = devices.DEVICES["ecp5-25"]
    small = replace(small, capacity={**small.capacity, "luts": 10})
    monkeypatch.setitem(devices.DEVICES, small.name, small)
    with pytest.raises(CheckError, match=r"ecp5-25: it needs \d+ LUTs, of which it has 10\. Stage"):
        run(tmp_path, device=small.name)
    assert "too large" in json.loads((tmp_path / "report.json").read_text())["warnings"][0]


def test_route_gives_a_clock_that_its_critical_path_explains(tmp_path):
    try:
        tools.NEXTPNR["ecp5"].find()
    except ToolError:
        pytest.skip("needs nextpnr-ecp5")
    with pytest.raises(CheckError, match="short of 900"):
        run(tmp_path, device="ecp5-25", route=True, target=sg.Target(clock=900e6))
    figures = json.loads((tmp_path / "report.json").read_text())["synthesis"]
    path = figures["critical_path"]
    delay = path["logic_ns"] + path["routing_ns"]
    assert 60 < figures["fmax_mhz"] == pytest.approx(1000 / delay, rel=0.05)
    assert set(path["stages"]) <= {stage["name"] for stage in figures["stages"]}


@pytest.mark.parametrize(
    ("fault", "verilog"),
    [
        ("a latch", "reg held; always @* if (a) held = b; assign y = held;"),
        ("a combinational loop", "wire fed = a ^ y; assign y = fed & b;"),
    ],
)
def test_a_latch_or_a_loop_is_blamed_on_its_stage(fault, verilog, tmp_path):
    rtl = emit(schedule(products()))
    text = f"""module faulty(input a, input b, output y); {verilog} endmodule
        module {rtl.name}(input a, input b, output y); faulty s0_points(a, b, y); endmodule"""
    with pytest.raises(CheckError, match=f"{fault} in stage 'points'"):
        yosys.inspect(
            SimpleNamespace(name=rtl.name, top=rtl.top, sources={"top.v": text}), tmp_path
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "ice40"}, "ice40 is unknown. Use ecp5-25"),
        ({"device": "xc7", "route": True}, "--route needs an ECP5"),
        ({"device": "ecp5", "liberty": "a.lib"}, "Give one"),
        ({"liberty": "missing.lib"}, "cannot read missing.lib"),
        ({"liberty": str(Path(__file__).parents[1] / "test_export.py")}, "has no cell"),
        ({"speed_grade": 9}, "Use 6, 7 or 8"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        run(**options)


@pytest.mark.parametrize("missing", ["yosys", "nextpnr-ecp5"])
def test_a_missing_tool_is_named_before_any_work(missing, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(shutil, "which", lambda name, path=None: None if missing in name else name)
    assert main(["synth", "denoise", "--route", "-o", str(tmp_path / "out")]) == 2
    assert f"error: {missing} is not on PATH. Install it with" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
