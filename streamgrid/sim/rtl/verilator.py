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

import cocotb_tools.config
from cocotb_tools.check_results import get_results
from cocotb_tools.runner import Verilator
from filelock import FileLock, Timeout

from streamgrid.errors import CheckError, ToolError
from streamgrid.tools import INSTALL, cache_folder, find, search_path

_OLDEST = 5.036
_KEPT_BUILDS = 200
_INSTALL = f"Install it with `{INSTALL}`, or use --backend cycle."
_QUIET = ["-Wno-fatal", "-Wno-lint", "-Wno-style"]
_FLAGS = ["--timing", *_QUIET, "--x-assign", "fast", "-O3"]
# g++ takes far longer on one huge function than on its parts.
_FLAGS += ["--output-split-cfuncs", "300"]
_LARGE_DESIGN_BYTES = 4 * 2**20


def find_verilator() -> str:
    """Gives the first Verilator that cocotb can use, so that an old one on PATH hides no other."""
    path = search_path()
    found = filter(None, (shutil.which("verilator", path=each) for each in path.split(os.pathsep)))
    refusals = []
    for program in found:
        version = _version_of(program, path)
        if version >= _OLDEST:
            return str(Path(program).absolute())
        too_old = f"Verilator {version:.3f} is too old; cocotb needs {_OLDEST} or later."
        refusals.append(too_old if version else f"Verilator at {program} does not run.")
    raise ToolError(f"{refusals[0] if refusals else 'Verilator is not on PATH.'} {_INSTALL}")


def verilator_version() -> str:
    """Gives the version, having checked that all else that a simulation needs is there too."""
    version = f"{_version_of(find_verilator(), search_path()):.3f}"
    for needed in ("make", _compiler().split()[0]):
        if find(needed) is None:
            raise ToolError(
                f"Verilator {version} needs {needed}, which is not on PATH. Install it."
            )
    return version


@cache
def _version_of(program: str, path: str) -> float:
    """Gives 0 for a program that does not run. Verilator looks for Perl on `path`."""
    with suppress(OSError):
        banner = _run([program, "--version"], path).stdout
        if found := re.search(r"Verilator (\d+\.\d+)", banner):
            return float(found[1])
    return 0


def _run(
    command: Sequence[str], path: str, folder: str | None = None
) -> subprocess.CompletedProcess[str]:
    environment = {**os.environ, "PATH": path}
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, errors="replace", check=False
    )


def _compiler() -> str:
    return os.environ.get("CXX") or "g++"


class _Runner(Verilator):
    optimisation = "-O2"

    def _simulator_in_path_build_only(self) -> None:
        self.executable = find_verilator()

    def _set_env_common(self) -> None:
        try:
            super()._set_env_common()
        except ValueError as error:
            raise ToolError(f"cocotb cannot use this Python: {error}.") from error
        self.env["PATH"] = os.pathsep.join([self.env["PATH"], search_path()])

    def _build_command(self) -> list[list[str]]:
        verilate, make = super()._build_command()
        links = self.build_dir.parent
        # Reach cocotb and Python through links, in case their own paths have a space.
        cocotb_folder = str(cocotb_tools.config.libs_dir.parent)
        if re.search(r"\s", cocotb_folder):
            link = _link(links, "cocotb", cocotb_folder)
            verilate = [argument.replace(cocotb_folder, link) for argument in verilate]
        settings = {
            "PYTHON3": _link(links, "python", os.path.realpath(sys.executable)),
            "CXX": _compiler(),
            "LINK": _compiler(),
            "AR": "ar",
            "VM_PARALLEL_BUILDS": "0",
            "OPT_FAST": self.optimisation,
            "OPT_GLOBAL": "-O1",
            "OBJCACHE": "ccache" if find("ccache") else "",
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
    """Gives the folder with the simulator of `files`, from the cache if it is there and whole.

    `fast` trades build time for speed of simulation.
    Unless `public`, cocotb sees only what a .vlt file among `files` makes public.
    """
    flags = [*_FLAGS, *([] if public else ["--no-public-flat-rw"])]
    tools = verilator_version(), str(cocotb_tools.config.libs_dir)
    recipe = (*tools, top, flags, waves, fast, files)
    folder = cache_folder() / f"build-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:24]}"
    with FileLock(f"{folder}.lock"):
        if not _is_whole(folder, top):
            _compile(folder, files, top, flags, waves=waves, fast=fast)
            (folder / "built").write_bytes(_digest(folder / top))
            _forget_old_builds()
        (folder / "built").touch()
    return folder


def _is_whole(folder: Path, top: str) -> bool:
    """The file `built` holds the simulator's hash, which shows any damage since it was built."""
    with suppress(OSError):
        is_unchanged = (folder / "built").read_bytes() == _digest(folder / top)
        return is_unchanged and os.access(folder / top, os.X_OK)
    return False


def _digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def _compile(
    folder: Path, files: Mapping[str, str], top: str, flags: list[str], *, waves: bool, fast: bool
) -> None:
    """Builds the simulator, and keeps nothing else in `folder`."""
    with FileLock(folder.parent / "pruning.lock"):
        shutil.rmtree(folder, ignore_errors=True)
        folder.unlink(missing_ok=True)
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


def check_verilog(sources: Mapping[str, str], top: str) -> None:
    """Raises `CheckError` if Verilator is installed and cannot elaborate `sources`."""
    try:
        program = find_verilator()
    except ToolError:
        return
    # A user's block may hold a vendor's primitive. Early Verilators lack this warning's name.
    lenient = ["--bbox-unsup", "-Wfuture-MODMISSING", "-Wno-MODMISSING", *_QUIET]
    # This stops once the design is elaborated, in half the time of --lint-only.
    elaborate = ["--json-only", "--json-only-output", os.devnull, "--timing"]
    with tempfile.TemporaryDirectory() as folder:
        for name, text in sources.items():
            Path(folder, name).write_text(text, encoding="utf-8")
        command = [program, *elaborate, *lenient, "--top-module", top, *sources]
        done = _run(command, search_path(), folder)
    if done.returncode:
        raise CheckError(f"the Verilog is invalid:\n{_errors_among(done.stderr)}")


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
    return _errors_among(log.read_text(errors="replace") if log.exists() else "")


def _errors_among(output: str) -> str:
    lines = output.splitlines()
    errors = [line for line in lines if re.search("error", line, re.IGNORECASE)]
    return "\n".join(errors[:8] or lines[-12:])
