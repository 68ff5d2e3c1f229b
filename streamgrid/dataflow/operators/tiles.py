"""The `tiles` search engine: sort each chunk into leaves, rank leaves, scan the nearest."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from typing import Self

from streamgrid.dataflow.logic import Logic, counters, gated, total
from streamgrid.dataflow.operator import Memory, Operator, Read, Schedule, divisors
from streamgrid.dataflow.operators.distance_logic import distance_work
from streamgrid.dataflow.operators.map import Map
from streamgrid.dataflow.operators.reduce import Reduce
from streamgrid.dataflow.operators.reorder import single_lane
from streamgrid.dataflow.operators.search import MAX_UNITS
from streamgrid.dataflow.operators.sort import SortRuns
from streamgrid.dataflow.search import Search, key_bits
from streamgrid.dataflow.stream import Stream, fields_in
from streamgrid.dataflow.timing import Timing
from streamgrid.dataflow.tracing.expressions import Record, where
from streamgrid.dataflow.tracing.values import Value
from streamgrid.dataflow.types import SLOT, XYZ, Field, token_bits
from streamgrid.errors import GraphError

LEAVES_IN_SLAB = 4
BOX = {f"{axis}_{how}": (how, axis) for how in ("min", "max") for axis in XYZ}
# From a port's read to a finished list: the read, four registers to and in a unit, the insertion.
LIST_LATENCY = 6
# A unit tests a candidate against its list as that was this many candidates before.
REACH_DELAY = 5
# The share of a list's entries that move for a key that is offered to it.
_MOVED = 0.25
# The field of a scan that sums its distances.
TOTAL = "distance2_total"


def tiles(search: Search) -> Stream:
    leaf, deadline, name = search.approximation.leaf, search.deadline, search.name
    for stream in (search.queries, search.references):
        if stream.type.chunk % leaf:
            raise GraphError(f"chunk={stream.type.chunk} must be a multiple of leaf={leaf}.")
    least = math.ceil(search.k / leaf) * leaf
    if deadline is not None and deadline < least:
        raise GraphError(
            f"deadline={deadline} is too short: k={search.k} in leaves of {leaf} needs {least}."
        )
    same = search.queries is search.references
    if deadline is None or deadline >= search.window.span * search.references.type.chunk:
        # Every query meets the whole window, so nothing need be sorted.
        references = single_lane(search.references[XYZ])
        return ScanLeaves(search, references if same else search.queries, references, None).output
    references = _leaves(search.references, leaf, name)
    queries = references if same else _leaves(search.queries, leaf, f"{name}.queries")
    boxes = Reduce(references, BOX, leaf, f"{name}.boxes").output
    own = boxes if same else Reduce(queries, BOX, leaf, f"{name}.queries.boxes").output
    visits = RankLeaves(search, own, boxes, deadline // leaf).output
    return ScanLeaves(search, queries, references, visits).output


def _leaves(points: Stream, leaf: int, name: str) -> Stream:
    """Sorts each chunk along its widest axis, and then each slab of it along its own."""
    chunk = points.type.chunk
    slab = math.gcd(chunk, LEAVES_IN_SLAB * leaf)
    points = sorted_along_widest(points[XYZ], chunk, f"{name}.chunk")
    return sorted_along_widest(points, slab, f"{name}.slab") if leaf < slab < chunk else points


def sorted_along_widest(points: Stream, run: int, name: str) -> Stream:
    def widest(box: Record) -> dict[str, Value]:
        x, y, z = (box[f"{axis}_max"] - box[f"{axis}_min"] for axis in XYZ)
        return {"x": (x >= y) & (x >= z), "y": y >= z}

    def key(point: Record, axis: Record) -> Value:
        return where(axis.x, point.x.steps(), where(axis.y, point.y.steps(), point.z.steps()))

    axes = Reduce(points, BOX, run, f"{name}_box").output.map(widest, name=f"{name}_axis")
    keys = Map(key, points, axes.broadcast(), name=f"{name}_key", lanes=1, burst=True).output
    sort = SortRuns(points, keys, run, f"{name}_sort")
    sort.widest_runs = (run,)
    return sort.output


class _Replicated(Operator):
    """Does `jobs` of `job_cycles` for each chunk, in turn on `replicas` copies of its hardware.

    Each copy has its own port on the window, and so its own copy of that buffer.
    """

    search: Search
    jobs: int
    job_cycles: int
    replicas: int
    least_interval = 1
    # Whether each port reads an even address and an odd one in turn.
    alternates = False

    @property
    def interval(self) -> int:
        """Cycles between the starts of jobs."""
        return max(math.ceil(self.job_cycles / self.replicas), self.least_interval)

    def busy_cycles(self) -> int:
        return self.type.chunks * self.jobs * self.interval

    def job_starts(self, period: int) -> Timing:
        return Timing.even(period, self.type.chunks).each((self.jobs, self.interval))

    def window_ports(self, period: int, input: str, delay: int) -> dict[str, Read]:
        window, block = self.search.window, self.inputs[input].type.chunk
        within = ((self.jobs // self.replicas, self.interval * self.replicas), (self.job_cycles, 1))
        firings = Timing.even(period, self.type.chunks).delayed(delay)
        return {
            f"window{i}": Read.window(
                input,
                firings.delayed(i * self.interval),
                within,
                block,
                window.before,
                window.after,
                alternates=self.alternates,
            )
            for i in range(self.replicas)
        }


class RankLeaves(_Replicated):
    """For each leaf of queries, the `visits` nearest leaves of the window, one box a cycle.

    Leaves rank by the squared gap between boxes, then by the Manhattan distance between their
    centres, then by place. A leaf is given as its place in the window; `nowhere` is no leaf.
    """

    def __init__(self, search: Search, own: Stream, boxes: Stream, visits: int) -> None:
        super().__init__(f"{search.name}.rank", own=own, boxes=boxes)
        self.search, self.visits = search, visits
        self.jobs = own.type.chunk
        self.job_cycles = self.nowhere = search.window.span * boxes.type.chunk
        # More units than a leaf has queries scan several leaves at once; keep up with them.
        leaf = search.approximation.leaf
        scans = max(search.units // leaf, 1)
        wanted = min(math.ceil(self.job_cycles * scans / (visits * leaf)), scans, self.jobs)
        self.replicas = next(n for n in range(wanted, self.jobs + 1) if self.jobs % n == 0)
        self.type = replace(own.type, fields={"leaves": Field(0, self.nowhere, count=visits)})

    def foldings(self) -> Sequence[int]:
        return divisors(self.jobs) if self.search.units_free else ()

    def fold(self, folding: int) -> None:
        self.replicas = folding

    def schedule(self, period: int, arriving: Mapping[str, Timing]) -> Schedule:
        starts = self.job_starts(period)
        reads = {"own": Read.in_order("own", starts), **self.window_ports(period, "boxes", 0)}
        return Schedule(reads, starts.delayed(self.job_cycles + LIST_LATENCY))

    def _ranker(self) -> tuple[Logic, Logic]:
        """What works for each box, and what holds the job's own box and its list."""
        bits, place = self.search.coordinate_bits, self.nowhere.bit_length()
        key = 3 * bits + 5 + place
        gaps = Logic(place, add_bits=11 * bits, select_bits=9 * bits)
        gaps += gated(9 * bits + 3 * place, 4)
        ranking = distance_work(bits, key, squared=1, compared=self.visits)
        held = gated(6 * bits) + gated(key) * self.visits + Logic(control_bits=self.visits + 16)
        return gaps + ranking, held

    def built_from(self, live: Set[str]) -> Logic:
        ranker = total(self._ranker()) + counters(self.job_cycles) + Logic(timers=1)
        return ranker * self.replicas + gated(token_bits(self.type.fields)) + Logic(timers=1)

    def activity(self, live: Set[str]) -> Mapping[str, int]:
        boxes = self.type.tokens * self.job_cycles
        ranking, held = self._ranker()
        return {"box_evaluations": boxes, **(ranking + held * _MOVED).events(boxes)}


