"""From what a user types to files, in natural order."""

import glob
import json
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from streamgrid.cloud.files.formats import blaming
from streamgrid.cloud.files.options import AnyPath
from streamgrid.errors import InputError


def natural_order(paths: Iterable[Path]) -> list[Path]:
    """Sorted so that 9 comes before 10, and the time 1305031102.18 before 1305031102.2."""

    def key(path: Path) -> tuple[list[str | tuple[int, str]], str]:
        # Only a long number is taken to have a fraction: "scan1.10" counts its parts.
        parts = re.split(r"([0-9]{9,}\.[0-9]+|[0-9]+)", str(path).lower())
        return [_number(part) if i % 2 else part for i, part in enumerate(parts)], str(path)

    return sorted(paths, key=key)


def _number(digits: str) -> tuple[int, str]:
    whole, _, fraction = digits.partition(".")
    return int(whole), fraction


def expand(pattern: AnyPath) -> list[Path]:
    """The path itself if it exists, and otherwise what it matches as a glob."""
    path = Path(pattern).expanduser()
    with blaming(path):
        if pattern != "" and path.exists():
            return [path]
        if not re.search(r"[*?[]", str(path)):
            raise InputError("no such file or folder.")
        matches = natural_order(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
        if not matches:
            raise InputError("no file matches this pattern.")
        return without_results(matches) or matches


def without_results(paths: Collection[Path]) -> list[Path]:
    """Leaves out the files that a command has written, as the report beside them says."""
    results = {result for folder in {p.parent for p in paths} for result in _results_in(folder)}
    return [path for path in paths if path not in results]


def _results_in(folder: Path) -> list[Path]:
    with suppress(OSError, ValueError, TypeError):
        match json.loads((folder / "report.json").read_text(encoding="utf-8-sig")):
            case {"pipeline": _, "design": _, "files": list(files)} as report:
                return [folder / name for name in ("report.json", *files, *report.get("saved", []))]
    return []


def files_in(folder: Path, suffixes: Collection[str]) -> list[Path]:
    with blaming(folder):
        visible = (path for path in folder.iterdir() if not path.name.startswith("."))
        return natural_order(p for p in visible if p.suffix.lower() in suffixes and not p.is_dir())
