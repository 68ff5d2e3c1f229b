"""One unit of the `kdtree` engine."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from amaranth import Array, C, Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.memory import ReadPort, WritePort
from amaranth.lib.wiring import In, Out

from streamgrid.dataflow.operators.kdtree import STEP_CYCLES
from streamgrid.dataflow.operators.median_cuts import AXIS
from streamgrid.dataflow.types import SLOT, VALID, XYZ
from streamgrid.rtl_templates.parts.basics import (
    Signals,
    delayed,
    register,
    sram,
    taken,
    wire,
)
from streamgrid.rtl_templates.parts.choice import first_of, maybe

# What each cycle of a step does. Cycles 0 and 1 arbitrate and read, outside the unit.
_ASK = 0
_FETCH, _SUBTRACT, _SQUARE, _ADD, _INSERT, _MOVE = range(2, STEP_CYCLES)


@dataclass(frozen=True)
class WalkerShape:
    """`first_indices` has the index of slot 0 of each tree, in the order of visiting."""

    query: data.StructLayout
    node: data.StructLayout
    k: int
    bits: int
    key_bits: int
    height: int
    contexts: int
    elision: int
    first_indices: tuple[int, ...]


class TreeWalker(wiring.Component):
    """Walks trees for `contexts` queries in turn, a step of one of them in each cycle.

    With `load` it stores `query` for `loaded`. While `stepping` it takes a step for `context`,
    whose next is exactly `STEP_CYCLES` later; a step with `clearing` starts a new walk instead.
    If `asking`, it wants node `place` of tree `turn`; `served` and `node` answer two cycles later.
    `unload` gives the `keys` and the query of `unloaded` one cycle later, once all steps are done.
    """

    def __init__(self, shape: WalkerShape) -> None:
        self._shape = shape
        context, turns = range(max(shape.contexts, 2)), len(shape.first_indices)
        inputs = {
            **dict.fromkeys(("load", "stepping", "clearing", "served", "unload"), 1),
            **dict.fromkeys(("loaded", "context", "unloaded"), context),
            "query": shape.query,
            "node": shape.node,
            "points": data.ArrayLayout(shape.height + 1, turns),
            "radius2": 2 * shape.bits + 2,
        }
        outputs = {
            "asking": 1,
            "turn": range(max(turns, 2)),
            "place": shape.height,
            "keys": shape.k * shape.key_bits,
            "answered": shape.query,
        }
        members = {name: In(each) for name, each in inputs.items()}
        super().__init__(members | {name: Out(each) for name, each in outputs.items()})

    def elaborate(self, platform: object) -> Module:
        return _Step(self, self._shape).m


class _Staged:
    """A value that a step computes in `cycle`. Indexing by a later cycle delays it to then."""

    def __init__(self, m: Module, value: Signals, cycle: int, name: str) -> None:
        self._m, self._cycle = m, cycle
        self._stages = [value if isinstance(value, data.View) else wire(m, value, name=name)]

    def __getitem__(self, cycle: int) -> Signals:
        assert cycle >= self._cycle
        while len(self._stages) <= cycle - self._cycle:
            self._stages.append(delayed(self._m, self._stages[-1]))
        return self._stages[cycle - self._cycle]


class _Step:
    """Builds the loop of a step. What every step needs is in registers, the rest in memories."""

    def __init__(self, unit: TreeWalker, shape: WalkerShape) -> None:
        self.m, self.unit, self.shape = Module(), unit, shape
        m, staged = self.m, self.staged
        self.context = staged(unit.context, _ASK, "context")
        self.clearing = staged(unit.stepping & unit.clearing, _ASK, "clearing")
        self.asked = staged(unit.asking, _ASK, "asked")
        self.turn, self.place = staged(unit.turn, _ASK, "turn"), staged(unit.place, _ASK, "place")
        self.served = staged(unit.served, _FETCH, "served")
        # One-hot: the lowest set bit of the place, or the root's.
        lowest = (unit.place & -unit.place)[: shape.height]
        self.level = staged(Cat(lowest, unit.place == 0), _ASK, "level")

        query, node = self._query(), taken(m, unit.served, unit.node, name="node")
        subtracts, multiplies = self.served[_SUBTRACT], self.served[_SQUARE]
        gaps = [taken(m, subtracts, query[axis] - node[axis], name="gap") for axis in XYZ]
        squares = [taken(m, multiplies, gap * gap, 2 * shape.bits, "square") for gap in gaps]
        axis = staged(node[AXIS], _SUBTRACT, "axis")
        near, far = self._children(_along(axis[_SQUARE], [gap < 0 for gap in gaps]))
        limit = self._offer(squares, node)

        skips = self.level[_INSERT][: shape.elision].any()
        retries = wire(m, self.asked[_INSERT] & ~self.served[_INSERT] & ~skips, name="retries")
        ahead = staged(
            first_of(m, [maybe(m, retries, self.place[_INSERT]), near[_INSERT]]), _INSERT, "ahead"
        )
        returning = self.asked[_INSERT] & ~ahead[_INSERT].exists
        back = self._backtrack(far[_ADD], _along(axis[_ADD], squares), returning, limit)
        starts = self.clearing[_SUBTRACT] & query[VALID]
        self._move(first_of(m, [ahead[_MOVE], back]), staged(starts, _SUBTRACT, "starts")[_MOVE])

    def staged(self, value: Signals, cycle: int, name: str) -> _Staged:
        return _Staged(self.m, value, cycle, name)

    def _memory(self, width: int, cycle: int, reading: Value) -> tuple[WritePort, ReadPort]:
        """Adds a memory with a word for each context. A step reads its own in `cycle`."""
        write, read = sram(self.m, self.shape.contexts, width)
        self.m.d.comb += [read.en.eq(reading), read.addr.eq(self.context[cycle])]
        return write, read

    def _unloadable(self, width: int, cycle: int, reading: Value) -> tuple[WritePort, ReadPort]:
        write, read = self._memory(width, cycle, reading | self.unit.unload)
        with self.m.If(self.unit.unload):
            self.m.d.comb += read.addr.eq(self.unit.unloaded)
        return write, read

    def _query(self) -> data.View:
        unit, needed = self.unit, self.served[_FETCH] | self.clearing[_FETCH]
        write, read = self._unloadable(self.shape.query.size, _FETCH, needed)
        self.m.d.comb += [write.en.eq(unit.load), write.addr.eq(unit.loaded)]
        self.m.d.comb += [write.data.eq(unit.query), unit.answered.eq(read.data)]
        return unit.answered

    def _children(self, query_is_left: Value) -> tuple[_Staged, _Staged]:
        """The near and the far child, of a node that was served."""
        m, height = self.m, self.shape.height
        points = register(m, self.unit.points[self.turn[_ASK]], name="points")
        room = register(m, points - 1 - self.place[_ASK + 1], height, "room")
        # In a tree that is not full, the right child is the highest node that has a point.
        reach = wire(m, Mux(room < self.level[_FETCH][1:], room, self.level[_FETCH][1:]))
        highest = Cat(reach[i] & ~reach[i + 1 :].any() for i in range(height))
        stride = register(m, highest, name="stride")
        place, level, served = self.place[_SUBTRACT], self.level[_SUBTRACT], self.served[_SUBTRACT]
        left = maybe(m, served & level[1:height].any(), (place - level[1:])[:height])
        right = maybe(m, served & stride.any(), place | stride)
        left, right = delayed(m, left), delayed(m, right)
        near, far = (Signal.like(left, name=name) for name in ("near", "far"))
        with m.If(query_is_left):
            m.d.comb += [near.eq(left), far.eq(right)]
        with m.Else():
            m.d.comb += [near.eq(right), far.eq(left)]
        return self.staged(near, _SQUARE, "near"), self.staged(far, _SQUARE, "far")

    def _offer(self, squares: list[Value], node: data.View) -> Value:
        """Inserts the node's point; gives the greatest distance still of use, in cycle `_MOVE`."""
        m, shape = self.m, self.shape
        distance_bits = 2 * shape.bits + 2
        index_bits = shape.key_bits - distance_bits
        limit = Signal(distance_bits, reset_less=True)
        earlier = self.staged(limit, _MOVE - STEP_CYCLES, "limit")
        distance2 = self.staged(sum(squares[1:], squares[0])[:distance_bits], _ADD, "distance2")
        offered = self.staged(
            self.served[_ADD] & (distance2[_ADD] <= earlier[_ADD]), _ADD, "offered"
        )
        index = C(0, 0)
        if index_bits:
            first = Array(shape.first_indices)[self.turn[_SUBTRACT]]
            index = self.staged((first + node[SLOT])[:index_bits], _SUBTRACT, "index")[_INSERT]
        key = wire(m, Cat(index, distance2[_INSERT]), name="key")

        clearing, entries = self.clearing[_INSERT], []
        above, moves_above = key, C(0)
        for _ in range(shape.k):
            write, read = self._unloadable(shape.key_bits, _ADD, offered[_ADD])
            moves = wire(m, offered[_INSERT] & (key < read.data), name="moves")
            m.d.comb += [
                write.en.eq(moves | clearing),
                write.addr.eq(self.context[_INSERT]),
                write.data.eq(Mux(clearing, -1, Mux(moves_above, above, key))),
            ]
            above, moves_above = read.data, moves
            entries.append(read.data)
        m.d.comb += self.unit.keys.eq(Cat(entries))

        # A filled entry is never beyond the limit, and an empty one has all its bits set.
        worst = write.data[index_bits:]
        tightens = moves_above & ~worst.all()
        m.d.sync += limit.eq(
            Mux(clearing, self.unit.radius2, Mux(tightens, worst, earlier[_INSERT]))
        )
        return limit

    def _backtrack(self, far: data.View, gap2: Value, returning: Value, limit: Value) -> data.View:
        """Stacks the far child under its parent's level. Gives the deepest within `limit`."""
        m, height = self.m, self.shape.height
        returning = self.staged(returning, _INSERT, "returning")
        left_over = Signal(height, reset_less=True)
        pushed = wire(m, Mux(far.exists, self.level[_ADD][1:], 0), height, "pushed")
        earlier = self.staged(left_over, _ASK, "left_over")[_ADD]
        pending = self.staged(Mux(self.clearing[_ADD], 0, earlier | pushed), _ADD, "pending")
        choices = []
        for level in range(height):
            needed = returning[_INSERT] & pending[_INSERT][level]
            write, read = self._memory(height + len(gap2), _INSERT, needed)
            m.d.comb += [write.en.eq(pushed[level]), write.addr.eq(self.context[_ADD])]
            m.d.comb += write.data.eq(Cat(far.value, gap2))
            alive = returning[_MOVE] & pending[_MOVE][level] & (read.data[height:] <= limit)
            choices.append(maybe(m, alive, read.data[:height]))
        alive = wire(m, Cat(choice.exists for choice in choices), name="alive")
        m.d.sync += left_over.eq(Mux(returning[_MOVE], alive & (alive - 1), pending[_MOVE]))
        return first_of(m, choices)

    def _move(self, following: data.View, starts: Value) -> None:
        """Moves to the `following` node, or else to the root of the next tree that has points."""
        m, unit = self.m, self.unit
        trees = [
            maybe(
                m,
                (unit.points[turn] != 0) & (self.clearing[_INSERT] | (self.turn[_INSERT] < turn)),
                C(turn, len(unit.turn)),
            )
            for turn in range(len(unit.points))
        ]
        tree = delayed(m, first_of(m, trees))
        walking = Signal()
        m.d.sync += [
            unit.place.eq(Mux(following.exists, following.value, 0)),
            unit.turn.eq(Mux(following.exists, self.turn[_MOVE], tree.value)),
            walking.eq(following.exists | tree.exists & (self.asked[_MOVE] | starts)),
        ]
        m.d.comb += unit.asking.eq(walking & unit.stepping & ~unit.clearing)


def _along(axis: Value, values: Sequence[Value]) -> Value:
    return Mux(axis == 0, values[0], Mux(axis == 1, values[1], values[2]))
