"""`streamgrid plan`, `build` and `run`."""

from __future__ import annotations

import argparse

import streamgrid
from streamgrid.cli.options import add_pipeline_command, report_of
from streamgrid.cli.showing import progress_bar, show_report
from streamgrid.cli.types import Commands


def add_design_commands(commands: Commands) -> None:
    add_pipeline_command(commands, "plan", "find the schedule and the buffer sizes").set_defaults(
        handler=_plan
    )
    add_pipeline_command(commands, "build", "plan, and emit Verilog").set_defaults(handler=_build)
    parser = add_pipeline_command(commands, "run", "plan, simulate on the inputs, and check")
    add = parser.add_argument
    add("--backend", choices=["rtl", "cycle"], default="rtl", help="cycle needs no Verilator")
    add("--waves", action="store_true", help="write waves.vcd; keep the input small")
    add(
        "--idle",
        metavar="P",
        type=float,
        default=0.0,
        help="chance that an input pauses in a cycle",
    )
    add("--stall", metavar="P", type=float, default=0.0, help="the same for an output")
    add("--dram-trace", metavar="FILE", help="write every DRAM access, as Ramulator reads it")
    add("--save", metavar="FILE", help="write the resulting cloud as PLY, PCD, LAS or NPY")
    parser.set_defaults(handler=_run)


def _plan(args: argparse.Namespace) -> int:
    return show_report(report_of(streamgrid.plan, args), args.output)


def _build(args: argparse.Namespace) -> int:
    return show_report(report_of(streamgrid.build, args), args.output)


def _run(args: argparse.Namespace) -> int:
    flags = ("backend", "waves", "idle", "stall", "save", "dram_trace")
    with progress_bar() as progress:
        report = report_of(streamgrid.run, args, *flags, progress=progress)
    return show_report(report, args.output)
