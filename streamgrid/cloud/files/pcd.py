"""The Point Cloud Library's PCD: ASCII, binary and compressed, organised or not."""

import math
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import lzf
import numpy as np

from streamgrid.cloud.files.columns import (
    PACKED_COLORS,
    Columns,
    check_distinct,
    named,
    to_cloud,
    with_color_unpacked,
)
from streamgrid.cloud.files.flatten import COLOR_PARTS, file_columns
from streamgrid.cloud.files.lines import Dialect, Lines, open_lines, shown
from streamgrid.cloud.files.options import ReadOptions, check_count
from streamgrid.cloud.files.records import Records, write_records
from streamgrid.cloud.files.table import TextTable, as_declared, check_finished, parse_count
from streamgrid.cloud.header import NO_VIEWPOINT, Header
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.errors import InputError

_KEYS = ("VERSION", "FIELDS", "SIZE", "TYPE", "COUNT", "WIDTH", "HEIGHT", "VIEWPOINT", "POINTS")
_TYPES = ("f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")
_MOST_VALUES = 1 << 16  # in a point; the longest descriptors have about 2,000
_MOST_LZF_GAIN = 88  # three bytes expand to at most 264
_NORMAL = ("normal_x", "normal_y", "normal_z")
# PCL fills a field of its point types only from one of the same size, and these are float32.
_PCL_FLOATS = (("x", "y", "z"), _NORMAL, ("intensity",), ("curvature",))

_Entries = dict[str, tuple[int, list[str]]]
"""For each key of a header, its line's number and its words."""


@dataclass(frozen=True)
class _Field:
    name: str
    dtype: np.dtype
    count: int

    @property
    def layout(self) -> np.dtype:
        return self.dtype if self.count == 1 else np.dtype((self.dtype, (self.count,)))


def read(path: Path, options: ReadOptions) -> PointCloud:
    with open_lines(path) as lines:
        entries, storage = _read_header(lines)
        fields, count = _fields(entries), _point_count(entries)
        check_count(count)
        if storage == "ascii":
            values = _read_text(lines, fields, count)
        else:
            records = Records(path, lines.number, storage)
            if storage == "binary_compressed" and count:
                fields = [field for field in fields if field.name != "_"]  # padding is not stored
                values = _read_compressed(records, fields, count)
            else:
                rows = records.take(np.dtype([("", f.layout) for f in fields]), count, "points")
                values = [rows[f"f{index}"] for index in range(len(fields))]
                if storage == "binary":
                    records.check_finished()
    columns = with_color_unpacked(named(values, [field.name for field in fields]))
    return to_cloud(columns, _header(entries, count))


def _read_header(lines: Lines) -> tuple[_Entries, str]:
    entries: _Entries = {}
    while (line := lines.next_content()) is not None:
        key, *words = line.split()
        key = "FIELDS" if key.upper() == "COLUMNS" else key.upper()
        storage = " ".join(words).lower()
        if key == "DATA" and storage in ("ascii", "binary", "binary_compressed"):
            return entries, storage
        if key not in _KEYS or not words:
            raise InputError(
                f"line {lines.number} is not valid in a PCD header: {shown(line)}. "
                "Correct it, or check the file's suffix."
            )
        entries[key] = (lines.number, words)
    raise InputError(f"it ends at line {lines.number}, before a DATA line. It is truncated.")


def _fields(entries: _Entries) -> list[_Field]:
    if "FIELDS" not in entries:
        raise InputError("its header has no FIELDS line. Add one, such as 'FIELDS x y z'.")
    names = entries["FIELDS"][1]

    def per_field(key: str, default: str) -> tuple[int, list[str]]:
        line, words = entries.get(key, (0, [default] * len(names)))
        if len(words) != len(names):
            raise InputError(f"line {line}: {key} has {len(words)} values for {len(names)} fields.")
        return line, words

    line, words = per_field("COUNT", "1")
    counts = [parse_count(word, line) for word in words]
    if not 0 < sum(counts) <= _MOST_VALUES:
        raise InputError(f"line {line}: the COUNTs must add up to between 1 and {_MOST_VALUES}.")
    fields = []
    kinds, sizes = per_field("TYPE", "F")[1], per_field("SIZE", "4")[1]
    for name, kind, size, count in zip(names, kinds, sizes, counts, strict=True):
        if count == 0 or (name, size) == ("_", "0"):  # PCL writes padding of no bytes
            continue
        if kind.lower() + size not in _TYPES:
            raise InputError(
                f"field {shown(name)} has TYPE {shown(kind)} and SIZE {shown(size)}. "
                "PCD has F of size 4 or 8, and I and U of size 1, 2, 4 or 8."
            )
        fields.append(_Field(name, np.dtype(f"<{kind.lower()}{size}"), count))
    return fields


