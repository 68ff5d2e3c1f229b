"""Builds Verilog with Verilator into a cache, and runs cocotb tests on it."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import cocotb_tools.config
from cocotb_tools.check_results import get_results
from cocotb_tools.runner import Verilator
from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from streamgrid.errors import ToolError

OLDEST = (5, 36)
_KEPT_BUILDS = 200
_INSTALL = "Install it with `micromamba install -c conda-forge verilator`, or use --backend cycle."
_MOVE_CACHE = "Set STREAMGRID_CACHE to a folder of your own, with no space in its path."
_FLAGS = ["--timing", "-Wno-fatal", "-Wno-lint", "-Wno-style", "--x-assign", "fast", "-O3"]
# g++ takes far longer on one huge function than on its parts.
_FLAGS += ["--output-split-cfuncs", "300"]
_LARGE_DESIGN_BYTES = 4 * 2**20


def verilator_version() -> str:
    program = shutil.which("verilator")
    if program is None:
        raise ToolError(f"Verilator is not on PATH. {_INSTALL}")
    for needed in ("make", os.environ.get("CXX", "g++").split()[0]):
        if shutil.which(needed) is None:
            version = _version_of(program)
            raise ToolError(
                f"Verilator {version} needs {needed}, which is not on PATH. Install it."
            )
    return _version_of(program)


@cache
def _version_of(program: str) -> str:
    banner = subprocess.run([program, "--version"], capture_output=True, text=True, check=False)
    found = re.search(r"Verilator (\d+)\.(\d+)", banner.stdout)
    if found is None:
        raise ToolError(f"Verilator at {program} does not run. {_INSTALL}")
    version = f"{found[1]}.{found[2]}"
    if (int(found[1]), int(found[2])) < OLDEST:
        raise ToolError(f"Verilator {version} is too old; cocotb needs 5.036 or later. {_INSTALL}")
    return version


def cache_folder() -> Path:
    """`STREAMGRID_CACHE`, or the user's cache; make cannot build under a path with a space."""
    folder = Path(os.environ.get("STREAMGRID_CACHE") or user_cache_path("streamgrid")).absolute()
    if re.search(r"\s", str(folder)):
        folder = Path(tempfile.gettempdir()) / f"streamgrid-{os.getuid()}"
        # Builds are programs, and anyone can make a folder of this name first.
        if os.path.lexists(folder) and folder.lstat().st_uid != os.getuid():
            raise ToolError(f"the build cache {folder} belongs to another user. {_MOVE_CACHE}")
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise ToolError(f"the build cache {folder} cannot be written. {_MOVE_CACHE}")
    return folder


class _Runner(Verilator):
    optimisation = "-O2"

    def _build_command(self) -> Any:
        verilate, make = super()._build_command()
        links = self.build_dir.parent
        # Reach cocotb and Python through links, in case their own paths have a space.
        cocotb_folder = str(cocotb_tools.config.libs_dir.parent)
        if re.search(r"\s", cocotb_folder):
            link = _link(links, "cocotb", cocotb_folder)
            verilate = [argument.replace(cocotb_folder, link) for argument in verilate]
        compiler = os.environ.get("CXX", "g++")
        settings = {
            "PYTHON3": _link(links, "python", os.path.realpath(sys.executable)),
            "CXX": compiler,
            "LINK": compiler,
            "AR": "ar",
            "VM_PARALLEL_BUILDS": "0",
            "OPT_FAST": self.optimisation,
            "OPT_GLOBAL": "-O1",
            "OBJCACHE": "ccache" if shutil.which("ccache") else "",
        }
        return [verilate, [*make, *(f"{name}={value}" for name, value in settings.items())]]


def _link(folder: Path, name: str, target: str) -> str:
    link = folder / f"{name}-{hashlib.sha256(target.encode()).hexdigest()[:12]}"
    with FileLock(folder / "links.lock"):
        if not link.is_symlink():
            link.symlink_to(target)
    return str(link)


def build(
    files: Mapping[str, str],
    top: str,
    *,
    public: bool = False,
    waves: bool = False,
    fast: bool = True,
) -> Path:
    """The folder with the simulator of `files`. `fast` trades build time for speed of simulation.

    Unless `public`, cocotb sees only what a .vlt file among `files` makes public.
    """
    flags = [*_FLAGS, *([] if public else ["--no-public-flat-rw"])]
    recipe = (
        verilator_version(),
        str(cocotb_tools.config.libs_dir),
        top,
        flags,
        waves,
        fast,
        files,
    )
    folder = cache_folder() / f"build-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:24]}"
    with FileLock(f"{folder}.lock"):
        if not (folder / "built").exists():
            _compile(folder, files, top, flags, waves=waves, fast=fast)
            _forget_old_builds()
        (folder / "built").touch()
    return folder


def _compile(
    folder: Path, files: Mapping[str, str], top: str, flags: list[str], *, waves: bool, fast: bool
) -> None:
    """Leaves the simulator alone in `folder`, in place of whatever a killed build left."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
    runner = _Runner()
    is_large = sum(map(len, files.values())) > _LARGE_DESIGN_BYTES
    runner.optimisation = "-O0" if not fast else "-O1" if is_large else "-O2"
    log = folder / "build.log"
    try:
        runner.build(
            sources=[folder / name for name in files],
            hdl_toplevel=top,
            build_dir=folder,
            build_args=flags,
            timescale=("1ns", "1ns"),
            waves=waves,
            log_file=log,
        )
    except RuntimeError as error:
        raise ToolError(f"Verilator could not build the design:\n{_errors_in(log)}") from error
    for leftover in set(folder.iterdir()) - {folder / top}:
        leftover.unlink()


def _forget_old_builds() -> None:
    """Removes the builds that were used longest ago, but none that another run is taking up."""
    with FileLock(cache_folder() / "pruning.lock"):
        used = {mark: mark.stat().st_mtime for mark in cache_folder().glob("build-*/built")}
        for mark in sorted(used, key=used.__getitem__)[:-_KEPT_BUILDS]:
            with suppress(Timeout), FileLock(f"{mark.parent}.lock", timeout=0):
                if mark.stat().st_mtime == used[mark]:
                    # The mark goes first, so that a half-removed build is never trusted.
                    mark.unlink()
                    shutil.rmtree(mark.parent, ignore_errors=True)


def run_test(
    built: Path,
    top: str,
    module: str,
    folder: Path,
    plusargs: Sequence[str] = (),
    waves: bool = False,
) -> None:
    """Runs the cocotb tests of `module` in `folder`; with `waves` it leaves `dump.vcd` there."""
    log, results = folder / "simulation.log", folder / "results.xml"
    try:
        _Runner().test(
            module,
            top,
            hdl_toplevel_lang="verilog",
            build_dir=built,
            test_dir=folder,
            plusargs=list(plusargs),
            results_xml=str(results),
            waves=waves,
            log_file=log,
        )
        # Outside pytest the runner returns normally when a test fails.
        tests, failures = get_results(results)
    except (RuntimeError, SystemExit):
        tests = failures = 0
    if failures or not tests:
        raise ToolError(f"the simulation failed:\n{_errors_in(log)}")


def _errors_in(log: Path) -> str:
    lines = log.read_text(errors="replace").splitlines() if log.exists() else []
    errors = [line for line in lines if re.search("error", line, re.IGNORECASE)]
    return "\n".join(errors[:8] or lines[-12:])
