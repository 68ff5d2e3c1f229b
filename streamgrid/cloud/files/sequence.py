"""Files, folders and globs as one sequence of frames, each read when it is asked for."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import islice
from operator import methodcaller
from pathlib import Path

import numpy as np

from streamgrid.checks import whole
from streamgrid.cloud.arrays import to_numpy
from streamgrid.cloud.files.formats import (
    READERS,
    RECORDINGS,
    blaming,
    function_for,
    is_recording,
    open_recording,
    read_file,
)
from streamgrid.cloud.files.options import AnyPath, ReadOptions
from streamgrid.cloud.files.paths import expand, files_in, without_results
from streamgrid.cloud.files.rgbd_folder import is_rgbd_folder, rgbd_frames
from streamgrid.cloud.files.sensors import metadata_file
from streamgrid.cloud.header import Header, shared_header
from streamgrid.cloud.lazy import Lazy
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.errors import InputError


@dataclass(frozen=True)
class _Frame:
    load: Callable[[], PointCloud]
    paths: tuple[Path, ...]


class FileFrames(Lazy[_Frame, PointCloud]):
    """Single frames, each read on access."""

    def __init__(self, frames: Iterable[_Frame]) -> None:
        super().__init__(list(frames), methodcaller("load"))

    @property
    def paths(self) -> list[Path]:
        """The files behind the frames."""
        return list(dict.fromkeys(path for frame in self.items for path in frame.paths))


def find_frames(paths: Iterable[AnyPath], limit: int | None, options: ReadOptions) -> FileFrames:
    limit = None if limit is None else whole("--limit", limit)

    # A NumPy file may hold many frames. Only the file last read stays in memory.
    @lru_cache(maxsize=1)
    def frames_in_array(path: Path) -> list[PointCloud]:
        return list(read_file(path, options).frames())

    def frame_in_array(path: Path, index: int) -> PointCloud:
        return frames_in_array(path)[index]

    def frames_at(path: Path) -> Iterator[_Frame]:
        if is_recording(path):
            yield from _recorded(path, options)
        elif path.is_dir() and is_rgbd_folder(path):
            yield from (_Frame(frame.load, frame.paths) for frame in rgbd_frames(path, options))
        elif path.is_dir():
            for file in _clouds_in(path):
                yield from frames_at(file)
        elif path.suffix.lower() in (".npy", ".npz"):
            for index in range(len(frames_in_array(path))):
                yield _Frame(partial(frame_in_array, path, index), (path,))
        else:
            with blaming(path):
                function_for(path, READERS)
            yield _Frame(partial(read_file, path, options), (path,))

    # Expanded first, so that a mistyped path is an error even beyond the limit.
    found = [match for path in paths for match in expand(path)]
    return FileFrames(islice((frame for path in found for frame in frames_at(path)), limit))


def _recorded(path: Path, options: ReadOptions) -> Iterator[_Frame]:
    recording = open_recording(path, options)

    def load(index: int) -> PointCloud:
        with blaming(path):
            return recording[index]

    # The files that describe the sensor decide the points too.
    described = map(Path, filter(None, [metadata_file(path, options), options.calibration]))
    own = files_in(path, [".db3", ".mcap", ".zstd"]) if path.is_dir() else [path]
    paths = (*own, *(file for file in described if file.is_file()))
    return (_Frame(partial(load, index), paths) for index in range(len(recording)))


def joined(frames: Iterable[PointCloud]) -> PointCloud:
    """`frames` end to end. Where their types differ, each array takes one that holds them all."""
    frames = list(frames)
    names = dict.fromkeys(name for frame in frames for name in frame.attributes)
    shared = [name for name in names if all(name in frame for frame in frames)]
    if uneven := sorted(names.keys() - shared):
        listed = ", ".join(uneven)
        warnings.warn(f"left out {listed}, which only some of the frames have.", stacklevel=3)
    attributes = {name: _joined_attribute(name, [f[name] for f in frames]) for name in shared}
    offsets = np.cumsum([0, *(length for frame in frames for length in frame.lengths)])
    points = np.concatenate([frame.points for frame in frames])
    return PointCloud(points, offsets, attributes, [h for frame in frames for h in frame.headers])


def with_headers_of(frames: Sequence[PointCloud], result: PointCloud) -> PointCloud:
    """A `result` in the coordinates of `frames` takes their headers, unless it has its own."""
    if set(result.headers) != {Header()}:
        return result
    if result.frame_count == len(frames):
        headers = [
            frame.headers[0]
            if np.array_equal(frame.points, to_numpy(made.points), equal_nan=True)
            else replace(frame.headers[0], image_shape=None)
            for frame, made in zip(frames, result.frames(), strict=True)
        ]
    else:
        headers = [shared_header([frame.headers[0] for frame in frames])] * result.frame_count
        headers = [replace(header, image_shape=None) for header in headers]
    return PointCloud(result.points, result.offsets, result.attributes, headers)


def _joined_attribute(name: str, parts: list[np.ndarray]) -> np.ndarray:
    def described(values: np.ndarray) -> str:
        kind = "text" if values.dtype.kind in "SU" else "numbers"
        return f"{kind} of shape {values.shape[1:]}" if values.ndim > 1 else kind

    for frame, part in enumerate(parts):
        if described(part) != described(parts[0]):
            raise InputError(
                f"attribute {name!r} is {described(parts[0])} in frame 0, but {described(part)} in "
                f"frame {frame}. Read the files one at a time, or with read_frames."
            )
    values = np.concatenate(parts)
    # Beside floats or the other sign, large 64-bit integers such as times would be rounded.
    large = (p for p in parts if p.dtype.kind in "iu" and p.size and int(p.max()) > 2**53)
    if values.dtype.kind == "f" and next(large, None) is not None:
        warnings.warn(f"rounded {name!r} to float64: its type differs by frame.", stacklevel=4)
    return values


def _clouds_in(folder: Path) -> list[Path]:
    if (folder / "velodyne").is_dir():  # a KITTI sequence
        folder = folder / "velodyne"
    suffixes = READERS | RECORDINGS
    files = files_in(folder, suffixes)
    files = without_results(files) or files
    # Beside other clouds, a .txt file holds poses, calibration or notes.
    files = [file for file in files if file.suffix.lower() != ".txt"] or files
    if not files:
        raise InputError(
            f"{folder}: it has no point-cloud files ({' '.join(suffixes)}) and no depth/ folder. "
            "For files in its subfolders, use a glob such as 'scans/**/*.ply'."
        )
    return files
