"""Stages that have shapes and rates, but no computation.

Their tokens have no valid bit. In simulation each output carries its own number and a checksum of
what its stage has read, so that a wrong read anywhere shows as a mismatch.
"""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypedDict, Unpack

import numpy as np

from streamgrid.checks import whole
from streamgrid.cloud.approximation import Approximation
from streamgrid.cloud.windows import MAX_WINDOW, Window
from streamgrid.dataflow.operator import Operator, Read, Schedule, blaming
from streamgrid.dataflow.operators.output import Output
from streamgrid.dataflow.operators.rates import (
    MAX_CHUNK_POINTS,
    Bursts,
    Rates,
    Shape,
    shape,
    token_fields,
)
from streamgrid.dataflow.operators.source import Source
from streamgrid.dataflow.stream import Stream
from streamgrid.dataflow.timing import Timing
from streamgrid.dataflow.types import Order, StreamType, Tokens
from streamgrid.errors import GraphError, InputError

CHECKSUM_BITS = 16


class ReadRates(TypedDict, total=False):
    i_shape: Shape
    i_freq: int
    o_freq: int
    reuse: Shape
    stage: int


class Declared(Operator):
    """A stage whose tokens are always valid, and are stored whole."""

    declared = True

    def notes(self) -> Mapping[str, int | str]:
        return {"declared": True}

    def foldings(self) -> Sequence[int]:
        return ()


class DeclaredSource(Declared, Source):
    """Takes a chunk from its port at the declared rate, and idles for the rest of the period."""

    kind = "source"

    def __init__(self, name: str, points: int, o_shape: Shape, o_freq: int, bits: int) -> None:
        super().__init__(name)
        with blaming(self.name):
            lanes, attributes = shape("o_shape", o_shape)
            chunk = whole("points", points, most=MAX_CHUNK_POINTS)
            self.writes = Bursts.of(chunk, "o_shape", lanes, whole("o_freq", o_freq))
            fields = token_fields(attributes, bits)
        self.type = StreamType(fields, chunk, Order(self), Approximation(split="serial"), 1, lanes)

    def busy_cycles(self) -> int:
        return self.writes.cycles

    def period_divisor(self) -> int:
        return 1

    def schedule(self, period: int, arriving: Mapping[str, Timing]) -> Schedule:
        return Schedule({}, self.writes.timing(period))


class DeclaredStage(Declared):
    """Reads all its inputs in step. Its window reaches `before` and `after` an output's own."""

    most_window = MAX_CHUNK_POINTS

    def __init__(
        self,
        name: str,
        streams: Sequence[Stream],
        *,
        window: Sequence[int] = (0, 0),
        o_shape: Shape = 1,
        bits: int = 16,
        **rates: Unpack[ReadRates],
    ) -> None:
        super().__init__(name, **{f"in{i}": stream for i, stream in enumerate(streams)})
        with blaming(self.name):
            lead = joined_type(streams)
            self.rates = Rates.of(lead.chunk, o_shape=o_shape, **rates)
            if not isinstance(window, list | tuple) or len(window) != 2:
                raise InputError(f"window={window} is impossible. Give [before, after].")
            self.before, self.after = (whole("window", n, 0, self.most_window) for n in window)
            self.type = replace(
                lead,
                fields=token_fields(shape("o_shape", o_shape)[1], bits),
                chunk=self.rates.writes.chunk,
                lanes=self.rates.writes.points,
                order=Order(self),
                filtered=False,
                at_frame_end=False,
            )

    @property
    def checksum_bits(self) -> int:
        return min(CHECKSUM_BITS, self.type.fields["value"].width)

    @property
    def chunks_held(self) -> int:
        """The number of chunks that its window covers, besides the output's own chunk."""
        raise NotImplementedError

    def busy_cycles(self) -> int:
        return self.type.chunks * self.rates.reads.cycles

    def read(self, input: str, period: int) -> Read:
        raise NotImplementedError

    def ready(self, period: int) -> Timing:
        """When each output has had its last read."""
        return self.rates.ready(period, self.type.chunks)

    def schedule(self, period: int, arriving: Mapping[str, Timing]) -> Schedule:
        reads = {input: self.read(input, period) for input in self.inputs}
        return Schedule(reads, self.ready(period).delayed(self.rates.depth))


class DeclaredStencil(DeclaredStage):
    """Output `n` needs inputs `n - before..n + after`, so each stays until that many more are read.

    Points that are read together are let go together.
    """

    kind = "stencil"

    @property
    def held(self) -> int:
        """The number of reads for which a point must stay in the buffer."""
        return self.rates.reads.covering(self.before + self.after)

    @property
    def trailing(self) -> int:
        """The number of reads from the oldest point of an output's window to its own point."""
        return self.held - self.rates.reads.covering(self.after)

    @property
    def chunks_held(self) -> int:
        return -(-self.held // self.rates.reads.count)

    def read(self, input: str, period: int) -> Read:
        first = self.rates.reads.timing(period, self.type.chunks)
        return Read(input, first, first.shifted(self.held * self.rates.reads.points))

    def ready(self, period: int) -> Timing:
        return self.rates.ready(period, self.type.chunks, self.rates.reads.covering(self.after))


class DeclaredReduction(DeclaredStencil):
    kind = "reduction"


class DeclaredGlobal(DeclaredStage):
    """Starts on a chunk when its window is complete, and frees the oldest at its last read."""

    kind = "global_op"
    most_window = MAX_WINDOW // 2

    @property
    def window(self) -> Window:
        return Window(self.before, self.after)

    @property
    def chunks_held(self) -> int:
        return self.before + self.after

    def read(self, input: str, period: int) -> Read:
        firings, reads = Timing.even(period, self.type.chunks), self.rates.reads
        return Read.window(input, firings, reads.loops, reads.chunk, self.before, self.after)


class DeclaredOutput(Output):
    """The output of a declared stream. It takes each word as it is written, so it has no buffer."""

    kind = "output"

    def foldings(self) -> Sequence[int]:
        return ()

    def schedule(self, period: int, arriving: Mapping[str, Timing]) -> Schedule:
        return Schedule({}, arriving["tokens"].from_zero())


def joined_type(streams: Sequence[Stream]) -> StreamType:
    """The first stream's type, if all come at its rate."""
    if not streams:
        raise GraphError("inputs is empty. Give it one or more.")
    for stream in streams:
        if not isinstance(stream, Stream):
            raise GraphError(f"inputs must be streams, not {stream!r}.")
    lead = streams[0]
    for stream in streams:
        if stream.type.chunk != lead.type.chunk:
            raise GraphError(
                f"the rates of its inputs cannot balance: {lead.producer.name!r} gives "
                f"{lead.type.chunk:,} points a chunk and {stream.producer.name!r} gives "
                f"{stream.type.chunk:,}. Joined inputs need equal counts."
            )
        if (stream.type.chunks, stream.type.open_frames) != (
            lead.type.chunks,
            lead.type.open_frames,
        ):
            raise GraphError("rate mismatch: its inputs must have the same chunks in a frame.")
    return lead.type


def traffic(source: Operator, periods: int) -> Tokens:
    """Seeded random tokens for a declared source."""
    random = np.random.default_rng(zlib.crc32(ascii(source.name).encode()))
    rows = periods * source.type.tokens
    fields = {
        name: random.integers(0, field.high + 1, (rows, field.count) if field.count else rows)
        for name, field in source.type.fields.items()
    }
    return Tokens(np.ones(rows, bool), fields)
