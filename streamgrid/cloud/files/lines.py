"""Numbered lines of a text file, and how one splits into numbers."""

import codecs
import csv
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from streamgrid.errors import InputError

# A spreadsheet's error values start with "#" too, and must not pass for comments.
_HASH = r"#(?!N/A|VALUE!|DIV/0!|NUM!|REF!|NAME\?|NULL!)"
_COMMENT = re.compile(rf"^\s*\"?(?:{_HASH}|//|%)|\s(?:{_HASH}|//)")
_WINDOWS_NAN = re.compile(r"[+-]?(nan\(\w+\)|1\.#(QNAN|IND)0*)", re.IGNORECASE)
_WINDOWS_INFINITY = re.compile(r"1\.#INF0*$")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,'’ \xa0\u202f]\d{3})+(\.\d*)?")
_SWAP_MARKS = str.maketrans(".,", ",.")


class Lines:
    """Hands out lines in order. `number` is that of the last line handed out."""

    def __init__(self, file: Iterator[str]) -> None:
        self._file = file
        self._ahead: list[str] = []
        self.number = 0

    def peek(self, count: int) -> list[str]:
        self._ahead += islice(self._file, max(count - len(self._ahead), 0))
        return self._ahead[:count]

    def take(self, count: int) -> list[str]:
        block = self.peek(count)
        del self._ahead[:count]
        self.number += len(block)
        return block

    def next_content(self) -> str | None:
        """The next line that is more than space and a comment; None at the end."""
        while block := self.take(1):
            if content := without_comment(block[0]).strip():
                return content
        return None


@contextmanager
def open_lines(path: Path, encoding: str | None = None) -> Iterator[Lines]:
    if encoding is None:
        with path.open("rb") as file:
            is_utf16 = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        encoding = "utf-16" if is_utf16 else "utf-8-sig"
    try:
        # Another code page can only garble names and comments: a damaged number is still refused.
        text = path.open(encoding=encoding, errors="replace")
    except LookupError as error:
        raise InputError(f"--encoding {encoding!r} is unknown. Try utf-8 or cp1252.") from error
    with text:
        try:
            yield Lines(text)
        except UnicodeError as error:
            raise InputError(f"it is not {encoding} text ({error}). Check --encoding.") from error


def without_comment(line: str) -> str:
    match = _COMMENT.search(line)
    return (line[: match.start()] if match else line).rstrip("\n\x1a")


def shown(text: str) -> str:
    """`text` quoted for a message, and cut if it is long."""
    return repr(text if len(text) <= 40 else text[:40] + "...")


@dataclass(frozen=True)
class Dialect:
    """`delimiter` is None for any run of white space. `grouping` allows marks between thousands."""

    delimiter: str | None = None
    decimal: str = "."
    grouping: bool = False

    def cells(self, line: str) -> list[str]:
        """The cells of `line`; none if it is blank or a comment."""
        if self.delimiter is None:
            return [cell.strip('"') for cell in without_comment(line).split()]
        if '"' in line and not _COMMENT.match(line):
            try:
                cells = next(csv.reader([line], delimiter=self.delimiter, skipinitialspace=True))
            except csv.Error:
                cells = [line]
        else:
            cells = without_comment(line).split(self.delimiter)
        cells = [cell.strip() for cell in cells]
        return cells if any(cells) else []

    def plain(self, cell: str) -> str:
        """`cell` as Python spells a number."""
        text = cell.translate(_SWAP_MARKS) if self.decimal == "," else cell
        text = text.replace("\N{MINUS SIGN}", "-")
        if "#" in text:
            text = _WINDOWS_INFINITY.sub("inf", text)
        return re.sub(r"[^\d.+-]", "", text) if self.grouping and _GROUPED.fullmatch(text) else text

    def number(self, cell: str) -> float | None:
        """The value of `cell`; None if it is not a number."""
        text = self.plain(cell)
        try:
            return None if "_" in text else float(text)
        except ValueError:
            return math.nan if _WINDOWS_NAN.fullmatch(cell) else None
