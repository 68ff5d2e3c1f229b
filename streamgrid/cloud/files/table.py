"""Rows of numbers in text, for every format that has them. An error names its line and column."""

import math
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from streamgrid.cloud.files.lines import Dialect, Lines, shown
from streamgrid.cloud.files.options import check_count
from streamgrid.errors import InputError

MISSING = frozenset(["", "-", "na", "n/a", "#n/a", "null", "none"])
_INTEGER = re.compile(r"([+-]?)0*(\d{1,20})(\.0*)?")
_BLOCK_LINES = 16_384
_MILLIMETRE_REACH = 8192  # beyond this, float32 steps are a millimetre or more


@dataclass(frozen=True)
class TextTable:
    """Rows of `width` cells. `text` columns hold words; `optional` ones may lack a value."""

    width: int
    dialect: Dialect = field(default_factory=Dialect)
    text: frozenset[int] = frozenset()
    optional: frozenset[int] = frozenset()

    def read(self, lines: Lines, count: int | None = None) -> list[np.ndarray]:
        """The columns of the next `count` rows, or of all that are left."""
        blocks = [np.empty((0, self.width))]
        words: dict[int, list[str]] = {column: [] for column in self.text}
        large: dict[int, list[int | None]] = {}
        rows = 0
        while count is None or rows < count:
            first = lines.number + 1
            block = lines.take(_BLOCK_LINES if count is None else min(_BLOCK_LINES, count - rows))
            if not block:
                break
            values = self._parse_plain(block)
            blocks.append(self._parse_by_cell(block, first, words) if values is None else values)
            self._note_large(block, blocks[-1], large)
            rows += len(blocks[-1])
            check_count(rows)
        if count is not None and rows < count:
            raise ends_early(lines, rows, count, "points")
        table = list(np.concatenate(blocks).T)
        for column, integers in large.items():
            table[column] = _exact(table[column], integers, column)
        return [np.array(words[i], str) if i in words else table[i] for i in range(self.width)]

    def _note_large(
        self, block: list[str], values: np.ndarray, large: dict[int, list[int | None]]
    ) -> None:
        """Parse again, as integers, the cells that are too large for float64 to hold exactly."""
        rows, columns = np.nonzero(_is_large(values))
        cells = list(filter(None, map(self.dialect.cells, block))) if len(rows) else []
        for row, column in zip(rows.tolist(), columns.tolist(), strict=True):
            match = _INTEGER.fullmatch(self.dialect.plain(cells[row][column]))
            large.setdefault(column, []).append(int(match[1] + match[2]) if match else None)

    def _parse_plain(self, block: list[str]) -> np.ndarray | None:
        """numpy's fast parser; None if the block has anything but full rows of numbers."""
        if self.text or self.dialect.decimal == self.dialect.delimiter:
            return None
        if self.dialect.decimal == ",":
            joined = "".join(block)
            if "." in joined:
                return None
            block = joined.replace(",", ".").split("\n")
        try:
            with warnings.catch_warnings(action="error"):
                values = np.loadtxt(
                    block, delimiter=self.dialect.delimiter, comments=None, ndmin=2, quotechar=None
                )
        except (ValueError, UserWarning):
            return None
        return values if values.shape[1] == self.width else None

    def _parse_by_cell(
        self, block: Sequence[str], first: int, words: dict[int, list[str]]
    ) -> np.ndarray:
        rows = []
        for number, line in enumerate(block, first):
            cells = self.dialect.cells(line)
            if not cells:
                continue
            if len(cells) < self.width or any(cells[self.width :]):
                raise InputError(
                    f"line {number} has {len(cells)} values where {self.width} are expected: "
                    f"{shown(line.strip())}. Complete or remove that line."
                )
            for column in words:
                words[column].append(cells[column])
            rows.append([self._value(cells[i], number, i) for i in range(self.width)])
        return np.array(rows).reshape(-1, self.width)

    def _value(self, cell: str, line: int, column: int) -> float:
        value = math.nan if column in self.text else self.dialect.number(cell)
        if value is not None:
            return value
        if column in self.optional and cell.lower() in MISSING:
            return math.nan
        place = f"line {line}, column {column + 1}"
        if not cell:
            raise InputError(f"{place} is empty. Fill it in, with nan if the value is unknown.")
        other = Dialect(decimal="." if self.dialect.decimal == "," else ",")
        hint = ""
        if self.dialect.delimiter and other.number(cell) is not None:
            hint = f" If {other.decimal!r} is the file's decimal mark, use --decimal."
        raise InputError(f"{place}: {shown(cell)} is not a number. Correct or remove it.{hint}")


def _is_large(values: np.ndarray) -> np.ndarray:
    return (abs(values) >= 2.0**53) & (abs(values) <= 2.0**64)


def _exact(values: np.ndarray, large: list[int | None], column: int) -> np.ndarray:
    """`values` as 64-bit integers if they all are. `large` has each large one exactly."""
    integers = [value for value in large if value is not None]
    if not integers:
        return values
    small = np.where(_is_large(values), 0, values)
    low, high = min(*integers, float(small.min())), max(*integers, float(small.max()))
    dtype = np.int64 if high < 2**63 else np.uint64
    fits = np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max
    if fits and len(integers) == len(large) and (small == small.round()).all():
        exact = small.astype(dtype)
        exact[_is_large(values)] = np.array(integers, dtype)
        return exact
    if any(value != float(value) for value in integers):
        warnings.warn(
            f"rounded the 64-bit integers in column {column + 1}, as it holds other values too.",
            stacklevel=2,
        )
    return values


def ends_early(lines: Lines, found: int, promised: int, what: str) -> InputError:
    return InputError(
        f"it ends at line {lines.number} after {found:,} of the {promised:,} {what} that its "
        "header promises. The file is truncated, or the count is wrong."
    )


def check_finished(lines: Lines) -> None:
    if (extra := lines.next_content()) is not None:
        raise InputError(
            f"line {lines.number} is past all that the header declares: {shown(extra)}. "
            "Correct the header's count, or remove the extra lines."
        )


def parse_count(word: str, line: int) -> int:
    if not (word.isascii() and word.isdecimal() and len(word) < 20):
        raise InputError(f"line {line}: {shown(word)} is not a count. Correct the header.")
    return int(word)


def as_declared(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Parsed `values` in the type that a header declares, unless that would damage them."""
    with np.errstate(invalid="ignore", over="ignore"):
        cast = values.astype(dtype)
    # Writers often declare "float" and then print survey coordinates or times in full.
    changed = (cast != values) & (dtype.kind != "f" or abs(values) >= _MILLIMETRE_REACH)
    return values if changed.any() else cast
