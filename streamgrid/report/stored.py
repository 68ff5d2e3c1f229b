"""The folder of results: written whole or not at all, and read back."""

from __future__ import annotations

import json
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from streamgrid.dataflow.schedule.plan import Plan
from streamgrid.errors import InputError
from streamgrid.report.page import PAGE, render_page

FORMAT = 1
REPORT = "report.json"
# What marks a folder as a trained model's.
CHECKPOINT = "checkpoint.safetensors"
_ALWAYS_THERE = {"format", "pipeline", "settings", "design"}


def read_report(folder: Path) -> dict[str, Any]:
    path = folder / REPORT
    try:
        report = json.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{folder} has no {REPORT}, so no command wrote it.") from error
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}.") from error
    if not isinstance(report, dict) or not report.keys() >= _ALWAYS_THERE:
        raise InputError(f"{path} is not a StreamGrid report.")
    if report["format"] != FORMAT:
        raise InputError(f"{path} has format {report['format']}; upgrade StreamGrid to read it.")
    return report


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """An empty folder inside `folder`, to fill and `publish`. Otherwise nothing of it stays."""
    if (folder / CHECKPOINT).exists():
        raise InputError(f"{folder} holds a trained model. Use another folder for the results.")
    existed = folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        staged = Path(tempfile.mkdtemp(prefix=".partial-", dir=folder))
    except OSError as error:
        raise InputError(f"cannot write to the folder {folder}: {error.strerror}.") from error
    try:
        yield staged
    finally:
        shutil.rmtree(staged, ignore_errors=True)
        if not existed:
            with suppress(OSError):
                folder.rmdir()


def publish(staged: Path, report: Mapping[str, Any], plans: Sequence[Plan] = ()) -> None:
    """Moves the staged files, `report` and its page up, in place of the last report's files."""
    folder = staged.parent
    page = render_page(json.loads(json.dumps(report, default=_plain)), plans, staged.iterdir())
    (staged / PAGE).write_text(page, encoding="utf-8", errors="replace")
    files = sorted(p.relative_to(staged).as_posix() for p in staged.rglob("*") if p.is_file())
    text = json.dumps({**report, "files": files}, indent=2, default=_plain)
    (staged / REPORT).write_text(text + "\n", encoding="utf-8")
    earlier = _earlier_files(folder)
    for name in files:
        _check_replaceable(folder / name, staged / name, ours=name in earlier)
    for name in [*files, REPORT]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (staged / name).replace(folder / name)
    for name in earlier - set(files):
        (folder / name).unlink(missing_ok=True)
        with suppress(OSError):
            for emptied in Path(name).parents[:-1]:
                (folder / emptied).rmdir()


def _earlier_files(folder: Path) -> set[str]:
    try:
        listed = read_report(folder).get("files", [])
    except InputError:
        return set()
    return {name for name in listed if (folder / name).resolve().is_relative_to(folder.resolve())}


def _check_replaceable(target: Path, staged: Path, *, ours: bool) -> None:
    """A source file that no command wrote is the user's work."""
    is_source = target.suffix in (".py", ".toml") and target.is_file()
    if target.is_dir() or (is_source and not ours and target.read_bytes() != staged.read_bytes()):
        raise InputError(f"{target} is in the way, and no command wrote it. Use another folder.")


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise InputError(
        f"the setting {value!r} cannot be stored; use numbers, text or tuples of them."
    )
