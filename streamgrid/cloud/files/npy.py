"""NumPy's `.npy` and `.npz`: tables, structured arrays, pointmaps, batches and data sets."""

import math
import tokenize
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import IO, BinaryIO

import numpy as np

from streamgrid.cloud.files.columns import Columns, guess_names, named, to_cloud, to_color
from streamgrid.cloud.files.options import ReadOptions, check_count
from streamgrid.cloud.header import Header
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.errors import InputError

_POINT_KEYS = ("test_points", "points", "xyz", "pointmap", "world_points", "vertices", "pos")
_ATTRIBUTE_KEYS = {
    "colors": "color",
    "rgb": "color",
    "normals": "normal",
    "labels": "label",
    "categories": "label",
    "parts": "part",
}
_WIDEST_ROW = 64
_MAX_BYTES = 16 << 30
_DAMAGE = (ValueError, EOFError, SyntaxError, TypeError, tokenize.TokenError)
_ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)


def load_array(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        return _load(file, path.stat().st_size)


def read_npy(path: Path, options: ReadOptions) -> PointCloud:
    return _to_frames(load_array(path), options)[0]


def read_npz(path: Path, options: ReadOptions) -> PointCloud:
    try:
        with zipfile.ZipFile(path) as archive:
            return _read_archive(archive, options)
    except _ZIP_DAMAGE as error:
        raise InputError(f"it is truncated or not an .npz archive ({error}).") from error


def _read_archive(archive: zipfile.ZipFile, options: ReadOptions) -> PointCloud:
    members = {m.filename[:-4]: m for m in archive.infolist() if m.filename.endswith(".npy")}

    def load(name: str) -> np.ndarray:
        with archive.open(members[name]) as file:
            return _load(file, members[name].file_size)

    def shape_of(name: str) -> tuple[int, ...] | None:
        with archive.open(members[name]) as file:
            shape, dtype = _header(file)
        return shape if dtype.kind in "biuf" else None

    if options.array is None and {"x", "y", "z"} <= members.keys():
        shape = shape_of("x")
        return to_cloud({name: load(name).ravel() for name in members if shape_of(name) == shape})

    key = _choose(list(members), options.array)
    array = load(key)
    prefix = key.removesuffix("points") if key in ("test_points", "train_points") else ""
    if array.dtype.kind in "iu" and "scale" in members and shape_of("scale") == ():
        array = array * load("scale")
    cloud, grid = _to_frames(array, options, "batch" if prefix else None)

    for name in members:
        shape = shape_of(name) if name != key and name.startswith(prefix) else None
        if shape is None:
            continue
        attribute = _ATTRIBUTE_KEYS.get(name.removeprefix(prefix), name.removeprefix(prefix))
        if shape[: len(grid)] == grid:
            values = load(name).reshape(len(cloud.points), *shape[len(grid) :])
        elif prefix and shape == grid[:1]:
            values = np.repeat(load(name), grid[1])
        else:
            continue
        color = to_color(values) if attribute == "color" and values.shape[1:] == (3,) else None
        cloud.attributes.setdefault(attribute, values if color is None else color)
    if len(grid) == 1 and "offsets" in members and "offsets" not in cloud.attributes:
        return PointCloud(cloud.points, _offsets(load("offsets"), grid[0]), cloud.attributes)
    return cloud


def _offsets(values: np.ndarray, count: int) -> np.ndarray:
    if values.ndim == 1 and values.dtype.kind in "iu" and len(values) > 1:
        offsets = values.astype(np.int64)
        if offsets[0] == 0 and offsets[-1] == count and (np.diff(offsets) >= 0).all():
            return offsets
    raise InputError(f"its 'offsets' must be integers that rise from 0 to {count}.")


def _choose(keys: Sequence[str], wanted: str | None) -> str:
    if wanted in keys:
        return str(wanted)
    if wanted is None:
        for key in keys if len(keys) == 1 else _POINT_KEYS:
            if key in keys:
                return key
    problem = f"it has no array {wanted!r}" if wanted else "it is not clear which array is points"
    raise InputError(f"{problem}. Name one with --array: {', '.join(keys) or 'it holds none'}.")


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    try:
        if np.lib.format.read_magic(file) == (1, 0):
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        else:
            shape, _, dtype = np.lib.format.read_array_header_2_0(file)
    except _DAMAGE as error:
        raise InputError(f"its NumPy header is truncated or damaged ({error}).") from error
    return shape, dtype


def _load(file: IO[bytes], size: int) -> np.ndarray:
    """The array in `file`, once its header is known to promise no more than `size` bytes hold."""
    shape, dtype = _header(file)
    if dtype.hasobject:
        raise InputError("it holds pickled objects, which are unsafe to load. Save plain numbers.")
    promised, held = math.prod(shape) * dtype.itemsize, size - file.tell()
    if not 0 <= promised <= held:
        raise InputError(
            f"its header promises an array of shape {shape}, which is {promised:,} bytes, "
            f"but only {held:,} follow. The file is truncated."
        )
    if dtype.names or (len(shape) == 2 and shape[1] <= _WIDEST_ROW):
        check_count(math.prod(shape) if dtype.names else shape[0])
    if promised > _MAX_BYTES:
        raise InputError(f"its array is beyond the limit of {_MAX_BYTES >> 30} GiB. Split it.")
    file.seek(0)
    try:
        return np.lib.format.read_array(file, allow_pickle=False)
    except _DAMAGE as error:
        raise InputError(f"its array is damaged ({error}).") from error


def _to_frames(
    array: np.ndarray, options: ReadOptions, layout: str | None = None
) -> tuple[PointCloud, tuple[int, ...]]:
    """The cloud in `array`, and the shape that its points had before they were packed."""
    if array.dtype.names:
        grid = array.shape
        columns: Columns = {name: array.reshape(-1)[name] for name in array.dtype.names}
    else:
        array = _channels_last(array)
        grid = array.shape[:-1]
        table = list(array.reshape(-1, array.shape[-1]).T)
        columns = named(table, options.column_names or guess_names(table))
    check_count(math.prod(grid))
    cloud = to_cloud(columns)
    if len(grid) > 2 or (len(grid) == 2 and _is_batch(grid, options.layout or layout)):
        offsets = np.arange(grid[0] + 1) * math.prod(grid[1:]) if grid[0] else None
        cloud = PointCloud(cloud.points, offsets, cloud.attributes)
    return cloud, grid


def _channels_last(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind in "fiu" and 2 <= array.ndim <= 4:
        width = array.shape[-1]
        if width >= 10 and 3 in array.shape[:-1]:
            return np.moveaxis(array, array.shape.index(3), -1)
        if 3 <= width <= _WIDEST_ROW:
            return array
    raise InputError(
        f"an array of {array.dtype} with shape {array.shape} is not points. Save numbers as "
        "N × 3 (or more columns), or as H × W × 3."
    )


def _is_batch(grid: tuple[int, ...], layout: str | None) -> bool:
    if layout is not None:
        return layout == "batch"
    if min(grid) <= 1 or max(grid) <= 4 * min(grid):
        return False
    raise InputError(
        f"its {grid[0]} × {grid[1]} points could be one image or {grid[0]} clouds. "
        "Use --layout pointmap or --layout batch."
    )


def write(file: BinaryIO, points: np.ndarray, attributes: Columns, header: Header) -> None:
    """A plain N × 3 array, or a structured one if there are attributes to name."""
    if not attributes:
        np.save(file, points)
        return
    columns = dict(zip("xyz", points.T, strict=True)) | attributes
    rows = np.empty(len(points), [(name, c.dtype, c.shape[1:]) for name, c in columns.items()])
    for name, values in columns.items():
        rows[name] = values
    np.save(file, rows)
