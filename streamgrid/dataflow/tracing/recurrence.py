"""Traces a function whose result is its own next argument, and finds the format of that state."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from streamgrid.dataflow.logic import Logic
from streamgrid.dataflow.tracing import nodes
from streamgrid.dataflow.tracing.nodes import Bounds, Call, Input, Node
from streamgrid.dataflow.tracing.values import Value, alike, as_value
from streamgrid.errors import GraphError

STATE = "state"
# A range that still grows after this many traces doubles with each further one.
_EXACT_ROUNDS = 32
_GROWS = (
    "its state grows with each token. Bound its range with .clip() or % 2**n, and its bits "
    "after the point with .floor(n)."
)

StateValues = Sequence[Value | float]


@dataclass(frozen=True, eq=False, kw_only=True)
class State(Input):
    """One number of the state that a token meets in cycle `entry`. Its argument is its start."""

    entry: int

    @property
    def latency(self) -> int:
        return self.entry - self.args[0].ready

    def logic(self) -> Logic:
        return Logic(self.width, select_bits=2 * self.width)


@dataclass(frozen=True)
class Recurrence:
    """The `results` of a token, each of which the next token meets as one of `states`."""

    states: Sequence[State]
    results: Sequence[Value]

    @property
    def feedback(self) -> dict[State, Node]:
        """The next value of each number of the state that the function reads."""
        used = set(nodes.in_order(result.node for result in self.results))
        return {s: r.node for s, r in zip(self.states, self.results, strict=True) if s in used}

    @property
    def interval(self) -> int:
        """The cycles around the loop, which must pass between one token and the next."""
        return max([1, *(node.ready - state.entry for state, node in self.feedback.items())])


def recurrence(
    step: Callable[[StateValues], StateValues], initial: StateValues, run: int | None
) -> Recurrence:
    """Traces `step` until its results fit its arguments, for runs of `run` tokens or of any."""
    try:
        results = step([as_value(number) for number in initial])
    except GraphError:
        # Only a number as Python has it takes the unit of the length or position that it meets.
        results = step(initial)
    starts = [_in_unit(start, result) for start, result in zip(initial, results, strict=True)]
    ranges = [_range(start.node) for start in starts]
    for done in range(4 * _EXACT_ROUNDS + len(starts)):
        try:
            found = _traced(step, starts, ranges, run, max(s.node.ready for s in starts))
        except GraphError as error:
            if done < _EXACT_ROUNDS and not isinstance(error, nodes.TooWideError):
                raise
            raise GraphError(_GROWS) from error
        before = [*ranges], [start.unit for start in starts]
        for i, result in enumerate(found.results):
            if result.unit != starts[i].unit:
                starts[i] = _in_unit(starts[i], result)
                ranges[i] = _range(starts[i].node)
            ranges[i] = _grown(ranges[i], _range(result.node), doubling=done >= _EXACT_ROUNDS)
        if before == (ranges, [start.unit for start in starts]):
            graph = nodes.in_order(value.node for value in (*starts, *found.results))
            in_loop = set(after_state(graph))
            entry = max([1, *(node.ready for node in graph if node not in in_loop)])
            return _traced(step, starts, ranges, run, entry)
    raise GraphError(_GROWS)


def after_state(graph: Sequence[Node]) -> list[Node]:
    """The nodes of `graph`, which comes arguments first, that depend on a state."""
    found: dict[Node, None] = {}
    for node in graph:
        if isinstance(node, State) or any(arg in found for arg in node.args):
            found[node] = None
    return list(found)


def _in_unit(number: Value | float, like: Value | float) -> Value:
    node, _, unit = alike("keep in one state both", number, as_value(like))
    return Value(node, unit)


def _range(node: Node) -> Bounds:
    return node.low, node.high


def _hull(*ranges: Bounds) -> Bounds:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def _grown(held: Bounds, needed: Bounds, doubling: bool) -> Bounds:
    low, high = _hull(held, needed)
    if doubling and low < held[0]:
        low = -(2 ** (~low).bit_length()) if low < 0 else 0
    if doubling and high > held[1]:
        high = 2 ** high.bit_length() - 1 if high > 0 else 0
    return low, high


def _traced(
    step: Callable[[StateValues], StateValues],
    starts: Sequence[Value],
    ranges: Sequence[Bounds],
    run: int | None,
    entry: int,
) -> Recurrence:
    states = [
        State(*bounds, STATE, str(i), args=(start.node,), entry=entry)
        for i, (start, bounds) in enumerate(zip(starts, ranges, strict=True))
    ]
    given = [Value(state, start.unit) for state, start in zip(states, starts, strict=True)]
    results = [_in_unit(result, like) for result, like in zip(step(given), given, strict=True)]
    if run is not None:
        results = [_within_run(r, state, run) for r, state in zip(results, states, strict=True)]
    return Recurrence(states, results)


def _within_run(result: Value, state: State, run: int) -> Value:
    """`result` in the range that `run` tokens can take it to, if each moves it by only so much."""
    drift = _drift(result.node, state)
    if drift is None:
        return result
    (down, up), resets = drift
    low, high = _hull(_range(state.args[0]), *resets)
    low, high = low + run * min(down, 0), high + run * max(up, 0)
    if low <= result.node.low and result.node.high <= high:
        return result
    narrowed = max(low, result.node.low), min(high, result.node.high)
    return Value(result.node.within(min(narrowed), max(narrowed)), result.unit)


def _drift(result: Node, state: State) -> tuple[Bounds, list[Bounds]] | None:
    """How far `result` lies from `state`, or from one of some ranges that take its place."""
    found: dict[Node, tuple[Bounds, list[Bounds]]] = {state: ((0, 0), [])}
    for node in nodes.in_order([result]):
        if not isinstance(node, Call):
            continue
        if node.operation in (nodes.select, nodes.minimum, nodes.maximum):
            options = node.args[-2:]
            if moved := [found[option] for option in options if option in found]:
                resets = [_range(option) for option in options if option not in found]
                resets += [reset for _, each in moved for reset in each]
                moves = _hull((0, 0), *(move for move, _ in moved))
                found[node] = moves, [_hull(*resets)] if resets else []
        elif node.operation in (nodes.add, nodes.subtract):
            own, other = node.args
            if own not in found and node.operation is nodes.add:
                own, other = other, own
            if own in found:
                (down, up), resets = found[own]
                found[node] = node.operation.bounds(Node(down, up), other), resets
    return found.get(result)
