"""LAS and LAZ, through laspy."""

import io
import math
import re
import struct
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import laspy
import numpy as np

from streamgrid.cloud.files.columns import Columns, to_cloud
from streamgrid.cloud.files.flatten import COLOR_PARTS, file_columns
from streamgrid.cloud.files.options import ReadOptions, check_count
from streamgrid.cloud.header import GeoTiffKeys, Header
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.errors import InputError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

# Each field is one strided pass over a block, so a block should stay in the cache.
_BLOCK_BYTES = 1 << 20
_SHORTEST_HEADER = 227
_VLR_HEADER = 54
_PROJECTION = "LASF_Projection"
_WKT_RECORD = 2112
_GEOTIFF_RECORDS = (34735, 34736, 34737)
_DEGREES_A_STEP = 0.006  # of the scan angle, from point format 6 on
_LONGEST_NAME = 32
_UNCHUNKED = 1  # the first LASzip compressor
# An attribute that its standard field cannot hold goes in extra bytes, under this prefix.
_EXACT = "exact_"


class _FencedFile(io.FileIO):
    """A file that can be made to end early."""

    end = 2**63

    def readinto(self, buffer: "WriteableBuffer") -> int:
        return super().readinto(memoryview(buffer)[: max(self.end - self.tell(), 0)]) or 0


