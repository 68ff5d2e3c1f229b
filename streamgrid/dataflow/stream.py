"""The handle with which a graph is written."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn, overload

from streamgrid.dataflow.operator import Operator, StageError
from streamgrid.dataflow.tracing.expressions import METHODS, Record, Vector
from streamgrid.dataflow.tracing.operands import Arithmetic
from streamgrid.dataflow.tracing.values import Value
from streamgrid.dataflow.types import SLOT, StreamType

# What a traced function is given for a token, and what it may return.
Token = Value | Vector | Record
Computed = float | Value | Vector | Sequence["Computed"] | Mapping[str, "Computed"]
Traced = Callable[..., Computed]


class _NoSuchField(StageError, AttributeError):
    pass


class Stream(Arithmetic):
    """The tokens that an operator writes, or some of their fields: `s.x`, `s["x", "y"]`.

    Reading a stream twice forks it. On streams of one field, Python's operators and the methods of
    traced values make a `map`.
    """

    def __init__(self, producer: Operator, names: tuple[str, ...] | None = None) -> None:
        self.producer = producer
        self.names = names or tuple(name for name in producer.type.fields if name != SLOT)

    @cached_property
    def type(self) -> StreamType:
        """Its fields, rate and order."""
        own = self.producer.type.only([*self.names, SLOT])
        only_key = self.names == (self.producer.sorted_by,)
        return replace(own, order=replace(own.order, ranks=True)) if only_key else own

    def __getitem__(self, names: str | tuple[str, ...]) -> Stream:
        wanted = names if isinstance(names, tuple) else (names,)
        for name in wanted:
            if name not in self.names:
                raise _NoSuchField(
                    f"stage {self.producer.name!r} has no field {name!r}, "
                    f"only {', '.join(self.names)}."
                )
        return Stream(self.producer, wanted)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("producer", "names"):
            raise AttributeError(name)
        if name in self.names or name not in METHODS or len(self.names) > 1:
            return self[name]

        def method(*args: Stream | Computed, **options: object) -> Stream:
            def call(token: Token, *given: Computed) -> Computed:
                return getattr(token, name)(*given, **options)

            call.__name__ = name
            return self._apply(call, self, *args)

        return method

    def __array_function__(self, function: Callable[..., object], *_: object) -> NoReturn:
        raise self.producer.refuse(
            f"numpy's {function.__name__} cannot take a stream. Use the operations in "
            "docs/expressions.md."
        )

    def __bool__(self) -> bool:
        raise self.producer.refuse(
            "a stream has no truth value. Use filter(), or where() inside a map()."
        )

    def __repr__(self) -> str:
        return f"<Stream {self.producer.name}: {', '.join(self.names)}>"

    def map(
        self,
        function: Traced,
        *others: Stream | Broadcast,
        name: str | None = None,
        lanes: int | None = None,
    ) -> Stream:
        """`function` of each token, joined with the matching tokens of `others`.

        It gets a value for a stream of one field and a record otherwise, and returns a value, a
        vector or a dict of them. The result is valid where all inputs are.
        """
        from streamgrid.dataflow.operators.map import Map

        return Map(function, self, *others, name=name, lanes=lanes).output

    def filter(
        self, condition: Traced, *others: Stream | Broadcast, name: str | None = None
    ) -> Stream:
        """Clears the valid bit where `condition` is false; the rate stays the same."""
        from streamgrid.dataflow.operators.map import Map

        def unchanged(token: Token, *_: Token) -> Computed:
            return fields_in(self, token)

        return Map(unchanged, self, *others, name=name or "filter", keep=condition).output

    def stencil(
        self,
        function: Traced,
        size: int | tuple[int, int],
        *,
        width: int | None = None,
        border: str = "nearest",
        name: str = "stencil",
    ) -> Stream:
        """`function` of the `size` tokens around each, or of (rows, columns) in rows of `width`.

        It gets each field as a vector, in which the token itself is at `size // 2`. A neighbour
        that is invalid, or outside the frame or the row, takes the "nearest" value or "zero", or
        makes the result "invalid", as `border` says.
        """
        from streamgrid.dataflow.operators.stencil import stencil

        return stencil(self, function, size, width, border, name)

    def reduce(
        self,
        how: str,
        over: int | str = "chunk",
        *,
        longest: int | None = None,
        name: str | None = None,
    ) -> Stream:
        """The sum, mean, min or max of each field over a "chunk", a "frame" or a group of tokens.

        Invalid tokens are left out, and a group with no valid token gives an invalid one. A sum or
        mean over a frame of any length takes `longest` tokens; by default 2**24, if they fit.
        """
        from streamgrid.dataflow.operators.reduce import reduce

        return reduce(self, how, over, longest, name or how)

    def top_k(
        self,
        k: int,
        key: str | Traced | Stream | None = None,
        over: int | str = "chunk",
        *,
        largest: bool = True,
        name: str = "top_k",
    ) -> Stream:
        """The `k` tokens of largest (or least) `key` in each "chunk", "frame" or group, best first.

        `key` is a field's name, a function of the token, or a stream. Ties go to the token that
        streams first, and invalid tokens fill the places that are left.
        """
        from streamgrid.dataflow.operators.top_k import top_k

        return top_k(self, k, key, over, largest, name)

    @overload
    def compact(self, *, pixels: bool = ...) -> Compacted: ...
    @overload
    def compact(self, capacity: int, over: int | str = ..., *, name: str = ...) -> Stream: ...
    def compact(
        self,
        capacity: int | None = None,
        over: int | str = "chunk",
        *,
        name: str = "compact",
        pixels: bool = True,
    ) -> Stream | Compacted:
        """The first `capacity` valid tokens of each "chunk", "frame" or group, in so many slots.

        The graph gains an output `NAME_overflow`, which counts each frame's tokens that were lost.
        With no `capacity` it is for an output that sends only valid tokens, each with its `pixel`,
        and then a count. Without `pixels` it sends neither, so that its beats are narrower.
        """
        from streamgrid.dataflow.operators.compact import compact

        return Compacted(self, pixels) if capacity is None else compact(self, capacity, over, name)

    def broadcast(self) -> Broadcast:
        """For a join in which each of these tokens serves a run of the other stream's."""
        return Broadcast(self)

    def sum(self) -> Stream:
        """The sum of each token's vector."""
        return self._per_token("sum")

    def mean(self) -> Stream:
        """The mean of each token's vector."""
        return self._per_token("mean")

    def min(self) -> Stream:
        """The least element of each token's vector."""
        return self._per_token("min")

    def max(self) -> Stream:
        """The greatest element of each token's vector."""
        return self._per_token("max")

    @staticmethod
    def _apply(function: Traced, *operands: Stream | Broadcast | Computed) -> Stream:
        first, *streams = (o for o in operands if isinstance(o, Stream))
        others: list[Stream | Broadcast] = [
            *streams,
            *(o for o in operands if isinstance(o, Broadcast)),
        ]

        def traced(*tokens: Token) -> Computed:
            token_of = dict(zip(map(id, [first, *others]), tokens, strict=True))
            return function(*(token_of.get(id(operand), operand) for operand in operands))

        return first.map(traced, *others, name=function.__name__.strip("_"))

    def _per_token(self, how: str) -> Stream:
        if len(self.names) > 1 or self.type.fields[self.names[0]].count is None:
            raise self.producer.refuse(
                f".{how}() reduces one vector field of each token. To reduce over tokens, "
                f"use .reduce({how!r})."
            )
        return self.map(getattr(Vector, how), name=how)


