"""A running state along each group, chunk or frame."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Self

from streamgrid.dataflow.multiplier import Multiplier
from streamgrid.dataflow.operator import PARAMS, Read, Schedule, blaming, groups_of, paced
from streamgrid.dataflow.operators.map import Map
from streamgrid.dataflow.operators.reduce import check_runs, run_length
from streamgrid.dataflow.operators.reorder import unshuffled
from streamgrid.dataflow.stream import Computed, Stream, Token, Traced
from streamgrid.dataflow.timing import Timing
from streamgrid.dataflow.tracing import nodes
from streamgrid.dataflow.tracing.expressions import Record, Vector
from streamgrid.dataflow.tracing.nodes import Input, Node
from streamgrid.dataflow.tracing.recurrence import State, StateValues, recurrence
from streamgrid.dataflow.tracing.values import Value
from streamgrid.errors import GraphError


def scan(
    stream: Stream,
    function: Traced,
    initial: Computed | Traced,
    over: int | str = "chunk",
    *,
    name: str = "scan",
) -> Stream:
    """For each token, `state = function(state, token)`, along a "chunk", a "frame" or a group.

    The state is a number, a vector or a dict of them. It starts anew in each run as `initial`, or
    as that function of the run's first valid token. An invalid token leaves it as it is.
    """
    with blaming(name):
        if not isinstance(stream, Stream):
            raise GraphError(f"{stream!r} is not a stream.")
        size = run_length(stream, over)
    return Scan(unshuffled(stream), function, initial, size, name).output


class Scan(Map):
    """A map that also meets its result for the valid token before, within runs of `size` tokens.

    With no `size` a run is a frame of any length. What does not depend on the state is computed
    ahead of the loop, so it takes a token every `interval` cycles, the loop's own latency.
    """

    def __init__(
        self,
        tokens: Stream,
        function: Traced,
        initial: Computed | Traced,
        size: int | None,
        name: str,
    ) -> None:
        def results(token: Token) -> Computed:
            start = initial(token) if callable(initial) else initial

            def step(state: StateValues) -> StateValues:
                return _numbers(function(_shaped(iter(state), start), token), start)

            loop = recurrence(step, _numbers(start, start), size)
            self.feedback, self.interval = loop.feedback, loop.interval
            return _shaped(iter(loop.results), start)

        super().__init__(results, tokens, name=name, lanes=1)
        self.size, self.whole_frames = size or tokens.type.tokens, size is None
        check_runs(self, tokens.type, self.size)
        has_index = any(field.unit.index for field in self.type.fields.values())
        if has_index and (size is None or size > self.type.chunk):
            raise self.refuse("a neighbour index cannot leave its chunk. Gather its fields first.")

    def nodes(self, live: Iterable[str]) -> list[Node]:
        """With the next value of every state that the `live` fields come to depend on."""
        graph = super().nodes(live)
        while True:
            following = [self.feedback[node] for node in graph if isinstance(node, State)]
            if set(following) <= set(graph):
                return graph
            graph = nodes.in_order([*graph, *following])

    def needs(self, live: Set[str]) -> Mapping[str, Set[str]]:
        leaves = [node for node in self.nodes(live) if isinstance(node, Input)]
        ports = ["in0", PARAMS] if self.parameters else ["in0"]
        return {port: {leaf.name for leaf in leaves if leaf.port == port} for port in ports}

    def at_pace(
        self, period: int, arriving: Mapping[str, Timing], live: Set[str], multiplier: Multiplier
    ) -> Self:
        """Its loop fixes the cycle of each operation."""
        return self

    def busy_cycles(self) -> int:
        return self.type.tokens * self.interval

    def schedule(self, period: int, arriving: Mapping[str, Timing]) -> Schedule:
        tokens = self.type.tokens
        reads = paced(arriving["in0"], 1, tokens)
        if reads.least_gap < self.interval:
            reads = Timing.even(period, self.type.chunks).each((self.type.chunk, self.interval))
        ports = {"in0": Read.in_order("in0", reads)}
        if self.parameters:
            ports[PARAMS] = Read.in_order(PARAMS, groups_of(reads, tokens)[0])
        return Schedule(ports, reads.delayed(1 + self.depth))

    def notes(self) -> Mapping[str, int]:
        return {"loop_cycles": self.interval}


def _numbers(state: Computed, like: Computed) -> list[Value | float]:
    """The numbers of a state, which must have the shape of the initial one."""
    if _shape(state) != _shape(like):
        raise GraphError(
            f"its state starts as {_shape(like)}, but its function gives {_shape(state)}."
        )
    if isinstance(state, Mapping) and isinstance(like, Mapping):
        return [number for name in like for number in _numbers(state[name], like[name])]
    if isinstance(state, Vector | list | tuple):
        return list(state)
    return [state]  # type: ignore[list-item]


def _shape(state: Computed) -> str:
    if isinstance(state, Mapping):
        return f"the fields {', '.join(sorted(map(str, state)))}"
    return f"a vector of {len(state)}" if isinstance(state, Vector | list | tuple) else "one number"


def _shaped(numbers: Iterator[Value | float], like: Computed) -> Computed:
    """The next of `numbers` as a state in the shape of `like`."""
    if isinstance(like, Mapping):
        return Record({name: _shaped(numbers, each) for name, each in like.items()})  # type: ignore[misc]
    if isinstance(like, Vector | list | tuple):
        return Vector([next(numbers) for _ in like])
    return next(numbers)
