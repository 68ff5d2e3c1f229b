import csv
import json
import os
import shlex
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest

import streamgrid as sg
from streamgrid.cli import main
from streamgrid.cloud.scenes import street_scan
from tests.training import tiny

PINNED = {"k": 8, "split": "azimuth", "engine": "tiles"}
SPACE = {"chunk": [32, 64, 128], "window": [1, 3, 5], "deadline": [16, 32, 48, 96]}
QUICK = {"settings": PINNED, "workers": 0, "target": sg.Target(solver_seconds=0)}
SCANS = [street_scan(seed, beams=16, columns=120, strays=0) for seed in range(2)]
SCRIPT = """
import time
import streamgrid as sg

def slow(chunk=8, note="plain"):
    time.sleep(0.1)
    return sg.Graph(low=sg.source(chunk=chunk, split="serial").z.reduce("min"))
"""
CHUNKS = list(range(2, 12))


def rows_of(folder):
    with (folder / "sweep.csv").open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    sg.explore("knn", SCANS[0], folder, sweep=SPACE, **QUICK)
    return rows_of(folder)


@pytest.mark.parametrize("least", [0.8, 0.9, 0.96])
def test_it_finds_the_best_of_everything_in_a_third_of_the_evaluations(everything, least):
    good = [row for row in everything if float(row["recall"]) >= least]
    best = min(good, key=lambda row: int(row["memory_bits"]) * int(row["cycles"]))
    report = sg.explore("knn", SCANS[0], min_quality=least, space=SPACE, **QUICK).report
    assert {name: str(report["best"]["settings"][name]) for name in SPACE} == {
        n: best[n] for n in SPACE
    }
    assert report["exploration"]["evaluations"] <= len(everything) / 3
    assert report["best"] in report["front"]
    front = np.array(
        [[-p["quality"]["recall"], p["memory_bits"], p["cycles"]] for p in report["front"]]
    )
    assert (front[:, None] <= front).all(axis=2).sum() == len(front)


def test_a_long_deadline_that_needs_far_less_memory_is_not_pruned(everything):
    least = min(int(row["memory_bits"]) for row in everything if float(row["recall"]) >= 0.6)
    for goal in ({"minimise": "memory"}, {"minimise": "cycles", "max_memory_bits": least}):
        study = sg.explore("knn", SCANS[0], min_quality=0.6, space=SPACE, **goal, **QUICK)
        assert study.report["best"]["memory_bits"] == least


def test_the_command_pins_what_was_auto(tmp_path):
    report = sg.explore("knn", SCANS[0], tmp_path, sweep={"chunk": [32]}, workers=0).report
    assert report["command"].startswith("streamgrid run knn ")
    assert f"--set split={report['settings']['split']} --set chunk=32" in report["command"]


def test_the_winner_is_checked_on_other_frames_and_its_command_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = [f"scan {i}.npy" for i in range(2)]
    for file, scan in zip(files, SCANS, strict=True):
        np.save(file, scan.points)
    space = {"chunk": [64], "window": [3], "deadline": [16, 64]}
    report = sg.explore("knn", files, "out", min_quality=0.8, space=space, **QUICK).report
    alone = sg.run("knn", files[1], backend="cycle", settings=report["settings"]).report
    assert report["exploration"]["held_out"] == {"frames": 1, "quality": alone["quality"]}
    assert main([*shlex.split(report["command"])[1:], "--backend", "cycle"]) == 0
    assert (
        json.loads((tmp_path / "out/best/report.json").read_text())["settings"]
        == report["settings"]
    )


def test_an_unreachable_quality_fails_with_the_best_found(tmp_path):
    space = {"chunk": [16, 32], "window": [1], "deadline": [16, 32, 64]}
    with pytest.raises(
        sg.CheckError, match=r"best found has recall 0\.\d+, short of 0.999: chunk=32"
    ):
        sg.explore("knn", SCANS[0], tmp_path, min_quality=0.999, space=space, **QUICK)
    assert json.loads((tmp_path / "report.json").read_text())["best"]["settings"]["chunk"] == 32


def test_a_finalist_trains_on_under_its_own_setting(tmp_path):
    model, study = tmp_path / "model", tmp_path / "study"
    tiny.trained(output=model, epochs=1)
    data = tmp_path / "shapes.npz"
    shapes = tiny.data()
    np.savez(
        data,
        **{f"{split}_points": getattr(shapes, split).points for split in ("train", "test")},
        **{f"{split}_labels": getattr(shapes, split).labels for split in ("train", "test")},
    )
    options = {"space": {"window": [1]}, "fine_tune": data, "epochs": 1, "workers": 0}
    with pytest.raises(sg.CheckError, match="short of 1"):
        sg.explore(model, data, study, min_quality=1, target=QUICK["target"], **options)
    (finalist,) = (study / "finalists").iterdir()
    assert json.loads((finalist / "report.json").read_text())["settings"]["window"] == 1


