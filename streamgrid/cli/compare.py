"""`streamgrid compare`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from streamgrid.cli.options import add_pipeline_command, job_options
from streamgrid.cli.showing import progress_bar, show_lines, show_table

_COSTS = ("cycles", "memory_bits", "dram_bits", "energy_pj", "energy_with_host_pj")
_HEADINGS = ("design", "cycles", "memory", "DRAM", "energy", "with host", "quality", "basis")


def add_compare_command(commands: Any) -> None:
    parser = add_pipeline_command(commands, "compare", "set the design beside the baselines")
    add = parser.add_argument
    add("--designs", metavar="A,B", help="only these (default: all that apply)")
    add("--baseline", metavar="module:Name", action="append", default=[], help="add your own")
    add("--backend", choices=["cycle", "rtl"], default="cycle", help="rtl also checks ours in RTL")
    add("--bandwidth", metavar="BYTES", type=float, help="of DRAM, a cycle (default: 25.6 GB/s)")
    parser.set_defaults(handler=_compare)


def _compare(args: argparse.Namespace) -> int:
    from streamgrid.report.terminal import summary
    from streamgrid.studies.compare import compare

    with progress_bar() as progress:
        report = compare(
            args.pipeline,
            args.inputs,
            args.output,
            designs=args.designs and [name.strip() for name in args.designs.split(",")],
            baselines=args.baseline,
            backend=args.backend,
            bandwidth=args.bandwidth,
            progress=progress,
            **job_options(args),
        ).report
    print(report["pipeline"])
    show_lines(line for line in summary(report) if line[0] in ("settings", "input"))
    show_table([_HEADINGS, *_rows(report["designs"])], numbers=range(1, len(_COSTS) + 1))
    if len(report["designs"]) > 1:
        show_table([("over streamgrid", *_HEADINGS[1:6]), *_ratios(report["designs"])])
    print()
    show_lines([*_remarks(report), ("written to", args.output)])
    for warning in report.get("warnings", []):
        print(f"warning: {warning}", file=sys.stderr)
    return 0


def _rows(designs: Mapping[str, Any]) -> Iterator[tuple[str, ...]]:
    from streamgrid.report.terminal import joules, kib

    for name, row in designs.items():
        quality = next((f"{n} {value:.4g}" for n, value in row["quality"].items()), "-")
        sizes = kib(row["memory_bits"]), kib(row["dram_bits"])
        energies = joules(row["energy_pj"]), joules(row["energy_with_host_pj"])
        yield name, f"{row['cycles']:,}", *sizes, *energies, quality, row["basis"]


def _ratios(designs: Mapping[str, Any]) -> Iterator[tuple[str, ...]]:
    ours = designs["streamgrid"]
    for name, row in designs.items():
        if row is not ours:
            yield name, *(f"{row[c] / ours[c]:,.2f}x" if ours[c] else "-" for c in _COSTS)


def _remarks(report: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    units = {n: report["activity"].get(n) for n in ("distance_units", "multipliers")}
    shared = [f"{count:,} {name.replace('_', ' ')}" for name, count in units.items() if count]
    shared += [
        f"{report['technology']} energy model",
        f"DRAM at {report['bandwidth']:g} bytes a cycle",
    ]
    yield "all designs", ", ".join(shared)
    for name, row in report["designs"].items():
        if row["notes"]:
            yield name, "; ".join(row["notes"])
    if left_out := report["designs_left_out"]:
        yield "left out", "; ".join(f"{name} {reason}" for name, reason in left_out.items())
