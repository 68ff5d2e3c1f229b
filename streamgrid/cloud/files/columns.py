"""Between a file's named columns and a PointCloud's points and attributes."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from streamgrid.cloud.header import Header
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
PACKED_COLORS = ("rgb", "rgba")
_OVERSHOOT = 0.05
_BRIGHTEST_HDR = 16  # fractions below this are light beyond white, and no dark scene in 0..255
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


def guess_names(table: Sequence[np.ndarray], *, strict: bool = False) -> list[str]:
    """Names for columns that have none: x, y, z, then whatever the values show.

    Where intensity could stand before the colour or something else after it, `strict` refuses.
    """
    names = ["x", "y", "z"]
    if len(table) in (4, 7, 10) and table[3].dtype.kind != "U":
        is_intensity = _starts_with_intensity(table[3:7])
        if is_intensity is None and strict:
            rest = ",nx,ny,nz" * (len(table) == 10)
            raise InputError(
                "its columns 4 to 7 could be an intensity and a colour, or a colour and one more "
                f"value. Use --columns x,y,z,intensity,r,g,b{rest} or --columns "
                f"x,y,z,r,g,b,alpha{rest}."
            )
        if is_intensity is not False:
            names.append("intensity")
        elif _triple_kind(table[3:6]) == "color" and _triple_kind(table[7:10]) == "normal":
            names += [*_VECTORS["color"], "column7"]
    while (kind := _triple_kind(table[len(names) : len(names) + 3])) is not None:
        if _VECTORS[kind][0] in names:
            break
        names += _VECTORS[kind]
    return names + [f"column{index + 1}" for index in range(len(names), len(table))]


def _starts_with_intensity(four: Sequence[np.ndarray]) -> bool | None:
    """Scanners put intensity before the colour, and other tools alpha or a label after it."""
    early, late = _triple_kind(four[:3]), _triple_kind(four[1:])
    if early != "color" or late != "color":
        return early is None or late == "color"
    first, green, blue, last = (_full_scale(_sampled(column)) for column in four)
    if first != last and green == blue and blue in (first, last):
        return last == blue
    # Three channels of a colour vary together, so a constant column at one end is none of them.
    steady = [len(np.unique(_sampled(column))) == 1 for column in four]
    if steady[0] != steady[3] and not (steady[1] or steady[2]):
        return steady[0]
    return None


def _sampled(column: np.ndarray) -> np.ndarray:
    return column[:: len(column) // 4096 + 1]


def _full_scale(values: np.ndarray) -> int:
    high = values.max(initial=0, where=np.isfinite(values))
    return 1 if high <= 1 + _OVERSHOOT else 255 if high <= 255 else 65535


def _triple_kind(columns: Sequence[np.ndarray]) -> str | None:
    if len(columns) < 3 or any(column.dtype.kind == "U" for column in columns):
        return None
    sample = np.stack([_sampled(column) for column in columns], axis=1)
    sample = sample[np.isfinite(sample).all(axis=1)].astype(np.float64)
    if not sample.any():
        return None
    length = np.linalg.norm(sample.clip(-2, 2), axis=1)
    if ((abs(length - 1) < 0.02) | (length == 0)).all():
        return "normal"
    most = 65535 if (sample == sample.round()).all() else 1.001
    return "color" if sample.min() >= 0 and sample.max() <= most else None


def named(table: Sequence[np.ndarray], names: Sequence[str]) -> Columns:
    """The columns of `table` by name, without those named `_`."""
    if len(names) != len(table):
        raise InputError(f"it has {len(table)} columns, but --columns names {len(names)}.")
    check_distinct([name for name in names if name != "_"])
    return {name: column for name, column in zip(names, table, strict=True) if name != "_"}


def to_cloud(
    columns: Mapping[str, np.ndarray], header: Header | None = None, *, owned: bool = False
) -> PointCloud:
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
    return PointCloud(points, attributes=attributes, headers=[header or Header()])


def _is_scalar(column: np.ndarray | None) -> bool:
    return column is not None and column.ndim == 1 and column.dtype.kind in "fiu"


def to_color(values: np.ndarray) -> np.ndarray | None:
    """8-bit colour from 0..1, 0..255 or 0..65535; None if the values fit none of these."""
    if values.dtype.itemsize == 1:
        return values.astype(np.uint8)
    if values.dtype.kind == "f":
        high = values.max(initial=0)
        # Filters and rounding leave values a little outside their range.
        if values.min(initial=0) >= -_OVERSHOOT and high <= 1 + _OVERSHOOT:
            return np.rint(values.clip(0, 1) * 255).astype(np.uint8)
        if high < _BRIGHTEST_HDR and (values != values.round()).any():
            return None
        values = np.rint(values)
    low, high = values.min(initial=0), values.max(initial=0)
    if not (low >= 0 and high <= 65535):
        return None
    return (values.astype(np.uint16) >> 8 if high > 255 else values).astype(np.uint8)


def with_color_unpacked(columns: Columns) -> Columns:
    """`columns` with PCL's `rgb` or `rgba`, which is four bytes in one number, taken apart."""
    result: Columns = {}
    for name, values in columns.items():
        if name.lower() in PACKED_COLORS and values.ndim == 1 and values.itemsize == 4:
            little = np.ascontiguousarray(values, values.dtype.newbyteorder("<"))
            blue, green, red, alpha = little.view(np.uint8).reshape(-1, 4).T
            result |= {"red": red, "green": green, "blue": blue}
            if name.lower() == "rgba":
                result["alpha"] = alpha
        else:
            result[name] = values
    return result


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
