import json
import os
import shutil
import time
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import streamgrid as sg
from streamgrid.report import staging
from streamgrid.report.ownership import HASHES
from streamgrid.report.publishing import keep_after_failure

SCRIPT = "import streamgrid as sg\n\ndef mine():\n    return sg.Graph(h=sg.source(chunk=4).{})\n"
POINTS = np.random.default_rng(0).normal(size=(8, 3))


@pytest.fixture(autouse=True)
def scripts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Drawing takes most of a small command's time.
    monkeypatch.setattr("streamgrid.commands.result.illustrate", Mock())
    for axis in "xz":
        Path(f"{axis}.py").write_text(SCRIPT.format(axis))


def run(script, inputs=POINTS, output="out", **options):
    return sg.run(script, inputs, output, backend="cycle", **options)


def contents(folder="out"):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def change_report(**keys):
    path = Path("out/report.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | keys))


def assert_refused(message, *given, **options):
    before = contents(".")
    with pytest.raises(sg.InputError, match=message):
        run(*given, **options)
    assert contents(".") == before


@pytest.mark.parametrize("name", ["pipeline.py", "report.html", "outputs.npz"])
def test_a_file_of_the_users_or_an_edited_one_is_not_replaced(name):
    Path("out").mkdir()
    Path("out", name).write_text("mine")
    assert_refused(f"{name} is in the way, and no command wrote it", "z.py")
    Path("out", name).unlink()
    run("z.py")
    Path("out", name).write_text("mine")
    assert_refused(f"{name} is in the way, and it has been edited", "x.py")


def test_an_edited_file_or_an_input_is_not_removed():
    run(sg.Graph(points=sg.source(chunk=4)))
    Path("out/trace.json").write_text("mine")
    sg.plan("z.py", "out/outputs.npz", "out", reading={"array": "points"})
    assert Path("out/outputs.npz").exists()
    sg.plan("z.py", POINTS, "out")
    assert not Path("out/outputs.npz").exists()
    assert Path("out/trace.json").read_text() == "mine"


def test_an_input_is_not_replaced_under_any_name():
    run(sg.Graph(points=sg.source(chunk=4)))
    Path("link.npz").symlink_to("out/outputs.npz")
    assert_refused("it is an input", "z.py", "link.npz", reading={"array": "points"})


def test_a_users_script_in_the_folder_never_becomes_the_commands():
    Path("out").mkdir()
    shutil.copy("z.py", "out/pipeline.py")
    for pipeline in ("out/pipeline.py", "out", "z.py"):
        run(pipeline)
    assert_refused("no command wrote it", "x.py")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"note": "mine"}, "has been edited"),
        ({"format": 2}, "upgrade StreamGrid"),
        ({"format": "1"}, "damaged"),
        ({"files": None}, "damaged"),
        ({"files": ["../z.py"]}, "damaged"),
        ({"saved": [3]}, "damaged"),
    ],
)
def test_a_report_that_is_not_as_written_stops_the_command(keys, message):
    run("z.py")
    change_report(**keys)
    assert_refused(message, "x.py")
    Path("out/report.json").unlink()
    run("x.py")


def test_a_failure_at_any_move_changes_nothing(monkeypatch):
    sg.build("z.py", POINTS, "out")
    before, move = contents(), staging._move
    for failing in (0, 1, 7, 12, 15):
        calls = iter(range(1000))

        def faulty(source, target, failing=failing, calls=calls):
            if next(calls) == failing:
                raise KeyboardInterrupt
            move(source, target)

        monkeypatch.setattr(staging, "_move", faulty)
        with pytest.raises(KeyboardInterrupt):
            run("x.py", save="cloud.ply")
        assert contents() == before and not Path("cloud.ply").exists()


def test_the_next_command_undoes_what_a_killed_one_had_moved(monkeypatch):
    run("z.py")
    before, move = contents(), staging._move

    def until_the_report(source, target):
        if target == Path("out/report.json"):
            raise SystemExit
        move(source, target)

    with monkeypatch.context() as killed, pytest.raises(SystemExit):
        killed.setattr(staging, "_move", until_the_report)
        killed.setattr(staging, "_undo", Mock(side_effect=SystemExit))
        run("x.py")
    assert not Path("out/report.json").exists()
    assert sg.plan("out").report["pipeline"] == "z.py:mine"
    assert contents() == before


def test_stale_staging_folders_go_and_live_ones_stay():
    Path("out/.partial-stale/rtl").mkdir(parents=True)
    with staging.staging_in(Path("out")) as live:
        Path("out/.partial-later").mkdir()
        run("z.py")
        assert [path.name for path in Path("out").glob(".partial-*")] == [live.name]


def without_hashes():
    Path("out", HASHES).unlink()
    change_report(files=["outputs.npz", "pipeline.py", "report.html", "trace.json"])


def test_a_folder_without_hashes_runs_again_in_place_and_loses_nothing():
    run("z.py")
    Path("out/trace.json").write_text("an edit that no time gives away")
    without_hashes()
    before = contents()
    with pytest.warns(UserWarning, match="earlier"):
        run("out")
    with pytest.warns(UserWarning, match="earlier_2"):
        run("x.py")
    run("z.py")
    assert set(before.values()) <= set(contents().values())
    assert not Path("out/earlier_3").exists()


def test_without_hashes_a_file_younger_than_the_report_counts_as_edited():
    run("z.py")
    without_hashes()
    os.utime("out/pipeline.py", (time.time() + 60,) * 2)
    assert_refused("has been edited", "x.py")


def test_save_replaces_only_what_it_saved():
    sg.write("scan.ply", sg.PointCloud(POINTS))
    assert_refused("is an input", "z.py", "scan.ply", save="scan.ply")
    assert_refused("no command wrote it", "z.py", save="scan.ply")
    run("z.py", save="new/cloud.ply")
    run("x.py", output=None, save="new/cloud.ply")
    assert np.allclose(sg.read("new/cloud.ply")["h"], POINTS[:, 0], atol=1e-3)
    assert_refused("is an input", "z.py", "new", save="new/cloud.ply")
    sg.write("new/cloud.ply", sg.PointCloud(POINTS))
    assert_refused("has been edited", "z.py", save="new/cloud.ply")


@pytest.mark.parametrize("scans", ["out", "out/*"])
def test_results_beside_the_scans_are_not_scans(scans):
    Path("out").mkdir()
    np.savetxt("out/scan.txt", POINTS)
    for save in ("out/saved.ply", None, "out/saved.ply"):
        assert run("z.py", scans, save=save).report["frames"] == [{"points": 8, "skipped": 0}]


def test_the_waves_of_a_failure_replace_only_those_of_the_last():
    for text in ("first", "second", "mine", "third"):
        Path("waves").write_text(text)
        if text == "mine":
            assert [path.read_text() for path in Path().glob("*.vcd")] == ["second"]
            Path("waves").replace("failed.vcd")
        else:
            keep_after_failure(Path("waves"), Path(), "failed.vcd")
    assert [path.read_text() for path in sorted(Path().glob("*.vcd"))] == ["mine", "third"]
