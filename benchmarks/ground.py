"""`ground` beside Patchwork++, on scans with SemanticKITTI's labels.

    python benchmarks/ground.py SCAN... [--backend cycle] [--set K=V]

Each SCAN is a `velodyne/NAME.bin` with `labels/NAME.label` beside it. The exit status is 1 unless
the mean F1 is at least Patchwork++'s, at a point a cycle and in at most 16 KiB.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
import pypatchworkpp

import streamgrid as sg
from streamgrid.cli.options import assignments
from streamgrid.pipelines.ground.scoring import label_counts, label_scores
from streamgrid.units import BITS_IN_KIB

MOST_KIB = 16
# A frame also takes the design's latency, and the rest of its last chunk.
MOST_CYCLES_A_POINT = 1.02


def patchwork(scan: sg.PointCloud) -> tuple[float, float]:
    """Its F1 and its CPU seconds, at its defaults, which are for KITTI, and with no history."""
    peer = pypatchworkpp.patchworkpp(pypatchworkpp.Parameters())
    rows = np.c_[scan.points, scan["intensity"]]
    started = time.process_time()
    peer.estimateGround(rows)
    seconds = time.process_time() - started
    flags = np.zeros(len(rows), bool)
    flags[peer.getGroundIndices()] = True
    return label_scores(label_counts(scan["semantic"], flags))["f1"], seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scans", nargs="+", type=Path)
    parser.add_argument("--backend", default="rtl")
    parser.add_argument("--set", action="append", default=[])
    args = parser.parse_args()
    settings, rows = assignments("--set", args.set), []
    for path in args.scans:
        scan = sg.read(path)
        if "semantic" not in scan:
            parser.error(f"{path} has no labels beside it.")
        report = sg.run("ground", scan, backend=args.backend, settings=settings).report
        rate = report["cycles"]["simulated"] / len(scan.points)
        kib = report["memory_bits"]["total"] / BITS_IN_KIB
        peer, seconds = patchwork(scan)
        rows.append((report["quality"]["f1"], peer, rate, kib))
        print(
            f"{path.parent.parent.name}/{path.stem}: F1 {rows[-1][0]:.2%}, {rate:.3f} cycles a "
            f"point ({args.backend}), {kib:.1f} KiB; Patchwork++ {peer:.2%} in "
            f"{1000 * seconds:.0f} ms",
            *report["warnings"],
            sep="\n  ",
        )
    (ours, theirs, _, _), (_, _, rate, kib) = np.mean(rows, axis=0), np.max(rows, axis=0)
    print(f"mean F1 {ours:.2%}; Patchwork++ {theirs:.2%}")
    return int(ours < theirs or rate > MOST_CYCLES_A_POINT or kib > MOST_KIB)


if __name__ == "__main__":
    sys.exit(main())
