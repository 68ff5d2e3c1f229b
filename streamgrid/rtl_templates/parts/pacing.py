"""Parts of a pipeline that is folded in time, because its tokens come some cycles apart."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from amaranth import C, Module, Mux, Shape, ShapeLike, Signal, Value

from streamgrid.dataflow.tracing.expressions import balanced
from streamgrid.rtl_templates.parts.basics import register, strobe_after, taken, wire


class Pace:
    """Follows tokens that come with `strobe`, at least `interval` cycles apart."""

    def __init__(self, m: Module, strobe: Value, interval: int) -> None:
        self.m, self.interval = m, interval
        self._strobes = [strobe]

    def in_cycle(self, cycle: int) -> Value:
        """A bit that is set `cycle` cycles after each token came."""
        while len(self._strobes) <= cycle:
            self._strobes.append(strobe_after(self.m, self._strobes[-1]))
        return self._strobes[cycle]

    def register(
        self, value: Value, cycle: int, shape: ShapeLike | None = None, name: str = "delayed"
    ) -> Value:
        """Takes `value` in a token's `cycle`, and shows it for the `interval` cycles after."""
        return taken(self.m, self.in_cycle(cycle), value, shape, name)


class Held:
    """A token's `value`, which is there from cycle `since` to `until`, or else for an interval.

    To show it later takes one register for each further interval.
    """

    def __init__(self, pace: Pace, value: Value, since: int, until: float | None = None) -> None:
        self._pace, self._values = pace, [value]
        self._until = since + pace.interval - 1 if until is None else until

    def _registers(self, cycle: int) -> int:
        return 0 if cycle <= self._until else -int((self._until - cycle) // self._pace.interval)

    def at(self, cycle: int) -> Value:
        count = self._registers(cycle)
        while len(self._values) <= count:
            last = int(self._until) + (len(self._values) - 1) * self._pace.interval
            self._values.append(self._pace.register(self._values[-1], last))
        return self._values[count]

    def until(self, cycle: int) -> float:
        """The last cycle in which `at(cycle)` still shows it."""
        return self._until + self._registers(cycle) * self._pace.interval


class SharedMultiplier:
    """One multiplier for a number of `products`, each in a cycle of its own. Latency 2."""

    def __init__(self, pace: Pace, products: int, a: Shape, b: Shape) -> None:
        self._pace, self._products = pace, products
        self._operands = [Signal(shape, name="factor", reset_less=True) for shape in (a, b)]
        self._product = register(pace.m, self._operands[0] * self._operands[1], name="product")
        self._turns: list[tuple[int, Value, Value]] = []

    def product(self, cycle: int, a: Value, b: Value) -> Value:
        """`a * b` of a token's `cycle`, which is there for one cycle."""
        self._turns.append((cycle, a, b))
        if len(self._turns) == self._products:
            cycles, *sides = zip(*self._turns, strict=True)
            for operand, values in zip(self._operands, sides, strict=True):
                self._pace.m.d.sync += operand.eq(self._one_of(cycles, values, len(operand)))
        return self._product

    def _one_of(self, cycles: Sequence[int], values: Sequence[Value], width: int) -> Value:
        m = self._pace.m
        gated = [
            wire(m, Mux(self._pace.in_cycle(cycle), value, 0), width)
            for cycle, value in zip(cycles, values, strict=True)
        ]
        return balanced(operator.or_, gated)


@dataclass(frozen=True)
class Steps:
    """`count` steps of a recurrence, one a cycle from a token's cycle `start`."""

    pace: Pace
    start: int
    count: int

    @property
    def m(self) -> Module:
        return self.pace.m

    def run(
        self,
        step: Callable[..., Sequence[Value]],
        state: Sequence[Value],
        widths: Callable[[int], Sequence[int]],
        *fixed: Value,
    ) -> list[Value]:
        """The last `state`, and `fixed` beside it. One copy of `step` serves for an interval.

        `step(*state, *fixed)` gives the next state, which has `widths` after so many steps.
        """
        values = [*state, *fixed]
        for done in range(0, self.count, self.pace.interval):
            steps, first = min(self.pace.interval, self.count - done), self.start + done
            kept = [Signal(w, name="state", reset_less=True) for w in widths(done + steps)]
            carried = [
                v if isinstance(v, C) else self.pace.register(v, first) for v in values[len(kept) :]
            ]
            if steps > 1:
                values = [
                    old if new is old else wire(self.m, Mux(self.pace.in_cycle(first), new, old))
                    for new, old in zip(values, [*kept, *carried], strict=True)
                ]
            stepped = step(*values)
            with self.m.If(self._running(first, steps)):
                self.m.d.sync += [old.eq(new) for old, new in zip(kept, stepped, strict=True)]
            values = [*kept, *carried]
        return values

    def _running(self, first: int, steps: int) -> Value:
        if steps == 1:
            return self.pace.in_cycle(first)
        going_on = Signal(name="going_on")
        running = wire(self.m, self.pace.in_cycle(first) | going_on, name="running")
        self.m.d.sync += going_on.eq(running & ~self.pace.in_cycle(first + steps - 1))
        return running
