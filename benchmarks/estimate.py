"""The estimate of `--device` against Yosys: python benchmarks/estimate.py [-o DIR] [NAME ...]

The estimate's rules were corrected on the same graphs at other sizes, and on none of these designs.
DIR keeps Yosys's results, which serve again for as long as a design's Verilog is the same.
"""

import argparse
import hashlib
import json
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

import streamgrid as sg
from streamgrid.commands.design import emitted
from streamgrid.commands.job import prepare
from streamgrid.commands.synth.devices import device_named
from streamgrid.commands.synth.estimate import estimate
from streamgrid.commands.synth.yosys import map_to

MOST_ERROR = 0.2
JUDGED = ("luts", "dsps", "block_rams")
CLOUD = np.random.default_rng(0).normal(size=(64, 3))
LEAVES = {"chunk": 8, "leaf": 2, "deadline": None, "k": 3, "bits": 12, "units": 2}


def points(chunk=48, bits=15):
    return sg.source(chunk=chunk, bits=bits)


def centred():
    z = points(1500).z
    return sg.Graph(out=z - z.reduce("max").broadcast())


def lengths():
    return sg.Graph(out=points().map(lambda p: sg.sqrt(p.xyz.steps().dot(p.xyz.steps()), 2)))


def ratio():
    return sg.Graph(out=points().map(lambda p: (p.x.steps() * p.y.steps()).divide(p.z.steps(), 0)))


def blur():
    return sg.Graph(out=points(800, 10).z.steps().stencil(lambda w: w.sum(), (3, 3), width=800))


def ordered():
    return sg.Graph(out=sg.sort(points(8, 11), "z", window=1))


def layer():
    weights = np.random.default_rng(0).integers(-99, 99, (4, 3))
    return sg.Graph(out=points(bits=11).map(lambda p: [p.xyz.steps().dot(row) for row in weights]))


def table():
    rom = sg.Vector(np.random.default_rng(0).integers(0, 2**17, 2048))
    return sg.Graph(out=points(bits=11).map(lambda p: rom[p.x.steps()] * p.y.steps()))


def running():
    return sg.Graph(out=sg.scan(points().z.steps(), sg.maximum, 0))


def lowest_by_key():
    given = points(128, 7)
    return sg.Graph(out=sg.reduce_by(given.z, given.x.steps(), "min"))


def highest():
    return sg.Graph(out=points(bits=13).top_k(4, "z", 12))


# A pipeline, its device, its settings, and its cycles a point if it has a target.
DESIGNS = {
    "centred-ice40": (centred, "ice40-up5k", {}, None),
    "lengths-slow": (lengths, "ice40-up5k", {}, 8),
    "centred": (centred, "ecp5-25", {}, None),
    "lengths": (lengths, "ecp5-25", {}, None),
    "lengths-zynq": (lengths, "xc7z020", {}, None),
    "ratio": (ratio, "ecp5-25", {}, None),
    "ratio-ice40": (ratio, "ice40-up5k", {}, None),
    "blur": (blur, "ecp5-25", {}, None),
    "blur-ultrascale": (blur, "xczu3eg", {}, None),
    "ordered": (ordered, "ecp5-25", {}, None),
    "layer": (layer, "ecp5-25", {}, None),
    "layer-slow": (layer, "ecp5-25", {}, 4),
    "table": (table, "ecp5-25", {}, None),
    "table-ice40": (table, "ice40-up5k", {}, None),
    "running": (running, "ice40-up5k", {}, None),
    "lowest": (lowest_by_key, "ecp5-25", {}, None),
    "highest": (highest, "ecp5-25", {}, None),
    "knn": ("knn", "ecp5-25", LEAVES, None),
    "range": ("range", "ice40-up5k", LEAVES, None),
    "voxelize": ("voxelize", "ecp5-25", {"chunk": 8, "window": 1, "bits": 13}, None),
}


def both(name, cache):
    """The estimate's totals, and Yosys's."""
    pipeline, device_name, settings, cycles = DESIGNS[name]
    device, target = device_named(device_name), sg.Target(cycles_per_point=cycles)
    job = prepare(
        pipeline, CLOUD, settings=settings, target=target, multiplier=device.fabric.multiplier
    )
    (rtl,) = emitted(job, job.backend())
    digest = hashlib.sha256(json.dumps([device.script, rtl.sources]).encode()).hexdigest()
    kept = cache / f"{name}-{digest[:16]}.json"
    if not kept.exists():
        with tempfile.TemporaryDirectory() as folder:
            stages = map_to(device, rtl, Path(folder)).stages
        kept.write_text(json.dumps(sum(stages.values(), Counter())), "utf-8")
    return estimate(device, [rtl]).totals, Counter(json.loads(kept.read_text("utf-8")))


def main(names, cache):
    print("| design | device | LUTs, estimate / Yosys | DSPs | block RAMs | flip-flops |")
    print("|---|---|---|---|---|---|")
    missed = []
    for name in names:
        ours, theirs = both(name, cache)
        cells = (f"{ours[each]:,} / {theirs[each]:,}" for each in (*JUDGED, "flip_flops"))
        print(f"| {name} | {DESIGNS[name][1]} | {' | '.join(cells)} |", flush=True)
        if any(abs(ours[each] - theirs[each]) > MOST_ERROR * theirs[each] for each in JUDGED):
            missed.append(name)
    if missed:
        raise SystemExit(f"more than {MOST_ERROR:.0%} off: {', '.join(missed)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(DESIGNS))
    parser.add_argument("-o", "--output", type=Path, metavar="DIR")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.output or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        main(args.names, folder)
