"""The files that mark a folder of results, and its report read back."""

from __future__ import annotations

import json
from pathlib import Path
from typing import cast

from streamgrid.errors import InputError
from streamgrid.report.staging import sweep, was_cut_short
from streamgrid.report.types import Report

FORMAT = 1
REPORT = "report.json"
PAGE = "report.html"
CHECKPOINT = "checkpoint.safetensors"
# The checkpoint of a run that will replace the folder's model, once it has finished.
NEXT_CHECKPOINT = "next_checkpoint.safetensors"
MODEL_FILES = (CHECKPOINT, "network.npz", "weights.safetensors", "curves.png", PAGE)
_ALWAYS_THERE = {"format", "pipeline", "settings", "design"}


def read_report(folder: Path) -> Report:
    if was_cut_short(folder):
        sweep(folder)
    return parsed_report(folder / REPORT)


def parsed_report(path: Path) -> Report:
    try:
        report = json.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError as error:
        raise InputError(f"{path.parent} has no {REPORT}, so no command wrote it.") from error
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}.") from error
    check_format(path, report)
    if not isinstance(report, dict) or not report.keys() >= _ALWAYS_THERE:
        raise InputError(f"{path} is not a StreamGrid report.")
    if report["format"] != FORMAT:
        raise InputError(f"{path} is damaged: its format is {report['format']!r}.")
    return cast(Report, report)


def check_format(path: Path, content: object) -> None:
    """Refuses what a later version wrote, whatever else that version has changed in it."""
    match content:
        case {"format": int(version)} if version > FORMAT:
            raise InputError(f"{path} has format {version}; upgrade StreamGrid to read it.")
