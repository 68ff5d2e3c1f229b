"""Finds the delimiter and decimal mark of a text table from its first lines."""

import re
from collections.abc import Sequence

from streamgrid.cloud.files.lines import Dialect, shown
from streamgrid.cloud.files.options import ReadOptions
from streamgrid.errors import InputError

_DELIMITERS = (";", ",", "\t", "|", None)
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": None, " ": None}
_POINT, _COMMA = Dialect(None, ".", grouping=True), Dialect(None, ",", grouping=True)


def is_number(cell: str) -> bool:
    """Whether `cell` is a number under either decimal mark."""
    if cell.endswith(","):
        return False
    return _POINT.number(cell) is not None or _COMMA.number(cell) is not None


def find_delimiter(sample: Sequence[str], options: ReadOptions) -> str | None:
    if options.delimiter is not None:
        delimiter = _DELIMITER_NAMES.get(options.delimiter, options.delimiter)
        if delimiter is not None and not re.fullmatch(r'[^\w"\r\n.+-]', delimiter):
            raise InputError(f"--delimiter is one mark, 'tab' or 'space', not {delimiter!r}.")
        return delimiter

    def merit(delimiter: str | None) -> tuple[int, int]:
        rows = [Dialect(delimiter).cells(line) for line in sample[:100]]
        numbers = [sum(map(is_number, cells)) for cells in rows]
        return sum(count >= 2 for count in numbers), sum(len(cells) >= 3 for cells in rows)

    # A semicolon or tab between numbers is never part of one, but a comma may be.
    best = max(sorted(_DELIMITERS, key=lambda delimiter: delimiter in (",", None)), key=merit)
    if best == "," and merit(None) >= merit(",") and _has_spaced_cells(sample):
        return None
    # Tabs that only align the columns leave varying numbers of empty cells.
    if best == "\t" and _widths(sample, "\t") > _widths(sample, None):
        return None
    return best


def _has_spaced_cells(sample: Sequence[str]) -> bool:
    """Whether splitting at commas cuts through numbers, as it does in `1,5 2,5 3,5`."""
    rows = [cells for line in sample[:100] if (cells := Dialect(",").cells(line))]
    return any(re.fullmatch(r"\d+\s+[-+\d\s]+", cell) for cell in rows[-1]) if rows else False


def _widths(sample: Sequence[str], delimiter: str | None) -> int:
    rows = (Dialect(delimiter).cells(line) for line in sample[:100])
    return len({len(cells) for cells in rows if sum(map(is_number, cells)) >= 3})


def find_dialect(
    rows: Sequence[tuple[int, Sequence[str]]], delimiter: str | None, options: ReadOptions
) -> Dialect:
    """The dialect of `rows`, which are line numbers with their cells."""
    if options.decimal is not None:
        return Dialect(delimiter, options.decimal, grouping=True)
    # The first cell that needs each mark as its decimal, and the first that reads both ways.
    needs: dict[str, str] = {}
    unclear: dict[str, str] = {}
    grouping = False
    for line, cells in rows:
        for cell in cells:
            point, comma = _POINT.number(cell), _COMMA.number(cell)
            if point is None and comma is None:
                continue
            place = f"{shown(cell)} on line {line}"
            grouping |= len(re.findall(r"[.,'’\s]", cell)) > 1
            if point is None or comma is None:
                needs.setdefault("." if comma is None else ",", place)
            elif marks := re.findall("[.,]", cell):
                unclear.setdefault(marks[0], place)

    seen = needs if grouping else unclear | needs
    if len(seen) > 1:
        raise InputError(
            f"it has both {seen['.']} and {seen[',']}, so its decimal mark is unclear. "
            "Use one mark throughout or, if the other separates thousands, give --decimal."
        )
    # Spreadsheets switch to semicolons because the comma is their decimal mark.
    if "," in seen and not needs and delimiter != ";":
        raise InputError(
            f"the comma in {seen[',']} could mark decimals or thousands. "
            "Use --decimal , or --decimal . to name the decimal mark."
        )
    return Dialect(delimiter, next(iter(seen), "."), grouping)
