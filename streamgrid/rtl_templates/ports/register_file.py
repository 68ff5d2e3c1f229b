"""The registers of a map, behind a stream of requests."""

from __future__ import annotations

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream

from streamgrid.driver.registers import WORD_BYTES, Access, RegisterMap
from streamgrid.rtl_templates.ports.axi_lite import ANSWER


class RegisterFile:
    """Gives each request its answer in `answers`, a cycle later.

    Its user drives the `values` of what can only be read, and the bits that are `raised` in a
    register that a write clears. A register that can only be written shows its value in the cycle
    in which it is `written`, unless it is `refusing`. A request fails, and changes nothing, if no
    register at its address takes it.
    """

    def __init__(self, m: Module, registers: RegisterMap, requests: stream.Interface) -> None:
        self.values = {r.name: Signal(r.width, init=r.reset, name=r.name) for r in registers}
        self.answers = stream.Signature(ANSWER).create(path=("answering",))
        cleared = [r for r in registers if r.access is Access.CLEAR]
        self.raised = {r.name: Signal(r.width, name=f"{r.name}_raised") for r in cleared}
        names = [r.name for r in registers if r.access is Access.WRITE]
        self.written = {name: Signal(name=f"{name}_written") for name in names}
        self.refusing = {name: Signal(name=f"{name}_refusing") for name in names}

        request, answer = requests.payload, self.answers.payload
        takes = Signal(name="takes_request")
        m.d.comb += [
            requests.ready.eq(~self.answers.valid),
            takes.eq(requests.valid & requests.ready),
        ]
        m.d.sync += self.answers.valid.eq(takes | (self.answers.valid & ~self.answers.ready))
        mask = Signal.like(request.data, name="strobed_bits")
        m.d.comb += mask.eq(Cat(strobe.replicate(8) for strobe in request.strobes))
        for register in registers:
            name, value = register.name, self.values[register.name]
            is_written = takes & request.writes & (request.word == register.offset // WORD_BYTES)
            if register.access is Access.CLEAR:
                gone = Mux(is_written, request.data & mask, 0)
                m.d.sync += value.eq(value & ~gone | self.raised[name])
            elif register.access is Access.WRITE:
                m.d.sync += self.written[name].eq(is_written & ~self.refusing[name])
            if register.access in (Access.WRITE, Access.READ_WRITE):
                for lane, low in enumerate(range(0, register.width, 8)):
                    with m.If(is_written & request.strobes[lane]):
                        m.d.sync += value[low : low + 8].eq(request.data[low:])

        with m.If(takes), m.Switch(request.word):
            for register in registers:
                with m.Case(register.offset // WORD_BYTES):
                    if register.access is Access.WRITE:
                        is_whole = request.strobes[: -(-register.width // 8)].all()
                        failed = ~request.writes | self.refusing[register.name] | ~is_whole
                        m.d.sync += [answer.data.eq(0), answer.failed.eq(failed)]
                    else:
                        failed = request.writes & (register.access is Access.READ)
                        m.d.sync += answer.eq(Cat(self.values[register.name]))
                        m.d.sync += answer.failed.eq(failed)
            with m.Default():
                m.d.sync += [answer.data.eq(0), answer.failed.eq(1)]
