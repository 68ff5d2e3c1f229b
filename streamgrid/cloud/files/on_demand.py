"""A sequence that holds none of its items."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar, overload

Item = TypeVar("Item")


class OnDemand(Sequence[Item]):
    """`load(index)` makes each of the `count` items whenever it is asked for."""

    def __init__(self, count: int, load: Callable[[int], Item]) -> None:
        self._indices, self._load = range(count), load

    def __len__(self) -> int:
        return len(self._indices)

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> OnDemand[Item]: ...
    def __getitem__(self, index: int | slice) -> Item | OnDemand[Item]:
        if isinstance(index, slice):
            chosen = self._indices[index]
            return OnDemand(len(chosen), lambda place: self._load(chosen[place]))
        return self._load(self._indices[index])
