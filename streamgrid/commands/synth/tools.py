"""Finds and runs Yosys and nextpnr."""

from __future__ import annotations

import os
import shutil
import subprocess
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from streamgrid.errors import ToolError
from streamgrid.tools import INSTALL, find, search_path

_SHOWN_LINES = 3


@dataclass(frozen=True)
class Tool:
    """A program on PATH or in the cache, or else its WebAssembly build from PyPI."""

    name: str
    install: str

    def find(self) -> str:
        # pip puts a program beside Python, which is not on PATH unless the venv is active.
        beside = os.pathsep.join([search_path(), sysconfig.get_path("scripts")])
        program = find(self.name) or shutil.which(f"yowasp-{self.name}", path=beside)
        if program is None:
            raise ToolError(f"{self.name} is not on PATH. Install it with `{self.install}`.")
        return str(Path(program).absolute())

    def run(self, arguments: Sequence[str], folder: Path, task: str) -> None:
        done = subprocess.run(
            [self.find(), *arguments],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            check=False,
        )
        if done.returncode:
            lines = done.stdout.splitlines()
            said = [line for line in lines if "ERROR" in line] or lines
            cause = " ".join(said[-_SHOWN_LINES:]) or f"it ended with status {done.returncode}."
            raise ToolError(f"{self.name} could not {task}: {cause}")


YOSYS = Tool("yosys", INSTALL)
NEXTPNR = {
    family: Tool(f"nextpnr-{family}", 'pip install ".[route]"') for family in ("ecp5", "ice40")
}
