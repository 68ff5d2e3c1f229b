"""Binary records that follow a text header, as in PLY, PCD and OFF."""

import re
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np

from streamgrid.errors import InputError

_LINE = re.compile(rb"([^\r\n]*)(\r\n?|\n|\Z)")
_WRITE_ROWS = 1 << 18


class Records:
    """The data after a header of `header_lines` lines. Its last line must contain `last_word`."""

    def __init__(self, path: Path, header_lines: int, last_word: str) -> None:
        # Mapped, so that what a header promises costs nothing until it is found to be there.
        self.data = np.memmap(path, np.uint8, mode="r").view(np.ndarray)
        *above, last = islice(_LINE.finditer(self.data.data), header_lines)
        self.position = last.end()
        if above and above[-1][2] == b"\r" and last[2] == b"\r\n":
            self.position -= 1  # where lines end in CR alone, this LF is data
        if last_word.encode() not in last[1].lower():
            raise InputError(
                f"its binary data does not start after line {header_lines}. It may have been "
                "saved as text, which damages it; copy or export it again."
            )

    @property
    def left(self) -> int:
        return len(self.data) - self.position

    def take(self, dtype: np.dtype, count: int, what: str) -> np.ndarray:
        if count * dtype.itemsize > self.left:
            raise self.ends_early(self.left // dtype.itemsize, count, what)
        rows = np.frombuffer(self.data, dtype, count, self.position)
        self.position += rows.nbytes
        return rows

    def ends_early(self, found: int, promised: int, what: str) -> InputError:
        return InputError(
            f"it ends at byte {len(self.data):,} after {found:,} of the {promised:,} {what} that "
            "its header promises. The file is truncated, or the count is wrong."
        )

    def check_finished(self) -> None:
        """Refuse data past the last record, apart from zero padding or a final newline."""
        rest = self.data[self.position :]
        if len(rest) > 2 and rest.any():
            raise InputError(
                f"{len(rest):,} bytes from byte {self.position:,} on are past all that the header "
                "declares. The header's count is too small, or the file is damaged."
            )


def write_records(file: BinaryIO, columns: dict[str, np.ndarray]) -> None:
    """Interleave `columns` as little-endian records, a block at a time."""
    dtype = np.dtype(
        [
            (name, values.dtype.newbyteorder("<"), values.shape[1:])
            for name, values in columns.items()
        ]
    )
    count = len(columns["x"])
    for start in range(0, count, _WRITE_ROWS):
        rows = np.empty(min(_WRITE_ROWS, count - start), dtype)
        for name, values in columns.items():
            rows[name] = values[start : start + len(rows)]
        file.write(rows.data)
