"""Which reader and writer a file name selects."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from streamgrid.cloud.files import splats
from streamgrid.cloud.files.options import ReadOptions
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.errors import InputError, ToolError

# Suffix to module and function. A module is imported on first use, with whatever it depends on.
READERS = {
    ".ply": "ply.read",
    ".pcd": "pcd.read",
    ".las": "las.read",
    ".laz": "las.read",
    ".off": "off.read",
    ".bin": "raw.read",
    ".npy": "npy.read_npy",
    ".npz": "npy.read_npz",
} | dict.fromkeys([".xyz", ".xyzn", ".xyzrgb", ".csv", ".tsv", ".pts", ".asc", ".txt"], "text.read")
# Files of many frames. Such a reader takes a path and the options, and gives a sequence whose
# frames are read on access. It holds no frame, and no file stays open for each recording.
RECORDINGS = {
    **dict.fromkeys([".pcap", ".pcapng"], "capture.read"),
    **dict.fromkeys([".bag", ".mcap", ".db3"], "bags.read"),
    ".e57": "e57.read",
}
WRITERS = {
    ".ply": "ply.write",
    ".pcd": "pcd.write",
    ".las": "las.write_las",
    ".laz": "las.write_laz",
    ".npy": "npy.write",
}


def function_for(path: Path, table: dict[str, str]) -> Callable[..., Any]:
    if path.suffix.lower() not in table:
        action, known = ("written", table) if table is WRITERS else ("read", READERS | RECORDINGS)
        raise InputError(f"its suffix is not one that can be {action}: {' '.join(known)}.")
    return _imported(table[path.suffix.lower()])


def _imported(name: str) -> Callable[..., Any]:
    module, function = name.split(".")
    return getattr(import_module(f"{__package__}.{module}"), function)


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Put the file's name on every error about it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error.__cause__
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}.") from error
    except MemoryError as error:
        raise InputError(f"{path}: it does not fit in memory. Cut it into tiles.") from error


def read_file(path: Path, options: ReadOptions) -> PointCloud:
    # Files may hold NaN and infinity anywhere, and that is no cause for numpy's warnings.
    with blaming(path), np.errstate(all="ignore"):
        reader = function_for(path, READERS)
        _check_filled(path)
        cloud = reader(path, options)
        cloud.attributes = splats.from_file_names(cloud.attributes)
        return cloud


def is_recording(path: Path) -> bool:
    """Whether `path` has a recording's suffix, or is the folder of a ROS 2 bag."""
    if not path.is_dir():
        return path.suffix.lower() in RECORDINGS
    parts = (part for pattern in ("*.db3*", "*.mcap*") for part in path.glob(pattern))
    return (path / "metadata.yaml").is_file() and any(parts)


def open_recording(path: Path, options: ReadOptions) -> Sequence[PointCloud]:
    with blaming(path):
        if not path.is_dir():
            _check_filled(path)
        try:
            reader = _imported(RECORDINGS[".db3" if path.is_dir() else path.suffix.lower()])
        except ModuleNotFoundError as error:
            raise ToolError(
                f"reading {path} needs the package {error.name}. "
                "Install it with: pip install 'streamgrid[sensors]'"
            ) from error
        return reader(path, options)


def _check_filled(path: Path) -> None:
    if not path.is_file():
        raise InputError("it is not a regular file. Save the data to one first.")
    if path.stat().st_size == 0:
        raise InputError("the file is empty (0 bytes). Copy or export it again.")
