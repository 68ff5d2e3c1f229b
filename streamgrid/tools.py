"""Finds the programs that are not Python's, and fetches them from conda-forge into the cache."""

from __future__ import annotations

import asyncio
import os
import re
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from streamgrid.errors import ToolError

INSTALL = "streamgrid tools install"
# The programs that an installation offers, each with a flag that only prints its version.
# Verilator runs make and Perl, so they come with it.
PROGRAMS = {
    "verilator": "--version",
    "yosys": "-V",
    "iverilog": "-V",
    "vvp": "-V",
    "ccache": "--version",
    "make": "--version",
    "perl": "--version",
}
_PACKAGES = ("verilator 5.052.*", "yosys", "iverilog", "ccache", "make", "perl")
_CHANNEL = "conda-forge"
_HOME = "streamgrid-tools"
_MOVE_CACHE = "Set STREAMGRID_CACHE to a folder of your own, with no space in its path."


def cache_folder() -> Path:
    """Gives `STREAMGRID_CACHE`, or else the user's cache, ready to be written."""
    folder = _without_spaces(os.environ.get("STREAMGRID_CACHE") or user_cache_path("streamgrid"))
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise ToolError(f"the cache {folder} cannot be written. {_MOVE_CACHE}")
    return folder


def _without_spaces(cache: str | Path) -> Path:
    """Replaces a path with a space, under which make cannot build, by a temporary folder."""
    folder = Path(cache).absolute()
    if re.search(r"\s", str(folder)):
        folder = Path(tempfile.gettempdir()) / f"streamgrid-{os.getuid()}"
        # The cache holds programs, and anyone can make a folder of this name first.
        if os.path.lexists(folder) and folder.lstat().st_uid != os.getuid():
            raise ToolError(f"the cache {folder} belongs to another user. {_MOVE_CACHE}")
    return folder


def search_path() -> str:
    """Gives PATH, followed by the installations in `STREAMGRID_CACHE` and in the user's cache."""
    folders = os.get_exec_path()
    for cache in (os.environ.get("STREAMGRID_CACHE"), user_cache_path("streamgrid")):
        with suppress(ToolError):
            folders += [str(_without_spaces(cache) / _HOME / "bin")] if cache else []
    return os.pathsep.join(folders)


def find(program: str) -> str | None:
    return shutil.which(program, path=search_path())


def install() -> Path:
    """Installs `PROGRAMS` unless they are there and run, and gives the folder that links to them.

    That folder appears last and at once, so an interrupted installation is never used.
    """
    home = cache_folder() / _HOME
    links, staged, packages = home / "bin", home / "staged", home / "packages"
    with FileLock(f"{home}.lock"):
        if _not_running(links):
            _remove_installation(home)
            staged.mkdir(parents=True)
            fetch(_PACKAGES, packages)
            for program in PROGRAMS:
                (staged / program).symlink_to(Path("..", packages.name, "bin", program))
            if broken := _not_running(staged):
                raise ToolError(
                    f"conda-forge's {', '.join(broken)} will not run from {home}. {_MOVE_CACHE}"
                )
            staged.rename(links)
    return links


def _remove_installation(home: Path) -> None:
    """Removes only the folders that `install` makes, and first the one that other commands use."""
    for name in ("bin", "staged", "packages"):
        shutil.rmtree(home / name, ignore_errors=True)


def _not_running(links: Path) -> list[str]:
    environment = {**os.environ, "PATH": os.pathsep.join([*os.get_exec_path(), str(links)])}

    def runs(program: str, flag: str) -> bool:
        with suppress(OSError, subprocess.CalledProcessError):
            subprocess.run(
                [links / program, flag], env=environment, capture_output=True, check=True
            )
            return True
        return False

    return [program for program, flag in PROGRAMS.items() if not runs(program, flag)]


def fetch(packages: tuple[str, ...], folder: Path) -> None:
    """Installs conda-forge's `packages`, with all that they need, into `folder`."""
    import rattler
    from rattler import exceptions

    # Downloads stay inside `folder`, so that whatever an interruption leaves goes with it.
    downloads = folder / "downloads"

    async def solve_and_install() -> None:
        records = await rattler.solve(
            [_CHANNEL],
            packages,
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, folder, cache_dir=downloads / "packages")

    try:
        asyncio.run(solve_and_install())
    except (exceptions.GatewayError, exceptions.SolverError, exceptions.InstallerError) as error:
        raise ToolError(
            f"conda-forge did not give {', '.join(packages)}: {error}\n"
            "Check the network and the disk and try again, or put the programs on PATH yourself."
        ) from error
    finally:
        shutil.rmtree(downloads, ignore_errors=True)