def _point_count(entries: _Entries) -> int:
    given = {
        key: parse_count(" ".join(words), line)
        for key, (line, words) in entries.items()
        if key in ("WIDTH", "HEIGHT", "POINTS")
    }
    if "WIDTH" not in given and "POINTS" not in given:
        raise InputError("its header has neither POINTS nor WIDTH. Add the number of points.")
    area = given.get("WIDTH", 0) * given.get("HEIGHT", 1)
    if area and given.get("POINTS", area) != area:
        raise InputError(
            f"line {entries['POINTS'][0]} promises {given['POINTS']:,} points, but WIDTH × HEIGHT "
            f"is {area:,}. Correct the header."
        )
    return given.get("POINTS", area)


def _header(entries: _Entries, count: int) -> Header:
    line, words = entries.get("VIEWPOINT", (0, list(map(str, NO_VIEWPOINT))))
    viewpoint = tuple(value for value in map(Dialect().number, words) if value is not None)
    if len(viewpoint) != 7:
        warnings.warn(f"left out the VIEWPOINT on line {line}: it is not 7 numbers.", stacklevel=2)
    is_given = len(viewpoint) == 7 and viewpoint != NO_VIEWPOINT
    height = int(entries["HEIGHT"][1][0]) if "HEIGHT" in entries else 1
    is_image = height > 1 and count > 0 and count % height == 0
    return Header(
        viewpoint=viewpoint if is_given else None,
        image_shape=(height, count // height) if is_image else None,
    )


def _read_text(lines: Lines, fields: list[_Field], count: int) -> list[np.ndarray]:
    table = iter(TextTable(sum(field.count for field in fields)).read(lines, count))
    check_finished(lines)
    values = []
    for field in fields:
        parts = [next(table) for _ in range(field.count)]
        is_packed = field.name.lower() in PACKED_COLORS and field.dtype == np.float32
        parts = [_packed(part) if is_packed else as_declared(part, field.dtype) for part in parts]
        values.append(parts[0] if field.count == 1 else np.stack(parts, axis=1))
    return values


def _packed(values: np.ndarray) -> np.ndarray:
    """A colour is a float's bits. Some versions of PCL print those as an integer instead."""
    if ((values >= 0) & (values < 2**32) & (values == values.round())).all():
        return values.astype(np.uint32).view(np.float32)
    return values.astype(np.float32)


def _read_compressed(records: Records, fields: list[_Field], count: int) -> list[np.ndarray]:
    """One LZF block that holds each field for all points, then the next field."""
    packed_size, size = records.take(np.dtype("<u4"), 2, "size words").tolist()
    packed = records.take(np.dtype("u1"), packed_size, "compressed bytes")
    needed = count * sum(field.layout.itemsize for field in fields)
    if size != needed:
        raise InputError(
            f"its header promises {count:,} points in {needed:,} bytes, but its compressed block "
            f"holds {size:,}. Correct the header, or export the file again."
        )
    try:
        possible = 0 < size <= _MOST_LZF_GAIN * packed_size
        data = lzf.decompress(packed.tobytes(), size) if possible else None
    except ValueError:
        data = None
    if data is None or len(data) != size:
        raise InputError(
            f"its compressed block at byte {records.position - packed_size:,} is damaged. "
            "Copy or export the file again."
        )
    values, offset = [], 0
    for field in fields:
        values.append(np.frombuffer(data, field.layout, count, offset))
        offset += values[-1].nbytes
    return values


def write(file: BinaryIO, points: np.ndarray, attributes: Columns, header: Header) -> None:
    columns = _with_color_packed(file_columns(points, attributes, _NORMAL, vectors=True))
    for names in _PCL_FLOATS:
        if all(name in columns and _fits_float32(columns[name]) for name in names):
            columns |= {name: columns[name].astype(np.float32) for name in names}
    height, width = header.image_shape or (1, len(points))
    lines = [
        "VERSION 0.7",
        "FIELDS " + " ".join(columns),
        "SIZE " + " ".join(str(values.itemsize) for values in columns.values()),
        "TYPE " + " ".join(values.dtype.kind.upper() for values in columns.values()),
        "COUNT " + " ".join(str(math.prod(values.shape[1:])) for values in columns.values()),
        f"WIDTH {width}",
        f"HEIGHT {height}",
        "VIEWPOINT " + " ".join(map(str, header.viewpoint or NO_VIEWPOINT)),
        f"POINTS {len(points)}",
        "DATA binary\n",
    ]
    file.write("\n".join(lines).encode())
    write_records(file, columns)


def _fits_float32(values: np.ndarray) -> bool:
    with np.errstate(over="ignore"):
        return values.dtype == np.float64 and np.array_equal(
            values, values.astype(np.float32), equal_nan=True
        )


def _with_color_packed(columns: Columns) -> Columns:
    def is_byte(name: str) -> bool:
        return name in columns and columns[name].dtype == np.uint8 and columns[name].ndim == 1

    if not all(map(is_byte, COLOR_PARTS)):
        return columns
    name, dtype = ("rgba", "<u4") if is_byte("alpha") else ("rgb", "<f4")
    check_distinct([*columns, name])
    red, green, blue = (columns.pop(part) for part in COLOR_PARTS)
    alpha = columns.pop("alpha") if name == "rgba" else np.zeros_like(red)
    return columns | {name: np.stack([blue, green, red, alpha], axis=1).view(dtype).reshape(-1)}
