"""A table with an entry for each key, reduced from each run of tokens, and look-ups in it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace

from streamgrid.dataflow.joins import check_join
from streamgrid.dataflow.logic import Logic, counters, gated
from streamgrid.dataflow.operator import (
    Memory,
    Operator,
    Read,
    Schedule,
    blaming,
    groups_of,
    paced,
)
from streamgrid.dataflow.operators.reduce import Reduce, from_zero, most_periods, run_length
from streamgrid.dataflow.operators.reorder import in_one_order, single_lane, unshuffled
from streamgrid.dataflow.operators.top_k import keys_of
from streamgrid.dataflow.stream import Stream, Traced
from streamgrid.dataflow.timing import Timing, span_of
from streamgrid.dataflow.types import SLOT, Field, token_bits
from streamgrid.errors import GraphError

KEY = "key"
# Each key has two flip-flops, and one multiplexer reads them all within a cycle.
MAX_KEYS = 1024
# From the read of a run's last token to its table's first entry.
TABLE_CYCLES = 8


@dataclass(frozen=True)
class Keys:
    """What chooses the entries of a table: `count` values of a field, or of a function of it."""

    count: int
    of: Operator
    names: tuple[str, ...]
    function: Traced | None = None


def reduce_by(
    stream: Stream,
    key: str | Traced | Stream | None,
    how: str,
    over: int | str = "chunk",
    *,
    longest: int | None = None,
    name: str | None = None,
) -> Stream:
    """A table for each "chunk", "frame" or group, with a token for each value that `key` can take.

    That token has its `key`, and the min, max or sum of each field over the valid tokens with that
    key, or their `count`. If there are none, a sum or count is 0, and a min or max is invalid.
    """
    name = name or f"{how}_by"
    with blaming(name):
        _check_streams(stream)
        if how not in ("min", "max", "sum", "count"):
            raise GraphError(f"{how!r} is not a keyed reduction. Use min, max, sum or count.")
        size, keys = run_length(stream, over), keys_of(stream, key, name)
        if longest is not None and size is not None:
            raise GraphError("longest= is for a reduction over a frame of any length.")
        count = _key_field(keys, MAX_KEYS, "a table can have").high + 1
        function = key if callable(key) else None
        origin = stream if function else keys
        chosen_by = Keys(count, origin.producer, origin.names, function)
        if how != "count":
            stream = stream[_reduced_fields(stream, key)]
    stream = from_zero(stream) if how == "sum" else stream
    both = [stream, keys]
    both = [*map(unshuffled, both)] if (size or 0) % stream.type.chunk else in_one_order(both)
    terms = {field: (how, field) for field in stream.names}
    terms = {how: (how, stream.names[0])} if how == "count" else terms
    with blaming(name):
        periods = most_periods(stream, how, longest) if size is None else None
    return ReduceBy(both[0], both[1], terms, size, name, periods, chosen_by).output


def look_up(table: Stream, keys: Stream, *, name: str = "look_up") -> Stream:
    """For each token of `keys`, the entry with that key in the table of the token's own run.

    `table` is what `reduce_by` gave, or anything made from that token by token. The result is valid
    where the key and its entry are.
    """
    with blaming(name):
        _check_streams(table, keys)
        chosen_by = next(iter(table.type.order.chosen_by), None)
        if not isinstance(chosen_by, Keys):
            raise GraphError(
                f"{table.producer.name!r} is no table. Give what reduce_by() gave, or a map or a "
                "scan of that."
            )
        if len(keys.names) > 1:
            raise GraphError(f"the key must be one number. Pick one of {', '.join(keys.names)}.")
        _key_field(keys, chosen_by.count, "the table has")
        runs = table.type.tokens // chosen_by.count
        size, rest = divmod(keys.type.tokens, runs)
        if rest or keys.type.open_frames != table.type.open_frames:
            raise GraphError("rate mismatch: there must be as many keys for each table.")
        made_it = (keys.producer, keys.names, None) == (
            chosen_by.of,
            chosen_by.names,
            chosen_by.function,
        )
    keys = unshuffled(keys) if size % keys.type.chunk else keys
    return LookUp(single_lane(unshuffled(table)), keys, chosen_by.count, made_it, name).output


class ReduceBy(Reduce):
    """Updates an entry for each token, one a cycle, and gives the run's table an entry a cycle.

    The entries that it updates are in one memory. A second one has copies of them for two runs, so
    that one table leaves while the next is made.
    """

    def __init__(
        self,
        tokens: Stream,
        keys: Stream,
        terms: Mapping[str, tuple[str, str]],
        size: int | None,
        name: str,
        most_periods: int | None,
        chosen_by: Keys,
    ) -> None:
        super().__init__(tokens, terms, size, name, most_periods)
        self.inputs["keys"] = keys
        self.join(tokens, keys)
        self.key, self.count, self.runs = keys.names[0], chosen_by.count, self.type.tokens
        self.has_zeros = all(how in ("sum", "count") for how, _ in terms.values())
        self.type = replace(
            self.type,
            fields={KEY: Field(0, self.count - 1), **self.type.fields},
            order=tokens.type.made_into(self, size, chosen_by),
            chunk=self.type.chunk * self.count,
            filtered=tokens.type.filtered or keys.type.filtered,
        )

    def foldings(self) -> Sequence[int]:
        return ()

    def needs(self, live: Set[str]) -> Mapping[str, Set[str]]:
        return {**super().needs(live - {KEY}), "keys": {self.key}}

    def busy_cycles(self) -> int:
        return self.runs * max(self.size, self.count)

    def schedule(self, period: int, arriving: Mapping[str, Timing]) -> Schedule:
        reads = paced(max(arriving.values(), key=lambda timing: timing.at(0)), 1, self.size)
        if groups_of(reads, self.size)[0].least_gap < self.count:
            reads = Timing.even(period, self.runs).each((self.size, 1))
        starts, within = groups_of(reads, self.size)
        ports = {port: Read.in_order(port, reads) for port in self.inputs}
        return Schedule(ports, starts.delayed(span_of(within) + TABLE_CYCLES).each((self.count, 1)))

    def memories(self, live: Set[str]) -> list[Memory]:
        width, taken = self._entry_bits(live), self.runs * self.size
        if not width:
            return []
        return [
            Memory(self.count, width, taken, taken),
            Memory(2 * self.count, width, self.type.tokens, taken),
        ]

    def _for_a_token(self, live: Set[str]) -> Logic:
        """A token's key is compared with the three before it, and its entry may be theirs."""
        width, key = self._entry_bits(live), self.type.fields[KEY].width
        terms = self.inputs["tokens"].type.only(self.needs(live)["tokens"]).fields
        registers = gated(4 * width + 3 * token_bits(terms), 6)
        return registers + Logic(4 * key, add_bits=width, select_bits=5 * width + 4 * key)

    def built_from(self, live: Set[str]) -> Logic:
        """Each entry has two flags, which say whether this run and the last have used it."""
        flags = Logic(2 * self.count, select_bits=4 * self.count)
        control = counters(self.size, *[self.count] * 3) + Logic(control_bits=20, timers=1)
        return self._for_a_token(live) + flags + control

    def activity(self, live: Set[str]) -> Mapping[str, int]:
        return self._for_a_token(live).events(self.runs * self.size)

    def _entry_bits(self, live: Set[str]) -> int:
        return sum(self.type.fields[name].bits for name in live - {KEY})


