"""A traced function of each token, which is also how streams join and how they are filtered."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace
from typing import Self
from weakref import WeakKeyDictionary

from streamgrid.checks import whole
from streamgrid.dataflow.logic import LEAST_GATED, Logic
from streamgrid.dataflow.multiplier import Multiplier
from streamgrid.dataflow.operator import (
    PARAMS,
    Memory,
    Operator,
    Read,
    Schedule,
    blaming,
    divisors,
    groups_of,
    paced,
)
from streamgrid.dataflow.operators.reorder import in_one_order, unshuffled
from streamgrid.dataflow.stream import Broadcast, Computed, Stream, Token, Traced
from streamgrid.dataflow.table import Table
from streamgrid.dataflow.timing import Timing, greatest_delay
from streamgrid.dataflow.tracing import nodes
from streamgrid.dataflow.tracing.cost import expression_logic
from streamgrid.dataflow.tracing.expressions import Record, Vector, trace
from streamgrid.dataflow.tracing.lookups import loaded_contents, tables_read
from streamgrid.dataflow.tracing.nodes import Input, Node
from streamgrid.dataflow.tracing.parameters import ParameterInput
from streamgrid.dataflow.tracing.timetable import MOST_SHARED, Timetable
from streamgrid.dataflow.tracing.values import Value, as_flag, as_value
from streamgrid.dataflow.types import SLOT, XYZ, Field, check_field_name, token_bits
from streamgrid.errors import GraphError

# The bits of buffer that are worth spending to save a multiplier, or a divider's subtractor.
_MULTIPLIER_WORTH = 4096
_SUBTRACTOR_WORTH = 512
# A report asks several times. It is kept outside a map, since a folded copy must not inherit it.
_LANE_LOGIC: WeakKeyDictionary[Map, dict[frozenset[str], tuple[Logic, Logic]]] = WeakKeyDictionary()


class Map(Operator):
    """Takes `lanes` tokens a cycle. Latency is a cycle for the read and one a level of logic.

    It follows the cadence of its latest input, or with `burst` runs each chunk back to back.
    Once it is folded in time, it has a `timetable` and takes its tokens in the cycles of `reads`.
    """

    timetable: Timetable | None = None
    reads: Timing | None = None

    def __init__(
        self,
        function: Traced,
        first: Stream,
        *others: Stream | Broadcast,
        name: str | None = None,
        lanes: int | None = None,
        keep: Traced | None = None,
        burst: bool = False,
    ) -> None:
        super().__init__(name)
        self.burst, self._lanes_free = burst, lanes is None
        with blaming(self.name):
            self._join(first, others)
            lead = self.inputs["in0"].type
            lanes = whole("lanes", lead.lanes if lanes is None else lanes)
            if lead.chunk % lanes:
                raise GraphError(f"lanes={lanes} must divide the chunk of {lead.chunk} tokens.")
            tokens = [_traced_token(port, stream) for port, stream in self.inputs.items()]
            results = _named(trace(function, *tokens))
            self.keep = as_flag(trace(keep, *tokens)).node if keep else None
            columns = {field: _column(field, value) for field, value in results.items()}
        if lead.shuffled:
            columns[SLOT] = _column(SLOT, _traced_field("in0", SLOT, lead.fields[SLOT]))
        self.once_a_frame = self.inputs["in0"].producer.once_a_frame
        self.results = {field: column for field, (_, column) in columns.items()}
        self.type = replace(
            lead,
            fields={name: field for name, (field, _) in columns.items()},
            order=replace(lead.order, ranks=all(s.type.order.ranks for s in self.inputs.values())),
            lanes=lanes if self._suits(lanes) else 1,
            filtered=bool(keep) or any(s.type.filtered for s in self.inputs.values()),
        )
        used = self.nodes(self.results)
        self.parameters = tuple(
            dict.fromkeys(n.parameter for n in used if isinstance(n, ParameterInput))
        )
        self.depth = max(node.ready for node in used)
        with blaming(self.name):
            self.loaded_tables(self.results.keys())

    def _join(self, first: Stream, others: tuple[Stream | Broadcast, ...]) -> None:
        """Sets the inputs, all in one order, and for how many tokens each one's token is held."""
        streams = [first, *(o.stream if isinstance(o, Broadcast) else o for o in others)]
        for stream in streams:
            if not isinstance(stream, Stream):
                raise GraphError(
                    f"{stream!r} is not a stream. Use a parameter inside the function."
                )
        holds = [1]
        for given, stream in zip(others, streams[1:], strict=True):
            hold, rest = divmod(first.type.tokens, stream.type.tokens)
            if stream.type.open_frames != first.type.open_frames:
                raise GraphError(
                    "rate mismatch: only one of its inputs has frames of fixed chunks."
                )
            if rest or (hold > 1 and not isinstance(given, Broadcast)):
                raise GraphError(
                    f"rate mismatch: {first.producer.name!r} gives {first.type.tokens} tokens a "
                    f"period and {stream.producer.name!r} gives {stream.type.tokens}. Give the "
                    "faster first and the slower as .broadcast(); its count must divide the other."
                )
            holds.append(hold)
        self.join(*streams)
        matched = [s for s, hold in zip(streams, holds, strict=True) if hold == 1]
        held = [s for s, hold in zip(streams, holds, strict=True) if hold > 1]
        aligned = in_one_order(matched)
        if not all(_serves_in_place(stream, aligned[0]) for stream in held):
            aligned, held = [unshuffled(s) for s in matched], [unshuffled(s) for s in held]
        for i, hold in enumerate(holds):
            self.inputs[f"in{i}"] = (aligned if hold == 1 else held).pop(0)
        self.holds = dict(zip(self.inputs, holds, strict=True))

    def _suits(self, lanes: int) -> bool:
        return all(hold == 1 or hold % lanes == 0 for hold in self.holds.values())

    def foldings(self) -> Sequence[int]:
        return [n for n in divisors(self.type.chunk) if self._lanes_free and self._suits(n)]

    def fold(self, folding: int) -> None:
        self.type = replace(self.type, lanes=folding)

    def nodes(self, live: Iterable[str]) -> list[Node]:
        """The expression graph of the `live` fields and the filter, arguments first."""
        wanted = set(live)
        roots = [node for name, column in self.results.items() if name in wanted for node in column]
        return nodes.in_order([*roots, self.keep] if self.keep else roots)

    def with_nodes(self, given: Mapping[Node, Node], inputs: Mapping[str, Stream]) -> Self:
        """A copy with the `given` nodes in place of its own, which may read other `inputs`."""
        new = dict(given)
        for node in self.nodes(self.results):
            args = tuple(new[arg] for arg in node.args)
            new.setdefault(node, node if args == node.args else replace(node, args=args))
        changed = copy.copy(self)
        changed.inputs, changed.keep = {**self.inputs, **inputs}, self.keep and new[self.keep]
        changed.results = {name: tuple(map(new.__getitem__, c)) for name, c in self.results.items()}
        changed.depth = max(node.ready for node in changed.nodes(changed.results))
        return changed

    def in_order_of(self, stream: Stream) -> Self:
        """A copy that reads `stream`, which has the tokens of its one input in another order."""
        moved, given = self.with_nodes({}, {"in0": stream}), stream.type
        fields = dict(self.type.fields)
        if given.shuffled:
            slot = _traced_field("in0", SLOT, given.fields[SLOT])
            fields[SLOT], moved.results[SLOT] = _column(SLOT, slot)
        order = replace(self.type.order, shuffle=given.order.shuffle)
        moved.type = replace(
            self.type, fields=fields, order=order, chunk=given.chunk, chunks=given.chunks
        )
        return moved

    def copied(self, name: str) -> tuple[str, str] | None:
        """The port and field of the input vector that field `name` repeats whole, if it does."""
        column, field = self.results[name], self.type.fields[name]
        first = column[0]
        if not isinstance(first, Input) or first.element is None:
            return None
        in_place = all(
            isinstance(n, Input) and (n.port, n.name, n.element) == (first.port, first.name, i)
            for i, n in enumerate(column)
        )
        same = in_place and self.inputs[first.port].type.fields[first.name] == field
        return (first.port, first.name) if same else None

    def repeated(self, name: str) -> tuple[str, str] | None:
        """The port and field of the input number that field `name` is, if it is one."""
        node = self.results[name][0]
        return (node.port, node.name) if isinstance(node, Input) else None

    def needs(self, live: Set[str]) -> Mapping[str, Set[str]]:
        needed: dict[str, set[str]] = {port: set() for port in self.inputs}
        if self.parameters:
            needed[PARAMS] = set()
        for node in self.nodes(live):
            if isinstance(node, Input):
                needed[node.port].add(node.name)
        return needed

    @property
    def _holds(self) -> dict[str, int]:
        return {**self.holds, PARAMS: self.type.tokens} if self.parameters else self.holds

    def _cadence(self, period: int, arriving: Mapping[str, Timing]) -> Timing:
        lanes, chunks = self.type.lanes, self.type.chunks
        if self.burst:
            reads = Timing.even(period, chunks).each((self.type.chunk // lanes, 1), (lanes, 0))
        else:
            matched = [arriving[port] for port, hold in self.holds.items() if hold == 1]
            reads = max(matched, key=lambda timing: timing.at(0))
        return paced(reads, lanes, *self._holds.values())

    def at_pace(
        self, period: int, arriving: Mapping[str, Timing], live: Set[str], multiplier: Multiplier
    ) -> Self:
        """Draws a burst out if the hardware that this saves is worth more than the buffer."""
        graph = self.nodes(name for name in live if not self.copied(name))
        reads = self._cadence(period, arriving)
        traced = Timetable.as_traced(graph)
        if not (traced.products or traced.steps):
            return self

        def timetable_for(reads: Timing) -> Timetable:
            return Timetable.folded(graph, multiplier, reads.words.least_gap, reads.grid)

        folded = copy.copy(self)
        folded.reads, folded.timetable = reads, (timetable := timetable_for(reads))
        room = period // reads.words.tokens
        pieces = Timetable.folded(graph, multiplier, room, room).products
        gap = min(room, max([1, pieces, *timetable.steps]), MOST_SHARED)
        # On a common grid, products that are far apart in the expression can share too.
        gap = next((n for n in range(gap, min(room, 2 * gap) + 1) if room % n == 0), gap)
        if gap > timetable.interval and not self.burst:
            slower = paced(reads.spread(gap), self.type.lanes, *self._holds.values())
            shared = timetable_for(slower)
            multipliers = pieces if timetable.interval == 1 else timetable.multipliers
            worth = _MULTIPLIER_WORTH * (multipliers - shared.multipliers)
            worth += _SUBTRACTOR_WORTH * (timetable.subtractors - shared.subtractors)
            waiting = greatest_delay(slower, reads)[0] // gap
            needs = self.needs(live)
            bits = sum(token_bits(s.type.only(needs[n]).fields) for n, s in self.inputs.items())
            if worth > waiting * bits:
                folded.reads, folded.timetable = slower, shared
        return folded

    def schedule(self, period: int, arriving: Mapping[str, Timing]) -> Schedule:
        reads = self.reads or self._cadence(period, arriving)
        ports = {
            port: Read.in_order(port, groups_of(reads, n)[0]) for port, n in self._holds.items()
        }
        return Schedule(ports, reads.delayed(1 + self.latency))

    @property
    def latency(self) -> int:
        """Cycles from a token's fields to its results."""
        return self.timetable.depth if self.timetable else self.depth

    def notes(self) -> Mapping[str, int | str]:
        if self.timetable is None:
            return {}
        multipliers = self.timetable.multipliers * self.type.lanes
        return {"interval": self.timetable.interval, "multipliers": multipliers}

    @property
    def step(self) -> float | str:
        return self.type.approximation.resolution

    def loaded_tables(self, live: Set[str]) -> Sequence[Table]:
        return loaded_contents(self.nodes(live), self.step)

    def memories(self, live: Set[str]) -> list[Memory]:
        reads = self.type.tokens // self.type.lanes
        return self.type.lanes * [
            Memory(table.depth, table.width, reads, 0, holds_weights=bool(table.name))
            for table in tables_read(self.nodes(live))
        ]

    def _lane_logic(self, live: Set[str]) -> tuple[Logic, Logic]:
        """What one lane is built from, and what works in it for each token."""
        known, key = _LANE_LOGIC.setdefault(self, {}), frozenset(live)
        if key not in known:
            known[key] = self._counted_lane(key)
        return known[key]

    def _counted_lane(self, live: Set[str]) -> tuple[Logic, Logic]:
        copied = {name for name in live if self.copied(name)}
        timetable = self.timetable or Timetable.as_traced(self.nodes(live - copied))
        results = [node for name in live - copied for node in self.results[name]]
        results += [self.keep] if self.keep else []
        built, working = expression_logic(timetable, results, self.latency)
        bits = sum(self.type.fields[name].bits for name in copied)
        waiting = Logic(gated_bits=bits * (self.latency // timetable.interval))
        built, working = built + waiting, working + waiting
        if built.gated_bits * self.type.lanes >= LEAST_GATED * self.latency:
            return built, working
        return built.ungated(), working.ungated()

    def built_from(self, live: Set[str]) -> Logic:
        """A strobe follows a token through each cycle, and enables that cycle's registers."""
        lanes = self._lane_logic(live)[0] * self.type.lanes
        gates = self.latency if lanes.gated_bits else 0
        return lanes + Logic(control_bits=self.latency, clock_gates=gates)

    def activity(self, live: Set[str]) -> Mapping[str, int]:
        return self._lane_logic(live)[1].events(self.type.tokens)


def _serves_in_place(held: Stream, lead: Stream) -> bool:
    """Whether each token of `held` belongs to the next run of `lead`'s tokens."""
    if held.type.shuffled:
        return False
    whole_chunks = (lead.type.tokens // held.type.tokens) % lead.type.chunk == 0
    # A reduction over runs as they stream belongs to those runs, whatever their order.
    return (
        whole_chunks
        or (held.type.order.parent or held.type.order).shuffle is lead.type.order.shuffle
    )


def _traced_field(port: str, name: str, field: Field) -> Value | Vector:
    def element(i: int | None) -> Value:
        return Value(Input(field.low, field.high, port, name, i), field.unit)

    return element(None) if field.count is None else Vector(map(element, range(field.count)))


def _traced_token(port: str, stream: Stream) -> Token:
    fields = {name: _traced_field(port, name, stream.type.fields[name]) for name in stream.names}
    return Record(fields) if len(fields) > 1 else fields[stream.names[0]]


def _named(result: Computed) -> Mapping[str, Computed]:
    """A traced function's result as fields; three positions become x, y and z."""
    if isinstance(result, Mapping):
        if not result:
            raise GraphError("the function must give one or more fields.")
        for name in result:
            check_field_name(name)
        return result
    elements = result if isinstance(result, Vector | list | tuple) else ()
    if [as_value(element).unit.axis for element in elements] == [0, 1, 2]:
        return dict(zip(XYZ, elements, strict=True))
    return {"value": result}


def _column(name: str, result: Computed) -> tuple[Field, tuple[Node, ...]]:
    """A field's type and the node of each of its elements."""
    if not isinstance(result, Vector | list | tuple):
        value = as_value(result)
        return value.field, (value.node,)
    values = [as_value(element) for element in result]
    if len({value.unit for value in values}) > 1:
        fraction = max(value.unit.fraction for value in values)
        values = [value.from_zero().floor(fraction) for value in values]
    if len({value.unit for value in values}) != 1:
        raise GraphError(f"type mismatch: field {name!r} needs elements, all in one unit.")
    both = Node(min(v.node.low for v in values), max(v.node.high for v in values))
    return Field(both.low, both.high, values[0].unit, len(values)), tuple(v.node for v in values)
