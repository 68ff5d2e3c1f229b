"""PLY in ASCII and both byte orders. A mesh gives its vertices, once its faces are all there."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import numpy as np

from streamgrid.cloud.files import splats
from streamgrid.cloud.files.columns import Columns, check_distinct, to_cloud
from streamgrid.cloud.files.flatten import file_columns
from streamgrid.cloud.files.lines import Dialect, Lines, open_lines, shown
from streamgrid.cloud.files.options import ReadOptions, check_count
from streamgrid.cloud.files.records import Records, write_records
from streamgrid.cloud.files.table import (
    TextTable,
    as_declared,
    check_finished,
    ends_early,
    parse_count,
)
from streamgrid.cloud.header import Header
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.errors import InputError

_TYPE_NAMES = {
    "int8": "char",
    "uint8": "uchar",
    "int16": "short",
    "uint16": "ushort",
    "int32": "int",
    "uint32": "uint",
    "float32": "float",
    "float64": "double",
}
_TYPES = {alias: name for name, alias in _TYPE_NAMES.items()} | {
    name: name for name in [*_TYPE_NAMES, "int64", "uint64", "float16"]
}
_LOW_BITS = "_low_bits"
_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}


@dataclass(frozen=True)
class _Property:
    name: str
    dtype: np.dtype
    length_dtype: np.dtype | None = None  # set for a list


@dataclass(frozen=True)
class _Element:
    name: str
    count: int
    properties: list[_Property] = field(default_factory=list)

    @property
    def has_lists(self) -> bool:
        return any(item.length_dtype is not None for item in self.properties)

    @property
    def rows(self) -> str:
        return f"{self.name!r} rows"


def read(path: Path, options: ReadOptions) -> PointCloud:
    with open_lines(path) as lines:
        is_text, elements = _read_header(lines)
        vertex = next((e for e in elements if e.name.lower() in ("vertex", "vertices")), None)
        if vertex is None:
            raise InputError("its header declares no 'vertex' element, so it holds no points.")
        check_count(vertex.count)
        is_packed = any(item.name == "packed_position" for item in vertex.properties)
        wanted = {vertex.name, "chunk", "sh"} if is_packed else {vertex.name}
        elements = [element for element in elements if element.properties]
        if is_text:
            tables = {e.name: _read_text(lines, e, e.name in wanted) for e in elements}
            check_finished(lines)
        else:
            records = Records(path, lines.number, "end_header")
            tables = {e.name: _read_binary(records, e, e.name in wanted) for e in elements}
            records.check_finished()
    columns = tables.get(vertex.name, {})
    if is_packed:
        return splats.unpack(columns, tables.get("chunk", {}), tables.get("sh", {}))
    if lists := [item.name for item in vertex.properties if item.name not in columns]:
        warnings.warn(f"{path}: left out the per-vertex lists {', '.join(lists)}.", stacklevel=2)
    return to_cloud(_with_low_bits(columns))


def _read_header(lines: Lines) -> tuple[bool, list[_Element]]:
    if (lines.next_content() or "").lower() != "ply":
        raise InputError("it does not start with 'ply', so it is not a PLY file. Check its suffix.")
    order = None
    elements: list[_Element] = []
    while (line := lines.next_content()) is not None:
        match line.split():
            case ["comment" | "obj_info", *_]:
                pass
            case ["format", name, _] if name in _BYTE_ORDERS:
                order = _BYTE_ORDERS[name]
            case ["element", name, count] if name not in (e.name for e in elements):
                elements.append(_Element(name, parse_count(count, lines.number)))
            case ["property", "list", length, kind, name] if (
                order and elements and kind in _TYPES and "int" in _TYPES.get(length, "")
            ):
                elements[-1].properties.append(
                    _Property(name, _dtype(kind, order), _dtype(length, order))
                )
            case ["property", kind, *words] if order and elements and words and kind in _TYPES:
                elements[-1].properties.append(_Property(" ".join(words), _dtype(kind, order)))
            case ["end_header"] if order:
                for element in elements:
                    check_distinct([item.name for item in element.properties])
                return order == "=", elements
            case _:
                raise InputError(
                    f"line {lines.number} is not valid at this place in a PLY header: "
                    f"{shown(line)}. Correct it, or export the file again."
                )
    raise InputError(f"it ends at line {lines.number}, before 'end_header'. It is truncated.")


def _dtype(name: str, order: str) -> np.dtype:
    return np.dtype(_TYPES[name]).newbyteorder(order)  # type: ignore[arg-type]


def _read_text(lines: Lines, element: _Element, wanted: bool) -> Columns:
    scalars = [item for item in element.properties if item.length_dtype is None]
    if wanted and not element.has_lists:
        table = TextTable(len(scalars)).read(lines, element.count)
    else:
        rows = []
        for row in range(element.count):
            line = lines.next_content()
            if line is None:
                raise ends_early(lines, row, element.count, element.rows)
            if wanted or row in (0, element.count - 1):
                rows.append(" ".join(_text_scalars(line, lines.number, element)))
        table = TextTable(len(scalars)).read(Lines(iter(rows))) if wanted and scalars else []
    if not wanted:
        return {}
    pairs = zip(scalars, table, strict=True)
    return {item.name: as_declared(values, item.dtype) for item, values in pairs}


def _text_scalars(line: str, number: int, element: _Element) -> list[str]:
    """The cells of a row that are not in lists."""
    cells, values = line.split(), []
    for column, cell in enumerate(cells, 1):
        if (value := Dialect().number(cell)) is None:
            raise InputError(f"line {number}, column {column}: {shown(cell)} is not a number.")
        values.append(value)
    scalars, position = [], 0
    for item in element.properties:
        value = values[position] if position < len(values) else 0.0
        position += 1
        if item.length_dtype is None:
            scalars += cells[position - 1 : position]
        else:
            position += int(value) if value >= 0 and value.is_integer() else len(values)
    if position != len(values):
        raise InputError(
            f"line {number} does not hold one of the {element.rows} that the header declares: "
            f"{shown(line)}. The file is truncated, or a count in its header is wrong."
        )
    return scalars


def _read_binary(records: Records, element: _Element, wanted: bool) -> Columns:
    scalars = [(item.name, item.dtype) for item in element.properties if item.length_dtype is None]
    if not element.has_lists or element.count == 0:
        rows = records.take(np.dtype(scalars), element.count, element.rows) if scalars else None
    else:
        rows = _take_equal_rows(records, element)
        if rows is None:
            packed = _walk(records, element, element.count, wanted)[0]
            rows = np.frombuffer(packed, np.dtype(scalars)) if wanted and scalars else None
    return {name: rows[name] for name, _ in scalars} if wanted and rows is not None else {}


def _take_equal_rows(records: Records, element: _Element) -> np.ndarray | None:
    """All rows at once if their lists are as long as the first row's, as in a triangle mesh."""
    start = records.position
    lengths = _walk(records, element, 1, keep=False)[1]
    size, records.position = records.position - start, start
    if size * element.count > records.left:
        return None
    layout: list[tuple] = []
    for item in element.properties:
        if item.length_dtype is None:
            layout.append((item.name, item.dtype))
        else:
            layout.append((item.name, item.length_dtype))
            layout.append((f"{item.name}\n", item.dtype, (lengths[item.name],)))
    rows = records.take(np.dtype(layout), element.count, element.rows)
    if all((rows[name] == length).all() for name, length in lengths.items()):
        return rows
    records.position = start
    return None