def read(path: Path, options: ReadOptions) -> PointCloud:
    _check_layout(path)
    try:
        with _FencedFile(path) as file:
            # The parallel decoder allocates whatever sizes a damaged chunk table gives it.
            reader = laspy.LasReader(file, laz_backend=laspy.LazBackend.Lazrs, read_evlrs=False)
            check_count(reader.header.point_count)
            if not reader.header.are_points_compressed:
                _check_length(path, reader.header)
            elif reader.header.point_count and _is_unchunked(reader.header):
                # The decoder takes this file's chunk size, which means nothing, for a real one.
                laszip = reader.header.vlrs.get("LasZipVlr")[0]
                data = laszip.record_data
                laszip.record_data = data[:12] + struct.pack("<I", 2**32 - 2) + data[16:]
            elif reader.header.point_count:
                # Given too large a count, the decoder would make points out of the chunk table.
                table = _chunk_table_start(path, reader.header)
                reader.read_points(0)  # it reads that table first
                file.end = table
            columns = _read_points(reader)
            standard_time = bool(reader.header.global_encoding.gps_time_type)
    except (InputError, MemoryError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # the decoder's panics are not even an Exception
        if re.search("(?i)(un|not )supported", repr(error)):
            raise InputError(
                f"it is a version of LAS or LAZ that laspy cannot read ({error!r}). "
                "Convert it to LAS 1.4 with LASzip or PDAL."
            ) from error
        raise InputError(
            f"it is truncated or damaged, or holds fewer points than its header promises "
            f"({error}). Copy or export the file again."
        ) from error
    for name in list(columns):
        if name.startswith(_EXACT) and name.removeprefix(_EXACT) in columns:
            columns[name.removeprefix(_EXACT)] = columns.pop(name)
    header = Header(_reference_system(path, reader.header), standard_time and "gps_time" in columns)
    return to_cloud(columns, header, owned=True)


def _reference_system(path: Path, header: laspy.LasHeader) -> str | GeoTiffKeys | None:
    """From the records before the points or after them. laspy would load waveforms as well."""
    found: dict[int, bytes] = {}
    size = path.stat().st_size
    with path.open("rb") as file:
        header_size, _, count = struct.unpack("<94xHII", file.read(104))
        for position, records, layout in [
            (header_size, count, struct.Struct("<2x16sHH32x")),
            (header.start_of_first_evlr, header.number_of_evlrs, struct.Struct("<2x16sHQ32x")),
        ]:
            for _ in range(records):
                if position + layout.size > size:
                    warnings.warn(f"{path}: it ends before its last records.", stacklevel=2)
                    break
                file.seek(position)
                owner, number, length = layout.unpack(file.read(layout.size))
                position += layout.size + length
                if owner.startswith(_PROJECTION.encode()) and position <= size:
                    found[number] = file.read(length)
    keys = tuple((number, found[number]) for number in _GEOTIFF_RECORDS if number in found)
    wkt = found.get(_WKT_RECORD, b"").rstrip(b"\0").decode(errors="surrogateescape")
    return (wkt if wkt and (header.global_encoding.wkt or not keys) else keys) or None


def _is_unchunked(header: laspy.LasHeader) -> bool:
    return header.vlrs.get("LasZipVlr")[0].record_data[0] == _UNCHUNKED


def _check_layout(path: Path) -> None:
    """Refuse a header whose sizes pass the file's end. laspy would try to read that much."""
    with path.open("rb") as file:
        head = file.read(_SHORTEST_HEADER)
    if not head.startswith(b"LASF"):
        raise InputError("it does not start with 'LASF', so it is not LAS. Check its suffix.")
    size = path.stat().st_size
    if len(head) == _SHORTEST_HEADER:
        points_start, records = struct.unpack_from("<II", head, 96)
        if _SHORTEST_HEADER + records * _VLR_HEADER <= points_start <= size:
            return
    raise InputError(f"its header does not fit in its {size:,} bytes. It is truncated or damaged.")


def _check_length(path: Path, header: laspy.LasHeader) -> None:
    promised, record, size = header.point_count, header.point_format.size, path.stat().st_size
    end = min(header.start_of_first_evlr if header.number_of_evlrs else size, size)
    held = max(end - header.offset_to_point_data, 0) // record
    # Waveforms or zero padding may follow the points; anything else is points left unread.
    has_more = held > promised and not header.start_of_waveform_data_packet_record
    last = header.offset_to_point_data + (held - 1) * record
    if held < promised or (has_more and np.fromfile(path, np.uint8, record, offset=last).any()):
        raise InputError(
            f"its header promises {promised:,} points, but {held:,} fit before byte {end:,}. "
            "The file is truncated, or the count is wrong."
        )


def _chunk_table_start(path: Path, header: laspy.LasHeader) -> int:
    """Where the compressed points end. The decoder aborts the process on a wild chunk table."""
    size = path.stat().st_size

    def integer(dtype: str, offset: int) -> int:
        return np.fromfile(path, dtype, 1, offset=offset).item()

    start = integer("<i8", header.offset_to_point_data)
    if start == -1:  # a writer that could not seek puts it last
        start = integer("<i8", size - 8)
    if not header.offset_to_point_data < start <= size - 8 or integer("<u4", start + 4) > size:
        raise InputError(
            f"it has no chunk table at byte {start:,} of {size:,}. It is truncated or damaged."
        )
    return start


def _read_points(reader: laspy.LasReader) -> Columns:
    header = reader.header
    names = ["x", "y", "z", *list(header.point_format.dimension_names)[3:]]
    columns: Columns = {}
    step = max(_BLOCK_BYTES // header.point_format.size, 1)
    for start in range(0, max(header.point_count, 1), step):
        points = reader.read_points(step)
        if len(points) != min(step, header.point_count - start):
            raise EOFError(f"it ends after {start + len(points):,} points")
        for name in names:
            values = np.asarray(points[name])
            if name not in columns:
                columns[name] = np.empty((header.point_count, *values.shape[1:]), values.dtype)
            columns[name][start : start + len(values)] = values
    return columns


def write_las(file: BinaryIO, points: np.ndarray, attributes: Columns, header: Header) -> None:
    _build(points, attributes, header).write(file, do_compress=False)


def write_laz(file: BinaryIO, points: np.ndarray, attributes: Columns, header: Header) -> None:
    las = _build(points, attributes, header)
    las.write(file, do_compress=True, laz_backend=laspy.LazBackend.Lazrs)


def _build(points: np.ndarray, attributes: Columns, facts: Header) -> laspy.LasData:
    finite = np.isfinite(points).all(axis=1)
    if not finite.all():
        warnings.warn(
            f"LAS holds only finite points: left out {np.count_nonzero(~finite):,} others.",
            stacklevel=2,
        )
        points, attributes = points[finite], {n: v[finite] for n, v in attributes.items()}
    columns = file_columns(points, attributes, normal=("NormalX", "NormalY", "NormalZ"))
    axes = {axis: columns.pop(axis) for axis in "xyz"}
    if "time" in columns and "gps_time" not in columns:
        columns["gps_time"] = columns.pop("time")
    has_color = all(part in columns and columns[part].dtype == np.uint8 for part in COLOR_PARTS)
    if has_color:
        columns |= {part: columns[part] * np.uint16(257) for part in COLOR_PARTS}

    header = _las_header(columns, has_color, facts)
    if header.point_format.id >= 6 and "scan_angle_rank" in columns:
        columns.setdefault("scan_angle", np.rint(columns["scan_angle_rank"] / _DEGREES_A_STEP))
    header.offsets, header.scales = _grid(points)
    standard = {dimension.name: dimension for dimension in header.point_format.dimensions}
    fields: Columns = {}
    for name, values in columns.items():
        if name in standard and name not in "XYZ" and _fits(values, standard[name]):
            fields[name] = values.astype(standard[name].dtype or np.uint8, copy=False)
            continue
        name = _EXACT + name if name in standard else name
        if len(name.encode()) > _LONGEST_NAME:
            raise InputError(f"LAS names have at most {_LONGEST_NAME} bytes. Shorten {name!r}.")
        header.add_extra_dim(laspy.ExtraBytesParams(name, values.dtype))
        fields[name] = values

    las = laspy.LasData(header, laspy.ScaleAwarePointRecord.zeros(len(points), header=header))
    single_return = np.ones(len(points), np.uint8)
    fields = {"return_number": single_return, "number_of_returns": single_return} | fields
    for (axis, values), offset, step in zip(
        axes.items(), header.offsets, header.scales, strict=True
    ):
        fields[axis.upper()] = np.rint((values.astype(np.float64) - offset) / step).astype(np.int32)
    for name, values in fields.items() if len(points) else ():
        las[name] = values
    return las


def _las_header(columns: Columns, has_color: bool, facts: Header) -> laspy.LasHeader:
    system = facts.reference_system
    if isinstance(system, tuple) and "scan_angle" not in columns:
        # Only the older point formats may have GeoTIFF keys.
        version, point_format = "1.2", ("gps_time" in columns) + 2 * has_color
    else:
        version, point_format = "1.4", 6 if not has_color else 8 if "nir" in columns else 7
    header = laspy.LasHeader(version=version, point_format=point_format)
    header.generating_software = "StreamGrid"
    header.global_encoding.gps_time_type = laspy.header.GpsTimeType(int(facts.standard_time))
    if not isinstance(system, tuple):
        header.global_encoding.wkt = True
        system = ((_WKT_RECORD, system.encode(errors="surrogateescape") + b"\0"),) if system else ()
    header.vlrs.extend(laspy.VLR(_PROJECTION, number, record_data=data) for number, data in system)
    return header


def _fits(values: np.ndarray, dimension: laspy.DimensionInfo) -> bool:
    if dimension.kind == laspy.DimensionKind.FloatingPoint:
        return values.dtype.kind == "f"
    whole = values.dtype.kind != "f" or (values == values.round()).all()
    low, high = values.min(initial=0), values.max(initial=0)
    return bool(whole and dimension.min <= low and high <= dimension.max)


def _grid(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An origin, and the finest decimal steps with which 32 bits reach every point from it."""
    bounds = np.array([points.min(axis=0), points.max(axis=0)] if len(points) else [[0] * 3], float)
    origin = bounds.mean(axis=0).round()
    reach = abs(bounds - origin).max(axis=0)
    if reach.max() > 2e6:
        raise InputError(
            f"the points span {2 * reach.max():.3g} m, but LAS covers 4,000 km at a millimetre. "
            "Save as .ply, .pcd or .npy."
        )
    reach[:2] = reach[:2].max()  # z has a step of its own, since x and y may be degrees
    return origin, np.array([10.0 ** math.ceil(math.log10(max(each, 2) / 2e9)) for each in reach])
