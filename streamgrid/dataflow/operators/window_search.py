"""Searches that measure each query against its whole window, as networks need them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace

from streamgrid.cloud.approximation import Approximation, window_of
from streamgrid.dataflow.logic import Logic, chooser, counters, gated, square
from streamgrid.dataflow.operator import Operator, Read, Schedule, divisors
from streamgrid.dataflow.operators.reorder import single_lane, unshuffled
from streamgrid.dataflow.operators.search import MAX_K
from streamgrid.dataflow.operators.tiling import TREE_RADIX
from streamgrid.dataflow.stream import Stream
from streamgrid.dataflow.timing import Timing
from streamgrid.dataflow.types import MAX_WIDTH, Field, Index, Unit, token_bits


def nearest_features(features: Stream, k: int, approximation: Approximation, name: str) -> Stream:
    """The `index` of the `k` tokens nearest to each, by the squared distance over all fields."""
    features = single_lane(unshuffled(features))
    return WindowSearch(features, features, k, approximation, name).output


def first_in_ball(
    queries: Stream,
    references: Stream,
    radius: float,
    k: int,
    rank: str | None,
    approximation: Approximation,
    name: str,
) -> Stream:
    """The `index` of the `k` references of least `rank` that are nearer than `radius`.

    With no field as the `rank`, it is a reference's place in its chunk.
    """
    within = math.ceil((radius / float(approximation.resolution)) ** 2)
    queries, references = (single_lane(unshuffled(each)) for each in (queries, references))
    return WindowSearch(queries, references, k, approximation, name, within, rank).output


class WindowSearch(Operator):
    """Loads `units` queries, one a cycle, and streams the window past them all.

    Distances are over the queries' fields. Each query keeps the `k` least, or if `within` is given
    the `k` of least rank among those whose squared distance is below it. Ties go to the earlier
    token.
    """

    def __init__(
        self,
        queries: Stream,
        references: Stream,
        k: int,
        approximation: Approximation,
        name: str,
        within: int | None = None,
        rank: str | None = None,
    ) -> None:
        super().__init__(name, queries=queries, references=references)
        self.k, self.window, self.within, self.rank = k, window_of(approximation), within, rank
        given = references.type
        self.candidates = self.window.span * given.chunk
        self.channels = sum(queries.type.fields[field].count or 1 for field in queries.names)
        fields = [
            each.type.fields[field] for each in (queries, references) for field in queries.names
        ]
        self.difference_bits = max(
            max(f.high for f in fields) - min(f.low for f in fields), 1
        ).bit_length()
        self.distance_bits = 2 * self.difference_bits + self.channels.bit_length()
        self.levels = next(n for n in range(self.channels) if TREE_RADIX**n >= self.channels)
        nowhere = 2 ** self.candidates.bit_length() - 1
        place = Index(given.order.of, given.chunk, self.window.before, self.window.after)
        index = Field(0, nowhere, Unit(index=place, empty=nowhere), k)
        self.type = replace(queries.type, fields={"index": index}, lanes=1)
        if not 0 < k <= MAX_K:
            raise self.refuse(f"k={k} is impossible. Use 1 to {MAX_K}.")
        if self.distance_bits + index.width > MAX_WIDTH:
            raise self.refuse(
                f"a distance and an index need more than {MAX_WIDTH} bits together. Use fewer bits."
            )
        self.fold(divisors(queries.type.chunk, approximation.leaf)[-1])

    def foldings(self) -> Sequence[int]:
        return divisors(self.type.chunk)

    def fold(self, folding: int) -> None:
        self.units = folding

    @property
    def score_bits(self) -> int:
        """The width of what ranks a candidate: its distance, its rank or its place in its chunk."""
        given = self.inputs["references"].type
        if self.within is None:
            return self.distance_bits
        return given.fields[self.rank].width if self.rank else given.chunk.bit_length()

    @property
    def job_cycles(self) -> int:
        """A list takes `k` cycles to empty, however short the window."""
        return self.units + max(self.candidates, self.k)

    def busy_cycles(self) -> int:
        return self.type.tokens // self.units * self.job_cycles

    def schedule(self, period: int, arriving: Mapping[str, Timing]) -> Schedule:
        chunks, jobs = (
            Timing.even(period, self.type.chunks),
            (self.type.chunk // self.units, self.job_cycles),
        )
        loads, window = chunks.each(jobs, (self.units, 1)), self.window
        scans = Read.window(
            "references",
            chunks.delayed(self.units),
            (jobs, (self.candidates, 1)),
            self.inputs["references"].type.chunk,
            window.before,
            window.after,
        )
        # After the last read: the difference, the square, the tree, the list and the result.
        latency = self.units + self.candidates + self.levels + 5
        return Schedule(
            {"queries": Read.in_order("queries", loads), "references": scans},
            loads.delayed(latency),
        )

    def _for_a_distance(self) -> Logic:
        bits, key = self.difference_bits, self.score_bits + self.type.fields["index"].width
        term = Logic(gated_bits=3.5 * bits, add_bits=3 * bits) + square(bits)
        return term * self.channels + Logic(gated_bits=key) + chooser(key) * self.k

    def built_from(self, live: Set[str]) -> Logic:
        """A unit also holds its query, its list, and the last list until that has left."""
        index, query = self.type.fields["index"], token_bits(self.inputs["queries"].type.fields)
        held = gated(query + self.k * (self.score_bits + index.width), 4 + self.levels + self.k)
        unit = self._for_a_distance() + held
        unit += Logic(index.bits, select_bits=index.bits, control_bits=self.k + 8 + self.levels)
        places = Logic(index.width * (self.levels + 3), timers=1) + counters(self.candidates) * 2
        return unit * self.units + places

    def activity(self, live: Set[str]) -> Mapping[str, int]:
        distances = self.type.tokens * self.candidates
        return {"distance_evaluations": distances, **self._for_a_distance().events(distances)}

    def resources(self, live: Set[str]) -> Mapping[str, int]:
        """A distance unit has three channels."""
        return {"distance_units": self.units * math.ceil(self.channels / 3)}
