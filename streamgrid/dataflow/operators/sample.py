"""Farthest-point sampling of a fixed number of points from each chunk."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace

from streamgrid.checks import whole
from streamgrid.dataflow.logic import Logic, counters, gated
from streamgrid.dataflow.operator import Memory, Operator, Read, Schedule, blaming, divisors
from streamgrid.dataflow.operators.distance_logic import distance_logic, distance_work
from streamgrid.dataflow.operators.reorder import single_lane, unshuffled
from streamgrid.dataflow.stream import Stream
from streamgrid.dataflow.timing import Timing
from streamgrid.dataflow.types import MAX_WIDTH, XYZ, Field, Index, Unit
from streamgrid.errors import GraphError

INDEX = "index"
MAX_SAMPLING_UNITS = 1024
# From a word's read to its scores: the read, three registers to a distance, and the minimum.
SCORE_LATENCY = 5


def sample(points: Stream, count: int, *, units: int | None = None, name: str = "sample") -> Stream:
    """`count` points of each chunk, each the farthest from those picked before it.

    It starts at the first valid point, ties go to the earlier one, and none is picked twice; once
    the valid points run out, tokens are invalid. A token has its point's fields and `index`, the
    point's place in `points`. An `index` that `points` has already is carried instead, so a sample
    of a sample still names input rows. `units` distance units change timing and never a result.
    """
    with blaming(name):
        if not isinstance(points, Stream):
            raise GraphError(f"{points!r} is not a stream.")
        return Sample(unshuffled(points), count, units, name, points.producer).output


class Sample(Operator):
    """Makes one pass over the chunk for each pick, `units` points a cycle.

    The first pass loads the coordinates into its own memory. Other fields wait in their line
    buffer, and only those of the picks are fetched.
    """

    def __init__(
        self, points: Stream, count: int, units: int | None, name: str, chosen_from: Operator
    ) -> None:
        super().__init__(name, points=points[XYZ])
        given = points.type
        if others := tuple(field for field in points.names if field not in XYZ):
            self.inputs["carried"] = single_lane(points[others])
        self.count = whole("count", count)
        if self.count > given.chunk:
            raise self.refuse(
                f"count={count} is more than the {given.chunk} points of a chunk. "
                "Take fewer samples, or use a larger chunk."
            )
        self._units_free = units is None
        self.fold(whole("units", 1 if units is None else units, most=MAX_SAMPLING_UNITS))
        if given.chunk % self.units:
            raise self.refuse(f"units={units} must divide the chunk of {given.chunk} points.")
        axes = [given.fields[axis] for axis in XYZ]
        if any(a.count for a in axes) or len({replace(a.unit, axis=None) for a in axes}) > 1:
            raise self.refuse("type mismatch: x, y and z must be single numbers in one unit.")
        self.coordinate_bits = max(max(a.high - a.low for a in axes).bit_length(), 1)
        if self.score_bits > MAX_WIDTH:
            raise self.refuse(
                f"coordinates of {self.coordinate_bits} bits are too wide to square. "
                "Drop bits first, with .floor()."
            )
        place = Field(0, given.chunk - 1, Unit(index=Index(given.order.of, given.chunk, 0, 0)))
        self.type = replace(
            given,
            fields={
                **{n: given.fields[n] for n in points.names},
                INDEX: given.fields.get(INDEX, place),
            },
            chunk=self.count,
            order=given.made_into(self, given.chunk, Sample, chosen_from),
            lanes=1,
        )

    def foldings(self) -> Sequence[int]:
        return (
            divisors(self.inputs["points"].type.chunk, MAX_SAMPLING_UNITS)
            if self._units_free
            else ()
        )

    def fold(self, folding: int) -> None:
        self.units = folding

    @property
    def score_bits(self) -> int:
        """A squared distance to the nearest pick, under a bit that says the point is still free."""
        return 2 * self.coordinate_bits + 3

    @property
    def words(self) -> int:
        return self.inputs["points"].type.chunk // self.units

    @property
    def decided(self) -> int:
        """The cycle of a pass in which its pick is known, and is fetched."""
        return self.words + SCORE_LATENCY + (self.units - 1).bit_length()

    def needs(self, live: Set[str]) -> Mapping[str, Set[str]]:
        return {
            port: set(XYZ) if port == "points" else live & set(stream.names)
            for port, stream in self.inputs.items()
        }

    def busy_cycles(self) -> int:
        return self.type.tokens * (self.decided + 1)

    def passes(self, period: int) -> Timing:
        return Timing.even(period, self.type.chunks).each((self.count, self.decided + 1))

    def schedule(self, period: int, arriving: Mapping[str, Timing]) -> Schedule:
        chunks = Timing.even(period, self.type.chunks)
        reads = {"points": Read.in_order("points", chunks.each((self.words, 1), (self.units, 0)))}
        if "carried" in self.inputs:
            reads["carried"] = Read.window(
                "carried",
                chunks.delayed(self.decided),
                ((self.count, self.decided + 1),),
                self.words * self.units,
            )
        return Schedule(reads, self.passes(period).delayed(self.decided + 1))

    def memories(self, live: Set[str]) -> list[Memory]:
        chunks, scanned = self.type.chunks, self.type.tokens * self.words
        loaded, point_bits = chunks * self.words, sum(self.type.fields[a].bits for a in XYZ)
        return [
            Memory(
                self.words, self.units * point_bits, scanned - loaded + self.type.tokens, loaded
            ),
            Memory(self.words, self.units * self.score_bits, scanned - loaded, scanned),
        ]

    def activity(self, live: Set[str]) -> Mapping[str, int]:
        return self.logic(self.type.chunks * (self.count - 1) * self.words * self.units)

    def logic(self, distances: int) -> dict[str, int]:
        """Each distance is compared with the point's score, and that with the farthest so far."""
        bits = self.coordinate_bits, self.score_bits
        events = distance_logic(*bits, squared=distances, compared=2 * distances)
        return {"distance_evaluations": distances, **events}

    def resources(self, live: Set[str]) -> Mapping[str, int]:
        return {"distance_units": self.units}

    def built_from(self, live: Set[str]) -> Logic:
        bits, score = self.coordinate_bits, self.score_bits
        unit = distance_work(bits, score, squared=1, compared=2) + Logic(
            2 * score, gated_bits=-3 * bits
        )
        held = gated(3 * bits + score, 5) + Logic(select_bits=3 * bits * (self.units - 1))
        places = (self.words - 1).bit_length() * (self.decided - self.words + 2)
        control = counters(self.words) + Logic(control_bits=12 + places, timers=2)
        return unit * self.units + held + control
