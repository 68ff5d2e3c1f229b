"""One token from each run of tokens: a group, a chunk or a frame."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace

from streamgrid.checks import whole
from streamgrid.dataflow.logic import Logic, chooser, counters
from streamgrid.dataflow.operator import (
    Operator,
    Read,
    Schedule,
    blaming,
    divisors,
    groups_of,
    paced,
)
from streamgrid.dataflow.operators.reorder import unshuffled
from streamgrid.dataflow.stream import Computed, Stream, Token, fields_in
from streamgrid.dataflow.timing import Timing, span_of
from streamgrid.dataflow.tracing.expressions import elementwise
from streamgrid.dataflow.tracing.values import QUOTIENT_FRACTION, Value
from streamgrid.dataflow.types import MAX_WIDTH, NEIGHBOURS, Field, StreamType, Unit
from streamgrid.errors import GraphError

_COUNT = "tokens_counted"
# Tokens in a frame of any length that sums are sized for, unless they would be too wide.
LONGEST_FRAME = 2**24


class Reduce(Operator):
    """Accumulates runs of `size` tokens as they stream.

    A result follows its last read by 2 cycles, and by one more for each level of a tree over lanes.
    `terms` maps each output field to (sum, min, max or count; the input field). A sum of
    positions counts from the frame's origin, so only a mean can use it.

    With no `size` the run is a frame of any length, up to `most_periods` if given. There is then a
    token each period, which is valid only in the frame's last.
    """

    def __init__(
        self,
        tokens: Stream,
        terms: Mapping[str, tuple[str, str]],
        size: int | None,
        name: str,
        most_periods: int | None = None,
    ) -> None:
        super().__init__(name, tokens=tokens)
        given = tokens.type
        self.terms, self.most_periods = terms, most_periods
        self.size, self.once_a_frame = size or given.tokens, size is None
        check_runs(self, given, self.size)
        # Each query's neighbours reduce to a token in the query's own place.
        of_lists = given.order.chosen_by == (NEIGHBOURS, size) and not given.shuffled
        chunk = max(given.chunk // self.size, 1)
        self.type = replace(
            given,
            fields={name: self._field(how, given.fields[of]) for name, (how, of) in terms.items()},
            order=(given.order.parent if of_lists else None) or given.made_into(self, size),
            at_frame_end=given.at_frame_end or size is None,
            chunk=chunk,
            chunks=given.tokens // self.size // chunk,
            lanes=1,
        )
        self.fold(given.lanes if self.size % given.lanes == 0 else 1)

    def foldings(self) -> Sequence[int]:
        return divisors(self.size)

    def fold(self, folding: int) -> None:
        self.read_lanes, self.levels = folding, (folding - 1).bit_length()

    def _field(self, how: str, field: Field) -> Field:
        terms = self.size * (self.most_periods or 1)
        if how == "count":
            return Field(0, terms)
        if how != "sum":
            return field
        low, high = min(field.low, 0) * terms, max(field.high, 0) * terms
        total = Field(low, high, Unit(field.unit.fraction, field.unit.power), field.count)
        if total.width > MAX_WIDTH:
            raise self.refuse(
                f"a sum of {terms:,} tokens needs {total.width} bits, above the limit of "
                f"{MAX_WIDTH}. Drop bits first, with .floor() or .clip()."
            )
        return total

    def needs(self, live: Set[str]) -> Mapping[str, Set[str]]:
        terms = [self.terms[name] for name in live]
        return {"tokens": {of for how, of in terms if how != "count"}}

    def busy_cycles(self) -> int:
        return self.inputs["tokens"].type.tokens // self.read_lanes

    def schedule(self, period: int, arriving: Mapping[str, Timing]) -> Schedule:
        reads = paced(arriving["tokens"], self.read_lanes, self.size)
        starts, within = groups_of(reads, self.size)
        results = starts.delayed(span_of(within) + 2 + self.levels)
        return Schedule({"tokens": Read.in_order("tokens", reads)}, results)

    def notes(self) -> Mapping[str, int]:
        return {"longest_frame": self.most_periods * self.size} if self.most_periods else {}

    def built_from(self, live: Set[str]) -> Logic:
        """A node of the tree for each lane but one, and the accumulator."""
        nodes = Logic()
        for name in live:
            bits, how = self.type.fields[name].bits, self.terms[name][0]
            nodes += Logic(gated_bits=bits, select_bits=bits)
            nodes += chooser(bits) if how in ("min", "max") else Logic(add_bits=bits)
        control = counters(self.size // self.read_lanes, (self.most_periods or 0) + 1)
        return (
            nodes * self.read_lanes
            + control
            + Logic(control_bits=3 * self.levels + 1, clock_gates=self.levels + 1)
        )


def reduce(stream: Stream, how: str, over: int | str, longest: int | None, name: str) -> Stream:
    with blaming(name):
        if how not in ("sum", "mean", "min", "max"):
            raise GraphError(f"{how!r} is not a reduction. Use sum, mean, min or max.")
        size = run_length(stream, over)
        if longest is not None and size is not None:
            raise GraphError("longest= is for a reduction over a frame of any length.")
        # An index counts from its own chunk, and has no sum.
        if how in ("sum", "mean") or size is None or size > stream.type.chunk:
            numbers = tuple(n for n in stream.names if not stream.type.fields[n].unit.index)
            if not numbers:
                raise GraphError(f"a neighbour index has no {how} here. Gather its fields first.")
            stream = stream[numbers]
    if (size or 0) % stream.type.chunk:
        stream = unshuffled(stream)
    fields = {field: stream.type.fields[field] for field in stream.names}
    stream = from_zero(stream) if how == "sum" else stream
    with blaming(name):
        periods = most_periods(stream, how, longest) if size is None else None
    terms = {field: ("sum" if how == "mean" else how, field) for field in fields}
    if how != "mean":
        return Reduce(stream, terms, size, name, periods).output
    terms[_COUNT] = ("count", stream.names[0])
    sums = Reduce(stream, terms, size, f"{name}.sum", periods).output
    return sums.map(
        lambda t: {n: elementwise(mean_of, t[n], t[_COUNT], field) for n, field in fields.items()},
        name=name,
    )


def mean_of(total: Value, count: Value, like: Field) -> Value:
    """The mean of `count` numbers of the format `like`, floored to 8 more fraction bits."""
    quotient = total.divide(count, like.unit.fraction + QUOTIENT_FRACTION)
    # A mean lies within its inputs' range, which range inference cannot know.
    bounds = (like.low << QUOTIENT_FRACTION, like.high << QUOTIENT_FRACTION)
    node = replace(quotient.node, low=min(bounds[0], 0), high=max(bounds[1], 0))
    return Value(node, replace(quotient.unit, axis=like.unit.axis))


def run_length(stream: Stream, over: int | str) -> int | None:
    """The tokens in a "chunk", a "frame" or a group; None for a frame of any length."""
    if over == "chunk":
        return stream.type.chunk
    if over == "frame":
        return None if stream.type.open_frames else stream.type.tokens
    if isinstance(over, str):
        raise GraphError(f"over={over} is unknown. Use chunk, frame or a number of tokens.")
    return whole("over", over)


def check_runs(operator: Operator, given: StreamType, size: int) -> None:
    if given.tokens % size or (given.chunk % size and size % given.chunk):
        raise operator.refuse(
            f"rate mismatch: groups of {size} do not fit chunks of {given.chunk} tokens."
        )


def most_periods(stream: Stream, how: str, longest: int | None) -> int | None:
    """The periods in the longest frame that a sum must hold; None for min and max."""
    if how in ("min", "max"):
        return None
    tokens = stream.type.tokens
    if longest is not None:
        return -(-whole("longest", longest) // tokens)
    widest = 1 if how == "count" else max(stream.type.fields[n].width for n in stream.names)
    spare = MAX_WIDTH - widest - (QUOTIENT_FRACTION if how == "mean" else 0)
    return max(min(LONGEST_FRAME, 2 ** max(spare, 0)) // tokens, 1)


def from_zero(stream: Stream) -> Stream:
    """`stream` with its positions as lengths from the user's zero, which can be summed."""

    def moved(token: Token) -> Computed:
        return {n: elementwise(Value.from_zero, v) for n, v in fields_in(stream, token).items()}

    has_position = any(field.unit.axis is not None for field in stream.type.fields.values())
    return stream.map(moved, name="from_zero") if has_position else stream
