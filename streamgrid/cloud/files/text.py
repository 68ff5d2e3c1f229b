"""XYZ, CSV and PTS: a point on each line, as people and spreadsheets save them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from streamgrid.cloud.files.columns import guess_names, named, standard_names, to_cloud
from streamgrid.cloud.files.dialect import find_delimiter, find_dialect, is_number
from streamgrid.cloud.files.lines import Dialect, Lines, open_lines, shown, without_comment
from streamgrid.cloud.files.options import ReadOptions, check_count
from streamgrid.cloud.files.table import MISSING, TextTable, parse_count
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.errors import InputError

_SAMPLE_LINES = 1000
_ALWAYS_NUMBERS = ("intensity", "ring", "red", "green", "blue", "nx", "ny", "nz")
# What a sentence has and a list of column names has not.
_PROSE = re.compile(
    r"(?i)^(the|an|of|by|from|with|for|in|on|at|to|and|is|are|this|my|file|data|cloud|points"
    r"|[a-z]{3,}ted|v?[\d.:/-]+)$|[:=.!]$|="
)
_NOT_X = re.compile(r"(?i)(lat|latitude|north|northing|r|rho|range|azimuth|theta|time|y|z)\b")
_NAME_THEM = "Name the columns with --columns, such as --columns _,x,y,z (_ skips one)."


@dataclass(frozen=True)
class _Preamble:
    """The `length` lines above the first point, and the column names and count found in them."""

    length: int
    names: list[str] | None
    count: int | None


def read(path: Path, options: ReadOptions) -> PointCloud:
    with open_lines(path, options.encoding) as lines:
        sample = lines.peek(_SAMPLE_LINES)
        if any("\0" in line for line in sample[:10]):
            raise InputError(
                "it is not UTF-8 text. If it is UTF-16 without a byte-order mark, use "
                "--encoding utf-16-le; if it is binary, give it its format's suffix."
            )
        delimiter = find_delimiter(sample, options)
        split = [Dialect(delimiter).cells(line) for line in sample]
        preamble = _find_preamble(sample, split, delimiter, options)
        rows = [(n, cells) for n, cells in enumerate(split, 1) if n > preamble.length and cells]
        names = options.column_names or preamble.names
        if not rows and names is None and preamble.count is None:
            raise InputError(
                "it has no lines of x, y and z near its start. If it does hold points, "
                "name their separator with --delimiter."
            )
        table = _plan_table(rows, names, find_dialect(rows, delimiter, options), options)
        lines.take(preamble.length)
        if preamble.count is None:
            columns = table.read(lines)
        else:
            columns = _read_counted(table, lines, preamble.count)
    is_pts = path.suffix.lower() == ".pts" or preamble.count is not None
    return to_cloud(named(columns, _final_names(columns, names, is_pts)))


def _find_preamble(
    sample: Sequence[str], split: Sequence[list[str]], delimiter: str | None, options: ReadOptions
) -> _Preamble:
    start = _first_point(split)
    first = split[start] if start < len(split) else None
    names = count = None
    for index in reversed(range(start)):
        filled = [cell for cell in split[index] if cell]
        if len(filled) == 1 and filled[0].isdecimal() and count is None:
            count = parse_count(filled[0], index + 1)
        elif names is None and options.column_names is None:
            names = _header_in(sample[index], index + 1, first, delimiter)
    if names is None and options.column_names is None and first is not None:
        _refuse_unknown_header(split[:start], first, delimiter)
        _refuse_commented_header(sample[:start], first, delimiter)
    return _Preamble(start, names, count)


def _first_point(split: Sequence[list[str]]) -> int:
    """The index of the first line that is meant as a point, even if it is a damaged one."""
    header = None
    for index, cells in enumerate(split[:100]):
        filled = [cell for cell in cells if cell]
        if len(filled) >= 3 and all(map(is_number, filled)):
            break
        if len(_axes_in(cells)) == 3:
            header = index
    for index in range(0 if header is None else header + 1, len(split)):
        filled = [cell for cell in split[index] if cell]
        numbers = sum(map(is_number, filled))
        if not numbers or (len(filled) == 1 and filled[0].isdecimal()):
            continue
        starts_as_point = is_number(filled[0]) and not filled[0].isdecimal()
        mostly_numbers = numbers >= 2 and 2 * numbers > len(filled)
        if header is not None or starts_as_point or mostly_numbers or numbers >= 3:
            return index
    return len(split)


def _axes_in(cells: Sequence[str]) -> set[str]:
    return set("xyz") & set(standard_names(cells))


def _header_in(
    line: str, number: int, first: list[str] | None, delimiter: str | None
) -> list[str] | None:
    """The column names in `line`, if it has any. Many tools write them as a comment."""
    is_comment = not without_comment(line).strip()
    names = _words_in(line, delimiter)
    axes = _axes_in(names)
    if len(axes) < (3 if is_comment else 2):
        return None
    if first is not None and not _trimmed(first) <= len(names):
        if is_comment:
            return None
        raise InputError(
            f"line {number} names {len(names)} columns, but the first point has {len(first)} "
            f"values. If commas are both separator and decimal mark, export it again. {_NAME_THEM}"
        )
    if first is not None and is_comment and len(first) < _trimmed(names):
        return None
    if len(axes) < 3:
        raise InputError(
            f"the header on line {number} has no {(set('xyz') - axes).pop()} column. {_NAME_THEM}"
        )
    return names[: max(_trimmed(names), len(first or []))]


def _words_in(line: str, delimiter: str | None) -> list[str]:
    text = re.sub(r"^\s*[#/%]+(\s*\w+:)?", "", line)
    if delimiter is not None and delimiter in text.strip():
        return Dialect(delimiter).cells(text)
    text = re.sub(r"\s+(?=[(\[])", "", text)  # a unit belongs to the name before it
    return Dialect().cells(re.sub("[,;]", " ", text))


def _trimmed(cells: Sequence[str]) -> int:
    """The number of cells up to the last that is not empty."""
    return max((index + 1 for index, cell in enumerate(cells) if cell), default=0)


def _refuse_unknown_header(
    above: Sequence[list[str]], first: list[str], delimiter: str | None
) -> None:
    width = sum(map(bool, first))
    for number, cells in enumerate(above, 1):
        # Three words above three columns may as well be a title.
        if sum(map(bool, cells)) == width >= (4 if delimiter is None else 3):
            raise InputError(
                f"line {number} looks like a header, but does not name x, y and z: "
                f"{shown(' '.join(cells))}. {_NAME_THEM}"
            )


def _refuse_commented_header(above: Sequence[str], first: list[str], delimiter: str | None) -> None:
    """A comment that lists the columns overrules the guess that the first three are x, y and z."""
    width = sum(map(bool, first))
    for number, line in enumerate(above, 1):
        words = [word for word in _words_in(line, delimiter) if word]
        if without_comment(line).strip() or len(words) < 3 or any(map(_PROSE.search, words)):
            continue
        if len(_axes_in(words)) == 3:
            doubtful = standard_names(words)[:3] != ["x", "y", "z"]
        else:
            doubtful = len(words) == width and (width > 3 or bool(_NOT_X.match(words[0])))
        if doubtful:
            raise InputError(
                f"the comment on line {number} seems to name the columns, and x, y and z are not "
                f"its first: {shown(' '.join(words))}. {_NAME_THEM}"
            )


def _plan_table(
    rows: Sequence[tuple[int, list[str]]],
    names: list[str] | None,
    dialect: Dialect,
    options: ReadOptions,
) -> TextTable:
    widths = [len(cells) for _, cells in rows]
    usual = max(dict.fromkeys(widths), key=widths.count, default=3)
    width = options.column_count or (len(names) if names else max(usual, 3))
    if options.column_count and rows and all(_trimmed(cells) > width for _, cells in rows):
        raise InputError(f"it has {usual} columns, but --columns gives {width}. Name them all.")

    def is_text(column: int) -> bool:
        cells = [cells[column] for _, cells in rows if column < len(cells)]
        given = [cell for cell in cells if cell.lower() not in MISSING]
        if not given:
            return bool(cells) and not (names and names[column])
        return not any(map(is_number, given))

    text = {column for column in range(width) if is_text(column)}
    if names is None:
        numeric = [column for column in range(width) if column not in text]
        axes = set(numeric[:3] if len(numeric) >= 3 else range(3))
    else:
        standard = standard_names(names)
        axes = {column for column in range(width) if standard[column] in ("x", "y", "z")}
        text -= {column for column in range(width) if standard[column] in _ALWAYS_NUMBERS}
        text |= {column for column in range(width) if names[column] == "_"}
    return TextTable(width, dialect, frozenset(text - axes), frozenset(range(width)) - axes)


def _read_counted(table: TextTable, lines: Lines, count: int) -> list[np.ndarray]:
    """PTS puts a count above each scan, and may hold several scans."""
    scans, total = [], 0
    while True:
        total += count
        check_count(total)
        scans.append(table.read(lines, count))
        following = lines.next_content()
        if following is None:
            return scans[0] if len(scans) == 1 else list(map(np.hstack, zip(*scans, strict=True)))
        if not following.isdecimal():
            raise InputError(
                f"line {lines.number} is past the {count:,} points that the count above promises. "
                "Correct that count, or remove its line."
            )
        count = parse_count(following, lines.number)


def _final_names(columns: Sequence[np.ndarray], given: list[str] | None, is_pts: bool) -> list[str]:
    """A name for every column; `_` for one that has neither a name nor values."""
    names = [f"column{index + 1}" for index in range(len(columns))]
    for index, column in enumerate(columns):
        if column.dtype.kind == "U" and (column == "").all():
            names[index] = "_"
    if given is not None:
        return [name or fallback for name, fallback in zip(given, names, strict=True)]
    numeric = [index for index, column in enumerate(columns) if column.dtype.kind != "U"]
    table = [columns[index] for index in numeric]
    if _starts_with_row_numbers(table):
        raise InputError(f"its first column could be x or a point number. {_NAME_THEM}")
    # PTS defines its order: the intensity comes before the colour.
    for index, name in zip(numeric, guess_names(table, strict=not is_pts), strict=True):
        if not name.startswith("column"):
            names[index] = name
    return names


def _starts_with_row_numbers(table: Sequence[np.ndarray]) -> bool:
    if len(table) < 4 or len(table[0]) < 4:
        return False
    first, *next_three = (column[:1000] for column in table[:4])
    counts_up = (first == first[0].round() + np.arange(len(first))).all()
    return bool(counts_up) and all((column != column.round()).any() for column in next_three)
