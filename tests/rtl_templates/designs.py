"""A small graph with one of everything that a port or a driver must handle, and ways to run it."""

import shutil
import subprocess

import numpy as np
import pytest

import streamgrid as sg

needs_icarus = pytest.mark.skipif(not shutil.which("iverilog"), reason="needs Icarus Verilog")
QUICK_MAKE = "CXX=g++ LINK=g++ AR=ar VM_PARALLEL_BUILDS=0 OPT_FAST=-O0 OPT_GLOBAL=-O0"
QUICK_MAKE += " OBJCACHE=ccache" * bool(shutil.which("ccache"))
WEIGHTS = np.array([[1, -2, 3], [-4, 5, 6]], np.int8)


def sampler(reach=0.9, load=True):
    """`reach` is first read two periods after its frame starts."""
    points = sg.source(chunk=4, leaf=2, deadline=12, bits=10, resolution=0.01, split="serial")
    centre = sg.parameter("centre", unit="position", default=(0.1, 0.2, -0.3))
    limit = sg.parameter("reach", sg.fixed(36, 20), unit="length", default=reach)
    found = sg.knn(points, k=3, units=1)
    near = points.filter(lambda p, d: (p.x - centre.x < limit) & (d[0] < 0.25), found.distance2)
    steps = points.map(lambda p: (p.x - p.y).steps() * sg.Vector([1, 2, 3]))
    return sg.Graph(
        neighbors=found.index,
        near=near.compact(),
        first=near.x.compact(2),
        mixed=sg.dense(steps, WEIGHTS, np.array([7, -9], np.int32), load=load),
    )


def write(files, folder):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)


def output_of(command, folder, **options):
    """What a command prints, which must succeed."""
    done = subprocess.run(
        command, cwd=folder, capture_output=True, text=True, check=False, timeout=900, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def bench_in_icarus(folder):
    output_of(["iverilog", "-g2005", "-o", "bench.vvp", "bench/bench.v", "-f", "files.f"], folder)
    return output_of(["vvp", "-n", "bench.vvp"], folder)


def assert_passes_lint(folder):
    """With every warning on, the default ones are too, and no waiver names one of those."""
    waivers = (folder / "lint.vlt").read_text().splitlines()[2:]
    assert all(
        line.startswith("lint_off -rule UNUSEDSIGNAL") and " // " in line for line in waivers
    )
    output_of(["verilator", "--lint-only", "-Wall", "lint.vlt", "-f", "files.f"], folder)
