"""Point-cloud files in and out. docs/files.md lists the formats and the reader options."""

from collections.abc import Iterable
from os import PathLike

from streamgrid.cloud.files.options import AnyPath, Option, ReadOptions
from streamgrid.cloud.files.sequence import FileFrames, find_frames, joined, with_headers_of
from streamgrid.cloud.files.summary import Summary, summarize
from streamgrid.cloud.files.writing import check_writable, write
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.errors import InputError

__all__ = [
    "FileFrames",
    "Summary",
    "check_writable",
    "info",
    "joined",
    "read",
    "read_frames",
    "with_headers_of",
    "write",
]


def read(
    path: AnyPath | Iterable[AnyPath], *, limit: int | None = None, **options: Option
) -> PointCloud:
    """The cloud in a file, or the frames of a folder, glob or data set, packed end to end.

    Points keep the file's precision, and rows that are not finite keep their place. The
    options are those of `read_frames`.
    """
    frames = list(read_frames(path, limit=limit, **options))
    if not frames:
        raise InputError("there is nothing to read: give at least one path.")
    return frames[0] if len(frames) == 1 else joined(frames)


def read_frames(
    paths: AnyPath | Iterable[AnyPath], *, limit: int | None = None, **options: Option
) -> FileFrames:
    """The first `limit` frames behind files, folders and globs, each read on access.

    Options settle what a file leaves open: `columns` (a count, or names), `delimiter`, `decimal`
    and `encoding` for text and raw files; `array` and `layout` for NumPy files; `intrinsics`,
    `depth_scale` and `poses` for an RGB-D folder; `metadata`, `calibration` and `topic` for a
    recording.
    """
    paths = [paths] if isinstance(paths, str | PathLike) else paths
    return find_frames(paths, limit, ReadOptions.of(options))


def info(
    path: AnyPath | Iterable[AnyPath], *, limit: int | None = None, **options: Option
) -> Summary:
    """What `streamgrid info` prints. It holds one frame at a time; options as for `read_frames`."""
    return summarize(read_frames(path, limit=limit, **options))