def _walk(
    records: Records, element: _Element, count: int, keep: bool
) -> tuple[bytearray, dict[str, int]]:
    """Step over `count` rows. Gives their scalars' bytes if kept, and the last row's lengths."""
    data, position = records.data.data, records.position
    kept, lengths = bytearray(), {}
    steps: Sequence[tuple[str, int, int, bool]] = [
        (item.name, item.dtype.itemsize, 0, False)
        if item.length_dtype is None
        else (
            item.name,
            item.dtype.itemsize,
            item.length_dtype.itemsize,
            _is_big(item.length_dtype),
        )
        for item in element.properties
    ]
    for row in range(count):
        for name, size, length_size, is_big in steps:
            if length_size:
                raw = data[position : position + length_size]
                lengths[name] = length = int.from_bytes(raw, "big" if is_big else "little")
                position += length_size + length * size
            else:
                if keep:
                    kept += data[position : position + size]
                position += size
        if position > len(data):
            raise records.ends_early(row, element.count, element.rows)
    records.position = position
    return kept, lengths


def _is_big(dtype: np.dtype) -> bool:
    return dtype.str.startswith(">")


def write(file: BinaryIO, points: np.ndarray, attributes: Columns, header: Header) -> None:
    columns = file_columns(points, attributes, normal=("nx", "ny", "nz"))
    parts = [part for name, values in columns.items() for part in _narrowed(name, values)]
    check_distinct([name for name, _ in parts])
    lines = ["ply", "format binary_little_endian 1.0", f"element vertex {len(points)}"]
    lines += [f"property {_TYPE_NAMES[values.dtype.name]} {name}" for name, values in parts]
    file.write("\n".join([*lines, "end_header\n"]).encode())
    write_records(file, dict(parts))


def _narrowed(name: str, values: np.ndarray) -> list[tuple[str, np.ndarray]]:
    """The properties that hold a column. PLY has no 64-bit integers."""
    if values.dtype.name in _TYPE_NAMES:
        return [(name, values)]
    size = max(-int(values.min(initial=0)), int(values.max(initial=0)))
    if size <= 2**53:
        return [(name, values.astype(np.int32 if size < 2**31 else np.float64))]
    warnings.warn(
        f"PLY has no 64-bit integers, so {name!r} is a double and its last 11 bits are in "
        f"{name + _LOW_BITS!r}. StreamGrid joins them again; .pcd, .las and .npy hold them whole.",
        stacklevel=2,
    )
    low = values & 0x7FF
    return [(name, (values - low).astype(np.float64)), (name + _LOW_BITS, low.astype(np.uint16))]


def _with_low_bits(columns: Columns) -> Columns:
    """Join the 64-bit integers that `_narrowed` has split."""
    joined = dict(columns)
    for name, high in columns.items():
        low = columns.get(name + _LOW_BITS)
        if low is not None and low.dtype == np.uint16 and (high % 0x800 == 0).all():
            dtype = np.int64 if high.max(initial=0) < 2.0**63 else np.uint64
            joined[name] = high.astype(dtype) + joined.pop(name + _LOW_BITS)
    return joined
