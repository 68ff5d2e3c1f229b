"""Geomview's OFF, with its normal, colour and texture variants. A mesh gives its vertices."""

import re
from pathlib import Path

import numpy as np

from streamgrid.cloud.files.columns import to_cloud
from streamgrid.cloud.files.lines import Dialect, Lines, open_lines, shown
from streamgrid.cloud.files.options import ReadOptions, check_count
from streamgrid.cloud.files.records import Records
from streamgrid.cloud.files.table import TextTable, ends_early, parse_count
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.errors import InputError

# ModelNet's files run the counts on from the keyword, as in "OFF490 518 0".
_KEYWORD = re.compile(r"(?P<flags>(ST)?(CN|NC|C|N)?4?n?)OFF\s*(?P<rest>.*)")


def read(path: Path, options: ReadOptions, faces: list[list] | None = None) -> PointCloud:
    """If `faces` is given, each face's corners are added to it, as numbers or as their words."""
    with open_lines(path, options.encoding) as lines:
        first = lines.next_content() or ""
        match = _KEYWORD.fullmatch(first)
        flags, rest = (match["flags"], match["rest"]) if match else ("", first)
        if rest == "BINARY":
            table = _read_binary(Records(path, lines.number, "binary"), flags, faces)
        else:
            table = _read_text(lines, flags, rest.split(), faces)
    columns = dict(zip(_names(flags, len(table)), table, strict=True))
    if "4" in flags:
        weight = columns.pop("w")
        with np.errstate(all="ignore"):
            columns |= {axis: columns[axis] / weight for axis in "xyz"}
    return to_cloud(columns)


def _names(flags: str, width: int | None = None) -> list[str]:
    """The columns of a vertex. Only its `width` tells whether a colour is an index, RGB or RGBA."""
    names = ["x", "y", "z"] + ["w"] * ("4" in flags) + ["nx", "ny", "nz"] * ("N" in flags)
    texture = ["texture_s", "texture_t"] * ("ST" in flags)
    spare = 4 * ("C" in flags) if width is None else width - len(names) - len(texture)
    color = ["color_index"] if spare == 1 else ["red", "green", "blue", "alpha"][: max(spare, 0)]
    return names + color + texture


def _check_dimension(dimension: int) -> None:
    if dimension != 3:
        raise InputError(f"its vertices have {dimension} dimensions, but points need 3.")


def _read_text(
    lines: Lines, flags: str, words: list[str], kept: list[list] | None
) -> list[np.ndarray]:
    skip = int("n" in flags)
    while len(words) < 2 + skip:
        line = lines.next_content()
        if line is None:
            raise InputError(f"it ends at line {lines.number}, before its counts. It is truncated.")
        words += line.split()
    if len(words) > 3 + skip:
        raise InputError(f"line {lines.number} should count the vertices, faces and edges.")
    counts = [parse_count(word, lines.number) for word in words]
    if skip:
        _check_dimension(counts[0])
    vertices, faces = counts[skip : skip + 2]
    check_count(vertices)

    rows = filter(None, map(Dialect().cells, lines.peek(1000)))
    width = len(_names(flags, len(next(rows, [])) if vertices else None))
    table = TextTable(width).read(lines, vertices)
    for face in range(faces):
        line = lines.next_content()
        if line is None:
            raise ends_early(lines, face, faces, "faces")
        size, *corners = line.split()
        if not (size.isdecimal() and len(size) < 10 and int(size) <= len(corners)):
            raise InputError(
                f"line {lines.number} is not a whole face: {shown(line)}. "
                "The file is truncated, or a count in its header is wrong."
            )
        if kept is not None:
            kept.append(corners[: int(size)])
    # Some writers list the edges that they counted; anything else would be vertices left unread.
    if (extra := lines.next_content()) is not None and not (faces and counts[skip + 2 :] > [0]):
        raise InputError(
            f"line {lines.number} is past all that the header declares: {shown(extra)}. "
            "Correct the header's counts."
        )
    return table


def _read_binary(records: Records, flags: str, kept: list[list] | None) -> list[np.ndarray]:
    word = np.dtype(">u4")
    if "n" in flags:
        _check_dimension(records.take(word, 1, "counts").item())
    vertices, faces, _ = records.take(word, 3, "counts").tolist()
    check_count(vertices)
    table = records.take(np.dtype((">f4", (len(_names(flags)),))), vertices, "vertices")
    for face in range(2 * faces):  # each is a counted list of corners, then one of colours
        length = records.take(word, 1, "faces").item() if records.left >= 4 else None
        if length is None or 4 * length > records.left:
            raise records.ends_early(face // 2, faces, "faces")
        values = records.take(word, length, "faces")
        if kept is not None and face % 2 == 0:
            kept.append(values.tolist())
    records.check_finished()
    return list(table.T)
