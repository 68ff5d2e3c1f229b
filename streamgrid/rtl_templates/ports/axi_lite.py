"""An AXI4-Lite slave, which turns its five channels into one request and one answer at a time."""

from __future__ import annotations

from amaranth import Cat, Module, Mux, ResetSignal, Signal
from amaranth.lib import data, stream

from streamgrid.driver.registers import PREFIX, WORD_BITS, WORD_BYTES

ANSWER = data.StructLayout({"data": WORD_BITS, "failed": 1})
_SLVERR = 0b10


class AxiLitePort:
    """Runs in `domain`, and sends `requests` for the `answers` that its user drives.

    A write is taken once its address and its data are both on offer. Reads and writes that wait
    together take turns.
    """

    def __init__(self, m: Module, address_bits: int, domain: str) -> None:
        widths = {"awaddr": address_bits, "awvalid": 1, "awready": 1}
        widths |= {"wdata": WORD_BITS, "wstrb": WORD_BYTES, "wvalid": 1, "wready": 1}
        widths |= {"bresp": 2, "bvalid": 1, "bready": 1}
        widths |= {"araddr": address_bits, "arvalid": 1, "arready": 1}
        widths |= {"rdata": WORD_BITS, "rresp": 2, "rvalid": 1, "rready": 1}
        pin = {name: Signal(width, name=f"{PREFIX}_{name}") for name, width in widths.items()}
        self.pins = list(pin.values())
        layout = {"writes": 1, "word": address_bits - 2, "data": WORD_BITS, "strobes": WORD_BYTES}
        self.requests = stream.Signature(data.StructLayout(layout)).create(path=("request",))
        self.answers = stream.Signature(ANSWER).create(path=("answer",))

        request, answer = self.requests.payload, self.answers.payload
        is_busy, takes = Signal(name="is_busy"), Signal(name="takes")
        writes = Signal(name="writes")
        m.d.comb += writes.eq(pin["awvalid"] & pin["wvalid"] & ~(pin["arvalid"] & request.writes))
        m.d[domain] += takes.eq(0)
        with m.If(self.requests.ready):
            m.d[domain] += self.requests.valid.eq(0)
        with m.If(~is_busy & (writes | pin["arvalid"])):
            m.d[domain] += [
                Cat(is_busy, takes, self.requests.valid).eq(-1),
                request.writes.eq(writes),
                request.word.eq(Mux(writes, pin["awaddr"][2:], pin["araddr"][2:])),
                request.data.eq(pin["wdata"]),
                request.strobes.eq(pin["wstrb"]),
            ]
        with m.Elif(self.answers.valid & self.answers.ready):
            m.d[domain] += is_busy.eq(0)

        runs = ~ResetSignal(domain)
        for kind, readies, valid in (
            (request.writes, ("awready", "wready"), "bvalid"),
            (~request.writes, ("arready",), "rvalid"),
        ):
            m.d.comb += [pin[ready].eq(takes & kind & runs) for ready in readies]
            m.d.comb += pin[valid].eq(self.answers.valid & kind & runs)
        m.d.comb += [pin[name].eq(Mux(answer.failed, _SLVERR, 0)) for name in ("bresp", "rresp")]
        m.d.comb += pin["rdata"].eq(answer.data)
        m.d.comb += self.answers.ready.eq(Mux(request.writes, pin["bready"], pin["rready"]))
