"""The fields of the tokens that neighbour lists point to."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import replace

from streamgrid.dataflow.logic import Logic, counters, gated
from streamgrid.dataflow.operator import Operator, Read, Schedule, blaming, groups_of, paced
from streamgrid.dataflow.operators.reorder import single_lane, unshuffled
from streamgrid.dataflow.stream import Stream
from streamgrid.dataflow.timing import Timing
from streamgrid.dataflow.types import NEIGHBOURS, Field, Index, token_bits
from streamgrid.errors import GraphError


def gather(index: Stream, references: Stream, *, name: str = "gather") -> Stream:
    """For each list of k in `index`, k tokens with those neighbours' fields from `references`.

    `references` are the tokens that were searched, or anything made from them token by token. An
    empty slot gives an invalid token. `.reduce(how, k)` returns to the order of the queries, whose
    own fields join as `.broadcast()`. A single index, such as a sample's, gives one token.
    """
    with blaming(name):
        indices = unshuffled(index[index_field(index, references)])
        if indices.type.fields[indices.names[0]].count is not None:
            indices = Unroll(indices, f"{name}.slots").output
        return Gather(indices, unshuffled(references), name).output


def index_field(index: Stream, references: Stream) -> str:
    """The name of the field of `index` that points into `references`."""
    for stream in (index, references):
        if not isinstance(stream, Stream):
            raise GraphError(f"{stream!r} is not a stream.")
    places = {n: place for n in index.names if (place := index.type.fields[n].unit.index)}
    if len(places) != 1:
        raise GraphError(
            f"it takes one field of indices, but {index.producer.name!r} has {len(places)}. "
            "Give the .index of a search or a sample."
        )
    ((field, place),), given = places.items(), references.type
    if place.of is not given.order.of or place.chunk != given.chunk:
        raise GraphError(
            f"the index points to the tokens of {place.of.name!r}, but the references are those "
            f"of {given.order.of.name!r}. Give the stream that was searched, or a map of it."
        )
    if index.type.chunks != given.chunks:
        raise GraphError(
            f"rate mismatch: the index has {index.type.chunks} chunks a frame and the references "
            f"have {given.chunks}. Gather before reducing over chunks."
        )
    return field


class Unroll(Operator):
    """Turns a token of vectors of k into k tokens of single numbers. Latency 2.

    They are spread evenly over the period, which lets a slow reader follow with no buffer.
    """

    def __init__(self, lists: Stream, name: str) -> None:
        super().__init__(name, lists=lists)
        given = lists.type
        (self.k,) = {field.count or 1 for field in given.fields.values()}
        self.type = replace(
            given,
            fields={n: replace(field, count=None) for n, field in given.fields.items()},
            chunk=given.chunk * self.k,
            order=replace(given.made_into(self, 1, NEIGHBOURS, self.k), fanout=self.k),
            lanes=1,
        )

    def needs(self, live: Set[str]) -> Mapping[str, Set[str]]:
        return {"lists": live}

    def schedule(self, period: int, arriving: Mapping[str, Timing]) -> Schedule:
        slots = spread(period, self.type.chunks, self.type.chunk)
        reads = Read.in_order("lists", groups_of(slots, self.k)[0])
        return Schedule({"lists": reads}, slots.delayed(2))

    def built_from(self, live: Set[str]) -> Logic:
        bits = token_bits(self.type.only(live).fields)
        return gated(bits) + Logic(select_bits=bits * (self.k - 1), timers=1) + counters(self.k)


class Gather(Operator):
    """Reads one token of the window for each index, at the indices' own pace. Latency 3."""

    def __init__(self, indices: Stream, references: Stream, name: str) -> None:
        super().__init__(name, indices=indices, references=single_lane(references))
        (self.field,) = indices.names
        unit = indices.type.fields[self.field].unit
        assert unit.index is not None
        self.place, self.empty = unit.index, unit.empty
        self.type = replace(
            indices.type,
            fields={n: _seen_from(self.place, references.type.fields[n]) for n in references.names},
            lanes=1,
            filtered=indices.type.filtered or references.type.filtered or self.empty is not None,
        )

    def needs(self, live: Set[str]) -> Mapping[str, Set[str]]:
        return {"indices": {self.field}, "references": live}

    def schedule(self, period: int, arriving: Mapping[str, Timing]) -> Schedule:
        indices, place = paced(arriving["indices"], 1, self.type.chunk), self.place
        firings, within = groups_of(indices.delayed(2), self.type.chunk)
        window = Read.window("references", firings, within, place.chunk, place.before, place.after)
        reads = {"indices": Read.in_order("indices", indices), "references": window}
        return Schedule(reads, indices.delayed(3))

    def built_from(self, live: Set[str]) -> Logic:
        bits = self.inputs["indices"].type.fields[self.field].width
        return Logic(bits, select_bits=bits, control_bits=2)


def spread(period: int, chunks: int, chunk: int) -> Timing:
    """Spaces each chunk's tokens as far apart as the chunk's share of the period allows."""
    return Timing.even(period, chunks).each((chunk, period // chunks // chunk))


def _seen_from(window: Index, field: Field) -> Field:
    """The type of `field` once gathered. An index widens, as it now counts from another chunk."""
    own = field.unit.index
    if own is None or window.before == window.after == 0:
        return field
    moved = replace(own, before=own.before + window.before, after=own.after + window.after)
    places = (moved.before + 1 + moved.after) * moved.chunk
    empty = None if field.unit.empty is None else 2 ** places.bit_length() - 1
    return Field(0, empty or places - 1, replace(field.unit, index=moved, empty=empty), field.count)
