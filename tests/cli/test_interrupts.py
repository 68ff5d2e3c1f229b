import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import streamgrid as sg


def as_another_error():
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt as error:
        raise ImportError("initialization failed") from error


def in_a_finaliser():
    class Finalised:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    Finalised()
    for _ in range(3000):
        time.sleep(0.01)
    pytest.fail("the command went on")


@pytest.mark.parametrize("landing", [as_another_error, in_a_finaliser])
def test_ctrl_c_ends_a_command_wherever_it_lands(cli, monkeypatch, landing):
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    monkeypatch.setattr(sg, "plan", lambda *given, **options: landing())
    try:
        assert cli("plan", "knn", "-o", "out") == (130, "", "interrupted\n")
    finally:
        signal.signal(signal.SIGINT, usual)


SCRIPT = """
import pathlib, time
import streamgrid as sg

def slow(chunk=8):
    if chunk == 4:
        pathlib.Path("working").touch()
        time.sleep(600)
    return sg.Graph(x=sg.source(chunk=chunk).x)
"""


def test_ctrl_c_silences_the_workers_of_a_study(tmp_path):
    Path(tmp_path, "slow.py").write_text(SCRIPT)
    words = "-m streamgrid explore slow.py -o out --sweep chunk=4 --workers 1"
    with subprocess.Popen(
        [sys.executable, *words.split()],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as study:
        while study.poll() is None and not Path(tmp_path, "working").exists():
            time.sleep(0.05)
        os.killpg(study.pid, signal.SIGINT)
        assert (study.communicate(timeout=120)[1], study.returncode) == ("interrupted\n", 130)
    assert not Path(tmp_path, "out").exists()
