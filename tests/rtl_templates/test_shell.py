"""Registers, ports of a bus's width, and ports on a clock of their own."""

import json
import re

import numpy as np
import pytest

import streamgrid as sg
from streamgrid.cli import main
from streamgrid.commands.export import exported_files
from streamgrid.dataflow.schedule.plan import schedule
from streamgrid.driver.interface import Interface, port_warnings
from streamgrid.rtl_templates.verilog import emit
from streamgrid.sim.backend import Backend
from streamgrid.sim.rtl import verilator
from tests.cloud.lidar.toys import toy_ouster
from tests.rtl_templates.designs import (
    assert_passes_lint,
    bench_in_icarus,
    needs_icarus,
    sampler,
    write,
)


def test_cocotbext_axi_drives_registers_and_narrow_ports_on_an_unrelated_clock(tmp_path):
    graph, rng = sampler(), np.random.default_rng(0)
    plan = schedule(graph)
    # The next frame's parameters are written before this one's are read.
    assert plan.starts["params"] > plan.period
    rtl = emit(plan, interface=Interface("axi-lite", 32, 100e6))
    clouds = [rng.normal(size=(count, 3)) for count in (21, 3, 0, 9)]
    clouds.append(clouds[-1].copy())
    values = [{"reach": reach} for reach in (0.9, 0.0, 0.5, 5.0, 0.0)]
    frames = []
    for cloud, own in zip(clouds, values, strict=True):
        sent = sg.encode(graph, cloud, own)
        raw = {key: int(each[0]) for key, each in sent.tokens["params"].fields.items()}
        words, points = rtl.registers.parameter_words(raw), sent.packets["s_axis_points"].hex()
        frames.append({"words": words, "points": points, "is_held": cloud is clouds[-1]})
    job = {"ports": rtl.ports, "identity": rtl.registers["identity"].reset, "frames": frames}
    job["tables"] = sg.weight_image(plan.graph).hex()
    (tmp_path / "job.json").write_text(json.dumps(job))
    built = verilator.build(rtl.sources, rtl.name, public=True, fast=False)
    verilator.run_test(built, rtl.name, "tests.rtl_templates.shell_bench", tmp_path)

    # The last frame's parameters were held back, so it has those of the one before.
    values[-1] = values[-2]
    expected = [Backend().run(graph, [c], own)[0] for c, own in zip(clouds, values, strict=True)]
    lost = sum(int(each["compact_overflow"].sum()) for each in expected)
    for bus_period in (6, 22):
        received, counters = json.loads((tmp_path / f"received{bus_period}.json").read_text())
        for cloud, own, packets, wanted in zip(clouds, values, received, expected, strict=True):
            packets = {port: bytes.fromhex(text) for port, text in packets.items()}
            np.testing.assert_equal(
                dict(sg.decode(sg.encode(graph, cloud, own), packets)), dict(wanted)
            )
        assert (counters["frames_done"], counters["status"]) == (len(clouds), 1)
        assert counters["overflows"] == lost > 0 and counters["irq_status"] == 0b1011
    assert counters["input_stalls"] > 0 and counters["output_stalls"] > 0


def above_a_floor(kind):
    if kind == "packets":
        points = sg.source(lidar=toy_ouster(columns=16, blocks=2), chunk=16)
    else:
        fixed = {"origin": (-8, -8, -8), "resolution": 0.01, "bits": 11, "chunk": 4}
        points = sg.source(floats=["x", "y", "z"], **fixed)
    floor = sg.parameter("floor", unit="position", default=(0, 0, 0))
    return sg.Graph(high=points.filter(lambda p: p.z > floor.z).compact())


@needs_icarus
@pytest.mark.parametrize(
    ("kind", "interface"),
    [
        ("packets", Interface("axi-lite", 8, 100e6)),
        ("floats", Interface(None, 64)),
        ("floats", Interface("axi-lite", 256)),
    ],
)
def test_the_exported_bench_and_lint_pass_behind_adapters(kind, interface, tmp_path):
    files = exported_files(emit(schedule(above_a_floor(kind)), interface=interface))
    write(files, tmp_path)
    assert "PASS" in bench_in_icarus(tmp_path)
    assert_passes_lint(tmp_path)
    pins = re.findall(r"put wire (?:\[\d+:0\] )?(\w+)", files["streamgrid_top.v"])
    tops = re.findall(r"\[(\d+):0\] (\w+)_tdata,?\n", files["streamgrid_top.v"])
    assert {int(top) + 1 for top, _ in tops} == {interface.bus_bits}
    assert all(f"{port}_tkeep" in pins for _, port in tops)
    assert ("s_axis_params_tdata" in pins) != interface.has_registers
    timed = re.findall(
        r"\w+", " ".join(re.findall(r"get_ports (\w+|\{[^}]*)", files["streamgrid_top.sdc"]))
    )
    assert sorted(timed) == sorted(pins)


def wide():
    points = sg.source(chunk=4, bits=6, split="serial", resolution=1.0)
    return sg.Graph(many=points.map(lambda p: sg.Vector([p.x.steps() * 2**40 + 1] * 22)))


def test_a_port_too_wide_for_dma_or_too_narrow_for_the_core_is_named():
    (warning,) = sg.build(wide, np.eye(3)).report["warnings"]
    assert re.match(r"m_axis_many has 2,048 bits.* --bus-bits", warning)
    (warning,) = port_warnings(schedule(wide()), Interface(bus_bits=1024), 1e6)
    assert warning.startswith("m_axis_many needs 8 cycles for a period of 4")
    assert not port_warnings(schedule(sampler()), Interface(bus_bits=64, bus_clock=1e6), 1e6)


def test_a_folder_keeps_its_ports_until_others_are_asked_for(tmp_path):
    def ports(*arguments):
        assert main(["build", *arguments, str(tmp_path / "in.npy"), "-o", str(folder)]) == 0
        return json.loads((folder / "rtl/ports.json").read_text())

    folder, script = tmp_path / "out", tmp_path / "copy.py"
    script.write_text(
        "import streamgrid as sg\ndef copy(): return sg.Graph(x=sg.source(chunk=2).x)"
    )
    np.save(tmp_path / "in.npy", np.eye(3))
    flags = ["--control=axi-lite", "--bus-bits=16", "--bus-clock=250MHz"]
    assert "control" in ports(*flags, str(script))
    assert "bus_clk -period 4.000" in (folder / "rtl/streamgrid_top.sdc").read_text()
    again = ports("--control=stream", str(folder))
    assert {port["tdata_bytes"] for port in (*again["inputs"], *again["outputs"])} == {2}
    assert "control" not in again and not (folder / "rtl/streamgrid_top.rdl").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"control": "apb"}, "--control apb is unknown. Use stream or axi-lite"),
        ({"bus_bits": 48}, "--bus-bits 48 .* power of two from 8 to 1024"),
        ({"bus_bits": 2048}, "--bus-bits 2048"),
        ({"bus_clock": 0}, "--bus-clock=0 is impossible"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(sg.InputError, match=message):
        sg.build(wide, **options)
