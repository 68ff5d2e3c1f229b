"""Users' blocks, operators and engines. Blocks are simulated, so these need Verilator."""

from pathlib import Path

import numpy as np
import pytest
from scipy.spatial import cKDTree

import streamgrid as sg
from streamgrid.dataflow.schedule.plan import schedule
from streamgrid.extend import Verilog, block
from streamgrid.rtl_templates.verilog import part_test
from streamgrid.sim.backend import Backend

EXAMPLES = Path(__file__).parents[2] / "examples" / "extending"
MANHATTAN = EXAMPLES / "manhattan.v"
CLOUD = np.random.default_rng(0).integers(0, 500, (200, 3)).astype(float)


def total(point):
    return point["x"] + point["y"] + point["z"]


def lengths(file=MANHATTAN, module="manhattan", bits=18, **declared):
    outputs = {"length": sg.fixed(bits)}
    points = sg.source(chunk=8, resolution=1, split="serial")
    return block(Verilog(file, module), points, outputs=outputs, name="mine", **declared)


def check(stream):
    part_test.of(stream.producer)(stream.producer)


def edited(folder, old, new):
    (folder / "edited.v").write_text(MANHATTAN.read_text().replace(old, new))
    return folder / "edited.v"


def test_blocks_run_in_rtl_under_stalls_and_their_folder_builds_again(tmp_path):
    script, settings = str(EXAMPLES / "own_blocks.py"), {"resolution": 1, "split": "serial"}
    result = sg.run(script, CLOUD, tmp_path / "a", settings=settings, idle=0.2, stall=0.2)
    expected = (CLOUD - CLOUD.min(axis=0)).sum(axis=1)
    offset = result.outputs["length"] - expected
    assert result.report["mismatches"] == 0 and np.ptp(offset) == 0
    assert np.array_equal(result.outputs["greatest"], (expected + offset).reshape(-1, 8).max(1))
    again = sg.plan(tmp_path / "a", CLOUD)
    assert again.report["memory_bits"] == result.report["memory_bits"]
    with pytest.raises(sg.CheckError, match=r"'lengths'.*latency of 3.*real latency is 2"):
        sg.run(script, CLOUD, settings={"latency": 3})


@pytest.mark.parametrize(("latency", "model"), [(1, total), (1, None), (3, None)])
def test_a_wrong_latency_is_named_without_a_strobe(latency, model):
    with pytest.raises(sg.CheckError, match=r"'mine'.*real latency is 2"):
        check(lengths(latency=latency, model=model))


def test_a_block_that_differs_from_its_model_is_named():
    with pytest.raises(sg.CheckError, match=r"'mine'.*and its model"):
        check(lengths(latency=2, model=lambda point: total(point) + 1))


def test_a_block_that_ignores_the_enable_is_named(tmp_path):
    with pytest.raises(sg.CheckError, match=r"'mine'.*enable"):
        check(lengths(edited(tmp_path, "if (enable) ", ""), latency=2))


def test_a_port_of_the_wrong_width_is_named():
    with pytest.raises(sg.CheckError, match="out_length has 18 bits"):
        check(lengths(bits=17, latency=2))


def test_without_a_model_the_block_itself_gives_the_values():
    graphs = [sg.Graph(out=lengths(latency=2, model=model)) for model in (None, total)]
    simulated, modelled = (Backend().run(graph, [CLOUD])[0]["out"] for graph in graphs)
    assert np.array_equal(simulated, modelled) and np.ptp(modelled) > 0


def test_an_interval_sets_the_period():
    assert schedule(sg.Graph(out=lengths(latency=2, interval=5))).period == 40


def test_bad_declarations_name_the_stage_and_the_cause(tmp_path):
    for cause, make in {
        "cannot be read": lambda: lengths(tmp_path / "absent.v", latency=2),
        "it has manhattan": lambda: lengths(module="euclid", latency=2),
        "needs the port enable": lambda: lengths(edited(tmp_path, "input enable,", ""), latency=2),
        "port in_w": lambda: lengths(edited(tmp_path, "in_z", "in_w"), latency=2),
        "port gain": lambda: lengths(edited(tmp_path, "in_z,", "in_z, gain,"), latency=2),
        "group=3": lambda: lengths(latency=2, group=3),
        "latency=-1": lambda: lengths(latency=-1),
    }.items():
        with pytest.raises(sg.GraphError, match=f"'mine'.*{cause}"):
            make()


@pytest.mark.parametrize(
    "header",
    [
        "(clk, enable, in_x, out_length)",
        "#(parameter N = $clog2(8), in_y = {2'd1, 2'd0}) (input clk, enable, (* keep *) input "
        "wire signed [max(N, 2)-1:0] in_x, output reg [17:0] out_length = 0, output debug, busy)",
        "(input clk, input enable,\n`ifdef WIDE\ninput in_x,\n`endif\noutput out_length)",
    ],
)
def test_ports_are_found_in_any_style_of_header(tmp_path, header):
    (tmp_path / "styled.v").write_text(f"module manhattan {header};\nendmodule\n")
    ports = lengths(tmp_path / "styled.v", latency=2).producer.contract.circuit.ports
    assert ports == {"clk", "enable", "in_x", "out_length"}


def test_the_top_cannot_take_a_blocks_name():
    with pytest.raises(sg.InputError, match="--top manhattan is the name of a block's module"):
        sg.build(sg.Graph(out=lengths(latency=2, model=total)), CLOUD, top="manhattan")


def test_a_model_that_overflows_its_format_is_refused():
    graph = sg.Graph(out=lengths(latency=2, model=lambda point: -1 - point["x"]))
    with pytest.raises(sg.GraphError, match=r"'mine'.*holds 0 to"):
        Backend().run(graph, [CLOUD])


def test_an_operator_from_outside_runs_in_rtl():
    result = sg.run(str(EXAMPLES / "own_operator.py"), CLOUD, settings={"resolution": 1})
    assert result.report["mismatches"] == 0
    assert np.array_equal(result.outputs["rise"][1:64], np.diff(CLOUD[:64, 2]))


def test_an_engine_without_rtl_does_everything_else(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    settings = {"engine": "own_engine:Scan", "chunk": 128, "k": 3, "resolution": 1}
    target = sg.Target(cycles_per_point=12)
    result = sg.run("knn", CLOUD, settings=settings, target=target, backend="cycle")
    assert np.allclose(result.outputs["distances2"], cKDTree(CLOUD).query(CLOUD, 3)[0] ** 2)
    assert result.report["activity"]["distance_units"] == 32
    assert result.report["energy_pj"]["compute"] > 0
    with pytest.raises(sg.GraphError, match="no RTL"):
        sg.build("knn", CLOUD, settings=settings)
