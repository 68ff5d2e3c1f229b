"""Every bundled pipeline at a small setting: its exported bench in Icarus, and Yosys's verdict.

    python benchmarks/synthesis.py [--unmapped] [NAME...]

A latch, a combinational loop, other memory bits than planned or a failed bench gives status 1.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from small_settings import SMALL

import streamgrid as sg
from streamgrid.rtl_templates.verilog import emit
from streamgrid.studies.export import exported_files
from streamgrid.studies.synthesis import yosys
from streamgrid.studies.synthesis.devices import DEFAULT_DEVICE, DEVICES

# Icarus takes minutes over a longer period.
LONGEST_SIMULATED = 20_000


def bench_verdict(rtl, folder: Path) -> str:
    if rtl.top.plan.period > LONGEST_SIMULATED:
        return "not run"
    for name, text in exported_files(rtl).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    subprocess.run(["iverilog", "-g2005", "bench/bench.v", "-f", "files.f"], cwd=folder, check=True)
    done = subprocess.run(["vvp", "-n", "a.out"], cwd=folder, capture_output=True, text=True)
    return done.stdout.splitlines()[0]


def check(name: str, *, mapped: bool) -> bool:
    pipeline, settings = SMALL[name]
    good = True
    for plan in sg.plan(pipeline, settings=settings).plans:
        rtl, planned = emit(plan), plan.memory_bits()["total"]
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            bits = yosys.inspect(rtl, folder).total()
            verdict = bench_verdict(rtl, folder)
            line = f"{name}: {bits:,} memory bits of {planned:,} planned; bench {verdict}"
            if mapped:
                device = DEVICES[DEFAULT_DEVICE]
                stages = yosys.map_to(device, rtl, folder).stages.values()
                line += "".join(f" {r}={sum(s[r] for s in stages):,}" for r in device.resources)
        good &= bits == planned and "FAIL" not in verdict
        print(line, flush=True)
    return good


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(SMALL))
    parser.add_argument("--unmapped", action="store_true", help="stop before mapping to the ECP5")
    args = parser.parse_args()
    results = [check(name, mapped=not args.unmapped) for name in args.names or SMALL]
    who = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    print(f"{sum(resource.getrusage(each).ru_utime for each in who):.0f} CPU seconds")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
