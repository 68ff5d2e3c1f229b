"""Which chunks a global operation sees around its own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self, TypeVar

import numpy as np

from streamgrid.checks import whole
from streamgrid.errors import InputError

MAX_WINDOW = 255


class _Bitwise(Protocol):
    def __and__(self, other: Self, /) -> Self: ...
    def __invert__(self) -> Self: ...


Flags = TypeVar("Flags", bound=_Bitwise)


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
        """Makes a window from a number of chunks, or from (before, after)."""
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

    def select(self, inside: list[Flags]) -> list[Flags]:
        """The members in use, from those inside the frame. Works on arrays and on signals."""
        return [inside[0] & ~inside[-1], *inside[1:]] if self.even else inside

    def members(self, chunks: int) -> np.ndarray:
        """For a frame of `chunks`, a chunks x span table of the members in use."""
        own = np.arange(chunks)
        offsets = range(-self.before, self.after + 1)
        return np.stack(self.select([(own + o >= 0) & (own + o < chunks) for o in offsets]), 1)


@dataclass(frozen=True)
class GridWindow(Window):
    """A box of `size` cells around a cell of a grid; along each axis it is a sliding window.

    Cells stream one after another, so `before` and `after` also cover cells outside the box,
    which are buffered but are not members.
    """

    cells: tuple[int, ...] = (1, 1, 1)
    size: tuple[int, ...] = (1, 1, 1)

    @classmethod
    def on(cls, cells: tuple[int, ...], size: int | Sequence[int]) -> GridWindow:
        """Makes a window of `size` cells along x, y and perhaps z. One number serves all axes."""
        if not isinstance(size, tuple | list):
            size = [min(whole("window", size, most=MAX_WINDOW), count) for count in cells]
        box = (*(whole("window", each) for each in size), 1)[:3]
        grid = "x".join(map(str, cells))
        if len(size) not in (2, 3) or any(s > count for s, count in zip(box, cells, strict=True)):
            raise InputError(
                f"window={'x'.join(map(str, size))} is not a window of grid={grid}. Give cells "
                "along x, y and perhaps z, no more than the grid has, such as 2x2."
            )
        reach = sum(s // 2 * stride for s, stride in zip(box, cell_strides(cells), strict=True))
        if 2 * reach + 1 > MAX_WINDOW:
            raise InputError(
                f"this window of grid={grid} would buffer {2 * reach + 1} chunks, and the limit is "
                f"{MAX_WINDOW}. Use a coarser grid, or a smaller window."
            )
        return cls(reach, reach, cells=cells, size=box)

    def members(self, chunks: int) -> np.ndarray:
        if chunks != math.prod(self.cells):
            raise InputError(
                f"a window of grid={'x'.join(map(str, self.cells))} needs frames of "
                f"{math.prod(self.cells)} chunks, not {chunks}. Set the same grid at the source."
            )
        axes = [Window.sliding(size) for size in self.size]
        strides = cell_strides(self.cells)
        used = [
            axis.members(count)[np.arange(chunks) // stride % count]
            for axis, count, stride in zip(axes, self.cells, strides, strict=True)
        ]
        table = np.zeros((chunks, self.span), bool)
        for x, y, z in np.ndindex(*(axis.span for axis in axes)):
            table[:, np.dot((x, y, z), strides)] |= used[0][:, x] & used[1][:, y] & used[2][:, z]
        return table

    def select(self, inside: list[Flags]) -> list[Flags]:
        raise InputError("a grid's window needs a source that is split by that grid.")


def cell_strides(cells: Sequence[int]) -> tuple[int, ...]:
    """Chunks from a cell to the next along x, y and z.

    The axis with most cells changes slowest, which keeps a window's cells close in the stream.
    """
    slowest_first = sorted(range(3), key=lambda axis: -cells[axis])
    return tuple(
        math.prod(cells[faster] for faster in slowest_first[slowest_first.index(axis) + 1 :])
        for axis in range(3)
    )
