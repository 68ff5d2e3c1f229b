"""Results on disk as they arrive, so that an interrupted study resumes."""

from __future__ import annotations

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path
from threading import Lock

from streamgrid.errors import InputError
from streamgrid.report.types import Point
from streamgrid.settings import Settings

JOURNAL = "evaluations.jsonl"
FORMAT = 1
_OPENING = '{"format": '


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=repr).encode()).hexdigest()[:32]


class Journal:
    """One JSON object a line. A line that a kill cut short is passed over."""

    def __init__(self, folder: Path) -> None:
        self._path, self._lock = folder / JOURNAL, Lock()
        self.results: dict[str, Point] = {}
        self._lines: set[str] = set()
        text = (
            self._path.read_text(encoding="utf-8", errors="replace") if self._path.exists() else ""
        )
        # The first line may be cut short anywhere, even within its opening.
        if not _OPENING.startswith(text.partition("\n")[0][: len(_OPENING)]):
            raise InputError(
                f"{self._path} was not written by a study. Move it, or use another folder."
            )
        self._cut_short = bool(text) and not text.endswith("\n")
        for line in text.splitlines():
            with suppress(json.JSONDecodeError, KeyError, TypeError):
                record = json.loads(line)
                if record["format"] > FORMAT:
                    raise InputError(
                        f"{self._path} has format {record['format']}; upgrade StreamGrid."
                    )
                self._lines.add(line)
                # An error's cause may have been mended since.
                if "error" not in record["result"]:
                    self.results[record["key"]] = record["result"]

    def add(self, key: str, measure: str, settings: Settings, result: Point) -> None:
        """Stores a result, and puts it into `results` in the form in which it will read back."""
        about = {"measure": measure, "settings": settings}
        line = json.dumps({"format": FORMAT, "key": key, **about, "result": result})
        with self._lock:
            if line not in self._lines:
                with self._path.open("a", encoding="utf-8") as file:
                    file.write("\n" * self._cut_short + line + "\n")
                    file.flush()
                    os.fsync(file.fileno())
                self._cut_short = False
            self.results[key] = json.loads(line)["result"]
