"""`streamgrid list`."""

from __future__ import annotations

import argparse

import streamgrid
from streamgrid.cli.showing import show_lines
from streamgrid.cli.types import Commands
from streamgrid.settings import settings_text


def add_list_command(commands: Commands) -> None:
    summary = "show the bundled pipelines, with their settings and defaults"
    commands.add_parser("list", help=summary, description=summary).set_defaults(handler=_list)


def _list(args: argparse.Namespace) -> int:
    for name, pipeline in streamgrid.bundled_pipelines().items():
        print(f"{name}: {(pipeline.__doc__ or '').splitlines()[0]}")
        show_lines([("settings", settings_text(pipeline.settings()))])
    return 0
