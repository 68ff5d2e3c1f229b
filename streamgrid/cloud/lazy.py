"""A sequence that holds none of its results."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, Self, TypeVar, overload

Item = TypeVar("Item")
Made = TypeVar("Made")


class Lazy(Sequence[Made], Generic[Item, Made]):
    """`function` of each item, computed on access so that frames need not be held."""

    def __init__(self, items: Sequence[Item], function: Callable[[Item], Made]) -> None:
        self.items, self._function = items, function

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[Made]:
        return map(self._function, self.items)

    @overload
    def __getitem__(self, index: int) -> Made: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Made | Self:
        if isinstance(index, slice):
            part = copy.copy(self)
            part.items = self.items[index]
            return part
        return self._function(self.items[index])
