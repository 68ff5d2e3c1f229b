"""The Point Cloud Library's PCD: ASCII, binary and compressed, organised or not."""

from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import lzf
import numpy as np

from streamgrid.cloud.files.columns import Columns, check_distinct, named, to_cloud
from streamgrid.cloud.files.flatten import COLOR_PARTS, scalar_columns
from streamgrid.cloud.files.lines import Lines, open_lines, shown
from streamgrid.cloud.files.options import ReadOptions, check_count
from streamgrid.cloud.files.records import Records, write_records
from streamgrid.cloud.files.table import Table, as_declared, check_finished, parse_count
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.errors import InputError

_KEYS = ("VERSION", "FIELDS", "SIZE", "TYPE", "COUNT", "WIDTH", "HEIGHT", "VIEWPOINT", "POINTS")
_TYPES = ("f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")
_PACKED_COLORS = ("rgb", "rgba")
_MOST_VALUES = 1 << 16  # in a point; the longest descriptors have about 2,000
_MOST_LZF_GAIN = 88  # three bytes expand to at most 264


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
        fields, count, storage = _read_header(lines)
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
    return to_cloud(_with_color_unpacked(named(values, [field.name for field in fields])))


def _read_header(lines: Lines) -> tuple[list[_Field], int, str]:
    entries: dict[str, tuple[int, list[str]]] = {}
    while (line := lines.next_content()) is not None:
        key, *words = line.split()
        key = "FIELDS" if key.upper() == "COLUMNS" else key.upper()
        storage = " ".join(words).lower()
        if key == "DATA" and storage in ("ascii", "binary", "binary_compressed"):
            return _fields(entries), _point_count(entries), storage
        if key not in _KEYS or not words:
            raise InputError(
                f"line {lines.number} is not valid in a PCD header: {shown(line)}. "
                "Correct it, or check the file's suffix."
            )
        entries[key] = (lines.number, words)
    raise InputError(f"it ends at line {lines.number}, before a DATA line. It is truncated.")


def _fields(entries: dict[str, tuple[int, list[str]]]) -> list[_Field]:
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
    if min(counts) < 1 or sum(counts) > _MOST_VALUES:
        raise InputError(
            f"line {line}: each COUNT is at least 1, and at most {_MOST_VALUES} in all."
        )
    fields = []
    kinds, sizes = per_field("TYPE", "F")[1], per_field("SIZE", "4")[1]
    for name, kind, size, count in zip(names, kinds, sizes, counts, strict=True):
        if kind.lower() + size not in _TYPES:
            raise InputError(
                f"field {shown(name)} has TYPE {shown(kind)} and SIZE {shown(size)}. "
                "PCD has F of size 4 or 8, and I and U of size 1, 2, 4 or 8."
            )
        fields.append(_Field(name, np.dtype(f"<{kind.lower()}{size}"), count))
    return fields


def _point_count(entries: dict[str, tuple[int, list[str]]]) -> int:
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


def _read_text(lines: Lines, fields: list[_Field], count: int) -> list[np.ndarray]:
    table = iter(Table(sum(field.count for field in fields)).read(lines, count))
    check_finished(lines)
    values = []
    for field in fields:
        parts = [next(table) for _ in range(field.count)]
        column = parts[0] if field.count == 1 else np.stack(parts, axis=1)
        if field.name.lower() in _PACKED_COLORS and field.dtype == np.float32:
            # The colour is the float's bits, so it has to be rounded to exactly that float.
            with np.errstate(over="ignore"):
                values.append(column.astype(np.float32))
        else:
            values.append(as_declared(column, field.dtype))
    return values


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


def _with_color_unpacked(columns: Columns) -> Columns:
    result: Columns = {}
    for name, values in columns.items():
        if name.lower() in _PACKED_COLORS and values.ndim == 1 and values.itemsize == 4:
            blue, green, red, alpha = np.ascontiguousarray(values).view(np.uint8).reshape(-1, 4).T
            result |= {"red": red, "green": green, "blue": blue}
            if name.lower() == "rgba":
                result["alpha"] = alpha
        else:
            result[name] = values
    return result


def write(file: BinaryIO, points: np.ndarray, attributes: Columns) -> None:
    columns = scalar_columns(points, attributes, normal=("normal_x", "normal_y", "normal_z"))
    if all(part in columns and columns[part].dtype == np.uint8 for part in COLOR_PARTS):
        check_distinct([*columns, "rgb"])
        red, green, blue = (columns.pop(part) for part in COLOR_PARTS)
        packed = np.stack([blue, green, red, np.zeros_like(red)], axis=1)
        columns["rgb"] = packed.view("<f4").reshape(-1)
    header = [
        "VERSION 0.7",
        "FIELDS " + " ".join(columns),
        "SIZE " + " ".join(str(values.itemsize) for values in columns.values()),
        "TYPE " + " ".join(values.dtype.kind.upper() for values in columns.values()),
        "COUNT " + " ".join("1" for _ in columns),
        f"WIDTH {len(points)}",
        "HEIGHT 1",
        "VIEWPOINT 0 0 0 1 0 0 0",
        f"POINTS {len(points)}",
        "DATA binary\n",
    ]
    file.write("\n".join(header).encode())
    write_records(file, columns)
