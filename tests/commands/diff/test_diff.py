import json
import re
import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import streamgrid as sg
from streamgrid.cli import main
from streamgrid.commands.diff import arrays

RELEASED = Path(__file__).parents[2] / "released/folders"
POINTS = np.random.default_rng(0).normal(size=(100, 3))
SCRIPT = """
import streamgrid as sg

def lowest(chunk=8, split="serial"):
    z = sg.source(chunk=chunk, split=split, resolution=0.001).z
    return sg.Graph(above=z.map(lambda z, low: z - low, z.reduce("min").broadcast(), name="less"))
"""


@pytest.fixture
def script(tmp_path):
    (tmp_path / "mine.py").write_text(SCRIPT)
    return tmp_path / "mine.py"


@pytest.fixture
def printed(capsys):
    """What the command prints, with each run of spaces as one."""

    def show(*words):
        assert main(["diff", *map(str, words)]) == 0
        return re.sub(" +", " ", capsys.readouterr().out)

    return show


def edited(folder, change=dict, name="knn", **outputs):
    """A copy of a released folder, with what `change` gives laid over its report."""
    shutil.copytree(RELEASED / name, folder)
    report = json.loads((folder / "report.json").read_text())
    (folder / "report.json").write_text(json.dumps(report | change(report)))
    if outputs:
        np.savez(folder / "outputs.npz", **outputs)
    return folder


def pair(change):
    return change.before, change.after


def test_two_runs_differ_by_what_their_reports_and_arrays_say(script, tmp_path, printed):
    folders = tmp_path / "a", tmp_path / "b"
    old = sg.run(script, POINTS, folders[0], backend="cycle")
    new = sg.run(
        script, POINTS, folders[1], backend="cycle", settings={"chunk": 16, "split": "axis"}
    )
    found = sg.diff(*folders)
    assert {name: pair(change) for name, change in found.setup.items()} == {
        "settings.chunk": (8, 16),
        "settings.split": ("serial", "axis"),
    }
    energies = old.report["energy_with_host_pj"], new.report["energy_with_host_pj"]
    assert pair(next(iter(found.figures.values()))) == energies
    assert pair(found.figures["host_steps.sort"]) == (0, new.report["host_steps"][1]["energy_pj"])
    assert found.figures["host_steps.quantise"].equal
    assert [pair(row["depth"]) for row in found.buffers.values()] == [(11, 19)]
    assert pair(found.stages["less"]["busy_cycles"]) == (8, 16)
    apart = np.abs(old.outputs["above"] - new.outputs["above"])
    above = found.arrays["above"]
    assert (above.differing, above.largest) == (np.count_nonzero(apart), apart.max())
    assert above.mean == pytest.approx(apart[apart > 0].mean())
    assert sg.diff(old, new) == found == sg.diff(old, folders[1])

    text = printed(*folders)
    assert re.search(rf"change\n energy with the host .* {energies[1] / energies[0]:.2f}x\n", text)
    assert " chunk 8 16\n" in text
    assert " depth 11 19 +72.7%\n" in text
    assert f" above {above.differing} of 100 values differ" in text
    assert " offsets equal\n" in text


def test_an_edited_script_and_other_inputs_are_noticed_but_not_a_new_name(script, tmp_path):
    for name, points in {"scan": POINTS, "renamed": POINTS, "other": POINTS[::-1]}.items():
        np.save(tmp_path / f"{name}.npy", points)
        if name == "other":
            script.write_text(SCRIPT.replace('"min"', '"max"'))
        sg.plan(script, tmp_path / f"{name}.npy", tmp_path / name)
    assert sg.diff(tmp_path / "scan", tmp_path / "renamed").setup == {}
    assert [*sg.diff(tmp_path / "scan", tmp_path / "other").setup] == ["pipeline.py", "inputs.0"]


def test_a_plan_has_the_stages_of_its_run(script):
    found = sg.diff(sg.plan(script, POINTS), sg.run(script, POINTS, backend="cycle"))
    assert found.stages == found.buffers == {}
    assert found.figures["memory_bits.total"].equal
    assert found.figures["host_steps.quantise"].before is None
    assert found.arrays["above"].shapes == (None, (100,))


def test_a_study_has_the_figures_of_its_best_settings_run(script):
    study = sg.explore(script, POINTS, sweep={"chunk": [16]}, workers=0)
    figures = sg.diff(
        study, sg.run(script, POINTS, backend="cycle", settings={"chunk": 16})
    ).figures
    for name in ("energy_with_host_pj", "energy_pj.total", "energy_pj.host", "cycles.simulated"):
        assert figures[name].equal, name


def test_released_folders_open_and_stay_as_they_were(printed):
    def state():
        return {path: path.stat().st_mtime_ns for path in RELEASED.rglob("*")}

    before = state()
    for old, new in pairwise(sorted(RELEASED.iterdir())):
        assert "set-up" in printed(old, new)
        same = sg.diff(old, old)
        assert same.setup == same.stages == same.buffers == {}
        assert all(change.equal for change in (*same.figures.values(), *same.arrays.values()))
    assert state() == before


def test_a_released_folder_is_the_same_design_as_its_plan_today():
    inputs = [RELEASED.parent / "inputs" / name for name in ("scan.ply", "room0.ply")]
    found = sg.diff(RELEASED / "knn", sg.plan(RELEASED / "knn", inputs))
    assert not [name for name in found.setup if name.startswith(("options", "inputs"))]
    assert found.buffers == {}
    # The release stored the host's steps, and no sum with them.
    assert found.figures["energy_with_host_pj"].before == pytest.approx(8410826.264)


