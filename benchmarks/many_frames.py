"""Time and memory of the cycle backend against frames: python benchmarks/many_frames.py [SCAN]"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import streamgrid as sg
from streamgrid.cloud.scenes import street_scan


def main(folder):
    scan = sys.argv[1] if len(sys.argv) > 1 else folder / "scan.npy"
    sg.write(folder / "scan.npy", street_scan())
    for frames in (10, 100):
        words = ["run", "denoise", *[scan] * frames, "--backend", "cycle", "-o", folder / "out"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        child = subprocess.Popen([sys.executable, "-m", "streamgrid", *words], **quiet)
        _, status, usage = os.wait4(child.pid, 0)
        assert status == 0
        simulate = json.loads((folder / "out/report.json").read_text())["seconds"]["simulate"]
        print(
            f"{frames:3} frames: simulate {simulate:5.1f} s, whole command "
            f"{usage.ru_utime + usage.ru_stime:5.1f} s of CPU, "
            f"peak {usage.ru_maxrss / 1024:.0f} MiB"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
