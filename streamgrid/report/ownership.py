"""Which files a command wrote, and so which the next one may replace."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from platformdirs import user_state_path

from streamgrid.errors import InputError
from streamgrid.report.staging import file_hash, is_inside
from streamgrid.report.stored import FORMAT, MODEL_FILES, REPORT, check_format, parsed_report
from streamgrid.report.types import Report

HASHES = ".streamgrid-hashes.json"
# Copying a folder can leave its files this many seconds younger than its report.
_COPYING_SECONDS = 1


class Contents:
    """What the last command left in `folder`, and which `inputs` the present one reads.

    `listed` are the files that the report names and that still exist. A listed file that is not in
    `hashes` comes from a version that kept none, so an edit to it cannot be ruled out.
    """

    def __init__(self, folder: Path, inputs: Iterable[Path] = ()) -> None:
        self.folder, self.inputs = folder, InputFiles(inputs)
        self.report: Report | None = None
        self.hashes = _stored_hashes(folder / HASHES)
        names = list(filter(is_inside, self.hashes))
        if os.path.lexists(folder / REPORT):
            try:
                self.report = parsed_report(folder / REPORT)
                names = _listed_in(self.report, folder / REPORT)
            except InputError as error:
                raise InputError(f"{error} Nothing was replaced; use another folder.") from error
        self.listed = [
            name for name in dict.fromkeys([*names, HASHES]) if (folder / name).is_file()
        ]

    def is_ours(self, name: str) -> bool:
        """Whether a command wrote the file, and nothing shows that it was edited since."""
        path = self.folder / name
        if name not in self.listed or path.is_symlink():
            return False
        if name in self.hashes:
            now = report_hash(self.report) if self.report and name == REPORT else file_hash(path)
            return now == self.hashes[name]
        if name == HASHES:
            return True
        return path.stat().st_mtime <= (self.folder / REPORT).stat().st_mtime + _COPYING_SECONDS

    def may_remove(self, name: str) -> bool:
        path = self.folder / name
        is_elsewhere = not path.resolve().is_relative_to(self.folder.resolve())
        return not is_elsewhere and path not in self.inputs and self.is_ours(name)

    def check_replaceable(self, name: str, leaving: Collection[str] = ()) -> None:
        """Refuses if a new file `name` would cost the user one. Those `leaving` do not count."""
        path = self.folder / name
        if path in self.inputs:
            raise _in_the_way(path, "it is an input of this command")
        if os.path.lexists(path) and name not in leaving and not self.is_ours(name):
            edited = name in self.listed
            raise _in_the_way(path, "it has been edited" if edited else "no command wrote it")
        for parent in Path(name).parents[:-1]:
            above = self.folder / parent
            if os.path.lexists(above) and not above.is_dir() and parent.as_posix() not in leaving:
                raise _in_the_way(above, "it is not a folder")


class InputFiles:
    """The files that a command reads, under whatever name or link they are asked about."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._files = set(map(self._identity, paths)) - {None}

    def __contains__(self, path: Path) -> bool:
        return self._identity(path) in self._files

    @staticmethod
    def _identity(path: Path) -> tuple[int, int] | None:
        with suppress(OSError, ValueError, RuntimeError):
            status = path.expanduser().stat()
            return status.st_dev, status.st_ino
        return None


def _in_the_way(path: Path, reason: str) -> InputError:
    return InputError(f"{path} is in the way, and {reason}. Move it, or use another folder.")


def report_hash(report: Mapping[str, object]) -> str:
    """The hash of what a report says, apart from its layout and its list of files."""
    said = {key: value for key, value in report.items() if key != "files"}
    return hashlib.sha256(json.dumps(said, sort_keys=True).encode()).hexdigest()


def _listed_in(report: Report, path: Path) -> list[str]:
    # The first version's `train` listed nothing, and always wrote the same files.
    names = report.get("files", list(MODEL_FILES) if "training" in report else [])
    for listed in (names, report.get("saved", [])):
        if not isinstance(listed, list) or not all(map(is_inside, listed)):
            raise InputError(f"{path} is damaged: it must list files in the folder by name.")
    return [REPORT, *(Path(name).as_posix() for name in names)]


def _stored_hashes(path: Path) -> dict[str, str]:
    try:
        stored = json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError):
        return {}
    check_format(path, stored)
    match stored:
        case {"sha256": dict(hashes)}:
            return hashes
    return {}


def write_hashes(path: Path, hashes: Mapping[str, str]) -> None:
    path.write_text(json.dumps({"format": FORMAT, "sha256": hashes}, indent=2), encoding="utf-8")


def remember(path: Path) -> None:
    """Notes in the user's state folder that a command wrote `path`, which no report lists."""
    with suppress(OSError):
        _note_on(path).parent.mkdir(parents=True, exist_ok=True)
        _note_on(path).write_text(file_hash(path), encoding="utf-8")


def is_remembered(path: Path) -> bool:
    """Whether `path` is still as it was when `remember` saw it."""
    with suppress(OSError, ValueError):
        return _note_on(path).read_text(encoding="utf-8") == file_hash(path)
    return False


def _note_on(path: Path) -> Path:
    name = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()
    return user_state_path("streamgrid") / "written" / name
