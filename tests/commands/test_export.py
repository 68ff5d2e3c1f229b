"""`rtl/` on its own: the commands of its datasheet are run as written."""

import re
import shlex
import subprocess

import numpy as np
import pytest

import streamgrid as sg
from streamgrid.commands.export import exported_files
from streamgrid.dataflow.schedule.plan import schedule
from streamgrid.rtl_templates.verilog import emit
from tests.cloud.lidar.toys import toy_ouster
from tests.rtl_templates.designs import (
    QUICK_MAKE,
    assert_passes_lint,
    needs_icarus,
    output_of,
    write,
)

SMALL = {"chunk": 8, "leaf": 2, "deadline": 4, "k": 2, "resolution": 0.004}
# The rule bounds the distances that the hardware keeps.
SMALL |= {"slack": 0.012, "near": 0.064}


@pytest.fixture(scope="module")
def rtl():
    return emit(sg.plan("denoise", settings=SMALL).plans[0])


def compiled(simulator, folder):
    """A function that runs the bench."""
    datasheet = (folder / "DATASHEET.md").read_text().replace("\\\n", "")
    commands = re.search(rf"^({simulator} .*)\n(.*)", datasheet, re.M)
    build, run = shlex.split(commands[1]), shlex.split(commands[2])
    if simulator == "verilator":
        build += ["-MAKEFLAGS", QUICK_MAKE]
    subprocess.run(build, cwd=folder, check=True)
    return lambda: subprocess.run(run, cwd=folder, capture_output=True, text=True, check=False)


def passes(done):
    return done.returncode == 0 and "PASS" in done.stdout


@pytest.mark.parametrize("simulator", ["verilator", pytest.param("iverilog", marks=needs_icarus)])
def test_bench_passes_and_fails_when_a_vector_is_changed(rtl, simulator, tmp_path):
    write(exported_files(rtl), tmp_path)
    run = compiled(simulator, tmp_path)
    assert passes(run())

    def failure(name, change):
        path = tmp_path / "bench" / name
        original = path.read_text()
        path.write_text("\n".join(change(original.split())) + "\n")
        done = run()
        path.write_text(original)
        assert done.returncode != 0 and "PASS" not in done.stdout
        return done.stdout + done.stderr

    def flipped(lines):
        return [*lines[:4], lines[4][:-1] + f"{int(lines[4][-1], 16) ^ 1:x}", *lines[5:]]

    assert "line 5 of its file" in failure("m_axis_keep.hex", flipped)
    assert "cut short" in failure("m_axis_keep.hex", lambda lines: lines[:-1])
    assert "FAIL" in failure("s_axis_points.hex", lambda lines: ["0_" + "0" * 16, *lines[1:]])


def test_vectors_keep_some_points_and_drop_others(rtl):
    beats = exported_files(rtl)["bench/m_axis_keep.hex"].split()
    assert {beat[-1] for beat in beats if beat[4:6] == "01"} == {"0", "1"}


def test_each_module_has_a_file_of_its_name(rtl):
    for name, text in rtl.sources.items():
        assert re.findall(r"^module (\w+)", text, re.M) == [name.removesuffix(".v")]


@needs_icarus
def test_bench_loads_weights_first(tmp_path):
    points = sg.source(chunk=4, bits=6, split="serial", resolution=1.0)
    weights = np.arange(6, dtype=np.int8).reshape(2, 3)
    steps = points.map(lambda p: p.xyz.steps())
    graph = sg.Graph(out=sg.dense(steps, weights, np.array([1, -2], np.int32), load=True))
    write(exported_files(emit(schedule(graph))), tmp_path)
    assert (tmp_path / "bench" / "s_axis_weights.hex").exists()
    assert passes(compiled("iverilog", tmp_path)())


@needs_icarus
@pytest.mark.parametrize("kind", ["packets", "floats"])
def test_bench_drives_raw_ports_held_parameters_and_compact_outputs(kind, tmp_path):
    if kind == "packets":
        points = sg.source(lidar=toy_ouster(columns=16, blocks=2), chunk=16)
    else:
        fixed = {"origin": (-8, -8, -8), "resolution": 0.01, "bits": 11, "chunk": 4}
        points = sg.source(floats=["x", "y", "z", None], hold_parameters=True, **fixed)
    floor = sg.parameter("floor", unit="position", default=(0, 0, 0))
    graph = sg.Graph(high=points.filter(lambda p: p.z > floor.z).compact())
    files = exported_files(emit(schedule(graph)))
    assert len(files["bench/m_axis_high.hex"].split()) > 4
    write(files, tmp_path)
    assert passes(compiled("iverilog", tmp_path)())


def test_building_twice_gives_identical_files_with_no_local_paths(rtl, tmp_path):
    files = exported_files(rtl)
    # Other data gives the same design, and so the same vectors.
    cloud = np.random.default_rng(1).normal(size=(40, 3))
    sg.build("denoise", cloud, tmp_path, settings=SMALL)
    folder = tmp_path / "rtl"
    assert {p.relative_to(folder).as_posix(): p.read_text() for p in folder.rglob("*.*")} == files
    assert not re.search(r"/(tmp|home|usr|work)/", "".join(files.values()))
    assert files["files.f"].split() == [name for name in files if re.fullmatch(r"\w+\.v", name)]


def test_constraint_follows_the_clock(rtl):
    assert "-period 8.000 " in exported_files(rtl, 125e6)["streamgrid_top.sdc"]


def test_datasheet_says_why_a_huge_chunk_has_no_bench():
    points = sg.source(chunk=2**20, split="serial", resolution=1.0)
    files = exported_files(emit(schedule(sg.Graph(x=points.x))))
    assert "There is none: its vectors would take" in files["DATASHEET.md"]
    assert not any(name.startswith("bench/") for name in files)


def test_a_bundled_pipeline_passes_lint_only_with_its_waivers(rtl, tmp_path):
    write(exported_files(rtl), tmp_path)
    assert_passes_lint(tmp_path)
    with pytest.raises(AssertionError, match="Bits of signal are not used"):
        output_of(["verilator", "--lint-only", "-Wall", "-f", "files.f"], tmp_path)
