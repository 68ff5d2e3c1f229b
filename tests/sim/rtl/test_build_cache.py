"""The cache of Verilator builds, which runs share."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from filelock import FileLock

from streamgrid.sim.rtl import verilator

SCRIPT = """
import streamgrid as sg

def scaled(gain=1):
    points = sg.source(chunk=4, split="serial", resolution=1)
    return sg.Graph(height=points.z.map(lambda z: z.steps() * gain))
"""


def test_runs_at_once_on_a_cold_cache_share_equal_builds_and_keep_others_apart(tmp_path):
    (tmp_path / "scaled.py").write_text(SCRIPT)
    np.save(tmp_path / "cloud.npy", np.arange(30.0).reshape(10, 3))
    environment = {**os.environ, "STREAMGRID_CACHE": str(tmp_path / "cache")}
    command = [sys.executable, "-m", "streamgrid", "run", "scaled.py", "cloud.npy"]
    gains = {"first": 3, "same": 3, "other": 5}
    runs = {
        name: subprocess.Popen(
            [*command, "-o", name, f"--set=gain={gain}"],
            cwd=tmp_path,
            env=environment,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        for name, gain in gains.items()
    }
    errors = {name: run.communicate()[1] for name, run in runs.items()}
    for name, gain in gains.items():
        assert runs[name].returncode == 0, errors[name]
        assert json.loads((tmp_path / name / "report.json").read_text())["mismatches"] == 0
        with np.load(tmp_path / name / "outputs.npz") as outputs:
            assert np.diff(outputs["height"]).tolist() == [3 * gain] * 9
    assert len(list((tmp_path / "cache").glob("build-*/built"))) == 2


def test_the_oldest_builds_go_unless_a_run_is_taking_one_up(tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMGRID_CACHE", str(tmp_path))
    monkeypatch.setattr(verilator, "_KEPT_BUILDS", 1)
    for second, name in enumerate(["build-busy", "build-old", "build-new"]):
        (tmp_path / name).mkdir()
        (tmp_path / name / "built").touch()
        os.utime(tmp_path / name / "built", (second, second))
    with FileLock(tmp_path / "build-busy.lock"):
        verilator._forget_old_builds()
    assert {path.name for path in tmp_path.iterdir() if path.is_dir()} == {
        "build-busy",
        "build-new",
    }


@pytest.mark.parametrize(
    "damage",
    [
        lambda simulator: simulator.write_bytes(b"simul"),
        lambda simulator: simulator.write_bytes(b"simulatos"),
        lambda simulator: simulator.unlink(),
        lambda simulator: simulator.chmod(0o644),
        lambda simulator: simulator.with_name("built").write_bytes(b""),
    ],
    ids=["cut", "changed", "lost", "not executable", "no hash"],
)
def test_a_damaged_build_is_built_again_and_a_whole_one_is_not(tmp_path, monkeypatch, damage):
    monkeypatch.setenv("STREAMGRID_CACHE", str(tmp_path))
    builds = []

    def stand_in(runner, build_dir, hdl_toplevel, **options):
        builds.append(build_dir / hdl_toplevel)
        builds[-1].write_bytes(b"simulator")
        builds[-1].chmod(0o755)

    monkeypatch.setattr(verilator._Runner, "build", stand_in)
    verilator.build({"top.v": ""}, "top")
    damage(builds[0])
    for _ in range(2):
        assert (verilator.build({"top.v": ""}, "top") / "top").read_bytes() == b"simulator"
    assert len(builds) == 2
