"""The arguments that every command on a pipeline shares."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from dataclasses import fields
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING

from streamgrid.checks import whole
from streamgrid.cli.files import add_reader_options, reader_options
from streamgrid.cli.types import Commands
from streamgrid.commands.synth.devices import DEVICES
from streamgrid.dataflow.schedule.target import Target
from streamgrid.errors import InputError
from streamgrid.report.types import Report
from streamgrid.settings import Setting, parse_value

if TYPE_CHECKING:
    from streamgrid.commands.options import JobOptions
    from streamgrid.commands.result import Result

_PREFIXES = {"k": 10**3, "m": 10**6, "g": 10**9}
_MOST_BARE_MHZ = 10_000


def add_pipeline_command(
    commands: Commands, name: str, summary: str, device: str = "take the fastest folding that fits"
) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=summary, description=summary)
    add = parser.add_argument
    add(
        "pipeline",
        metavar="PIPELINE",
        help="a bundled name, file.py[:function], declared stages in a .toml, or an earlier DIR",
    )
    add("inputs", metavar="INPUT", nargs="*", help="a frame each; by default a generated scene")
    add("-o", "--output", metavar="DIR", required=True, help="the folder for the results")
    add("--set", metavar="NAME=VALUE", action="append", default=[], help="change a setting")
    add("--limit", metavar="N", type=int, help="take the first N frames")
    add("--seed", metavar="N", type=int, default=0, help="of the generated scene and of pauses")
    add("--depth", metavar="BUFFER=N", action="append", default=[], help="force a buffer's depth")
    add("--top", metavar="NAME", help="the top module's name (default: streamgrid_top)")
    add(
        "--tech",
        metavar="FILE|NAME=VALUE",
        action="append",
        default=[],
        help="replace figures of the technology table, for energy and area",
    )
    add("--dram", metavar="NAME", help="lpddr4, ddr4 or a .toml; the cycle backend waits for it")
    add(
        "--bandwidth", metavar="BYTES", type=float, help="DRAM's, a cycle; ports get buffers for it"
    )
    add("--normalize", metavar="VARIANT", help="normalise each frame as a pointmap, and map back")
    add("--device", metavar="NAME", help=f"{', '.join(DEVICES)}: {device}")
    add(
        "--as-written",
        action=argparse.BooleanOptionalAction,
        help="share no multiplier, divider or memory, and move no map",
    )
    _add_port_options(parser)
    _add_target_options(parser)
    add_reader_options(parser)
    return parser


def _add_port_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("ports", "how the Verilog meets a system").add_argument
    add("--control", metavar="KIND", help="axi-lite, for registers in place of s_axis_params")
    add("--bus-bits", metavar="N", type=int, help="the width of the streams, which get tkeep")
    add("--bus-clock", metavar="HZ", help="put the ports on a clock of their own, as for --clock")


def _add_target_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "target", "unset foldings become the least that meet it"
    ).add_argument
    add("--fps", metavar="F", type=float, help="frames a second; needs --clock")
    add("--clock", metavar="HZ", help="as 100MHz or 100e6; a bare number below 10,000 is in MHz")
    add("--points", metavar="N", type=count, help="in a frame (default: the largest input's)")
    add("--cycles-per-point", metavar="C", type=float, help="a rate that needs no clock")
    add(
        "--latency",
        metavar="CYCLES",
        type=count,
        help="the most from a chunk in to its last result",
    )
    add("--block-words", metavar="N", type=count, help="round depths up to SRAMs of N words")
    add("--solver-seconds", metavar="S", type=float, help="then take the best so far (default: 20)")


def count(text: str) -> int:
    """A whole number, which may be written as 1e6."""
    if not float(text).is_integer():
        raise ValueError(text)
    return int(float(text))


def _hertz(text: str, flag: str = "--clock") -> float:
    number, prefix = text.strip().lower().removesuffix("hz"), ""
    if number.endswith(tuple(_PREFIXES)):
        number, prefix = number[:-1], number[-1]
    try:
        value = Decimal(number)
        if number == text.strip().lower() and 0 < value < _MOST_BARE_MHZ:
            prefix = "m"
        return float(value * _PREFIXES.get(prefix, 1))
    except ArithmeticError as error:
        raise InputError(f"{flag} {text} is not a frequency. Write it as 100MHz.") from error


def _target(args: argparse.Namespace) -> Target:
    given = {option.name: getattr(args, option.name) for option in fields(Target)}
    return Target(**{**given, "clock": args.clock and _hertz(args.clock)})


def report_of(
    command: Callable[..., Result], args: argparse.Namespace, *flags: str, **more: object
) -> Report:
    """Calls `command` with the shared arguments, its own `flags` as they are, and `more`."""
    own = {name: getattr(args, name) for name in flags} | more
    return command(args.pipeline, args.inputs, args.output, **own, **job_options(args)).report


def job_options(args: argparse.Namespace) -> JobOptions:
    """The shared arguments, as keywords of the Python functions."""
    return {
        "settings": assignments("--set", args.set),
        "limit": args.limit,
        "seed": args.seed,
        "reading": reader_options(args),
        "depths": _depths(args.depth) or None,
        "top": args.top,
        "tech": [*map(_layer, args.tech), *([{"dram": args.dram}] if args.dram else [])] or None,
        "bandwidth": args.bandwidth,
        "normalize": args.normalize,
        "device": args.device,
        "as_written": args.as_written,
        "control": args.control,
        "bus_bits": args.bus_bits,
        "bus_clock": args.bus_clock and _hertz(args.bus_clock, "--bus-clock"),
        "target": _target(args),
    }


def _layer(text: str) -> str | dict[str, Setting]:
    is_figure = "=" in text and not Path(text).exists()
    return assignments("--tech", [text]) if is_figure else text


def _depths(texts: Sequence[str]) -> dict[str, int]:
    return {
        name: whole(f"--depth {name}", n, 0) for name, n in assignments("--depth", texts).items()
    }


def assignments(flag: str, texts: Sequence[str]) -> dict[str, Setting]:
    values = {}
    for text in texts:
        name, equals, value = text.partition("=") if flag == "--set" else text.rpartition("=")
        if not (name and equals and value):
            raise InputError(f"{flag} {text} is not of the form NAME=VALUE.")
        values[name.strip()] = parse_value(value)
    return values
