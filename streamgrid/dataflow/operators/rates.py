"""A stage given by shapes and rates alone, and the timing that follows from them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from streamgrid.checks import whole
from streamgrid.dataflow.timing import Loops, Timing
from streamgrid.dataflow.types import Field
from streamgrid.errors import InputError

Shape = int | Sequence[int]

MAX_CHUNK_POINTS = 10**9
MAX_CYCLES = 10**12
MAX_BURST = 2**16
MAX_DECLARED_BITS = 2**16
MAX_DEPTH = 10**9
# Kernels compute in int64, so a wider attribute is cut into pieces.
_PIECE = 32


@dataclass(frozen=True)
class Bursts:
    """`count` bursts for each chunk, of `points` each, one every `every` cycles."""

    count: int
    points: int
    every: int

    @classmethod
    def of(cls, chunk: int, key: str, points: int, every: int) -> Bursts:
        if chunk % points:
            raise InputError(
                f"{key}[0]={points} does not divide the chunk of {chunk:,} points, which leaves a "
                "fraction of a burst. Change it, or the source's points."
            )
        bursts = cls(chunk // points, points, every)
        if bursts.cycles > MAX_CYCLES:
            raise InputError(
                f"a chunk takes {bursts.cycles:,} cycles, and the limit is {MAX_CYCLES:,}. "
                f"Use fewer points or a shorter {key[0]}_freq."
            )
        return bursts

    @property
    def chunk(self) -> int:
        return self.count * self.points

    @property
    def cycles(self) -> int:
        return self.count * self.every

    @property
    def loops(self) -> Loops:
        return ((self.count, self.every), (self.points, 0))

    def timing(self, period: int, chunks: int = 1) -> Timing:
        """Each chunk at the declared rate, and then idle until the next."""
        return Timing.even(period, chunks).each(*self.loops)

    def covering(self, points: int) -> int:
        """The number of bursts that it takes to move `points`."""
        return -(-points // self.points)


@dataclass(frozen=True)
class Rates:
    """Reads and writes that take equally long. A write trails its last read by `depth` cycles."""

    reads: Bursts
    writes: Bursts
    depth: int

    @classmethod
    def of(
        cls,
        chunk: int,
        *,
        i_shape: Shape = 1,
        o_shape: Shape = 1,
        i_freq: int = 1,
        o_freq: int = 1,
        reuse: Shape = 1,
        stage: int = 1,
    ) -> Rates:
        """Checks a stage's declared rates, for input chunks of `chunk` points."""
        every = whole("i_freq", i_freq) * math.prod(numbers("reuse", reuse, most=8))
        reads = Bursts.of(chunk, "i_shape", shape("i_shape", i_shape)[0], every)
        count, rest = divmod(reads.cycles, whole("o_freq", o_freq))
        if rest:
            raise InputError(
                f"the rates cannot balance: reading {chunk:,} points takes {reads.cycles:,} cycles "
                f"(i_shape, i_freq, reuse), which is {reads.cycles / o_freq:g} writes at "
                f"o_freq={o_freq}. Make that a whole number."
            )
        writes = Bursts(count, shape("o_shape", o_shape)[0], int(o_freq))
        if writes.chunk > MAX_CHUNK_POINTS:
            raise InputError(
                f"o_shape and o_freq give {writes.chunk:,} points a chunk, and the limit is "
                f"{MAX_CHUNK_POINTS:,}. Write fewer."
            )
        return cls(reads, writes, whole("stage", stage, most=MAX_DEPTH))

    @property
    def gathering(self) -> int:
        """Write `n` has all its reads this many cycles after cycle `n * writes.every`."""
        return self.writes.every - math.gcd(self.reads.every, self.writes.every)

    def ready(self, period: int, chunks: int = 1, ahead: int = 0) -> Timing:
        """When each output has had its last read, if it also needs `ahead` later reads."""
        waits = ahead * self.reads.every
        # These last writes of a chunk need the next chunk, so they wait out the idle cycles too.
        late = -(-waits // self.writes.every)
        ready = self.writes.timing(period, chunks).shifted(late * self.writes.points)
        ready = ready.delayed(self.gathering + waits - late * self.writes.every)
        return Timing(period, ready.loops, ready.at(0)) if ready.is_steady else ready


def numbers(key: str, given: object, least: int = 1, most: int = 2) -> list[int]:
    """One whole number, or a list of up to `most`."""
    if not isinstance(given, list | tuple):
        return [whole(key, given, least)]
    if not 1 <= len(given) <= most:
        raise InputError(f"{key}={list(given)} is impossible. Give 1 to {most} whole numbers.")
    return [whole(f"{key}[{i}]", number, least) for i, number in enumerate(given)]


def shape(key: str, given: object) -> tuple[int, int]:
    """A declared shape as its points in a burst, and its attributes in a point."""
    points, attributes, *_ = *numbers(key, given), 1
    return whole(f"{key}[0]", points, most=MAX_BURST), attributes


def token_fields(attributes: int, bits: int) -> dict[str, Field]:
    """Fields of exactly `attributes * bits` bits."""
    if whole("bits", bits) * attributes > MAX_DECLARED_BITS:
        raise InputError(
            f"o_shape[1] x bits is {attributes * bits:,}, and the limit is {MAX_DECLARED_BITS:,}. "
            "Use a narrower token."
        )
    pieces, rest = divmod(bits, _PIECE) if bits > _PIECE else (1, 0)
    parts = {"value": (min(bits, _PIECE), pieces * attributes), "rest": (rest, attributes)}
    return {
        name: Field(0, 2**width - 1, count=count if count > 1 else None)
        for name, (width, count) in parts.items()
        if width
    }
