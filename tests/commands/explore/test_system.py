"""Sweeps over DRAM's bandwidth and the technology's figures."""

import csv
import json
import shlex
import threading
from pathlib import Path

import numpy as np
import pytest

import streamgrid as sg
from streamgrid.cli import main
from streamgrid.commands.explore.goal import Goal
from streamgrid.commands.explore.pruning import Pruner

POINTS = np.random.default_rng(0).normal(size=(200, 3))
SCRIPT = """
import streamgrid as sg

def lowest(chunk=8):
    z = sg.source(chunk=chunk, split="axis").z
    return sg.Graph(z=z, low=z.reduce("min"))
"""


@pytest.fixture
def script(tmp_path):
    (tmp_path / "mine.py").write_text(SCRIPT)
    return tmp_path / "mine.py"


def swept(pipeline, folder, sweep, **options):
    sg.explore(pipeline, POINTS, folder, sweep=sweep, workers=0, **options)
    with (folder / "sweep.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def assert_is_its_run(row, pipeline, **options):
    report = sg.run(pipeline, POINTS, backend="cycle", **options).report
    parts, cycles = report["energy_pj"], report["cycles"]
    expected = {f"{part}_pj": pj for part, pj in parts.items() if part != "total"} | {
        "energy_with_host_pj": report["energy_with_host_pj"],
        "host_pj": report["energy_with_host_pj"] - parts["total"],
        "memory_bits": report["memory_bits"]["total"],
        "cycles": cycles["simulated"],
        "stall_cycles": cycles["simulated"] - cycles["predicted"],
        "dram_bits": report["activity"]["dram_bits"],
        "area_um2": report["area_um2"],
    }
    assert {name: float(row[name]) for name in expected} == pytest.approx(expected)


def test_each_row_is_the_run_with_its_bandwidth_dram_and_setting(script, tmp_path):
    sweep = {"bandwidth": [2, None], "dram": ["lpddr4", "ddr4"], "chunk": [8, 16]}
    rows = swept(script, tmp_path / "out", sweep, tech={"add_bit_pj": 1})
    assert len({row["energy_with_host_pj"] for row in rows}) == 8
    for row in rows:
        assert_is_its_run(
            row,
            script,
            bandwidth=None if row["bandwidth"] == "none" else float(row["bandwidth"]),
            tech={"add_bit_pj": 1, "dram": row["dram"]},
            settings={"chunk": int(row["chunk"])},
        )


def test_a_name_means_the_pipelines_setting_unless_it_says_system(tmp_path):
    def pipeline(bandwidth=8):
        return sg.Graph(low=sg.source(chunk=bandwidth).z.reduce("min"))

    (row,) = swept(pipeline, tmp_path, {"bandwidth": [16], "system.bandwidth": [1]})
    assert_is_its_run(row, pipeline, settings={"bandwidth": 16}, bandwidth=1)


def test_resuming_reuses_only_results_of_the_same_figures(script, tmp_path):
    out, table = tmp_path / "out", tmp_path / "table.toml"

    def lines():
        return len((out / "evaluations.jsonl").read_text().splitlines())

    table.write_text("format = 2\nadd_bit_pj = 1\n")
    swept(script, out, {"bandwidth": [2, 4]}, tech=table)
    (row,) = swept(script, out, {"chunk": [8]}, tech=table, bandwidth=4)
    swept(script, out, {"chunk": [8], "bandwidth": [4]}, tech=table)
    assert lines() == 3
    table.write_text("format = 2\nadd_bit_pj = 2\n")
    for options in (
        {"tech": table, "bandwidth": 4},
        {"tech": table, "bandwidth": 2},
        {"tech": [table, {"dram": "lpddr4"}], "bandwidth": 2},
    ):
        (row,) = swept(script, out, {"chunk": [8]}, **options)
        assert_is_its_run(row, script, **options)
    assert lines() == 6


def test_a_worker_needs_no_file_of_the_technology(script, tmp_path, monkeypatch):
    table, read_bytes = tmp_path / "table.toml", Path.read_bytes
    table.write_text("format = 2\ndram_bit_pj = 1\n")

    def only_here(path):
        assert path != table or threading.current_thread() is threading.main_thread()
        return read_bytes(path)

    monkeypatch.setattr(Path, "read_bytes", only_here)
    (row,) = swept(script, tmp_path / "out", {"add_bit_pj": [1]}, tech=table)
    assert float(row["dram_pj"]) == float(row["dram_bits"])


def test_the_command_runs_the_best_in_its_system(script, tmp_path, capsys):
    np.save(tmp_path / "scan.npy", POINTS)
    words = ["explore", str(script), str(tmp_path / "scan.npy"), "-o", str(tmp_path / "out")]
    words += ["--sweep=dram_bit_pj=8,4", "--sweep=dram=ddr4", "--bandwidth=2", "--workers=0"]
    assert main(words) == 0
    assert "dram_bit_pj=4 dram=ddr4" in capsys.readouterr().out
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert main(shlex.split(report["command"])[1:]) == 0
    figures = sg.diff(tmp_path / "out", tmp_path / "out/best").figures
    assert figures["energy_with_host_pj"].equal
    assert figures["cycles.simulated"].equal


def test_the_first_setting_to_pass_is_not_the_best_if_it_stalls():
    class Stalled:
        """Either deadline takes 100 cycles, so the one of less memory wins."""

        def __init__(self):
            self.asked = {"everything": {}, "quality": {}}

        def each(self, what, grid):
            return [self(what, settings) for settings in grid]

        def __call__(self, what, settings):
            memory, cycles = {1: (12, 10), 2: (10, 20)}[settings["deadline"]]
            point = {"settings": settings, "memory_bits": memory, "cycles": cycles}
            if what == "everything":
                point |= {"cycles": 100, "quality": {"recall": 1}, "energy_with_host_pj": 0}
                self.asked[what][settings["deadline"]] = point
            return point

    Pruner(evaluate := Stalled(), {"deadline": [1, 2]}, Goal(0.5), monotone=False).run()
    assert Goal(0.5).best(evaluate.asked["everything"].values())["memory_bits"] == 10


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--sweep bandwidth=2,0", "bandwidth=0 is impossible"),
        ("--sweep dram=lpddr4,ddr9", "dram=ddr9 is unknown"),
        ("--sweep dram_bit_pj=cheap", "dram_bit_pj=cheap is impossible"),
        ("--sweep sram_kib=2,8", "sram_kib is not a setting here. Use split, "),
        ("--sweep bandwidth=2 --sweep system.bandwidth=4", "the same axis"),
        ("--sweep clock_mhz=100,200 --clock 50", "--clock replaces clock_mhz"),
        ("--space bandwidth=2,4 --min-quality 0.5", "Use --sweep"),
    ],
)
def test_a_bad_axis_exits_2_before_anything_runs(script, tmp_path, capsys, words, message):
    np.save(scan := tmp_path / "scan.npy", POINTS)
    assert (
        main(["explore", str(script), str(scan), "-o", str(tmp_path / "out"), *words.split()]) == 2
    )
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
