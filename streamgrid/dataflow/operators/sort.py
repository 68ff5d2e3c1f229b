"""A stable sort of each run of tokens."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import replace

from streamgrid.dataflow.operator import Memory, Operator, Read, Schedule
from streamgrid.dataflow.operators.reorder import single_lane
from streamgrid.dataflow.stream import Stream
from streamgrid.dataflow.timing import Timing
from streamgrid.dataflow.types import MAX_WIDTH, SLOT, Field, Order


class SortRuns(Operator):
    """Sorts each `run` of `tokens` by `keys`, which are in the same order; invalid ones go last.

    Only keys and positions pass through its log2(run) merge levels, one a cycle. The tokens wait
    in their line buffer, and are fetched in sorted order.
    """

    def __init__(self, tokens: Stream, keys: Stream, run: int, name: str) -> None:
        super().__init__(name, tokens=single_lane(tokens), keys=keys)
        given = tokens.type
        if given.chunk % run:
            raise self.refuse(f"runs of {run} do not fit chunks of {given.chunk} tokens.")
        self.run = run
        self.levels = (run - 1).bit_length()
        self.key_name = keys.names[0]
        self.key = keys.type.fields[self.key_name]
        if self.key.width + 1 + self.levels > MAX_WIDTH:
            raise self.refuse(
                f"the key has {self.key.width} bits; {MAX_WIDTH - 1 - self.levels} fit."
            )
        self.type = replace(
            given,
            fields={**given.fields, SLOT: Field(0, given.chunk - 1)},
            order=Order(given.order.of, shuffle=self),
            lanes=1,
        )

    @property
    def merge_latency(self) -> int:
        return sum(2**level + 2 for level in range(self.levels))

    def needs(self, live: Set[str]) -> Mapping[str, Set[str]]:
        return {"tokens": live & set(self.inputs["tokens"].type.fields), "keys": {self.key_name}}

    def busy_cycles(self) -> int:
        return self.type.tokens // self.run * 2**self.levels

    def run_starts(self, period: int) -> Timing:
        runs = self.type.chunk // self.run
        return Timing.even(period, self.type.chunks).each((runs, 2**self.levels))

    def schedule(self, period: int, arriving: Mapping[str, Timing]) -> Schedule:
        starts, within = self.run_starts(period), (self.run, 1)
        fetches = starts.delayed(2 + self.merge_latency)
        reads = {
            "keys": Read.in_order("keys", starts.each(within)),
            "tokens": Read.window("tokens", fetches, (within,), self.run),
        }
        return Schedule(reads, fetches.each(within).delayed(1))

    def memories(self, live: Set[str]) -> list[Memory]:
        words = self.busy_cycles()
        return [
            Memory(2**level + 1, self.key.width + 1 + level, reads=words, writes=words // 2)
            for level in range(self.levels)
            for _ in range(2)
        ]

    def activity(self, live: Set[str]) -> Mapping[str, int]:
        bits = self.busy_cycles() * self.levels * (self.key.width + 1)
        return {"add_bits": bits, "register_bits": bits}