@dataclass(frozen=True, eq=False)
class Broadcast:
    """What `Stream.broadcast` gives; only a join takes it."""

    stream: Stream


def fields_in(stream: Stream, token: Token) -> Mapping[str, Value | Vector]:
    """A traced token of `stream` by field, even if it has only one."""
    return token if isinstance(token, Record) else {stream.names[0]: token}


def ranking_of(
    tokens: Stream, key: str | Traced | Stream | None
) -> tuple[tuple[object, ...], str | None]:
    """What decides the order of `tokens` by `key`, and which of their fields is the key, if any."""
    keys = tokens[key] if isinstance(key, str) else key if isinstance(key, Stream) else tokens
    function = key if callable(key) else None
    is_field = function is None and keys.producer is tokens.producer and len(keys.names) == 1
    filtered_by = tokens.producer if tokens.type.filtered else None
    return (keys.producer, keys.names, function, filtered_by), keys.names[0] if is_field else None


@dataclass(frozen=True, eq=False)
class Compacted:
    """What `Stream.compact` gives with no capacity; only a graph takes it, as an output."""

    stream: Stream
    pixels: bool

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or name == "stream":
            raise AttributeError(name)
        raise _NoSuchField(
            f"stage {self.stream.producer.name!r}: its compact() is only for an output, and has no "
            f"{name!r}. Inside a graph, give it a capacity."
        )
