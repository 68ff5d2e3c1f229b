"""`streamgrid tools install`."""

from __future__ import annotations

import argparse
from contextlib import suppress

from streamgrid.cli.types import Commands
from streamgrid.errors import ToolError


def add_tools_command(commands: Commands) -> None:
    summary = "fetch Verilator, Yosys and Icarus from conda-forge into the user's cache"
    parser = commands.add_parser("tools", help=summary, description=summary)
    parser.add_argument("action", choices=["install"])
    parser.add_argument(
        "--if-missing", action="store_true", help="fetch nothing if PATH has all three"
    )
    parser.set_defaults(handler=_install)


def _install(args: argparse.Namespace) -> int:
    from streamgrid import tools

    if not (args.if_missing and _all_found()):
        print(f"Installing into {tools.cache_folder()}, which takes 1.6 GB the first time.")
        print(f"Verilator, Yosys and Icarus are in {tools.install()}, where commands find them.")
    return 0


def _all_found() -> bool:
    from streamgrid.sim.rtl.verilator import find_verilator
    from streamgrid.tools import find

    with suppress(ToolError):
        return all([find_verilator(), find("yosys"), find("iverilog")])
    return False
