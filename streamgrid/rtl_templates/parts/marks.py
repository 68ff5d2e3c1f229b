"""Tells any stage where frames begin and end. The schedule is static, so taps are too."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from amaranth import Cat, Module, Signal, Value


@dataclass(frozen=True)
class Mark:
    """One bit about each period, which `value` shows with `strobe` in `cycle` of that period.

    The periods before the first have the bit `init`.
    """

    strobe: Value
    value: Value
    cycle: int
    period: int
    init: int = 0

    def age(self, cycle: int, offset: int = 0) -> int:
        """The strobes since that of period p + offset, by `cycle` of period p; -1 in its own."""
        return -((self.cycle - cycle) // self.period) - 1 - offset

    def is_known(self, cycle: int, offset: int = 0) -> bool:
        return self.cycle + offset * self.period <= cycle

    def taps(self, m: Module, cycle: int, offsets: Sequence[int]) -> list[Value]:
        """Gives the bits of periods p + offset, which are right only in `cycle` of period p."""
        ages = [self.age(cycle, offset) for offset in offsets]
        length = max(ages, default=-1) + 1
        history = Signal(length, init=self.init * (2**length - 1))
        if length:
            with m.If(self.strobe):
                m.d.sync += history.eq(Cat(self.value, history))
        return [history[age] if age >= 0 else self.value for age in ages]


@dataclass(frozen=True)
class FrameMarks:
    """Whether a period is part of a frame, and whether it ends one. A filler period does end one.

    `ends` has a mark from each source, the leading one's first.
    """

    real: Mark
    ends: Sequence[Mark]

    def is_last(self, m: Module, cycle: int, offsets: Sequence[int]) -> list[Value]:
        newest = max(offsets, default=-1)
        mark = next((mark for mark in self.ends if mark.is_known(cycle, newest)), None)
        if mark is None:
            raise ValueError("it needs the end of a chunk before any source has read that far")
        return mark.taps(m, cycle, offsets)
