"""ASTM E57, through libE57Format. Each scan is a frame, placed by its pose."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from pye57 import libe57
from pye57.utils import get_fields, get_node
from scipy.spatial.transform import Rotation

from streamgrid.cloud.files.columns import Columns, to_cloud
from streamgrid.cloud.files.options import ReadOptions, check_count
from streamgrid.cloud.header import NO_VIEWPOINT, Header
from streamgrid.cloud.lazy import Lazy
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.errors import InputError

_CARTESIAN = ("cartesianX", "cartesianY", "cartesianZ")
_SPHERICAL = ("sphericalRange", "sphericalAzimuth", "sphericalElevation")
_COLORS = ("colorRed", "colorGreen", "colorBlue")
_NORMALS = ("nor:normalX", "nor:normalY", "nor:normalZ")
_NAMES = {"rowIndex": "row", "columnIndex": "column", "timeStamp": "time"}


def read(path: Path, options: ReadOptions) -> Sequence[PointCloud]:
    with _opened(path) as file:
        count = len(file.root()["data3D"])
    if not count:
        raise InputError("it holds no scans, and so no points. Export it again with its scans.")
    return Lazy(range(count), partial(_read_scan, path))


@contextmanager
def _opened(path: Path) -> Iterator[libe57.ImageFile]:
    # pye57's own class drops invalid rows, refuses fields such as normals, and may delete a file.
    try:
        file = libe57.ImageFile(str(path), "r")
        try:
            yield file
        finally:
            file.close()
    except libe57.E57Exception as error:
        cause = str(error).strip().splitlines()[0]
        raise InputError(
            f"it is truncated, damaged or not E57 ({cause}). Copy or export the file again."
        ) from error


def _read_scan(path: Path, index: int) -> PointCloud:
    with _opened(path) as file, np.errstate(all="ignore"):
        root = file.root()
        scan = root["data3D"][index]
        fields = _read_fields(file, scan["points"])
        translation = _numbers(scan, "pose/translation", {"x": 0, "y": 0, "z": 0})
        quaternion = _numbers(scan, "pose/rotation", {"w": 1, "x": 0, "y": 0, "z": 0})
        if not np.linalg.norm(quaternion) > 0:  # some scanners write zeros for no rotation
            quaternion = [1, 0, 0, 0]
        rotation = Rotation.from_quat(np.roll(quaternion, -1)).as_matrix()
        columns = dict(zip("xyz", (_points(fields) @ rotation.T + translation).T, strict=True))
        if all(name in fields for name in _NORMALS):
            columns["normal"] = np.stack([fields.pop(name) for name in _NORMALS], 1) @ rotation.T
        if all(name in fields for name in _COLORS):
            columns["color"] = np.stack([_channel(scan, n, fields.pop(n)) for n in _COLORS], 1)
        system = root["coordinateMetadata"].value() if root.isDefined("coordinateMetadata") else ""
    pose = (*translation, *quaternion)
    header = Header(system or None, viewpoint=None if pose == NO_VIEWPOINT else pose)
    return to_cloud(columns | {_NAMES.get(name, name): v for name, v in fields.items()}, header)


def _read_fields(file: libe57.ImageFile, points: libe57.CompressedVectorNode) -> Columns:
    count, prototype = points.childCount(), libe57.StructureNode(points.prototype())
    check_count(count)
    fields, buffers = {}, libe57.VectorSourceDestBuffer()
    for name in get_fields(prototype):
        node = get_node(prototype, name)
        if isinstance(node, libe57.IntegerNode | libe57.ScaledIntegerNode | libe57.FloatNode):
            fields[name] = np.empty(count, "q" if isinstance(node, libe57.IntegerNode) else "d")
            if count:
                buffers.append(libe57.SourceDestBuffer(file, name, fields[name], count, True, True))
        else:
            warnings.warn(f"left out the E57 field {name!r}, which is no number.", stacklevel=2)
    if len(buffers):
        reader = points.reader(buffers)
        found = reader.read()
        reader.close()
        if found != count:
            raise InputError(f"a scan ends after {found:,} of its {count:,} points. It is damaged.")
    return fields


def _points(fields: Columns) -> np.ndarray:
    """Take the coordinates out of `fields`. A row that the scanner marked as invalid is NaN."""
    cartesian, spherical = (
        [fields.pop(name) for name in names if name in fields] for names in (_CARTESIAN, _SPHERICAL)
    )
    invalid = [fields.pop(f"{kind}InvalidState", None) for kind in ("cartesian", "spherical")]
    if len(cartesian) == 3:
        points, state = np.stack(cartesian, 1, dtype=np.float64), invalid[0]
    elif len(spherical) == 3:
        reach, azimuth, elevation = spherical
        level = reach * np.cos(elevation)
        axes = [level * np.cos(azimuth), level * np.sin(azimuth), reach * np.sin(elevation)]
        points, state = np.stack(axes, 1), invalid[1]
    else:
        raise InputError("a scan has neither Cartesian nor spherical coordinates.")
    if state is not None:
        points[state != 0] = np.nan
    return points


def _channel(scan: libe57.StructureNode, name: str, values: np.ndarray) -> np.ndarray:
    """One channel of colour in 8 bits, from the range that the scan states for it."""
    field = get_node(libe57.StructureNode(scan["points"].prototype()), name)
    is_integer = isinstance(field, libe57.IntegerNode)
    full = field.maximum() if is_integer else 1 if values.max(initial=0) <= 1 else 255
    low, high = _numbers(scan, "colorLimits", {f"{name}Minimum": 0, f"{name}Maximum": full})
    # Some writers state the range of the values that occur, and not that of the scanner.
    if is_integer and high <= 255:
        low, high = 0, 255
    return np.rint((values - low) * 255 / ((high - low) or 1)).clip(0, 255).astype(np.uint8)


def _numbers(scan: libe57.StructureNode, parent: str, defaults: dict[str, float]) -> list[float]:
    def value(path: str) -> float:
        node = get_node(scan, path)
        return node.scaledValue() if isinstance(node, libe57.ScaledIntegerNode) else node.value()

    paths = {f"{parent}/{name}": default for name, default in defaults.items()}
    return [value(path) if scan.isDefined(path) else default for path, default in paths.items()]
