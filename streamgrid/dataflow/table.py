"""The content of a memory that is preset in the design, or loaded after a reset."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Table:
    """The content of a memory of `width` bits: a row of little-endian bytes for each word."""

    name: str
    width: int
    words: np.ndarray

    @classmethod
    def packed(cls, name: str, depth: int, columns: Iterable[tuple[np.ndarray, int]]) -> Table:
        """From columns of integers and their widths, side by side with the first lowest."""
        bits = np.hstack(
            [(each[:, None] >> np.arange(width) & 1).astype(bool) for each, width in columns]
        ).reshape(depth, -1)
        return cls(name, bits.shape[1], np.packbits(bits, axis=1, bitorder="little"))

    @property
    def depth(self) -> int:
        return len(self.words)
