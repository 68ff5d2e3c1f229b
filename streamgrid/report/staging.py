"""Hidden folders in which files are prepared, and from which they move up all together.

A command holds a lock on its staging folder, so one that nobody has locked is stale.
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from streamgrid.errors import InputError

PREFIX = ".partial-"
# While files move, the staging folder has those that left, and a list of those that arrive.
_LEFT, _ARRIVING = ".left", ".arriving.json"


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_inside(name: object) -> bool:
    """Whether `name`, from a list that anyone may have edited, stays below its folder."""
    if not isinstance(name, str) or "\0" in name:
        return False
    return bool(parts := Path(name).parts) and not Path(name).anchor and ".." not in parts


@contextmanager
def locked(folder: Path, *, wait: bool = True) -> Iterator[bool]:
    """Gives whether this process holds `folder`. On a file system without locks it never does."""
    with ExitStack() as stack:
        held = False
        with suppress(ImportError, OSError):
            import fcntl

            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            held = True
        yield held


@contextmanager
def staging_in(folder: Path, prefix: str = PREFIX) -> Iterator[Path]:
    """An empty folder inside `folder`. Afterwards it goes, with any empty folders made for it."""
    with ExitStack() as stack:
        for missing in (*reversed(folder.parents), folder):
            if not os.path.lexists(missing):
                stack.callback(_remove_if_empty, missing)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            sweep(folder, prefix)
            with locked(folder):
                staged = Path(tempfile.mkdtemp(prefix=prefix, dir=folder))
                stack.enter_context(locked(staged))
                stack.callback(_discard, staged)
        except OSError as error:
            raise InputError(f"cannot write to the folder {folder}: {error.strerror}.") from error
        yield staged


def sweep(folder: Path, prefix: str = PREFIX) -> None:
    """Removes the staging folders of commands that were killed, and undoes what those had moved."""
    with locked(folder):
        for staged in list(folder.glob(f"{prefix}*")):
            if staged.is_dir() and not staged.is_symlink():
                with locked(staged, wait=False) as stale:
                    if stale:
                        _discard(staged)


def was_cut_short(folder: Path) -> bool:
    """Whether a command began to move its files into `folder`, and has not finished."""
    return any(folder.glob(f"{PREFIX}*/{_ARRIVING}"))


def move_up(staged: Path, arriving: Mapping[str, str], leaving: Collection[str]) -> None:
    """The files `leaving` go, and those `arriving` move up from `staged`; or else nothing changes.

    `arriving` maps each name to its hash. Both move in the order given.
    """
    folder = staged.parent
    (staged / _ARRIVING).write_text(json.dumps(arriving), encoding="utf-8")
    try:
        for name in leaving:
            _move(folder / name, staged / _LEFT / name)
            _remove_emptied(folder, name)
        for name in arriving:
            _move(staged / name, folder / name)
        (staged / _ARRIVING).unlink()
    finally:
        _undo(staged)


def _undo(staged: Path) -> None:
    """Takes back an unfinished `move_up`, but for files that have been edited since."""
    folder, left = staged.parent, staged / _LEFT
    try:
        arriving = dict(json.loads((staged / _ARRIVING).read_text(encoding="utf-8")))
    except (FileNotFoundError, ValueError, TypeError):
        return
    for name in filter(is_inside, arriving):
        target = folder / name
        has_moved = not (staged / name).exists() and target.is_file()
        if has_moved and file_hash(target) == arriving[name]:
            _move(target, staged / name)
        _remove_emptied(folder, name)
    for path in [path for path in left.rglob("*") if path.is_file()]:
        if not os.path.lexists(target := folder / path.relative_to(left)):
            _move(path, target)
    (staged / _ARRIVING).unlink()


def _discard(staged: Path) -> None:
    # If the undoing fails, the folder stays: it may have the only copy of earlier results.
    with suppress(OSError):
        _undo(staged)
        shutil.rmtree(staged)


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)


def _remove_emptied(folder: Path, name: str) -> None:
    for parent in Path(name).parents[:-1]:
        _remove_if_empty(folder / parent)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
