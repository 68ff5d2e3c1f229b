import json
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import streamgrid as sg
from streamgrid.host.loading import BUNDLED, load
from streamgrid.units import joules

SMALL = ["--set", "chunk=16", "--set", "leaf=4", "--set", "k=2", "--set", "deadline=8"]
CYCLE = ["--backend", "cycle"]
POINTS = np.random.default_rng(0).normal(size=(100, 3))
SCRIPT = """
import streamgrid as sg

def above(height=0.5):
    return sg.Graph(high=sg.source(chunk=8).z > height)
"""


def report(folder="out"):
    return json.loads(Path(folder, "report.json").read_text())


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()}


@pytest.fixture
def cloud(tmp_path):
    np.save(tmp_path / "cloud.npy", POINTS)
    return tmp_path / "cloud.npy"


def test_help_loads_nothing_heavy():
    code = (
        "import sys, streamgrid.cli; streamgrid.cli.parse(['list']);"
        "print({'numpy', 'amaranth', 'rich'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_everything_but_training_loads_without_torch():
    code = "import sys; sys.modules['torch'] = None; import streamgrid.cli as c; c.main(['list'])"
    listed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert all(f"{name}: " in listed for name in sg.bundled_pipelines())
    assert "split=auto" in listed


def test_run_writes_what_the_contract_lists(cli, cloud):
    status, out, _ = cli(
        "run", "knn", cloud, cloud, "-o", "out", "--waves", "--top", "mine", *SMALL
    )
    assert status == 0
    assert "0 mismatches" in out
    stored = report()
    assert stored["cycles"]["simulated"] == stored["cycles"]["predicted"]
    assert stored["frames"] == [{"points": 100, "skipped": 0}] * 2
    assert "auto" not in stored["settings"].values()
    assert set(stored["seconds"]) == {"plan", "emit", "compile", "simulate"}
    assert "module mine (" in Path("out/rtl/mine.v").read_text()
    assert "m_axis_neighbors_tdata" in Path("out/waves.vcd").read_text()
    with np.load("out/outputs.npz") as outputs:
        assert outputs["offsets"].tolist() == [0, 100, 200]
        assert outputs["neighbors"][:, 0].tolist() == list(range(200))


def test_the_summary_and_the_page_give_the_energy_with_the_hosts_steps(cli, cloud):
    out = cli("run", "knn", cloud, "-o", "out", "--set", "split=axis", *SMALL, *CYCLE)[1]
    stored = report()
    on_host = sum(step["energy_pj"] for step in stored["host_steps"])
    total = stored["energy_pj"]["total"] + on_host
    assert on_host > total / 10 and stored["energy_with_host_pj"] == pytest.approx(total)
    assert f"energy        {joules(total)}: " in out
    assert f"<dt>energy</dt><dd>{joules(total)}: " in Path("out/report.html").read_text()


def test_a_folder_gives_the_same_design_again(cli, cloud):
    assert cli("build", "knn", cloud, "-o", "first", "--top", "mine", *SMALL)[0] == 0
    assert cli("build", "first", "-o", "second")[0] == 0
    assert contents("first/rtl") == contents("second/rtl")
    assert report("first")["settings"] == report("second")["settings"]


def test_a_users_function_is_a_pipeline_and_its_folder_outlives_the_script(cli, cloud):
    Path("mine.py").write_text(SCRIPT)
    assert cli("run", "mine.py", cloud, "-o", "first", "--set", "height=1", *CYCLE)[0] == 0
    Path("mine.py").unlink()
    assert cli("run", "first", cloud, "-o", "second", *CYCLE)[0] == 0
    with np.load("second/outputs.npz") as outputs:
        np.testing.assert_array_equal(outputs["high"], POINTS[:, 2] > 1)


def test_an_error_in_a_users_script_gives_its_line(cli):
    Path("mine.py").write_text(SCRIPT.replace(".z > height", ".z > hieght"))
    status, _, errors = cli("plan", "mine.py:above", "-o", "out")
    assert status == 2
    assert "mine.py, line 5: NameError" in errors


def test_rows_that_are_not_finite_or_in_range_keep_their_place(cli):
    points = POINTS.copy()
    points[[3, 50, 70]] = [[np.nan, 0, 0], [0, np.inf, 0], [1e9, 0, 0]]
    np.save("holes.npy", points)
    np.save("empty.npy", points[:0])
    assert (
        cli("run", "knn", "holes.npy", "empty.npy", "-o", "out", "--set", "max_range=99", *CYCLE)[0]
        == 0
    )
    assert report()["frames"] == [{"points": 100, "skipped": 3}, {"points": 0, "skipped": 0}]
    with np.load("out/outputs.npz") as outputs:
        assert np.flatnonzero(outputs["neighbors"][:, 0] != np.arange(100)).tolist() == [3, 50, 70]
        assert (outputs["neighbors"][3] == -1).all()
        assert np.isinf(outputs["distances2"][3]).all()
        assert not np.isin(outputs["neighbors"], [3, 50, 70]).any()


def test_poor_quality_gets_a_warning_with_a_way_out(cli, cloud):
    status, _, errors = cli(
        "run", "knn", cloud, "-o", "out", "--set", "split=serial", *SMALL, *CYCLE
    )
    assert status == 0
    assert "warning: recall is only" in errors
    assert "--set chunk=64" in errors


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--set", "resolution=1e-6"], "Use --set resolution=0.0001 or --set bits=23"),
        (["--set", "k=0"], "k=0 is impossible"),
        (["--set", "k=many"], "k=many is impossible"),
        (["--set", "chunk=1e9"], "chunk="),
        (["--set", "chunk=1048576"], "a simulation's limit"),
        (["--set", "window=-1"], "window=-1 is impossible"),
        (["--set", "split=spiral"], "split=spiral is unknown"),
        (["--set", "split=nowhere:Split"], "cannot be loaded"),
        (["--set", "kay=3"], "kay is not a setting"),
        (["--set", "k"], "NAME=VALUE"),
        (["--depth", "nothing=3"], "no buffer 'nothing'"),
        (["--top", "module"], "module"),
        (["--idle", "1"], "--idle"),
        (["--tech", "absent.toml"], "absent.toml"),
        (["absent.bin"], "absent.bin"),
        (["cut.bin"], "cut.bin"),
        (["zero.bin"], "zero.bin"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(cli, cloud, words, message):
    Path("cut.bin").write_bytes(bytes(1001))
    Path("zero.bin").touch()
    status, _, errors = cli("run", "denoise", cloud, "-o", "out", *CYCLE, *words)
    assert (status, Path("out").exists()) == (2, False)
    assert message in errors


@pytest.mark.parametrize(("banner", "message"), [(None, "not on PATH"), ("5.006", "too old")])
def test_a_missing_or_old_verilator_exits_2(cli, cloud, monkeypatch, banner, message):
    Path("bin").mkdir()
    if banner:
        Path("bin/verilator").write_text(f"#!/bin/sh\necho Verilator {banner}\n")
        Path("bin/verilator").chmod(0o755)
    for variable in ("PATH", "XDG_CACHE_HOME", "STREAMGRID_CACHE"):
        monkeypatch.setenv(variable, os.fspath(Path("bin").absolute()))
    status, _, errors = cli("run", "knn", cloud, "-o", "out")
    assert status == 2
    assert message in errors
    assert "--backend cycle" in errors


def test_a_failed_run_leaves_earlier_results_whole(cli, cloud):
    assert cli("run", "knn", cloud, "-o", "out", *SMALL, *CYCLE)[0] == 0
    before, buffer = contents("out"), max(report()["buffers"], key=lambda b: b["depth"])
    short = f"{buffer['name']}={buffer['depth'] - 2}"
    status, _, errors = cli("run", "knn", cloud, "-o", "out", "--depth", short, *SMALL, *CYCLE)
    assert status == 1
    assert f"buffer {buffer['name']!r} overflowed" in errors
    assert contents("out") == before


def test_a_new_command_replaces_only_what_the_last_one_wrote(cli, cloud):
    assert cli("run", "knn", cloud, "-o", "out", *SMALL, *CYCLE)[0] == 0
    Path("out/notes.txt").write_text("mine")
    assert cli("plan", "knn", "-o", "out", *SMALL)[0] == 0
    assert not Path("out/outputs.npz").exists()
    assert Path("out/notes.txt").read_text() == "mine"


def test_no_empty_folder_outlasts_the_files_in_it(cli):
    Path("mine.py").write_text(SCRIPT)
    assert cli("build", "mine.py", "-o", "out")[0] == 0
    stored = report()
    # Without the files at its top, rtl/ becomes empty only when bench/ goes, as with two graphs.
    for path in Path("out/rtl").glob("*.*"):
        stored["files"].remove(path.relative_to("out").as_posix())
        path.unlink()
    Path("out/report.json").write_text(json.dumps(stored))
    assert cli("run", "mine.py", "-o", "out", *CYCLE)[0] == 0
    assert not Path("out/rtl").exists()


def test_running_out_of_memory_is_said_in_words(cli, monkeypatch):
    monkeypatch.setattr(sg, "plan", Mock(side_effect=MemoryError))
    assert cli("plan", "knn", "-o", "out") == (2, "", "error: out of memory\n")


def test_with_no_folder_nothing_is_drawn_or_exported(monkeypatch):
    for name in ("illustrate", "exported_files", "publish"):
        monkeypatch.setattr(f"streamgrid.commands.result.{name}", Mock(side_effect=AssertionError))
    graph = sg.Graph(x=sg.source(chunk=8).x)
    assert "emit" in sg.build(graph, POINTS).report["seconds"]
    with pytest.raises(sg.InputError, match="Give one as output"):
        sg.run(graph, POINTS, waves=True)


@pytest.mark.parametrize("name", BUNDLED)
def test_a_bundled_pipeline_is_known_as_an_object_too(name):
    assert load(load(name).pipeline).recipe == name
