"""ROS's `sensor_msgs/PointCloud2` as a frame."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from streamgrid.cloud.files.columns import named, to_cloud, with_color_unpacked
from streamgrid.cloud.files.options import check_count
from streamgrid.cloud.header import Header
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.errors import InputError

_TYPES = dict(enumerate(["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8", "?"], 1))


class PointField(Protocol):
    name: str
    offset: int
    datatype: int
    count: int


class PointCloud2(Protocol):
    height: int
    width: int
    fields: Sequence[PointField]
    is_bigendian: bool
    point_step: int
    row_step: int
    data: np.ndarray


def from_message(message: PointCloud2) -> PointCloud:
    """The message's points row by row, with those that are not finite in their places."""
    height, width, step = message.height, message.width, message.point_step
    check_count(height * width)
    if not message.fields and height * width == 0:
        return PointCloud(np.empty((0, 3), np.float32))
    # Publishers often leave `row_step` at 0, or at what it was before they dropped some points.
    row_step = width * step
    if message.row_step > row_step and len(message.data) > height * row_step:
        row_step = message.row_step
    needed = (height - 1) * row_step + width * step if height * width else 0
    if not needed <= len(message.data) <= max(height * row_step, needed):
        raise InputError(
            f"its {height:,} × {width:,} points of {step} bytes need {needed:,} bytes, but it "
            f"has {len(message.data):,}. The node that published it is at fault."
        )
    fields = [field for field in message.fields if field.name not in ("", "_")]
    values = [_values(message, field, row_step) for field in fields]
    columns = with_color_unpacked(named(values, [field.name for field in fields]))
    return to_cloud(columns, Header(image_shape=(height, width) if height > 1 else None))


def _values(message: PointCloud2, field: PointField, row_step: int) -> np.ndarray:
    if field.datatype not in _TYPES:
        raise InputError(f"its field {field.name!r} has the unknown datatype {field.datatype}.")
    dtype = np.dtype((">" if message.is_bigendian else "<") + _TYPES[field.datatype])
    count = max(field.count, 1)  # some publishers leave it at 0
    shape = (message.height, message.width, count)
    if 0 in shape:
        values = np.empty(shape, dtype)
    elif field.offset + count * dtype.itemsize > message.point_step:
        raise InputError(
            f"its field {field.name!r} ends past a point's {message.point_step} bytes."
        )
    else:
        strides = (row_step, message.point_step, dtype.itemsize)
        values = np.ndarray(shape, dtype, message.data.data, field.offset, strides)
    return values.reshape(-1) if count == 1 else values.reshape(-1, count)