def test_the_figures_of_synth_compare_and_train(tmp_path, printed):
    def more(n):
        costs = dict.fromkeys(("cycles", "memory_bits", "dram_bits", "energy_pj"), 100)
        unsplit = {**costs, "energy_with_host_pj": 300.0 * n, "quality": {"recall": 1.0}}
        mapped = {"luts": 100 * n, "stages": [{"name": "points", "luts": 10 * n}]}
        return lambda report: {
            "synthesis": {"device": f"ecp5-{n}", "tool": "Yosys", "fmax_mhz": 60 / n, **mapped},
            "estimate": {"dsps": 2 * n},
            "designs": {"unsplit": unsplit},
            "bandwidth": 4 * n,
            "training": {"epochs": n, "history": [{"loss": 9}, {"loss": 1 / n}], "quality": {}},
        }

    text = printed(edited(tmp_path / "a", more(1)), edited(tmp_path / "b", more(3)))
    for line in (
        "bandwidth 4 12",
        "synthesis device ecp5-1 ecp5-3",
        "training epochs 1 3",
        "estimate DSPs 2 6 3.00x",
        "synthesis LUTs 100 300 3.00x",
        "clock, MHz 60 20 -66.7%",
        "training loss 1 0.3333 -66.7%",
        "unsplit energy with the host 300.0 pJ 900.0 pJ 3.00x",
        "points synthesis LUTs 10 30 3.00x",
    ):
        assert f" {line}\n" in text


def test_long_tables_are_cut_unless_all_is_asked(printed):
    folders = RELEASED / "knn", RELEASED / "knn-kdtree"
    short, long = printed(*folders), printed(*folders, "--all")
    assert "and 24 more" in short
    assert " more" not in long
    assert all(f" {name} " in long for name in sg.diff(*folders).buffers)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ([np.nan, np.inf, 1], [np.nan, np.inf, 1], (0, None)),
        ([np.nan, np.inf, 1, 2, 3], [0, 0, 1, 2.5, 1], (4, 2)),
        ([2**62, -(2**63)], [2**62 + 1, -(2**63)], (1, 1)),
        ([-(2**63)], [2**63 - 1], (1, 2.0**64)),
        (np.uint8([0, 9]), np.uint8([255, 9]), (1, 255)),
        ([True, False], [True, True], (1, None)),
        (np.asfortranarray(np.eye(2, 5, 1)), np.eye(2, 5, 1, np.float32), (0, None)),
        (np.zeros((0, 3)), np.zeros((0, 3)), (0, None)),
        (np.zeros((2, 3)), np.zeros((3, 2)), (None, None)),
        (["a"], [1], (None, None)),
    ],
)
def test_how_far_apart_arrays_are(tmp_path, monkeypatch, printed, old, new, expected):
    monkeypatch.setattr(arrays, "BLOCK", 2)
    folders = edited(tmp_path / "a", x=old), edited(tmp_path / "b", x=new)
    found = sg.diff(*folders).arrays["x"]
    assert (found.differing, found.largest) == expected
    assert (" x equal" in printed(*folders)) == (expected[0] == 0)


def test_arrays_that_the_report_does_not_list_are_not_its_results(tmp_path):
    folder = edited(tmp_path / "a", lambda report: {"files": []})
    assert sg.diff(folder, folder).arrays == {}


def test_a_users_text_stays_text(tmp_path, printed):
    text = "[bold]{0}%s\x1b[2J\n\ud800"
    folder = edited(tmp_path / "a", lambda report: {"settings": {text: text}, "quality": {text: 1}})
    assert printed(RELEASED / "knn", folder).count(r"[bold]{0}%s\x1b[2J\n\ud800") == 3


def cut(path):
    path.write_bytes(path.read_bytes()[:-40])


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 3] ^= 1
    path.write_bytes(data)


def kill(folder):
    (folder / ".partial-x").mkdir()
    (folder / ".partial-x/.arriving.json").write_text("{}")


@pytest.mark.parametrize(
    ("change", "damage", "message"),
    [
        ({}, shutil.rmtree, "does not exist"),
        ({}, lambda folder: (folder / "report.json").unlink(), "no command wrote it"),
        ({}, lambda folder: cut(folder / "report.json"), "report.json is damaged"),
        ({}, lambda folder: cut(folder / "outputs.npz"), "outputs.npz is damaged"),
        ({}, lambda folder: flip(folder / "outputs.npz"), "outputs.npz is damaged"),
        ({}, lambda folder: np.savez(folder / "outputs.npz", x=[{}]), "pickled"),
        ({}, kill, "was killed"),
        ({"format": 2}, str, "has format 2; upgrade"),
        ({"stages": 3}, str, "report.json is damaged"),
        ({"buffers": [{}]}, str, "lacks 'name'"),
        ({"buffers": [{"name": "b", "depth": 10**400}]}, str, "report.json is damaged"),
        ({"period": "long"}, str, "'period' is 'long', and no number"),
    ],
)
def test_a_bad_folder_exits_2_and_is_left_alone(tmp_path, capsys, change, damage, message):
    damage(folder := edited(tmp_path / "bad", lambda report: change))
    files = sorted(tmp_path.rglob("*"))
    assert main(["diff", str(RELEASED / "knn"), str(folder)]) == 2
    out, error = capsys.readouterr()
    assert message in error
    assert str(folder) in error
    assert not out
    assert sorted(tmp_path.rglob("*")) == files
