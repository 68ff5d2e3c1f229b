"""`streamgrid compare`."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Mapping
from typing import Final

import streamgrid
from streamgrid.cli.options import add_pipeline_command, report_of
from streamgrid.cli.showing import progress_bar, show_lines, show_table, show_warnings
from streamgrid.cli.types import Commands
from streamgrid.report.summary import comparison_lines, subject_lines
from streamgrid.report.types import DesignRow
from streamgrid.units import joules, kib

_COSTS: Final = ("cycles", "memory_bits", "dram_bits", "energy_pj", "energy_with_host_pj")
_HEADINGS = ("design", "cycles", "memory", "DRAM", "energy", "with host", "quality", "basis")


def add_compare_command(commands: Commands) -> None:
    parser = add_pipeline_command(commands, "compare", "set the design beside the baselines")
    add = parser.add_argument
    add("--designs", metavar="A,B", help="only these (default: all that apply)")
    add("--baseline", metavar="module:Name", action="append", default=[], help="add your own")
    add("--backend", choices=["cycle", "rtl"], default="cycle", help="rtl also checks ours in RTL")
    parser.set_defaults(handler=_compare)


def _compare(args: argparse.Namespace) -> int:
    with progress_bar() as progress:
        report = report_of(
            streamgrid.compare,
            args,
            "backend",
            designs=args.designs and [name.strip() for name in args.designs.split(",")],
            baselines=args.baseline,
            progress=progress,
        )
    print(report["pipeline"])
    show_lines(subject_lines(report))
    show_table([_HEADINGS, *_rows(report["designs"])], numbers=range(1, len(_COSTS) + 1))
    if len(report["designs"]) > 1:
        show_table([("over streamgrid", *_HEADINGS[1:6]), *_ratios(report["designs"])])
    print()
    show_lines([*comparison_lines(report), ("written to", args.output)])
    show_warnings(report)
    return 0


def _rows(designs: Mapping[str, DesignRow]) -> Iterator[tuple[str, ...]]:
    for name, row in designs.items():
        quality = next((f"{n} {value:.4g}" for n, value in row["quality"].items()), "-")
        sizes = kib(row["memory_bits"]), kib(row["dram_bits"])
        energies = joules(row["energy_pj"]), joules(row["energy_with_host_pj"])
        yield name, f"{row['cycles']:,}", *sizes, *energies, quality, row["basis"]


def _ratios(designs: Mapping[str, DesignRow]) -> Iterator[tuple[str, ...]]:
    ours = designs["streamgrid"]
    for name, row in designs.items():
        if row is not ours:
            yield name, *(f"{row[c] / ours[c]:,.2f}x" if ours[c] else "-" for c in _COSTS)
