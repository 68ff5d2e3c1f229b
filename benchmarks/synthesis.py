"""Every bundled pipeline through Yosys at its defaults, or its exported bench through Icarus.

    python benchmarks/synthesis.py [--bench] [NAME...]

A latch, a combinational loop, other memory bits than planned or a failed bench gives status 1.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from small_settings import SMALL

import streamgrid as sg
from streamgrid.tools import search_path

RESOURCES = ("luts", "flip_flops", "block_rams", "dsps", "memory_bits")
# Icarus takes minutes over a longer period.
LONGEST_SIMULATED = 20_000


def synthesises(name: str) -> bool:
    report = sg.synth(name).report
    figures, planned = report["synthesis"], report["memory_bits"]["total"]
    cells = " | ".join(f"{figures[resource]:,}" for resource in RESOURCES)
    fits = all(figures[resource] <= most for resource, most in figures["capacity"].items())
    print(f"| `{name}` | {cells} | {planned:,} | {'yes' if fits else 'no'} |", flush=True)
    return figures["memory_bits"] == planned


def bench_passes(name: str) -> bool:
    pipeline, settings = SMALL[name]
    verdicts = []
    with tempfile.TemporaryDirectory() as scratch:
        plans = sg.build(pipeline, None, scratch, settings=settings).plans
        for plan, files in zip(plans, sorted(Path(scratch).rglob("files.f")), strict=True):
            verdicts.append(icarus(files.parent) if plan.period <= LONGEST_SIMULATED else "not run")
    print(f"{name}: {' '.join(verdicts)}", flush=True)
    return all(verdict.startswith(("PASS", "not run")) for verdict in verdicts)


def icarus(folder: Path) -> str:
    subprocess.run(["iverilog", "-g2005", "bench/bench.v", "-f", "files.f"], cwd=folder, check=True)
    done = subprocess.run(["vvp", "-n", "a.out"], cwd=folder, capture_output=True, text=True)
    return done.stdout.splitlines()[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default all")
    parser.add_argument("--bench", action="store_true", help="run the bench, at a small setting")
    args = parser.parse_args()
    os.environ["PATH"] = search_path()
    if args.bench:
        results = [bench_passes(name) for name in args.names or SMALL]
    else:
        print(f"| | {' | '.join(RESOURCES)} | planned bits | fits an ECP5-85 |")
        results = [synthesises(name) for name in args.names or sg.bundled_pipelines()]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
