"""The best few tokens of each run: a group, a chunk or a frame."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import replace

from streamgrid.checks import whole
from streamgrid.dataflow.logic import Logic, comparator, counters, gated
from streamgrid.dataflow.operator import Operator, Read, Schedule, blaming, groups_of, paced
from streamgrid.dataflow.operators.reduce import check_runs, run_length
from streamgrid.dataflow.operators.reorder import in_one_order, unshuffled
from streamgrid.dataflow.stream import Stream, Traced, ranking_of
from streamgrid.dataflow.timing import Timing, span_of
from streamgrid.dataflow.types import token_bits
from streamgrid.errors import GraphError

MAX_KEPT = 256


class TopK(Operator):
    """Keeps the `k` best of each run of `size` tokens in a sorted list of registers.

    They leave best first, one a cycle, from 3 cycles after the run's last read. If
    `once_a_frame`, the list lasts over a frame's periods, and is valid in the last alone.
    """

    def __init__(
        self,
        tokens: Stream,
        keys: Stream,
        k: int,
        size: int | None,
        largest: bool,
        name: str,
        ranking: object,
    ) -> None:
        super().__init__(name, tokens=tokens, keys=keys)
        self.join(tokens, keys)
        given = tokens.type
        self.k, self.largest, self.key = k, largest, keys.names[0]
        self.size, self.once_a_frame = size or given.tokens, size is None
        check_runs(self, given, self.size)
        chunk = max(given.chunk // self.size, 1) * k
        self.type = replace(
            given.only(tokens.names),
            order=given.made_into(self, size, TopK, ranking, largest, given.order.shuffle),
            at_frame_end=given.at_frame_end or size is None,
            chunk=chunk,
            chunks=given.tokens // self.size * k // chunk,
            lanes=1,
        )

    def needs(self, live: Set[str]) -> Mapping[str, Set[str]]:
        return {"tokens": set(live), "keys": {self.key}}

    def schedule(self, period: int, arriving: Mapping[str, Timing]) -> Schedule:
        reads = paced(max(arriving.values(), key=lambda timing: timing.at(0)), 1, self.size)
        starts, within = groups_of(reads, self.size)
        ports = {port: Read.in_order(port, reads) for port in self.inputs}
        return Schedule(ports, starts.delayed(span_of(within) + 3).each((self.k, 1)))

    def _bits(self, live: Set[str]) -> tuple[int, int]:
        key = self.inputs["keys"].type.fields[self.key].width
        return key, token_bits(self.type.only(live).fields)

    def built_from(self, live: Set[str]) -> Logic:
        key, payload = self._bits(live)
        entry = gated(key + payload) + Logic(select_bits=key + 2 * payload) + comparator(key)
        leaving = gated(payload) + Logic(payload * (self.k - 1))
        return entry * self.k + leaving + counters(self.size) + Logic(control_bits=2, timers=1)

    def activity(self, live: Set[str]) -> Mapping[str, int]:
        """Every entry is offered each token; one entry and one result a token are written."""
        key, payload = self._bits(live)
        offered = (comparator(key) + Logic(select_bits=key + payload)) * self.k
        taken = (offered + gated(key + payload)) * self.inputs["keys"].type.tokens
        return (taken + Logic(payload) * self.type.tokens).events()


def top_k(
    stream: Stream,
    k: int,
    key: str | Traced | Stream | None,
    over: int | str,
    largest: bool,
    name: str,
) -> Stream:
    with blaming(name):
        size, keys = run_length(stream, over), keys_of(stream, key, name)
        whole("k", k, most=min(MAX_KEPT, size or MAX_KEPT))
        has_index = any(stream.type.fields[field].unit.index for field in stream.names)
        if has_index and (size is None or size > stream.type.chunk):
            raise GraphError("a neighbour index cannot leave its chunk. Gather its fields first.")
    joined = [stream, keys]
    joined = [*map(unshuffled, joined)] if (size or 0) % stream.type.chunk else in_one_order(joined)
    ranking, field = ranking_of(stream, key)
    stage = TopK(joined[0], joined[1], k, size, largest, name, ranking)
    stage.sorted_by = field
    return stage.output


def keys_of(stream: Stream, key: str | Traced | Stream | None, name: str) -> Stream:
    if isinstance(key, str):
        key = stream[key]
    elif callable(key):
        key = stream.map(key, name=f"{name}.key")
    keys = stream if key is None else key
    if not isinstance(keys, Stream) or len(keys.names) > 1 or keys.type.fields[keys.names[0]].count:
        raise GraphError("the key must be one number: a field's name, a function or a stream.")
    if (keys.type.tokens, keys.type.open_frames) != (stream.type.tokens, stream.type.open_frames):
        raise GraphError("rate mismatch: there must be one key for each token.")
    return keys
