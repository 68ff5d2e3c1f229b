"""Recall against cycles and memory reads, for both engines: python benchmarks/engines.py [SCAN]

Runs the `knn` pipeline on the cycle backend over a range of deadlines, with 16 distance units in
every design. A read is a point or a leaf's box fetched from the window.
"""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure

import streamgrid as sg
from streamgrid.units import BITS_IN_KIB

UNITS = 16
DESIGNS: dict[str, tuple[dict[str, Any], tuple[int, ...]]] = {
    "tiles": ({"engine": "tiles"}, (64, 128, 192, 256, 384)),
    "kdtree": ({"engine": "kdtree"}, (64, 96, 128, 192, 256)),
    "kdtree, elision=0": ({"engine": "kdtree", "elision": 0}, (64, 96, 128, 192, 256)),
}


class Point(NamedTuple):
    """Cycles and reads are for each query."""

    deadline: int | None
    recall: float
    cycles: float
    reads: float


def measure(name: str, scan: Path | None, deadline: int | None) -> Point:
    """Prints a row of the table too."""
    settings = {**DESIGNS[name][0], "deadline": deadline, "units": UNITS}
    report = sg.run("knn", scan, backend="cycle", settings=settings).report
    events, queries = report["activity"], report["frames"][0]["points"]
    reads = events["point_reads"] + events.get("box_evaluations", 0)
    cycles = report["cycles"]["simulated"]
    point = Point(deadline, report["quality"]["recall"], cycles / queries, reads / queries)
    print(
        f"| {name} | {deadline or 'none'} | {point.recall:.3f} | {point.cycles:.1f} "
        f"| {point.reads:.1f} | {events['distance_evaluations'] / queries:.0f} "
        f"| {report['memory_bits']['total'] / BITS_IN_KIB:.0f} |",
        flush=True,
    )
    return point


def draw(curves: dict[str, list[Point]], path: Path) -> None:
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    by_cycles, by_reads = figure.subplots(1, 2, sharey=True)
    for axes, cost in ((by_cycles, "cycles"), (by_reads, "reads")):
        for (name, points), marker in zip(curves.items(), "os^", strict=True):
            costs = [getattr(point, cost) for point in points]
            axes.plot(costs, [point.recall for point in points], marker=marker, label=name)
        axes.set_xlim(left=0)
        axes.grid(alpha=0.3)
    by_cycles.set(xlabel=f"cycles a query, with {UNITS} distance units", ylabel="recall")
    by_reads.set(xlabel="memory reads a query")
    by_cycles.legend(loc="lower right")
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scan", nargs="?", type=Path, help="default: the generated scene")
    parser.add_argument("--figure", type=Path, help="where to draw the curves")
    arguments = parser.parse_args()
    print("| engine | deadline | recall | cycles | reads | distances | memory, KiB |")
    print("|---|---|---|---|---|---|---|")
    curves = {
        name: [measure(name, arguments.scan, deadline) for deadline in deadlines]
        for name, (_, deadlines) in DESIGNS.items()
    }
    for name in ("tiles", "kdtree"):
        measure(name, arguments.scan, None)
    if arguments.figure:
        draw(curves, arguments.figure)


if __name__ == "__main__":
    main()
