"""Every bundled pipeline's Verilog through Verilator's lint, and its driver through gcc.

    python benchmarks/lint.py [--small] [NAME...]

The default lint has no waiver, and -Wall has those of lint.vlt. Any warning gives status 1.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from small_settings import SMALL

import streamgrid as sg
from streamgrid.tools import search_path

CHECKS = {
    "default": "verilator --lint-only -f files.f",
    "-Wall": "verilator --lint-only -Wall lint.vlt -f files.f",
    "C99": "gcc -std=c99 -pedantic -Wall -Wextra -Werror -fsyntax-only driver/streamgrid_top.c",
}


def warnings_of(command: str, folder: Path) -> int:
    done = subprocess.run(command.split(), cwd=folder, capture_output=True, text=True)
    print(done.stderr[:2000], end="", file=sys.stderr)
    return max(len(re.findall(r"^%Warning|error:", done.stderr, re.M)), done.returncode != 0)


def passes(name: str, pipeline: str, settings: dict[str, object]) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        sg.build(pipeline, None, scratch, settings=settings)
        folders = [path.parent for path in Path(scratch).rglob("files.f")]
        counts = [
            # A chip of several graphs is driven through theirs.
            sum(warnings_of(command, f) for f in folders if (check, f.name) != ("C99", "chip"))
            for check, command in CHECKS.items()
        ]
    print(f"| `{name}` | {' | '.join(map(str, counts))} |", flush=True)
    return bool(folders) and not any(counts)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default all")
    parser.add_argument("--small", action="store_true", help="at a small setting, not the defaults")
    args = parser.parse_args()
    os.environ["PATH"] = search_path()
    designs = SMALL if args.small else {name: (name, {}) for name in sg.bundled_pipelines()}
    print(f"| warnings | {' | '.join(CHECKS)} |")
    results = [passes(name, *designs[name]) for name in args.names or designs]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
