"""Arrays that grow frame by frame on disk, so that a long run needs bounded memory."""

from __future__ import annotations

import mmap
import tempfile

import numpy as np

_HELD_BYTES = 64 * 2**20


class Spool:
    """Rows appended piece by piece. Beyond 64 MiB they are in a temporary file."""

    def __init__(self) -> None:
        self.lengths: list[int] = []
        self._file = tempfile.SpooledTemporaryFile(_HELD_BYTES)  # noqa: SIM115
        self._like = np.empty(0)

    def append(self, rows: np.ndarray) -> None:
        self._like = np.empty((0, *rows.shape[1:]), rows.dtype)
        self.lengths.append(len(rows))
        self._file.write(np.ascontiguousarray(rows).reshape(-1).view(np.uint8).data)

    def finish(self) -> np.ndarray:
        """All rows; an array that outgrew memory is mapped from its file."""
        shape = (sum(self.lengths), *self._like.shape[1:])
        with self._file as file:
            if file.tell() > _HELD_BYTES:
                file.flush()
                return np.ndarray(shape, self._like.dtype, mmap.mmap(file.fileno(), 0))
            file.seek(0)
            return np.frombuffer(bytearray(file.read()), self._like.dtype).reshape(shape)


def copy_rows(values: np.ndarray, start: int, stop: int) -> np.ndarray:
    """Some rows; the pages of a mapped array then go back to the system."""
    rows = values[start:stop].copy()
    if isinstance(values.base, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        values.base.madvise(mmap.MADV_DONTNEED)
    return rows
