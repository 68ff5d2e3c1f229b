"""How a stage stops the rest of the design while it works on."""

from __future__ import annotations

from collections.abc import Iterable

from amaranth import C, Module, Signal, Value

from streamgrid.rtl_templates.parts.basics import wire


class Hold:
    """After a cycle in which a stage sets `request`, the next cycle is its own.

    `logic` runs in the design's cycles and in the stage's own, which is when `enable` is set. So
    it sees the same sequence of cycles however the ports pause. In its own cycles, the stage's
    ports and strobes already show the design's next one. `request` leads to the design's enable,
    so it should come from a register.
    """

    def __init__(self) -> None:
        self.request = Signal(name="hold")
        self.enable = Signal(name="running")
        self.logic = Module()


def grant(m: Module, holds: Iterable[Hold], advance: Value) -> Value:
    """Drives each hold's enable, and gives a bit that is set when the design must not advance.

    Stages that ask at once take turns, so that the cycles for which they hold add up exactly.
    """
    taken: Value = C(0)
    for number, hold in enumerate(holds):
        asks = hold.request & hold.enable
        if number:
            waits = Signal(name="waits")
            asks = wire(m, asks | waits, name="asks")
            m.d.sync += waits.eq(asks & taken)
        m.d.sync += hold.enable.eq(advance | (asks & ~taken))
        taken = wire(m, taken | asks, name="held")
    return taken
