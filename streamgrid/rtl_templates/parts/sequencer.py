"""The static schedule in hardware."""

from __future__ import annotations

from amaranth import Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import Out

from streamgrid.dataflow.timing import Timing, span_of


class LoopCounters(wiring.Component):
    """Sets `strobe`, from a register, in each cycle in which `timing` moves a word."""

    def __init__(self, timing: Timing) -> None:
        if timing.at(0) < 0:
            raise ValueError(f"{timing} starts before the first input")
        self._timing = timing
        super().__init__({"strobe": Out(1, init=timing.at(0) == 0)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        timing = self._timing
        loops = timing.word_loops
        # The gap after a word, by the loop that steps: innermost first, then the next period.
        gaps = [stride - span_of(loops[i + 1 :]) for i, (_, stride) in enumerate(loops)][::-1]
        gaps.append(timing.period - span_of(loops))
        if timing.is_steady:
            loops, gaps = (), gaps[:1]
        wait = Signal(range(max(timing.at(0), *gaps) + 1), init=timing.at(0))

        def pause(gap: int) -> None:
            m.d.sync += [wait.eq(gap - 1), self.strobe.eq(gap == 1)]

        def step(level: int, word: int) -> None:
            pause(gaps[level])
            if level < len(loops):
                count = loops[-1 - level][0]
                index = Signal(range(count), init=word % count, name=f"index{level}")
                m.d.sync += index.eq(index + 1)
                with m.If(index == count - 1):
                    m.d.sync += index.eq(0)
                    step(level + 1, word // count)

        with m.If(self.strobe):
            step(0, timing.shift // timing.lanes)
        with m.Else():
            m.d.sync += [wait.eq(wait - 1), self.strobe.eq(wait == 1)]
        return m


def strobe_at(m: Module, timing: Timing) -> Signal:
    counters = LoopCounters(timing)
    m.submodules += counters
    return counters.strobe
