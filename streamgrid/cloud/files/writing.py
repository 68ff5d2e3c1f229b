"""Writes a cloud so that the file is either whole or untouched."""

import os
import uuid
import warnings
from pathlib import Path

import numpy as np

from streamgrid.cloud.arrays import to_numpy
from streamgrid.cloud.files.columns import Columns
from streamgrid.cloud.files.formats import WRITERS, blaming, function_for
from streamgrid.cloud.files.options import AnyPath
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.errors import InputError


def check_writable(path: AnyPath) -> None:
    """Refuse a path that `write` would refuse, before the work of making the cloud."""
    path = Path(path).expanduser()
    with blaming(path):
        function_for(path, WRITERS)
        if path.exists() and not path.is_file():
            raise InputError("it is a folder or a device. Give a file name.")
        folder = next(parent for parent in path.resolve().parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
            raise InputError(f"{folder} is not a folder that can be written. Choose another.")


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
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            with partial.open("xb") as file:
                function_for(path, WRITERS)(file, to_numpy(cloud.points), attributes)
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
