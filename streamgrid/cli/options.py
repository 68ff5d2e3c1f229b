"""The arguments that every command on a pipeline shares."""

from __future__ import annotations

import argparse
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from streamgrid.cli.files import add_reader_options, reader_options
from streamgrid.errors import InputError

_WORDS = {"none": None, "true": True, "false": False}


def add_pipeline_command(commands: Any, name: str, summary: str) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=summary, description=summary)
    add = parser.add_argument
    add(
        "pipeline",
        metavar="PIPELINE",
        help="a bundled name, file.py[:function], or a DIR written earlier",
    )
    add("inputs", metavar="INPUT", nargs="*", help="a frame each; by default a generated scene")
    add("-o", "--output", metavar="DIR", required=True, help="the folder for the results")
    add("--set", metavar="NAME=VALUE", action="append", default=[], help="change a setting")
    add("--limit", metavar="N", type=int, help="take the first N frames")
    add("--seed", metavar="N", type=int, default=0, help="of the generated scene and of pauses")
    add("--depth", metavar="BUFFER=N", action="append", default=[], help="force a buffer's depth")
    add("--top", metavar="NAME", help="the top module's name (default: streamgrid_top)")
    add_reader_options(parser)
    return parser


def job_options(args: argparse.Namespace) -> dict[str, Any]:
    """The shared arguments, as keywords of the Python functions."""
    return {
        "settings": assignments("--set", args.set),
        "limit": args.limit,
        "seed": args.seed,
        "reading": reader_options(args),
        "depths": assignments("--depth", args.depth) or None,
        "top": args.top,
    }


def assignments(flag: str, texts: Sequence[str]) -> dict[str, Any]:
    values = {}
    for text in texts:
        name, equals, value = text.partition("=") if flag == "--set" else text.rpartition("=")
        if not (name and equals and value):
            raise InputError(f"{flag} {text} is not of the form NAME=VALUE.")
        values[name.strip()] = parse_value(value)
    return values


def parse_value(text: str) -> Any:
    """A number, none, true or false; a tuple of numbers as 1,1 or 3x3x1; or else the text."""
    text = text.strip()
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    pieces = re.split("[,x×]", text.strip("()[]"))
    if len(pieces) > 1:
        parts = tuple(map(parse_value, pieces))
        if all(isinstance(part, int | float) for part in parts):
            return parts
    return text
