"""The same tokens in other chunks: the `axis` split on chip, its way back, and joined chunks."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import replace

from streamgrid.cloud.approximation import Approximation
from streamgrid.dataflow.operator import Operator, Read, Schedule, paced
from streamgrid.dataflow.operators.reorder import Restore, unshuffled
from streamgrid.dataflow.operators.source import Source
from streamgrid.dataflow.operators.tiles import sorted_along_widest
from streamgrid.dataflow.stream import Stream
from streamgrid.dataflow.timing import Timing
from streamgrid.dataflow.types import SLOT

# The field that has each point's place in the input.
ROW = "row"


def split_on_chip(frame: Stream, approximation: Approximation, name: str = "split") -> Stream:
    """The points of a `frame` of one chunk, in slabs along its widest axis, each with its `row`.

    Ties keep their order, and empty slots come last. Nothing can start before the whole frame is
    in, so its source takes it in a burst.
    """
    assert isinstance(frame.producer, Source)
    frame.producer.bursts = True
    return Cut(sorted_along_widest(frame, frame.type.chunk, name), approximation, name).output


def in_input_order(results: Stream, points: Stream, name: str = "unsplit") -> Stream:
    """The `results` for each of `points`, which `split_on_chip` gave, back in the frame's order."""
    return Restore(Uncut(unshuffled(results), points, name).output, burst=True).output


def in_chunks(tokens: Stream, chunks: int, name: str = "regroup") -> Stream:
    """`tokens`, of which no field is an index, in so many `chunks` a frame."""
    if tokens.type.chunks == chunks:
        return tokens
    return Regroup(unshuffled(tokens), chunks, name).output


class _Recut(Operator):
    """Passes tokens on at a steady rate, in other chunks. Latency 1.

    Each output field is `copied` from a port's field. A token's place holds even if it is invalid.
    """

    copied: dict[str, tuple[str, str]]

    def needs(self, live: Set[str]) -> Mapping[str, Set[str]]:
        wanted = [self.copied[name] for name in live]
        return {port: {field for own, field in wanted if own == port} for port in self.inputs}

    def period_divisor(self) -> int:
        return self.type.tokens

    def schedule(self, period: int, arriving: Mapping[str, Timing]) -> Schedule:
        reads = Timing.even(period, self.type.tokens)
        return Schedule(
            {port: Read.in_order(port, reads) for port in self.inputs}, reads.delayed(1)
        )


class Cut(_Recut):
    """Cuts a sorted frame into the chunks of `approximation`."""

    def __init__(self, tokens: Stream, approximation: Approximation, name: str) -> None:
        super().__init__(name, tokens=tokens)
        given = tokens.type
        self.copied = {ROW if field == SLOT else field: ("tokens", field) for field in given.fields}
        self.type = replace(
            given,
            fields={name: given.fields[field] for name, (_, field) in self.copied.items()},
            chunk=approximation.chunk,
            chunks=given.tokens // approximation.chunk,
            order=given.made_into(self, None),
            approximation=approximation,
        )


class Regroup(_Recut):
    """Joins or cuts the chunks of a frame, and keeps its tokens' order and pace."""

    def __init__(self, tokens: Stream, chunks: int, name: str) -> None:
        super().__init__(name, tokens=tokens)
        given = tokens.type.only(tokens.names)
        self.copied = {field: ("tokens", field) for field in tokens.names}
        self.type = replace(given, chunk=given.tokens // chunks, chunks=chunks, lanes=1)

    def period_divisor(self) -> int:
        return self.type.chunks

    def schedule(self, period: int, arriving: Mapping[str, Timing]) -> Schedule:
        reads = paced(arriving["tokens"], 1)
        return Schedule({"tokens": Read.in_order("tokens", reads)}, reads.delayed(1))


class Uncut(_Recut):
    """Joins the chunks into the sorted frame again, with each token's `row` as its slot."""

    def __init__(self, tokens: Stream, points: Stream, name: str) -> None:
        super().__init__(name, tokens=tokens, rows=points[ROW])
        self.join(tokens, points)
        self.copied = {field: ("tokens", field) for field in tokens.names} | {SLOT: ("rows", ROW)}
        frame = points.producer.inputs["tokens"].type
        fields = {**tokens.type.fields, SLOT: frame.fields[SLOT]}
        self.type = replace(frame, fields=fields, filtered=tokens.type.filtered)
