"""Parameters that registers hold, in place of `s_axis_params`."""

from __future__ import annotations

from amaranth import C, Cat, Module, Mux, Signal, Value

from streamgrid.dataflow.types import VALID
from streamgrid.rtl_templates.parts.marks import Mark
from streamgrid.rtl_templates.site import Link


class ParameterLatch:
    """Stands in for an inlet's queue, and shows what was `staged` when each frame started.

    While `hold` is set, a frame gets the values of the one before, and the first frame waits.
    """

    def __init__(self, link: Link) -> None:
        self.staged = Link(link.fields, 1, "staged")
        self.hold = Signal(name="holds_parameters")
        self.head = Signal(len(Value.cast(link.word)) + 1, name="parameters")
        self.level = Signal(name="has_parameters")
        self.pop = Signal(name="takes_parameters")

    def follow(self, on_advance: Module, begins: Mark, cycle: int) -> None:
        """The inlet reads in `cycle` of its period, which may be periods after a frame `begins`."""
        m, staged = on_advance, Value.cast(self.staged.word)
        has_latched = Signal(name="has_latched")
        m.d.comb += [self.staged.token[VALID].eq(1), self.level.eq(has_latched | ~self.hold)]
        age = begins.age(cycle)
        by_period = [
            Signal(len(staged), reset_less=True, name=f"latched{n}") for n in range(max(age, 0) + 1)
        ]
        latches = begins.value & ~self.hold
        newest = Mux(latches, staged, by_period[0])
        with m.If(latches):
            m.d.sync += [by_period[0].eq(staged), has_latched.eq(1)]
        with m.If(begins.strobe):
            m.d.sync += Cat(by_period[1:]).eq(Cat(by_period[:-1]))
        m.d.comb += self.head.eq(Cat(by_period[age] if age >= 0 else newest, C(1)))
