"""One token from each run of tokens: a group, a chunk or a frame."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import replace
from typing import Any

from streamgrid.checks import whole
from streamgrid.dataflow.expressions import Record, elementwise
from streamgrid.dataflow.operator import Operator, Read, Schedule, blaming, groups_of, paced
from streamgrid.dataflow.operators.reorder import unshuffled
from streamgrid.dataflow.stream import Stream
from streamgrid.dataflow.timing import Timing, span_of
from streamgrid.dataflow.types import MAX_WIDTH, Field, Order, Unit
from streamgrid.dataflow.values import QUOTIENT_FRACTION, Value
from streamgrid.errors import GraphError

_COUNT = "tokens_counted"


class Reduce(Operator):
    """Accumulates runs of `size` tokens as they stream; a result follows its last read by 2.

    `terms` maps each output field to (sum, min, max or count; the input field). A sum of
    positions counts from the frame's origin, so only a mean can use it.
    """

    def __init__(
        self, tokens: Stream, terms: Mapping[str, tuple[str, str]], size: int, name: str
    ) -> None:
        super().__init__(name, tokens=tokens)
        given = tokens.type
        if given.tokens % size or (given.chunk % size and size % given.chunk):
            raise self.refuse(
                f"rate mismatch: groups of {size} do not fit chunks of {given.chunk} tokens."
            )
        self.terms, self.size = terms, size
        self.runs_of = given.order.shuffle
        self.read_lanes = given.lanes if size % given.lanes == 0 else 1
        chunk = max(given.chunk // size, 1)
        self.type = replace(
            given,
            fields={name: self._field(how, given.fields[of]) for name, (how, of) in terms.items()},
            order=(given.order.parent if size == given.order.fanout else None) or Order(self),
            chunk=chunk,
            chunks=given.tokens // size // chunk,
            lanes=1,
        )

    def _field(self, how: str, field: Field) -> Field:
        if how == "count":
            return Field(0, self.size)
        if how != "sum":
            return field
        low, high = min(field.low, 0) * self.size, max(field.high, 0) * self.size
        total = Field(low, high, Unit(field.unit.fraction, field.unit.power), field.count)
        if total.width > MAX_WIDTH:
            raise self.refuse(f"a sum needs {total.width} bits, above the limit of {MAX_WIDTH}.")
        return total

    def needs(self, live: Set[str]) -> Mapping[str, Set[str]]:
        terms = [self.terms[name] for name in live]
        return {"tokens": {of for how, of in terms if how != "count"}}

    def busy_cycles(self) -> int:
        return self.inputs["tokens"].type.tokens // self.read_lanes

    def schedule(self, period: int, arriving: Mapping[str, Timing]) -> Schedule:
        reads = paced(arriving["tokens"], self.read_lanes, self.size)
        starts, within = groups_of(reads, self.size)
        return Schedule(
            {"tokens": Read.in_order("tokens", reads)}, starts.delayed(span_of(within) + 2)
        )

    def activity(self, live: Set[str]) -> Mapping[str, int]:
        bits = sum(self.type.fields[name].bits for name in live) * self.type.tokens * self.size
        return {"add_bits": bits, "register_bits": bits}


def reduce(stream: Stream, how: str, over: int | str, name: str) -> Stream:
    with blaming(name):
        if how not in ("sum", "mean", "min", "max"):
            raise GraphError(f"{how!r} is not a reduction. Use sum, mean, min or max.")
        size = _run_length(stream, over)
    if size % stream.type.chunk:
        stream = unshuffled(stream)
    fields = {field: stream.type.fields[field] for field in stream.names}
    if how == "sum" and any(field.unit.axis is not None for field in fields.values()):
        stream = stream.map(lambda token: _each(Value.from_zero, token, stream), name="from_zero")
    terms = {field: ("sum" if how == "mean" else how, field) for field in fields}
    if how != "mean":
        return Reduce(stream, terms, size, name).output
    sums = Reduce(stream, {**terms, _COUNT: ("count", stream.names[0])}, size, f"{name}.sum").output

    def mean(total: Value, count: Value, like: Field) -> Value:
        quotient = total.divide(count, like.unit.fraction + QUOTIENT_FRACTION)
        # A mean lies within its inputs' range, which range inference cannot know.
        bounds = (like.low << QUOTIENT_FRACTION, like.high << QUOTIENT_FRACTION)
        node = replace(quotient.node, low=min(bounds[0], 0), high=max(bounds[1], 0))
        return Value(node, replace(quotient.unit, axis=like.unit.axis))

    return sums.map(
        lambda t: {n: elementwise(mean, t[n], t[_COUNT], field) for n, field in fields.items()},
        name=name,
    )


def _run_length(stream: Stream, over: int | str) -> int:
    if over == "chunk":
        return stream.type.chunk
    if over != "frame":
        return whole("over", over)
    if stream.type.open_frames:
        raise GraphError("a frame of any length has no last chunk to wait for. Set chunks=N.")
    return stream.type.tokens


def _each(function: Any, token: Any, stream: Stream) -> dict[str, Any]:
    fields = token if isinstance(token, Record) else {stream.names[0]: token}
    return {name: elementwise(function, value) for name, value in fields.items()}