def test_a_limit_on_memory_holds(everything):
    limit = np.median([int(row["memory_bits"]) for row in everything])
    options = {"space": SPACE, "minimise": "cycles", "max_memory_bits": limit}
    best = sg.explore("knn", SCANS[0], min_quality=0.8, **options, **QUICK).report["best"]
    allowed = [
        r for r in everything if float(r["recall"]) >= 0.8 and int(r["memory_bits"]) <= limit
    ]
    assert best["cycles"] == min(int(row["cycles"]) for row in allowed)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "--min-quality"),
        (["--sweep", "chunck=1,2"], "chunck"),
        (["--sweep", "chunk="], "NAME=A,B"),
        (["--sweep", "k=0", "--workers", "0"], "k=0 is impossible"),
        (["--sweep", "k=1", "--scheduler", "nonsense://"], "no Dask scheduler"),
    ],
)
def test_bad_input_exits_2(tmp_path, capsys, words, message):
    np.save(tmp_path / "scan.npy", SCANS[0].points)
    assert (
        main(["explore", "knn", str(tmp_path / "scan.npy"), "-o", str(tmp_path / "out"), *words])
        == 2
    )
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("study", [{"sweep": {}}, {"sweep": {"k": 4}}, {"sweep": {"k": "4"}}])
def test_a_sweep_needs_lists_of_values(study):
    with pytest.raises(sg.InputError, match=r"--sweep|list of values"):
        sg.explore("knn", SCANS[0], **study)


def test_values_may_be_an_array():
    report = sg.explore("knn", SCANS[0], sweep={"chunk": np.array([32, 64])}, **QUICK).report
    assert report["exploration"]["space"] == {"chunk": [32, 64]}


def test_a_workers_own_trouble_is_never_a_settings_result(tmp_path, monkeypatch):
    def pipeline(chunk=8):
        if os.environ["LACKING"] and threading.current_thread() is not threading.main_thread():
            raise sg.InputError("table.txt: no such file.")
        return sg.Graph(x=sg.source(chunk=chunk).x)

    study = {"inputs": SCANS[0], "output": tmp_path, "sweep": {"chunk": [0, 8]}, "workers": 0}
    monkeypatch.setenv("LACKING", "1")
    with pytest.raises(sg.ToolError, match=r"worker failed .* table\.txt"):
        sg.explore(pipeline, **study)
    assert not any("table.txt" in path.read_text() for path in tmp_path.iterdir())
    monkeypatch.setenv("LACKING", "")
    best = sg.explore(pipeline, **study).report["best"]
    assert ["chunk=0" in row["error"] for row in rows_of(tmp_path)] == [True, False]
    assert best["energy_with_host_pj"] > best["energy_pj"]


@contextmanager
def process(*words):
    child = subprocess.Popen([sys.executable, "-m", *map(str, words)], stderr=subprocess.DEVNULL)
    try:
        yield child
    finally:
        child.kill()
        child.wait()


def wait_for(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_cluster_equals_a_local_run_and_no_kill_loses_a_result(tmp_path):
    script, scan, note = tmp_path / "mine.py", tmp_path / "scan.npy", "=1+1"
    script.write_text(SCRIPT)
    np.save(scan, SCANS[0].points[:200])
    sg.explore(script, scan, tmp_path / "local", sweep={"chunk": CHUNKS, "note": [note]}, workers=0)
    assert {row["note"] for row in rows_of(tmp_path / "local")} == {f"'{note}"}

    contact, journal = tmp_path / "scheduler.json", tmp_path / "out/evaluations.jsonl"
    on_loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    shared = [*on_loopback, "--scheduler-file", contact]
    worker = ["distributed.cli.dask_worker", *shared, "--no-nanny", "--nthreads", 1]

    def finished():
        return journal.read_text().splitlines() if journal.exists() else []

    with process("distributed.cli.dask_scheduler", *shared, "--port", 0) as scheduler:
        with process(*worker) as doomed, process(*worker):
            wait_for(lambda: contact.exists() and contact.read_text().endswith("}"))
            words = ["explore", script, scan, "-o", tmp_path / "out"]
            words += ["--sweep", f"chunk={','.join(map(str, CHUNKS))}", "--sweep", f"note={note}"]
            words += ["--scheduler", json.loads(contact.read_text())["address"]]
            with process("streamgrid", *words) as sweep:
                wait_for(lambda: len(finished()) >= 1)
                doomed.kill()
                wait_for(lambda: len(finished()) >= 4)
                sweep.send_signal(signal.SIGKILL)
            before = finished()
            with journal.open("a") as file:
                file.write('{"format": 1, "key": "cut sho')
            assert main(list(map(str, words))) == 0
        scheduler.kill()
        scheduler.wait()
        assert main(list(map(str, words))) == 2
    assert len(before) < len(CHUNKS)
    assert finished()[: len(before)] == before
    assert len(finished()) == len(CHUNKS) + 1
    assert rows_of(tmp_path / "out") == rows_of(tmp_path / "local")
