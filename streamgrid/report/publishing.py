"""How every command writes: wholly or not at all, and never over a file of the user's."""

from __future__ import annotations

import json
import os
import shutil
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import numpy as np

from streamgrid.dataflow.schedule.plan import Plan
from streamgrid.errors import InputError
from streamgrid.report.ownership import (
    HASHES,
    Contents,
    InputFiles,
    is_remembered,
    remember,
    report_hash,
    write_hashes,
)
from streamgrid.report.page import render_page
from streamgrid.report.staging import PREFIX, file_hash, locked, move_up, staging_in
from streamgrid.report.stored import PAGE, REPORT
from streamgrid.report.types import Report

EARLIER = "earlier"


def publish(
    staged: Path,
    report: Report,
    plans: Sequence[Plan] = (),
    *,
    inputs: Iterable[Path] = (),
    saved: Sequence[Path] = (),
    superseded: Collection[str] = (),
) -> None:
    """Moves the staged files, `report` and its page up, in place of the last report's files.

    `inputs` are the files that the command reads, and `saved` those that it writes apart.
    `superseded` names files of its own in the folder that no report lists, and that go as well.
    """
    plain: Report = json.loads(json.dumps(report, default=_plain))
    page = render_page(plain, plans, staged.iterdir())
    (staged / PAGE).write_text(page, encoding="utf-8", errors="replace")
    new = {name: file_hash(staged / name) for name in _files_below(staged)}
    with locked(staged.parent):
        old = Contents(staged.parent, inputs)
        arriving = {name: new[name] for name in new if not _has_hash(old.folder / name, new[name])}
        staying = [name for name in new if name not in arriving]
        outdated = [n for n in old.listed if n not in staying and old.may_remove(n)]
        for name in [REPORT, *arriving, HASHES]:
            old.check_replaceable(name, [*outdated, *superseded])
        replaced = [name for name in arriving if (old.folder / name).exists()]
        leaving = list(dict.fromkeys([*outdated, *replaced, *sorted({*superseded} - {*staying})]))

        # What stays is listed again only if it was ours: a user's identical file remains theirs.
        kept = [name for name in old.listed if name not in leaving and old.is_ours(name)]
        hashes = {name: old.hashes[name] for name in kept if name in old.hashes} | arriving
        confirmed = (n for n in staying if n in kept and old.folder / n not in old.inputs)
        hashes |= {name: new[name] for name in [*confirmed, *({*superseded} & {*staying})]}
        plain["files"] = sorted({*kept, *hashes, HASHES})
        if beside := _saved_inside(old, saved):
            plain["saved"] = beside
        (staged / REPORT).write_text(json.dumps(plain, indent=2) + "\n", encoding="utf-8")
        write_hashes(staged / HASHES, {**hashes, REPORT: report_hash(plain)})

        unproved = [n for n in leaving if n in old.listed and n not in (*old.hashes, HASHES)]
        spare = next(_free_names(old.folder, EARLIER))
        copies = [_copied(old.folder / name, staged, f"{spare}/{name}") for name in unproved]
        # The report is first to leave and last to arrive, so it never lies beside others' files.
        arriving |= {name: file_hash(staged / name) for name in [*copies, HASHES, REPORT]}
        move_up(staged, arriving, leaving)
    if unproved:
        warnings.warn(
            f"{old.folder} had no hashes to show that its files are unedited, so those that were "
            f"replaced are now in {old.folder / spare}. Delete that if you do not need them.",
            stacklevel=2,
        )


@contextmanager
def saving(path: Path, inputs: Iterable[Path], flag: str = "--save") -> Iterator[Path]:
    """A file to write, which becomes `path` if the block succeeds. See `check_saved` too."""
    if path in InputFiles(inputs):
        raise InputError(f"{flag} {path} is an input of this command. Give another name.")
    target = path.resolve()
    with staging_in(target.parent, f"{PREFIX}save-") as staged:
        try:
            yield staged / path.name
        except InputError as error:
            error.args = (str(error).replace(str(staged / path.name), str(path)),)
            raise
        (staged / path.name).replace(target)
    remember(target)


def check_saved(new: Path, path: Path, flag: str = "--save") -> None:
    """Refuses if something of the user's would be lost when `new` becomes `path`."""
    is_harmless = not path.exists() or path.stat().st_size == 0 or is_remembered(path)
    if not is_harmless and not _has_hash(path, file_hash(new)):
        raise InputError(
            f"{flag} {path} is in the way: no command wrote it, or it has been edited. Move it, "
            "or give another name."
        )


def keep_after_failure(file: Path, folder: Path, name: str) -> None:
    """Moves `file` into `folder` as `name`, with a number if a file of the user's has that name."""
    if not is_remembered(folder / name):
        name = next(_free_names(folder, name))
    remember(file.replace(folder / name))


def _free_names(folder: Path, name: str) -> Iterator[str]:
    stem, suffix = Path(name).stem, Path(name).suffix
    names = (f"{stem}_{number}{suffix}" if number > 1 else name for number in count(1))
    return (each for each in names if not os.path.lexists(folder / each))


def _files_below(folder: Path) -> list[str]:
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())


def _has_hash(path: Path, expected: str) -> bool:
    return path.is_file() and file_hash(path) == expected


def _copied(source: Path, staged: Path, name: str) -> str:
    (staged / name).parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(source, staged / name)
    return name


def _saved_inside(old: Contents, saved: Sequence[Path]) -> list[str]:
    """What `--save` and `--dram-trace` put into the folder. Readers must not take it for scans."""
    earlier = old.report.get("saved", []) if old.report else []
    names = {name for name in earlier if (old.folder / name).exists()}
    names |= {path.name for path in saved if path.resolve().parent == old.folder.resolve()}
    return sorted(names)


def _plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise InputError(
        f"the setting {value!r} cannot be stored; use numbers, text or tuples of them."
    )
