"""The `streamgrid` command. Heavy imports wait until a command runs, to keep `--help` fast."""

from __future__ import annotations

import argparse
import os
import signal
import sys
import warnings
from collections.abc import Sequence

from streamgrid import __version__
from streamgrid.cli.interrupts import interruptible
from streamgrid.errors import CheckError, StreamGridError


def parse(arguments: Sequence[str] | None = None) -> argparse.Namespace:
    """The command's arguments, with its `handler`. Exits with status 2 if they are wrong."""
    # Imported here, where `main` is ready for Ctrl-C.
    from streamgrid.cli.compare import add_compare_command
    from streamgrid.cli.design import add_design_commands
    from streamgrid.cli.diff import add_diff_command
    from streamgrid.cli.explore import add_explore_command
    from streamgrid.cli.files import add_info_command
    from streamgrid.cli.listing import add_list_command
    from streamgrid.cli.synth import add_synth_command
    from streamgrid.cli.tools import add_tools_command
    from streamgrid.cli.train import add_train_command

    parser = argparse.ArgumentParser(
        prog="streamgrid", description="Streaming point-cloud hardware from a dataflow graph."
    )
    parser.add_argument("--version", action="version", version=f"streamgrid {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    add_list_command(commands)
    add_info_command(commands)
    add_design_commands(commands)
    add_synth_command(commands)
    add_compare_command(commands)
    add_explore_command(commands)
    add_diff_command(commands)
    add_train_command(commands)
    add_tools_command(commands)
    args, rest = parser.parse_known_args(arguments)
    # argparse stops collecting INPUTs at the first option.
    if rest and (not hasattr(args, "inputs") or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:
        args.inputs += rest
    return args


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit status: 0 success; 1 a check failed; 2 bad input or a missing tool; 130 Ctrl-C."""
    try:
        with interruptible(), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            args = parse(arguments)
            return args.handler(args)
    except StreamGridError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1 if isinstance(error, CheckError) else 2
    except BrokenPipeError:
        # A reader such as `head` has had enough. Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (OSError, MemoryError) as error:
        print(f"error: {str(error) or 'out of memory'}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        if arguments is None:
            # The program ends here, and whatever was cut short would complain as it is collected.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
        return 130
    finally:
        if arguments is None:
            signal.signal(signal.SIGINT, signal.SIG_DFL)


def _show_warning(message: Warning | str, *details: object, **named: object) -> None:
    print(f"warning: {message}", file=sys.stderr)
