"""`streamgrid synth`."""

from __future__ import annotations

import argparse
from collections.abc import Iterator

import streamgrid
from streamgrid.cli.options import add_pipeline_command, report_of
from streamgrid.cli.showing import progress_bar, show_lines, show_report, show_table
from streamgrid.cli.types import Commands
from streamgrid.commands.synth.devices import DEFAULT_DEVICE
from streamgrid.report.summary import RESOURCES, numbers_in, synthesis_lines
from streamgrid.report.types import Synthesis

_OWN_OPTIONS = ("route", "speed_grade", "liberty", "memory_modules")


def add_synth_command(commands: Commands) -> None:
    parser = add_pipeline_command(
        commands,
        "synth",
        "build, and find the area and the clock",
        f"map to it (default: a folder's own, or {DEFAULT_DEVICE})",
    )
    add = parser.add_argument
    add("--route", action="store_true", help="place and route on an ECP5 or iCE40; takes minutes")
    add("--speed-grade", metavar="N", type=int, default=8, help="6, 7 or 8 (default: 8, fastest)")
    add("--liberty", metavar="FILE", help="map the logic to these standard cells instead")
    add("--memory-modules", action="store_true", help="each memory has its own file anyway")
    parser.set_defaults(handler=_synth)


def _synth(args: argparse.Namespace) -> int:
    with progress_bar() as progress:
        report = report_of(streamgrid.synth, args, *_OWN_OPTIONS, progress=progress)
    show_report(report, args.output)
    figures = report["synthesis"]
    show_table(list(_rows(figures)))
    print()
    show_lines(synthesis_lines(figures))
    return 0


def _rows(figures: Synthesis) -> Iterator[tuple[str, ...]]:
    columns = {name: title for name, title in RESOURCES.items() if name in figures}
    columns |= {"memory_bits": "memory bits", "planned_memory_bits": "planned"}
    yield "stage", *columns.values()
    used = {stage["name"]: numbers_in(stage) for stage in figures["stages"]}
    for stage, own in used.items():
        yield stage, *(f"{own[name]:,.0f}" for name in columns)
    yield "total", *(f"{sum(own[name] for own in used.values()):,.0f}" for name in columns)