class ScanLeaves(_Replicated):
    """Streams the points of the visited leaves past a row of distance units, one query in each.

    A point moves on to the next unit every cycle, so one read serves the whole row, and the units
    take their queries and finish their lists one a cycle.
    Without `visits` it scans the window.
    """

    def __init__(
        self, search: Search, queries: Stream, references: Stream, visits: Stream | None
    ) -> None:
        ranked = {} if visits is None else {"visits": visits}
        super().__init__(f"{search.name}.scan", queries=queries, references=references, **ranked)
        self.search = search
        self.job_cycles = search.window.span * references.type.chunk
        if visits is not None:
            self.job_cycles = (visits.type.fields["leaves"].count or 1) * search.approximation.leaf
        self.fold(search.units)
        self.alternates = search.approximation.leaf % 2 == 0
        full = 2 * search.coordinate_bits + 2
        self.distance_bits = min(search.distance_bits or full, full)
        self.type = search.result_type(queries.type, distance_bits=self.distance_bits)

    @property
    def can_sum(self) -> bool:
        """Whether a unit has a cycle between its lists, in which to clear their sum."""
        return 1 < self.search.k < self.replicas * self.interval

    def summing(self) -> Self:
        """A copy that gives each list's `TOTAL`, and builds no list if only that is read."""
        scan, total = copy.copy(self), Field(0, self.search.k * self.type.fields["distance2"].high)
        scan.type = replace(self.type, fields={**self.type.fields, TOTAL: total})
        return scan

    def with_queries_from_window(self, period: int) -> tuple[Self, Map]:
        """A copy, and the stage that fetches its queries from the stream that is its window.

        That stage reads three cycles ahead of the row, so always in the bank that the row does not.
        """
        points, burst = self.inputs["references"], math.lcm(self.row, 2)
        fetch = Map(lambda point: fields_in(points, point), points, name=f"{self.search.name}.own")
        bursts = (self.type.chunk // burst, burst // self.row * self.interval)
        fetch.reads = Timing.even(period, self.type.chunks).each(bursts, (burst, 1))
        fetch.search, fetch.depth, scan = self.search, 1, copy.copy(self)
        scan.inputs = {**self.inputs, "queries": fetch.output}
        return scan, fetch

    @property
    def _sharing(self) -> int:
        """How many queries meet the same points: a leaf, or with no ranking the whole chunk."""
        leaf = self.search.approximation.leaf
        return leaf if "visits" in self.inputs else self.inputs["queries"].type.chunk

    def _legal_units(self) -> list[int]:
        rows = divisors(self.inputs["queries"].type.chunk // self._sharing)
        return [*divisors(self._sharing, MAX_UNITS), *(self._sharing * count for count in rows[1:])]

    def foldings(self) -> Sequence[int]:
        return self._legal_units() if self.search.units_free else ()

    def fold(self, folding: int) -> None:
        leaf, chunk = self.search.approximation.leaf, self.inputs["queries"].type.chunk
        if folding not in self._legal_units():
            whole_leaves = f", and divide leaf={leaf} or be a multiple of it"
            raise self.refuse(
                f"units={folding} must divide the chunk of {chunk} queries"
                f"{whole_leaves if 'visits' in self.inputs else ''}."
            )
        # A row longer than a job would wait for its own queries to come in.
        self.row = divisors(min(folding, self._sharing), self.job_cycles)[-1]
        self.replicas = folding // self.row
        # A row gives a list a cycle, and a unit takes k cycles over its own.
        self.least_interval = max(self.row, math.ceil(self.search.k / self.replicas))
        self.jobs = chunk // self.row

    def needs(self, live: Set[str]) -> Mapping[str, Set[str]]:
        by_slot = "index" in live and self.inputs["references"].type.shuffled
        return {
            **super().needs(live),
            "queries": {*XYZ, *(live & {SLOT})},
            "references": {*XYZ, SLOT} if by_slot else set(XYZ),
        }

    def schedule(self, period: int, arriving: Mapping[str, Timing]) -> Schedule:
        starts = self.job_starts(period)
        queries = starts.each((self.row, 1)).delayed(2)
        reads = {"queries": Read.in_order("queries", queries)}
        reads |= self.window_ports(period, "references", 2)
        if "visits" in self.inputs:
            leaves = self.inputs["visits"].type.chunk
            per_leaf = (leaves, self.jobs // leaves * self.interval)
            reads["visits"] = Read.in_order(
                "visits", Timing.even(period, self.type.chunks).each(per_leaf)
            )
        return Schedule(reads, queries.delayed(self.job_cycles + LIST_LATENCY + self.search.k))

    @property
    def waiting_entries(self) -> list[int]:
        """For each place in a list, how many units' entries may wait for their nearer ones."""
        return [min(place + 1, self.row * self.replicas) for place in range(self.search.k)]

    def memories(self, live: Set[str]) -> list[Memory]:
        widths, tokens = [key_bits(self.type, live)] * self.search.k, self.type.tokens
        widths[-1] += token_bits(self.type.only(live & {SLOT}).fields)
        shapes = list(zip(self.waiting_entries, widths, strict=True))
        if TOTAL in live:
            shapes = [(shapes[-1][0], widths[-1] - widths[0])]
        return [Memory(depth, width, tokens, tokens) for depth, width in shapes]

    def activity(self, live: Set[str]) -> Mapping[str, int]:
        """The events if every distance is squared. A run counts those that really are."""
        distances = self.type.tokens * self.job_cycles
        return {
            "distance_evaluations": distances,
            "point_reads": distances // self.row,
            **self.unit_logic(live, distances, distances),
        }

    def unit_logic(self, live: Set[str], candidates: int, squared: int) -> dict[str, int]:
        """The units' work on `candidates`, of which `squared` are in reach of their lists."""
        key, k = key_bits(self.type, live), self.search.k
        # Each list is pushed out by the next, in which entry i moves i + 1 times.
        moves = squared * k * _MOVED + candidates / self.job_cycles * k * (k + 1) / 2
        indices = (candidates + 2 * squared) * (key - self.distance_bits)
        written = Logic(gated_bits=moves * key + indices)
        return (self._unit_work(live, candidates, squared) + written).events()

    def _unit_work(self, live: Set[str], candidates: int, squared: int) -> Logic:
        return distance_work(
            self.search.coordinate_bits,
            key_bits(self.type, live),
            tested=candidates,
            squared=squared,
            compared=squared * self.search.k,
            reach_bits=self.reach_bits,
        )

    def resources(self, live: Set[str]) -> Mapping[str, int]:
        return {"distance_units": self.row * self.replicas}

    def built_from(self, live: Set[str]) -> Logic:
        """A unit also holds its query, its list, and the index of each candidate on its way."""
        bits, key, k = self.search.coordinate_bits, key_bits(self.type, live), self.search.k
        index, slot = key - self.distance_bits, token_bits(self.type.only(live & {SLOT}).fields)
        unit = self._unit_work(live, 1, 1)
        unit += gated(3 * bits + k * key + 3 * index + 5 * slot, k + 9)
        unit += Logic(self.reach_bits, control_bits=k + 12)
        units, lists = self.row * self.replicas, 1 if TOTAL in live else k
        row = counters(self.job_cycles, self.search.approximation.leaf) + Logic(timers=1)
        if "visits" in self.inputs:
            leaves = token_bits(self.inputs["visits"].type.fields)
            row += gated(leaves) + Logic(select_bits=leaves)
        gathering = Logic(select_bits=(units - 1) * key * min(lists, units.bit_length()), timers=3)
        gathering += counters(*self.waiting_entries[-lists:]) * 2
        return unit * units + row * self.replicas + gathering

    @property
    def reach_bits(self) -> int:
        """The bits of the differences that are squared."""
        return min(-(-self.distance_bits // 2), self.search.coordinate_bits)
