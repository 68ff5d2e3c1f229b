"""Files, folders and globs as one sequence of frames, each read when it is asked for."""

from __future__ import annotations

import glob
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import overload

from streamgrid.cloud.files.formats import READERS, read_file
from streamgrid.cloud.files.options import AnyPath, ReadOptions
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.errors import InputError


@dataclass(frozen=True)
class _Frame:
    load: Callable[[], PointCloud]
    paths: tuple[Path, ...]


class Frames(Sequence[PointCloud]):
    """Single frames, each read on access. `paths` lists the files behind them."""

    def __init__(self, frames: Iterable[_Frame]) -> None:
        self._frames = list(frames)
        self.paths = list(dict.fromkeys(path for frame in self._frames for path in frame.paths))

    def __len__(self) -> int:
        return len(self._frames)

    @overload
    def __getitem__(self, index: int) -> PointCloud: ...
    @overload
    def __getitem__(self, index: slice) -> Frames: ...
    def __getitem__(self, index: int | slice) -> PointCloud | Frames:
        if isinstance(index, slice):
            return Frames(self._frames[index])
        return self._frames[index].load()

    def __iter__(self) -> Iterator[PointCloud]:
        return (frame.load() for frame in self._frames)


def find_frames(paths: Iterable[AnyPath], limit: int | None, options: ReadOptions) -> Frames:
    if limit is not None and limit < 1:
        raise InputError(f"--limit must be at least 1, not {limit}.")
    # Expanded first, so that a mistyped path is an error even beyond the limit.
    found = [match for path in paths for match in _expand(path)]
    return Frames(islice((frame for path in found for frame in _frames(path, options)), limit))


def natural_order(paths: Iterable[Path]) -> list[Path]:
    """Sorted so that 9 comes before 10."""

    def key(path: Path) -> tuple[list[str | int], str]:
        parts = re.split(r"([0-9]+)", str(path).lower())
        return [int(part) if index % 2 else part for index, part in enumerate(parts)], str(path)

    return sorted(paths, key=key)


def _expand(pattern: AnyPath) -> list[Path]:
    path = Path(pattern).expanduser()
    if path.exists():
        return [path]
    if not re.search(r"[*?[]", str(path)):
        raise InputError(f"{path}: no such file or folder.")
    matches = natural_order(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    if not matches:
        raise InputError(f"{path}: no file matches this pattern.")
    return matches


def _frames(path: Path, options: ReadOptions) -> Iterator[_Frame]:
    if path.is_dir():
        for file in _clouds_in(path):
            yield from _frames(file, options)
    elif path.suffix.lower() in (".npy", ".npz"):
        for frame in read_file(path, options).frames():
            yield _Frame(lambda frame=frame: frame, (path,))  # type: ignore[misc]
    else:
        yield _Frame(partial(read_file, path, options), (path,))


def _clouds_in(folder: Path) -> list[Path]:
    return natural_order(p for p in folder.iterdir() if p.suffix.lower() in READERS)
