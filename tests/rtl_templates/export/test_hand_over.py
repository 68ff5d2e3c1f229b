"""What other tools and people make of `rtl/`."""

import json
import os
import re
import sys

import numpy as np
import pytest
from systemrdl import RDLCompiler

import streamgrid as sg
from streamgrid.commands.export import exported_files
from streamgrid.dataflow.schedule.plan import schedule
from streamgrid.driver.interface import Interface
from streamgrid.rtl_templates.verilog import emit
from streamgrid.rtl_templates.writer import design
from tests.rtl_templates.designs import (
    QUICK_MAKE,
    assert_passes_lint,
    bench_in_icarus,
    needs_icarus,
    output_of,
    sampler,
    write,
)

SCRIPT = """\
import streamgrid as sg


def mine():
    points = sg.source(chunk=4, bits=8, split="serial", resolution=0.5)
    high = points.map(lambda p: p.z > 1.75, name="a\\nendmodule /* verilator é \\\\")  # */ \\
    return sg.Graph(high=high)
"""


@pytest.fixture(scope="module")
def files():
    return exported_files(emit(schedule(sampler(load=False)), interface=Interface("axi-lite")))


def test_fusesoc_runs_the_bench_with_preset_weights_from_a_random_state(files, tmp_path):
    stripped = {
        name: re.sub(r"^`(ifndef SYNTHESIS|else)\n.*?^`endif\n", _closing, text, flags=re.M | re.S)
        for name, text in files.items()
        if name in files["files.f"].split()
    }
    assert any("case (address)" in text for text in stripped.values())
    assert not any(re.search(r"^ *initial|reg [^;\n]*=", t, re.M) for t in stripped.values())
    write(files | stripped, tmp_path)
    fusesoc = [sys.executable, "-m", "fusesoc.main", "--cores-root", ".", "run", "--target"]
    folders = {f"XDG_{kind}_HOME": str(tmp_path / "home") for kind in ("CACHE", "CONFIG", "DATA")}
    environment = os.environ | folders | {"MAKEFLAGS": QUICK_MAKE}
    command = [*fusesoc, "power_up", "streamgrid:ip:streamgrid_top"]
    assert "PASS" in output_of(command, tmp_path, env=environment)


def _closing(found):
    return "`endif\n" * (found[1] == "else")


def test_a_preset_tables_image_has_the_words_of_its_module(files):
    images = [name for name in files if re.fullmatch(r"streamgrid_top\w+\.hex", name)]
    for name in images:
        assert files[name].split() == re.findall(r"word <= \d+'h(\w+);", files[f"{name[:-4]}.v"])
    assert images


def test_the_register_map_compiles_and_agrees_with_ports_json(files, tmp_path):
    write(files, tmp_path)
    compiler = RDLCompiler()
    compiler.compile_file(tmp_path / "streamgrid_top.rdl")
    compiled = {
        register.inst_name: (register.absolute_address, sum(f.width for f in register.fields()))
        for register in compiler.elaborate().top.registers()
    }
    listed = json.loads(files["ports.json"])["control"]["registers"]
    assert compiled == {each["name"]: (each["offset"], each["width"]) for each in listed}


def test_index_rules_are_data(files):
    port = json.loads(files["ports.json"])["outputs"][0]
    index = next(field["index"] for field in port["fields"] if "index" in field)
    assert (index["of"], index["chunk"], index["chunks_before"]) == ("points", 4, 1)
    assert port["order"]["by"] in ("position", "field_in_chunk")


@needs_icarus
def test_stages_and_constants_cite_their_lines_and_names_stay_text(tmp_path):
    (tmp_path / "mine.py").write_text(SCRIPT, encoding="utf-8")
    sg.build(tmp_path / "mine.py", np.eye(3), tmp_path / "out")
    sg.build(tmp_path / "out", np.eye(3), tmp_path / "again")
    folder = tmp_path / "again/rtl"
    (stage,) = folder.glob("*_s2_a_endmodule*.v")
    assert stage.read_text() == (tmp_path / "out/rtl" / stage.name).read_text()
    assert "Made at mine.py:6: high = points.map(" in stage.read_text()
    assert "Timing: starts in cycle 1." in stage.read_text()
    row = r"\| `a_endmodule\w+_constant_1` \| `constant_\w{8}` \| 1.75 \| a position .* mine.py:6"
    assert re.search(row, (folder / "DATASHEET.md").read_text())
    assert "PASS" in bench_in_icarus(folder)
    assert_passes_lint(folder)


@needs_icarus
def test_a_design_that_amaranth_must_write_has_the_same_ports_and_probes(tmp_path, monkeypatch):
    monkeypatch.setattr(design, "_is_plain", lambda cell: False)
    points = sg.source(chunk=4, bits=8, split="serial", resolution=1.0)
    rtl = emit(schedule(sg.Graph(least=points.x.reduce("min"))))
    assert re.search(r"wire \[\d+:0\] probes;", rtl.probed_sources["streamgrid_top.v"])
    write(exported_files(rtl), tmp_path)
    assert "PASS" in bench_in_icarus(tmp_path)
