"""The valid tokens of each run in fewer slots, and the count of those that did not fit."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import replace

from streamgrid.checks import whole
from streamgrid.dataflow.logic import Logic, counters
from streamgrid.dataflow.operator import (
    Memory,
    Operator,
    Read,
    Schedule,
    blaming,
    groups_of,
    paced,
)
from streamgrid.dataflow.operators.output import Output
from streamgrid.dataflow.operators.reduce import check_runs, run_length
from streamgrid.dataflow.operators.reorder import unshuffled
from streamgrid.dataflow.stream import Stream
from streamgrid.dataflow.timing import Timing, span_of
from streamgrid.dataflow.types import Field
from streamgrid.errors import GraphError

LOST = "lost"


def compact(stream: Stream, capacity: int, over: int | str, name: str) -> Stream:
    with blaming(name):
        size = run_length(stream, over)
        if size is None:
            raise GraphError(
                "a frame of any length cannot be compacted whole. Set chunks=N at the source, or "
                "use over='chunk'."
            )
        whole("capacity", capacity, most=size)
        if stream.producer.declared:
            raise GraphError("a declared stream has no valid bit to compact by.")
        if size > stream.type.chunk and any(f.unit.index for f in stream.type.fields.values()):
            raise GraphError("a neighbour index cannot leave its chunk. Gather its fields first.")
    return Compact(unshuffled(stream), int(capacity), size, name, stream.producer).output


class Compact(Operator):
    """Keeps the first `capacity` valid tokens of each run of `size`, and pads with invalid ones.

    One half of its memory fills while the other is read. A run's tokens leave from 3 cycles after
    its last read, as far apart as the time until the next run allows.
    """

    def __init__(
        self, tokens: Stream, capacity: int, size: int, name: str, chosen_by: Operator
    ) -> None:
        super().__init__(name, tokens=tokens)
        given = tokens.type
        check_runs(self, given, size)
        self.capacity, self.size, self.once_a_frame = capacity, size, tokens.producer.once_a_frame
        chunk = max(given.chunk // size, 1) * capacity
        self.type = replace(
            given,
            order=given.made_into(self, size, Compact, chosen_by, capacity),
            chunk=chunk,
            chunks=given.tokens // size * capacity // chunk,
            lanes=1,
        )

    def needs(self, live: Set[str]) -> Mapping[str, Set[str]]:
        return {"tokens": live}

    def schedule(self, period: int, arriving: Mapping[str, Timing]) -> Schedule:
        reads = paced(arriving["tokens"], 1, self.size)
        starts, within = groups_of(reads, self.size)
        slots = (self.capacity, starts.least_gap // self.capacity)
        writes = starts.delayed(span_of(within) + 3).each(slots)
        return Schedule({"tokens": Read.in_order("tokens", reads)}, writes)

    def memories(self, live: Set[str]) -> list[Memory]:
        width, slots = sum(self.type.fields[name].bits for name in live), self.type.tokens
        return [Memory(2 * self.capacity, width, slots, slots)] if width else []

    def notes(self) -> Mapping[str, int]:
        return {"capacity": self.capacity}

    def losses(self) -> Stream:
        return Overflow(self).output.reduce("sum", "frame", name=f"{self.name}.total")

    def overflow_warning(self, lost: int) -> str:
        return no_room("compact", lost)

    def built_from(self, live: Set[str]) -> Logic:
        places = counters(self.size, self.size + 1, self.size + 1, self.capacity, 2 * self.capacity)
        return places + Logic(add_bits=2 * self.size.bit_length(), control_bits=3, timers=1)


def no_room(function: str, lost: int) -> str:
    return (
        f"{function}() had no room for {lost:,} valid tokens, which are lost. Give it a larger "
        "capacity."
    )


class Overflow(Operator):
    """Gives for each run, always as a valid token, how many tokens `of` had no slot for.

    It follows the run's last read by 2 cycles.
    """

    def __init__(self, of: Compact) -> None:
        super().__init__(f"{of.name}.lost", **of.inputs)
        self.capacity, self.size, given = of.capacity, of.size, of.inputs["tokens"].type
        self.type = replace(
            of.type,
            fields={LOST: Field(0, max(self.size - self.capacity, 1))},
            order=given.made_into(self, self.size),
            chunk=of.type.chunk // self.capacity,
            filtered=False,
        )

    def needs(self, live: Set[str]) -> Mapping[str, Set[str]]:
        return {"tokens": set()}

    def schedule(self, period: int, arriving: Mapping[str, Timing]) -> Schedule:
        reads = paced(arriving["tokens"], 1, self.size)
        starts, within = groups_of(reads, self.size)
        return Schedule(
            {"tokens": Read.in_order("tokens", reads)}, starts.delayed(span_of(within) + 2)
        )

    def built_from(self, live: Set[str]) -> Logic:
        return counters(self.size, self.size + 1, self.size + 1)


class OverflowOutput(Output):
    """The port that a graph adds for each stage `of` that can lose tokens: one beat a frame."""

    def __init__(self, name: str, of: Operator, losses: Stream) -> None:
        super().__init__(name, losses)
        self.of = of