class LookUp(Operator):
    """Reads the line buffer of `table`, which has `count` entries for each run, at each key.

    Latency 4. If the keys `made_it`, each valid one has a valid entry.
    """

    def __init__(self, table: Stream, keys: Stream, count: int, made_it: bool, name: str) -> None:
        super().__init__(name, table=table, keys=keys)
        given, runs = keys.type, table.type.tokens // count
        self.key, self.count, self.size = keys.names[0], count, given.tokens // runs
        with blaming(name):
            if any(field.unit.index for field in table.type.fields.values()):
                raise GraphError("a table cannot hold a neighbour index. Gather its fields first.")
            pair = check_join(given, replace(table.type, chunk=1, chunks=runs))
        self.in_step = (pair,) if pair else ()
        self.once_a_frame = keys.producer.once_a_frame
        self.type = replace(
            given,
            fields={**table.type.fields, **given.only([SLOT]).fields},
            order=replace(given.order, ranks=False),
            lanes=1,
            filtered=given.filtered or table.type.filtered or not made_it,
        )

    def needs(self, live: Set[str]) -> Mapping[str, Set[str]]:
        return {"table": live - {SLOT}, "keys": {self.key, *(live & {SLOT})}}

    def schedule(self, period: int, arriving: Mapping[str, Timing]) -> Schedule:
        keys = paced(arriving["keys"], 1, self.size)
        firings, within = groups_of(keys.delayed(2), self.size)
        reads = {
            "keys": Read.in_order("keys", keys),
            "table": Read.window("table", firings, within, self.count),
        }
        return Schedule(reads, keys.delayed(4))

    def built_from(self, live: Set[str]) -> Logic:
        key, slot = (self.count - 1).bit_length(), token_bits(self.type.only(live & {SLOT}).fields)
        return Logic(token_bits(self.type.only(live).fields) + key + 2 * slot, select_bits=key)


def _check_streams(*streams: Stream) -> None:
    for stream in streams:
        if not isinstance(stream, Stream):
            raise GraphError(f"{stream!r} is not a stream.")


def _key_field(keys: Stream, count: int, holder: str) -> Field:
    field = keys.type.fields[keys.names[0]]
    if field.count or field.unit.power or field.unit.fraction or field.unit.index:
        raise GraphError(
            "type mismatch: a key must be one plain whole number. Use //, or .steps() and .floor()."
        )
    if field.low < 0 or field.high >= count:
        raise GraphError(
            f"a key may be {field.low:,} to {field.high:,}, but {holder} keys 0 to {count - 1:,}. "
            "Use .clip() or % on it."
        )
    return field


def _reduced_fields(stream: Stream, key: str | Traced | Stream | None) -> tuple[str, ...]:
    """All but a field that is the key, and neighbour indices, which count from their own chunk."""
    fields = stream.type.fields
    named = key if isinstance(key, str) else None
    names = tuple(n for n in stream.names if n != named and not fields[n].unit.index)
    if not names:
        raise GraphError("there is no field to reduce but the key or a neighbour index.")
    if KEY in names:
        raise GraphError(f"a table has its own field {KEY!r}. Rename the stream's.")
    return names
