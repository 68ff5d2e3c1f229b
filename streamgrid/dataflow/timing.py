"""When each token of a stream moves: an offset and nested loops, repeated every period."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

Loops = tuple[tuple[int, int], ...]
Integers = TypeVar("Integers", int, np.ndarray)


@dataclass(frozen=True)
class Timing:
    """Token `n` moves in cycle `offset + sum(index * stride)` of its period.

    `loops` are (count, stride) pairs, outermost first, whose indices are the digits of
    `n + shift`. An innermost stride of 0 moves several tokens in one cycle.
    """

    period: int
    loops: Loops = ()
    offset: int = 0
    shift: int = 0

    def __post_init__(self) -> None:
        merged: list[tuple[int, int]] = []
        span = 0
        for count, stride in reversed(self.loops):
            if count == 1:
                continue
            if count < 1 or (stride <= span and (stride or span)):
                raise ValueError(f"the loops {self.loops} do not run forwards in time")
            span += (count - 1) * stride
            if merged and stride == merged[0][0] * merged[0][1]:
                merged[0] = (count * merged[0][0], merged[0][1])
            else:
                merged.insert(0, (count, stride))
        if span >= self.period:
            raise ValueError(f"the loops {self.loops} do not fit in a period of {self.period}")
        object.__setattr__(self, "loops", tuple(merged))

    @classmethod
    def even(cls, period: int, tokens: int, lanes: int = 1) -> Timing:
        """`tokens` spread over the period, `lanes` at a time."""
        words = tokens // lanes
        return cls(period, ((words, period // words), (lanes, 0)))

    @cached_property
    def tokens(self) -> int:
        """Tokens in a period."""
        return math.prod(count for count, _ in self.loops)

    @property
    def lanes(self) -> int:
        """Tokens that move in the same cycle."""
        return self.loops[-1][0] if self.loops and self.loops[-1][1] == 0 else 1

    @property
    def word_loops(self) -> Loops:
        """The loops over cycles in which something moves."""
        return self.loops[:-1] if self.lanes > 1 else self.loops

    @property
    def is_steady(self) -> bool:
        """Whether words are equally far apart, from one period into the next too."""
        loops = self.word_loops
        return not loops or (len(loops) == 1 and loops[0][0] * loops[0][1] == self.period)

    @property
    def least_gap(self) -> int:
        """The fewest cycles from one token to the next, from one period into the next too."""
        loops = ((1, self.period), *self.loops)
        return min(stride - span_of(loops[i + 1 :]) for i, (_, stride) in enumerate(loops))

    @property
    def words(self) -> Timing:
        """The cadence of its words, with one token for each."""
        return Timing(self.period, self.word_loops, self.offset, self.shift // self.lanes)

    @property
    def grid(self) -> int:
        """The greatest number that divides the cycles between any two tokens."""
        return math.gcd(self.period, *(stride for _, stride in self.loops))

    def spread(self, gap: int) -> Timing:
        """Words at least `gap` cycles apart, from bursts that are drawn out as little as may be."""
        loops = self.word_loops
        for cut in reversed(range(len(loops))):
            burst = (math.prod(count for count, _ in loops[cut:]), gap)
            with suppress(ValueError):
                drawn = Timing(self.period, (*loops[:cut], burst, (self.lanes, 0)), 0, self.shift)
                if drawn.words.least_gap >= gap:
                    return drawn.from_zero()
        raise ValueError(f"{self} has no room for gaps of {gap}")

    def at(self, token: Integers) -> Integers:
        """The cycle of `token` (an int or an array), counted on through later periods."""
        periods, rest = divmod(token + self.shift, self.tokens)
        cycle = periods * self.period + self.offset
        for count, stride in reversed(self.loops):
            rest, index = divmod(rest, count)
            cycle = cycle + index * stride
        return cycle

    def moved_before(self, cycle: int) -> int:
        """The first token that moves in `cycle` or later."""
        periods, rest = divmod(cycle - self.offset - 1, self.period)
        token = 0
        for count, stride in self.loops:
            index = min(count - 1, rest // stride) if stride else count - 1
            rest -= index * stride
            token = token * count + index
        return periods * self.tokens + token + 1 - self.shift

    def delayed(self, cycles: int) -> Timing:
        """Every token moves `cycles` later."""
        return replace(self, offset=self.offset + cycles)

    def shifted(self, tokens: int) -> Timing:
        """Token `n` moves when this timing's token `n + tokens` does."""
        return replace(self, shift=self.shift + tokens)

    def from_zero(self) -> Timing:
        """The same cadence, with token 0 in cycle 0."""
        return self.delayed(-self.at(0))

    def each(self, *inner: tuple[int, int]) -> Timing:
        """Every token becomes a group of tokens, spaced by the `inner` loops."""
        size = math.prod(count for count, _ in inner)
        return Timing(self.period, (*self.loops, *inner), self.offset, self.shift * size)

    def grouped(self, size: int) -> tuple[Timing, Loops] | None:
        """The inverse of `each`: the timing of each group's first token, and the loops within.

        None if groups of `size` are not all spaced alike.
        """
        if self.tokens % size or self.shift % size:
            return None
        outer, rest = list(self.loops), size
        inner: list[tuple[int, int]] = []
        while rest > 1:
            count, stride = outer.pop()
            taken = min(count, rest)
            if count % taken or rest % taken:
                return None
            inner.insert(0, (taken, stride))
            outer.append((count // taken, stride * taken))
            if count == taken:
                outer.pop()
            rest //= taken
        return Timing(self.period, tuple(outer), self.offset, self.shift // size), tuple(inner)


def span_of(loops: Loops) -> int:
    """Cycles from the first token of `loops` to the last."""
    return sum((count - 1) * stride for count, stride in loops)


def greatest_delay(late: Timing, early: Timing) -> tuple[int, int]:
    """The maximum over tokens of `late.at(n) - early.at(n)`, and a token that reaches it.

    Between the two timings' period boundaries the difference changes by a constant every
    `repeat` tokens, so only tokens that near a boundary can be the maximum.
    """
    total = late.tokens
    repeat = math.lcm(*(t.tokens // t.loops[0][0] if t.loops else 1 for t in (late, early)))
    if 4 * repeat >= total:
        tokens = np.arange(total)
    else:
        near = np.arange(-repeat, repeat)
        tokens = np.concatenate([near - late.shift, near - early.shift]) % total
    delays = late.at(tokens) - early.at(tokens)
    worst = int(np.argmax(delays))
    return int(delays[worst]), int(tokens[worst])
