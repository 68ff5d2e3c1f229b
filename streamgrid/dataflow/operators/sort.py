"""Stable sorts: of each run of tokens, and of chunks that are merged across a sliding window."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace

from streamgrid.cloud.approximation import window_of
from streamgrid.cloud.windows import Window
from streamgrid.dataflow.logic import Logic, comparator, counters, gated
from streamgrid.dataflow.operator import Memory, Operator, Read, Schedule, blaming
from streamgrid.dataflow.operators.reorder import single_lane, unshuffled
from streamgrid.dataflow.stream import Computed, Stream, Token, Traced, ranking_of
from streamgrid.dataflow.timing import Timing
from streamgrid.dataflow.tracing import nodes
from streamgrid.dataflow.tracing.expressions import Record, Vector, elementwise
from streamgrid.dataflow.tracing.values import Value, as_value
from streamgrid.dataflow.types import (
    MAX_WIDTH,
    SLOT,
    Field,
    Index,
    Unit,
    check_field_name,
)
from streamgrid.errors import GraphError

# Every two chunks of a window have a comparator, and all of them settle in one cycle.
MAX_WAYS = 8
# From a chunk's first sorted key to the first address that the window's merge gives.
WINDOW_LATENCY = 3
# The field that says which member of its window a token came from.
MEMBER = "window_member"


class KeySorter(Operator):
    """Sorts the keys of each `run`, one a cycle, and may merge the last `ways` sorted runs.

    Only keys and positions pass through its log2(run) merge levels. The tokens wait in their line
    buffer, and are fetched in sorted order.
    """

    run: int
    key: Field
    ways = 1

    def check_key(self) -> None:
        if self.key.width >= MAX_WIDTH:
            raise self.refuse(
                f"the key has {self.key.width} bits, and {MAX_WIDTH - 1} fit. Use .floor()."
            )

    @property
    def levels(self) -> int:
        return (self.run - 1).bit_length()

    @property
    def merge_latency(self) -> int:
        return sum(2**level + 2 for level in range(self.levels))

    @property
    def sorted_words(self) -> int:
        """Keys in a period, with each run padded to a power of two."""
        return self.type.tokens // self.run * 2**self.levels

    @property
    def merged_words(self) -> int:
        """Keys that leave the window's merge in a period."""
        return self.type.tokens

    def busy_cycles(self) -> int:
        return self.sorted_words

    def run_starts(self, period: int) -> Timing:
        runs = self.type.chunk // self.run
        return Timing.even(period, self.type.chunks).each((runs, 2**self.levels))

    def sorted_runs(self, period: int) -> Timing:
        """When each run's least key leaves the last merge level."""
        return self.run_starts(period).delayed(2 + self.merge_latency)

    def fetches(self, period: int) -> Timing:
        """When the first token is addressed after each run has come in."""
        return self.sorted_runs(period).delayed(WINDOW_LATENCY if self.ways > 1 else 0)

    def key_reads(self, period: int) -> Read:
        return Read.in_order("keys", self.run_starts(period).each((self.run, 1)))

    def memories(self, live: Set[str]) -> list[Memory]:
        words, rank = self.sorted_words, self.key.width + 1
        queues = [
            Memory(2**level + 1, rank + level, reads=words, writes=words // 2)
            for level in range(self.levels)
            for _ in range(2)
        ]
        if self.ways == 1:
            return queues
        writes = self.type.tokens // self.ways
        reads = self.merged_words // self.ways + writes
        return queues + [Memory(self.run, rank + self.levels, reads, writes)] * self.ways

    def _merge_levels(self) -> Logic:
        """A level has two queues, each with its pointers, and a register that bypasses them."""
        rank = self.key.width + 1
        logic = Logic(rank, select_bits=rank, timers=1)
        for level in range(self.levels):
            entry, run = rank + level, 2**level
            logic += gated(entry) + gated(entry + 1) + comparator(rank)
            logic += Logic(2, select_bits=3 * entry, control_bits=2)
            # A head and the address ahead of it step together.
            logic += counters(2 * run) * 4 + counters(run + 1, 4 ** run.bit_length()) * 2
        return logic

    def _window_merge(self) -> Logic:
        """Each way has a bypass and a head, which is compared with every other."""
        if self.ways == 1:
            return Logic()
        rank, pairs = self.key.width + 1, self.ways * (self.ways - 1) // 2
        entry, control = rank + self.levels, counters(self.run, self.run, self.ways, self.ways)
        way = gated(entry) * 2 + Logic(select_bits=2 * entry, control_bits=2) + control
        return way * self.ways + comparator(rank) * pairs + Logic(entry, timers=3) + control

    def built_from(self, live: Set[str]) -> Logic:
        return self._merge_levels() + self._window_merge()

    def activity(self, live: Set[str]) -> Mapping[str, int]:
        merged = self._window_merge() * (self.merged_words / self.ways)
        return (self._merge_levels() * self.sorted_words + merged).events()


class SortRuns(KeySorter):
    """Sorts each `run` of `tokens` by `keys`, which are in the same order; invalid ones go last."""

    # If it ends a chain of sorts along widest axes: their runs, and whether they build a kd-tree.
    widest_runs: tuple[int, ...] = ()
    makes_tree = False

    def __init__(self, tokens: Stream, keys: Stream, run: int, name: str) -> None:
        super().__init__(name, tokens=single_lane(tokens), keys=keys)
        given = tokens.type
        if given.chunk % run:
            raise self.refuse(f"runs of {run} do not fit chunks of {given.chunk} tokens.")
        self.run = run
        self.key_name = keys.names[0]
        self.key = keys.type.fields[self.key_name]
        self.check_key()
        self.type = replace(
            given,
            fields={**given.fields, SLOT: Field(0, given.chunk - 1)},
            order=replace(given.order, shuffle=self),
            lanes=1,
        )

    def needs(self, live: Set[str]) -> Mapping[str, Set[str]]:
        return {"tokens": live & set(self.inputs["tokens"].type.fields), "keys": {self.key_name}}

    def schedule(self, period: int, arriving: Mapping[str, Timing]) -> Schedule:
        fetches, within = self.fetches(period), (self.run, 1)
        reads = {
            "keys": self.key_reads(period),
            "tokens": Read.window("tokens", fetches, (within,), self.run, before=self.ways - 1),
        }
        return Schedule(reads, fetches.each(within).delayed(1))


class Sort(SortRuns):
    """Sorts each chunk, and writes the least key among the `ways` chunks last admitted.

    A chunk is admitted `lead` tokens before its own place in the output. When the oldest chunk
    has as many tokens left as there are cycles until the next is admitted, it goes first. So
    does the oldest unfinished chunk once only invalid tokens are left in it.
    """

    def __init__(
        self,
        tokens: Stream,
        keys: Stream,
        window: Window,
        index: str | None,
        name: str,
        ranking: object,
    ) -> None:
        given = tokens.type
        super().__init__(tokens, keys, given.chunk, name)
        self.join(tokens, keys)
        self.window, self.ways, self.index = window, ways_of(window), index
        self.lead = window.after * given.chunk - (window.even and -(-given.chunk // 2))
        fields = {**given.fields, MEMBER: Field(0, window.span - 1)}
        if index is not None:
            place = Index(given.order.of, given.chunk, window.before, window.after)
            fields[index] = Field(0, window.span * given.chunk - 1, Unit(index=place))
        run = given.chunk if window.span == 1 else None
        order = given.made_into(self, run, Sort, ranking, window)
        self.type = replace(self.type, fields=fields, order=order)

    def schedule(self, period: int, arriving: Mapping[str, Timing]) -> Schedule:
        steps = super().schedule(period, arriving)
        return Schedule(steps.reads, steps.write.shifted(self.lead))


def sort(
    stream: Stream,
    key: Traced | str | Stream,
    *,
    window: int | Sequence[int] | None = None,
    descending: bool = False,
    index: str | None = None,
    name: str = "sort",
) -> Stream:
    """The tokens of `stream` in order of `key`; equal keys keep their order.

    `key` is a traced function of a token, a field's name, or a stream with a token for each of
    these. Of several numbers, the first counts most. With `window=1` each chunk is sorted alone.
    In a wider window, by default the source's, tokens also move between chunks, and a frame comes
    out fully sorted if no token has to leave its window. `index` names one more field, which
    holds each token's origin and is decoded to the input's row.
    """
    with blaming(name):
        chosen = merge_window(stream, window)
        if chosen.span > 1 and 0 in (chosen.before, chosen.after):
            raise GraphError(
                f"in window={chosen.before},{chosen.after} no token can change chunk, since one "
                f"moves forward only if another moves back. Use window={chosen.span}."
            )
        if index is not None:
            check_field_name(index)
        if taken := {index, MEMBER} & set(stream.names):
            raise GraphError(f"the stream already has a field {taken.pop()!r}. Use another name.")
        tokens = unshuffled(stream)
        keys = _keys(tokens, key, descending, f"{name}.key")
    ranking, own_key = ranking_of(stream, key)
    stage = Sort(tokens, keys, chosen, index, name, (ranking, descending))
    stage.sorted_by = own_key
    names = (*tokens.names, *([index] if index else []))
    moved = [field for field in tokens.names if stage.type.fields[field].unit.index]
    if not moved or chosen.span == 1:
        return stage.output[names]

    def with_indices_rebased(token: Record) -> Computed:
        rebased = {n: elementwise(_rebased, token[n], token[MEMBER], chosen) for n in moved}
        return {field: rebased.get(field, token[field]) for field in names}

    return stage.output.map(with_indices_rebased, name=f"{name}.indices")


def ways_of(window: Window) -> int:
    """The chunks that are in a window at once."""
    return window.span - window.even


def merge_window(stream: Stream, size: int | Sequence[int] | None) -> Window:
    """A sliding window of `size`, or the source's, if its chunks can be merged."""
    window = window_of(stream.type.approximation) if size is None else Window.sliding(size)
    if type(window) is not Window:
        raise GraphError(
            f"it merges chunks that follow each other, so it cannot use the window of "
            f"split={stream.type.approximation.split}. Give it a number of chunks, as window=1."
        )
    if ways_of(window) > MAX_WAYS:
        raise GraphError(
            f"a window of {ways_of(window)} chunks is above the limit of {MAX_WAYS} that can be "
            "merged at once. Use larger chunks."
        )
    return window


def _keys(tokens: Stream, key: Traced | str | Stream, descending: bool, name: str) -> Stream:
    """One plain number for each token, which sorts as `key` asks."""
    if isinstance(key, str):
        key = tokens[key]
    if isinstance(key, Stream):
        shapes = [(s.type.chunk, s.type.chunks, s.type.open_frames) for s in (tokens, key)]
        if shapes[0] != shapes[1]:
            raise GraphError("rate mismatch: the key must have the same chunks as the tokens.")
        tokens, key = unshuffled(key), lambda token: token
    if not callable(key):
        raise GraphError(f"{key!r} is no key. Give a function of a token, a field or a stream.")

    def rank(token: Token) -> Value:
        parts = [as_value(number).node for number in _numbers(key(token))]
        if not parts:
            raise GraphError("the key must give one or more numbers.")
        total = parts[0]
        for part in parts[1:]:
            total = nodes.add(nodes.shift(total, (part.high - part.low).bit_length()), part)
        return Value(nodes.subtract(nodes.constant(0), total) if descending else total, Unit())

    return tokens.map(rank, name=name, lanes=1)


def _numbers(key: Computed) -> list[Computed]:
    if isinstance(key, Mapping):
        key = list(key.values())
    if isinstance(key, Vector | list | tuple):
        return [number for part in key for number in _numbers(part)]
    return [key]


def _rebased(value: Value, member: Value, window: Window) -> Value:
    """An index counts from its holder's chunk, so it changes when the holder moves to another."""
    old = value.unit.index
    assert old is not None
    new = replace(old, before=old.before + window.before, after=old.after + window.after)
    node = nodes.add(value.node, nodes.multiply(member.node, nodes.constant(old.chunk)))
    if value.unit.empty is None:
        return Value(node, Unit(index=new))
    empty = 2**node.width - 1
    node = nodes.select(value.is_empty().node, nodes.constant(empty), node)
    return Value(node, Unit(index=new, empty=empty))
