"""Which chunks a global operation sees around its own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamgrid.checks import whole
from streamgrid.errors import InputError

MAX_WINDOW = 255


@dataclass(frozen=True)
class Window:
    """Chunk offsets `-before..after`, less those outside the frame.

    Member `m` is the chunk at offset `m - before`. An `even` window uses its first member only
    where its last is outside the frame, so it shifts at the border instead of shrinking.
    """

    before: int = 0
    after: int = 0
    even: bool = False

    @classmethod
    def sliding(cls, size: int | Sequence[int]) -> Window:
        """From a number of chunks, or from (before, after)."""
        if not isinstance(size, tuple | list):
            count = whole("window", size, most=MAX_WINDOW)
            return cls(count // 2, count // 2, even=count % 2 == 0)
        if len(size) != 2:
            raise InputError(
                f"window={size} is not a window of this split. Give a number of chunks, or the "
                "chunks before and after, such as 1,1."
            )
        before, after = (whole("window", side, 0, MAX_WINDOW // 2) for side in size)
        return cls(before, after)

    @property
    def span(self) -> int:
        return self.before + 1 + self.after

    def select(self, inside: list[Any]) -> list[Any]:
        """The members in use, from those inside the frame. Works on arrays and on signals."""
        return [inside[0] & ~inside[-1], *inside[1:]] if self.even else inside

    def members(self, chunks: int) -> np.ndarray:
        """For a frame of `chunks`, a chunks x span table of the members in use."""
        own = np.arange(chunks)
        offsets = range(-self.before, self.after + 1)
        return np.stack(self.select([(own + o >= 0) & (own + o < chunks) for o in offsets]), 1)
