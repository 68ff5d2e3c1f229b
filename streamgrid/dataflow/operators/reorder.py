"""Brings streams into one order, so that they can be joined."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace

from streamgrid.dataflow.logic import Logic, counters
from streamgrid.dataflow.operator import Memory, Operator, Read, Schedule, groups_of, paced
from streamgrid.dataflow.stream import Stream, fields_in
from streamgrid.dataflow.timing import Timing, span_of
from streamgrid.dataflow.types import SLOT, token_bits


class Reorder(Operator):
    """Reads unshuffled `tokens` from their line buffer in the order of `guide`. Latency 3."""

    def __init__(self, tokens: Stream, guide: Stream) -> None:
        super().__init__(tokens=single_lane(tokens), guide=guide)
        self.type = replace(
            tokens.type,
            fields={**tokens.type.fields, SLOT: guide.type.fields[SLOT]},
            order=replace(tokens.type.order, shuffle=guide.type.order.shuffle),
            chunk=guide.type.chunk,
            chunks=guide.type.chunks,
            lanes=1,
        )

    def needs(self, live: Set[str]) -> Mapping[str, Set[str]]:
        return {"tokens": live - {SLOT}, "guide": {SLOT}}

    def schedule(self, period: int, arriving: Mapping[str, Timing]) -> Schedule:
        slots = paced(arriving["guide"], 1, self.type.chunk)
        firings, within = groups_of(slots.delayed(2), self.type.chunk)
        reads = {
            "guide": Read.in_order("guide", slots),
            "tokens": Read.window("tokens", firings, within, self.type.chunk),
        }
        return Schedule(reads, slots.delayed(3))

    def built_from(self, live: Set[str]) -> Logic:
        return Logic(self.type.fields[SLOT].width * (1 + (SLOT in live)))


class Restore(Operator):
    """Writes each token to its slot in one of two chunks of memory, and reads them in order.

    They leave at the pace at which they came, or in a `burst` of one a cycle.
    """

    def __init__(self, tokens: Stream, burst: bool = False) -> None:
        super().__init__(tokens=tokens)
        self.burst = burst
        self.type = replace(
            tokens.type.only(tokens.names), order=replace(tokens.type.order, shuffle=None), lanes=1
        )

    def needs(self, live: Set[str]) -> Mapping[str, Set[str]]:
        return {"tokens": {*live, SLOT}}

    def schedule(self, period: int, arriving: Mapping[str, Timing]) -> Schedule:
        reads = paced(arriving["tokens"], 1, self.type.chunk)
        starts, within = groups_of(reads, self.type.chunk)
        writes = starts.each((self.type.chunk, 1)) if self.burst else reads
        return Schedule(
            {"tokens": Read.in_order("tokens", reads)}, writes.delayed(span_of(within) + 3)
        )

    def memories(self, live: Set[str]) -> list[Memory]:
        width = token_bits(self.type.only(live).fields)
        return [Memory(2 * self.type.chunk, width, self.type.tokens, self.type.tokens)]

    def built_from(self, live: Set[str]) -> Logic:
        return counters(2 * self.type.chunk) * 2 + Logic(control_bits=1, timers=1)


def single_lane(stream: Stream) -> Stream:
    """`stream` at one token a cycle, as a port with random access needs it."""
    if stream.type.lanes == 1:
        return stream
    return stream.map(lambda token: fields_in(stream, token), name="lanes", lanes=1)


def unshuffled(stream: Stream) -> Stream:
    return Restore(stream).output if stream.type.shuffled else stream


def in_one_order(streams: Sequence[Stream]) -> list[Stream]:
    """`streams` in the order in which most of their bits already are."""

    def bits_in_order_of(guide: Stream) -> int:
        same = [s for s in streams if s.type.order.shuffle is guide.type.order.shuffle]
        return sum(token_bits(s.type.fields) for s in same)

    guide = max(streams, key=bits_in_order_of)

    def following(stream: Stream) -> Stream:
        if stream.type.order.shuffle is guide.type.order.shuffle:
            return stream
        restored = unshuffled(stream)
        return Reorder(restored, guide).output if guide.type.shuffled else restored

    return [following(stream) for stream in streams]
