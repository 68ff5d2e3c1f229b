"""`streamgrid explore`."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from functools import partial

import streamgrid
from streamgrid.cli.options import add_pipeline_command, report_of
from streamgrid.cli.showing import progress_bar, show_lines, show_warnings
from streamgrid.cli.types import Commands
from streamgrid.errors import InputError
from streamgrid.report.summary import summary
from streamgrid.settings import Setting, parse_value
from streamgrid.units import BITS_IN_KIB


def add_explore_command(commands: Commands) -> None:
    parser = add_pipeline_command(
        commands, "explore", "find the cheapest settings that reach a quality"
    )
    add = parser.add_argument_group("exploring").add_argument
    add_axis = partial(add, metavar="NAME=A,B,...", action="append")
    add("--min-quality", metavar="Q", type=float, help="the least recall, accuracy or the like")
    add("--max-memory", metavar="KIB", type=float, help="the most on-chip memory")
    add("--max-cycles", metavar="N", type=float, help="the most cycles for a frame")
    add(
        "--minimise",
        default="product",
        help="memory, cycles, energy (with the host), or by default memory times cycles",
    )
    add_axis("--space", help="search these values of a setting")
    add_axis(
        "--sweep",
        help="instead, evaluate every point into sweep.csv; also of bandwidth and --tech figures",
    )
    add("--fine-tune", metavar="DATA", help="train a model on under the finalists; or generated")
    add("--epochs", metavar="N", type=int, default=5, help="of that fine-tuning")
    add("--scheduler", metavar="ADDRESS", help="of a Dask cluster (default: start a local one)")
    add("--workers", metavar="N", type=int, help="processes of the local cluster; 0 is this one")
    parser.set_defaults(handler=_explore)


def _axes(flag: str, texts: Sequence[str] | None) -> dict[str, list[Setting]] | None:
    axes = {}
    for text in texts or ():
        name, _, values = text.partition("=")
        if not name or "" in values.split(","):
            raise InputError(f"{flag} {text} is not of the form NAME=A,B,...")
        axes[name.strip()] = [parse_value(value) for value in values.split(",")]
    return axes or None


def _explore(args: argparse.Namespace) -> int:
    same = ("min_quality", "max_cycles", "minimise", "fine_tune", "epochs", "scheduler", "workers")
    with progress_bar() as progress:
        report = report_of(
            streamgrid.explore,
            args,
            *same,
            max_memory_bits=None if args.max_memory is None else args.max_memory * BITS_IN_KIB,
            space=_axes("--space", args.space),
            sweep=_axes("--sweep", args.sweep),
            progress=progress,
        )
    from streamgrid.report.page.studies import goal_lines

    print(report["pipeline"])
    lines = [*summary(report)]
    after_best = 1 + [label for label, _ in lines].index("best")
    lines[after_best:after_best] = goal_lines(report)
    show_lines([*lines, ("written to", args.output)])
    show_warnings(report)
    if "command" in report:
        print(f"To run the best setting:\n{report['command']}")
    return 0
