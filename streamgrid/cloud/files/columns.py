"""Between a file's named columns and a PointCloud's points and attributes."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.errors import InputError

Columns = dict[str, np.ndarray]

_SPELLINGS = {
    "x": ["x", "easting", "posx", "positionx", "pointx", "points0", "xcoord", "coordx"],
    "y": ["y", "northing", "posy", "positiony", "pointy", "points1", "ycoord", "coordy"],
    "z": ["z", "posz", "positionz", "pointz", "points2", "zcoord", "coordz", "elevation", "height"],
    "red": ["red", "r", "diffusered"],
    "green": ["green", "g", "diffusegreen"],
    "blue": ["blue", "b", "diffuseblue"],
    "nx": ["nx", "normalx"],
    "ny": ["ny", "normaly"],
    "nz": ["nz", "normalz"],
    "intensity": ["intensity", "reflectance", "remission", "reflectivity"],
    "ring": ["ring", "laserid"],
    "time": ["time", "gpstime", "timestamp", "t"],
}
_VECTORS = {"color": ("red", "green", "blue"), "normal": ("nx", "ny", "nz")}
_UNIT = re.compile(r"\(.*\)|\[.*\]|[_ ](m|mm|cm|ft)$")


def _spelling(name: str) -> str:
    """`name` without its case, unit, punctuation or CloudCompare's prefix."""
    bare = _UNIT.sub("", name.strip().lower()).removeprefix("scalar_")
    return re.sub(r"[\W_]", "", bare)


def standard_names(names: Sequence[str]) -> list[str]:
    """`names`, with the best match for each standard column under its standard name."""
    result = list(names)
    spelled = [_spelling(name) for name in names]
    for standard, spellings in _SPELLINGS.items():
        if standard not in names:
            matches = [spelled.index(spelling) for spelling in spellings if spelling in spelled]
            if matches:
                result[matches[0]] = standard
    # A lone "r" is more likely a range than a colour.
    for parts in _VECTORS.values():
        if not all(part in result for part in parts):
            result = [old if new in parts else new for old, new in zip(names, result, strict=True)]
    return result


def check_distinct(names: Sequence[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise InputError(f"two columns are named {name!r}. Rename one of them.")
        seen.add(name)


def guess_names(table: Sequence[np.ndarray]) -> list[str]:
    """Names for columns that have none: x, y, z, then whatever the values show."""
    names = ["x", "y", "z"]
    extra = len(table) - 3
    if extra in (1, 4, 7) and table[3].dtype.kind != "U":
        # Scanners put intensity before the colour; other tools put alpha or curvature after it.
        after = _triple_kind(table[4:7])
        if after == "color" or _triple_kind(table[3:6]) is None:
            names.append("intensity")
    while (kind := _triple_kind(table[len(names) : len(names) + 3])) is not None:
        if _VECTORS[kind][0] in names:
            break
        names += _VECTORS[kind]
    return names + [f"column{index + 1}" for index in range(len(names), len(table))]


def _triple_kind(columns: Sequence[np.ndarray]) -> str | None:
    if len(columns) < 3 or any(column.dtype.kind == "U" for column in columns):
        return None
    sample = np.stack([column[:: len(column) // 4096 + 1] for column in columns], axis=1)
    sample = sample[np.isfinite(sample).all(axis=1)].astype(np.float64)
    if not sample.any():
        return None
    length = np.linalg.norm(sample.clip(-2, 2), axis=1)
    if ((abs(length - 1) < 0.02) | (length == 0)).all():
        return "normal"
    whole = (sample == sample.round()).all()
    return "color" if sample.min() >= 0 and sample.max() <= (65535 if whole else 1) else None


def named(table: Sequence[np.ndarray], names: Sequence[str]) -> Columns:
    """The columns of `table` by name, without those named `_`."""
    if len(names) != len(table):
        raise InputError(f"it has {len(table)} columns, but --columns names {len(names)}.")
    check_distinct([name for name in names if name != "_"])
    return {name: column for name, column in zip(names, table, strict=True) if name != "_"}


def to_cloud(columns: Mapping[str, np.ndarray], *, owned: bool = False) -> PointCloud:
    """One frame from named columns. Its arrays are writable and in native byte order.

    Columns that are `owned` are fresh arrays, which it may keep instead of copying.
    """
    rest = dict(zip(standard_names(list(columns)), columns.values(), strict=True))
    missing = [axis for axis in "xyz" if axis not in rest]
    if missing:
        raise InputError(
            f"it has no {' or '.join(missing)} coordinate among its fields "
            f"({', '.join(columns) or 'none'}). A point needs x, y and z."
        )
    axes = [rest.pop(axis) for axis in "xyz"]
    if any(axis.ndim != 1 or axis.dtype.kind not in "fiu" for axis in axes):
        raise InputError("x, y and z must each be one number per point.")
    single = all(axis.dtype.kind == "f" and axis.itemsize <= 4 for axis in axes)
    points = np.stack(axes, axis=1, dtype=np.float32 if single else np.float64)

    attributes = {}
    for name, parts in _VECTORS.items():
        if name in rest or not all(_is_scalar(rest.get(part)) for part in parts):
            continue
        vector = np.stack([rest[part] for part in parts], axis=1)
        values = to_color(vector) if name == "color" else vector
        if values is not None:
            attributes[name] = values
            for part in parts:
                del rest[part]
    for name, values in _regroup(rest).items():
        native = values.dtype.newbyteorder("=")
        attributes[name] = np.array(values, native, order="C", copy=None if owned else True)
    return PointCloud(points, attributes=attributes)


def _is_scalar(column: np.ndarray | None) -> bool:
    return column is not None and column.ndim == 1 and column.dtype.kind in "fiu"


def to_color(values: np.ndarray) -> np.ndarray | None:
    """8-bit colour from 0..1, 0..255 or 0..65535; None if the values fit none of these."""
    if values.dtype.itemsize == 1:
        return values.astype(np.uint8)
    low, high = values.min(initial=0), values.max(initial=0)
    if not (low >= 0 and high <= 65535):
        return None
    if high > 255:
        return (values.astype(np.uint16) >> 8).astype(np.uint8)
    if values.dtype.kind == "f":
        values = np.rint(values * 255 if high <= 1 else values)
    return values.astype(np.uint8)


def _regroup(columns: Columns) -> Columns:
    """Join `name_0`, `name_1`, ... into the one attribute `name`."""
    grouped, used = {}, set()
    for name in columns:
        stem = name.removesuffix("_0")
        if stem == name or stem in columns:
            continue
        parts: list[str] = []
        while _is_scalar(columns.get(part := f"{stem}_{len(parts)}")):
            parts.append(part)
        if len(parts) > 1:
            grouped[name] = (stem, np.stack([columns[part] for part in parts], axis=1))
            used.update(parts)
    return dict(
        grouped.get(name, (name, values))
        for name, values in columns.items()
        if name in grouped or name not in used
    )
