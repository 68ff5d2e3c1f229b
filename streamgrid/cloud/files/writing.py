"""Writes a cloud so that the file is either whole or untouched."""

import os
import uuid
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from streamgrid.cloud.arrays import to_numpy
from streamgrid.cloud.files.columns import Columns
from streamgrid.cloud.files.formats import WRITERS, blaming, function_for
from streamgrid.cloud.files.options import AnyPath
from streamgrid.cloud.header import Header, shared_header, warn_of_losses
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.errors import InputError

_HEADER_FACTS = {
    ".pcd": ("viewpoint", "image_shape"),
    ".las": ("reference_system", "standard_time"),
    ".laz": ("reference_system", "standard_time"),
}


def check_writable(path: AnyPath) -> None:
    """Refuse a path that `write` would refuse, before the work of making the cloud."""
    path = Path(path).expanduser()
    with blaming(path):
        function_for(path, WRITERS)
        if path.exists() and not path.is_file():
            raise InputError("it is a folder or a device. Give a file name.")
        check_folder(path.resolve().parent)


def check_folder(folder: Path) -> None:
    """Refuse a folder that can be neither written nor made."""
    folder = folder.resolve()
    nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise InputError(f"{nearest} is not a folder that can be written. Choose another.")


def write(path: AnyPath, cloud: PointCloud) -> None:
    """Save `cloud` with its attributes as PLY, PCD, LAS, LAZ or NPY, as the suffix says.

    Several frames go into the one file, with the attribute `frame` to tell them apart.
    """
    check_writable(path)
    path = Path(path).expanduser()
    if not isinstance(cloud, PointCloud):
        raise InputError(f"write takes a PointCloud, not {type(cloud).__name__}. Wrap it in one.")
    with blaming(path):
        attributes = _storable(cloud, keep_text=path.suffix.lower() == ".npy")
    header = _one_header(cloud)
    warn_of_losses(header, _HEADER_FACTS.get(path.suffix.lower(), ()), path.suffix)
    with replacing(path) as file:
        function_for(path, WRITERS)(file, to_numpy(cloud.points), attributes, header)


def _one_header(cloud: PointCloud) -> Header:
    """The header of a file that holds all the frames. Images of one shape are stacked."""
    header = shared_header(cloud.headers)
    height, width = header.image_shape or (0, 0)
    height *= cloud.frame_count
    is_image = height * width == len(cloud.points) > 0
    return replace(header, image_shape=(height, width) if is_image else None)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole. A crash leaves the old or the new."""
    with blaming(path):
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            with partial.open("xb") as file:
                yield file
                if not file.closed:  # laspy closes it
                    file.flush()
                    os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


def _storable(cloud: PointCloud, keep_text: bool) -> Columns:
    attributes = {}
    for name, given in cloud.attributes.items():
        values = to_numpy(given)
        if name in ("", "x", "y", "z"):
            raise InputError(f"an attribute cannot be saved under the name {name!r}. Rename it.")
        if values.dtype.kind in "SU" and not keep_text:
            warnings.warn(f"left out the text attribute {name!r}; .npy holds text.", stacklevel=3)
        elif values.dtype.kind in "biufSU":
            attributes[name] = values
        else:
            raise InputError(f"attribute {name!r} is {values.dtype}. Convert it to real numbers.")
    if cloud.frame_count > 1:
        frame = np.repeat(np.arange(cloud.frame_count, dtype=np.uint32), to_numpy(cloud.lengths))
        attributes.setdefault("frame", frame)
    return attributes
