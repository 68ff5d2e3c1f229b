import os
import subprocess
import sys
from pathlib import Path

import pytest

import streamgrid as sg

EXAMPLES = Path(__file__).parents[1] / "examples"

# The example system takes arguments, and has a test of its own.
SCRIPTS = set(EXAMPLES.rglob("*.py")) - set(EXAMPLES.glob("colorlight/*.py"))


@pytest.mark.parametrize("script", sorted(str(path.relative_to(EXAMPLES)) for path in SCRIPTS))
def test_a_script_runs(script, tmp_path):
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    finished = subprocess.run(
        [sys.executable, EXAMPLES / script],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout


@pytest.mark.parametrize(
    "file", sorted(str(path.relative_to(EXAMPLES)) for path in EXAMPLES.rglob("*.toml"))
)
def test_declared_stages_plan(file):
    assert sg.plan(EXAMPLES / file).report["optimal"]
