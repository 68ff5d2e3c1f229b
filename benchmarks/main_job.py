"""The main job's figures: python benchmarks/main_job.py [SCAN] [--long]

It runs `denoise` twice in RTL, the second time with a warm build, and twice on the cycle model.
With --long it also streams ten copies of the scan, as one frame, through the same Verilog.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import streamgrid as sg
from streamgrid.units import BITS_IN_KIB


def command(folder, *words):
    """The report, and the command's seconds by the clock and on the CPU."""
    start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(
        [sys.executable, "-m", "streamgrid", "run", *words, "-o", folder],
        check=True,
        capture_output=True,
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return json.loads((folder / "report.json").read_text()), time.perf_counter() - start, cpu


def main(folder, inputs, long):
    for _ in range(2):
        rtl, wall, cpu = command(folder / "rtl", "denoise", *inputs)
        cycle, _, _ = command(folder / "cycle", "denoise", *inputs, "--backend", "cycle")
    points, cycles = rtl["frames"][0]["points"], rtl["cycles"]
    print(f"{points:,} points: {cycles}, {cycles['simulated'] / points:.2f} a point")
    print(f"memory {rtl['memory_bits']['total'] / BITS_IN_KIB:.1f} KiB, quality {rtl['quality']}")
    print(f"warm rerun {wall:.1f} s ({cpu:.1f} s of CPU): {rtl['seconds']}")
    ratio = rtl["seconds"]["simulate"] / cycle["seconds"]["simulate"]
    print(f"cycle backend {cycle['seconds']['simulate']:.2f} s, {ratio:.0f} times as fast")
    if long:
        scan = sg.read(inputs[0]) if inputs else sg.bundled_pipelines()["denoise"].scene(0)[0]
        np.save(folder / "long.npy", np.tile(scan.points, (10, 1)))
        report, _, _ = command(folder / "long", folder / "rtl", folder / "long.npy")
        tops = {(folder / run / "rtl/streamgrid_top.v").read_text() for run in ("rtl", "long")}
        print(f"ten times as long: {report['cycles']}, same Verilog: {len(tops) == 1}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="*", metavar="SCAN")
    parser.add_argument("--long", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        main(Path(name), args.inputs, args.long)
