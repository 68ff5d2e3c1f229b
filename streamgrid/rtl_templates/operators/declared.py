"""A declared stage as a traffic generator; kernels/declared.py predicts every token."""

from __future__ import annotations

import operator

from amaranth import C, Cat, Module, Mux, Signal, Value
from amaranth.lib import data

from streamgrid.dataflow.operators.declared import (
    CHECKSUM_BITS,
    DeclaredGlobal,
    DeclaredStage,
    DeclaredStencil,
)
from streamgrid.dataflow.timing import Timing
from streamgrid.dataflow.tracing.expressions import balanced
from streamgrid.dataflow.types import VALID
from streamgrid.rtl_templates.parts.basics import counter, elements, wire
from streamgrid.rtl_templates.site import ReadPort, Site, hardware

# Amaranth limits the width of a signal.
_CYCLES_IN_A_LINE = 1024


@hardware(DeclaredStencil)
def stencil_traffic(op: DeclaredStencil, site: Site) -> Module:
    """Sums the oldest point of each window, unless that is still from an earlier frame."""
    m, rates = Module(), op.rates
    ready = op.ready(site.period).delayed(1)
    checksum = _checksum(m, op, site, C(1))
    early = -(-(op.trailing * rates.reads.every - rates.gathering) // rates.writes.every)
    if early > 0:
        checksum = Mux(_writes_in_frame(m, site, ready, early) == early, checksum, 0)
    _write(m, op, site, checksum)
    return m


@hardware(DeclaredGlobal)
def global_traffic(op: DeclaredGlobal, site: Site) -> Module:
    m, reads, window = Module(), op.rates.reads, op.window
    asking = site.ports["in0"].asking
    place = counter(m, asking, reads.count, "place")
    member, asked = (Signal(range(window.span + 1), name=n) for n in ("member", "asked"))
    with m.If(asking):
        wraps = (place == reads.count - 1) | (member == window.span - 1)
        m.d.sync += [member.eq(Mux(wraps, 0, member + 1)), asked.eq(member)]
    address = wire(m, member * reads.chunk + place * reads.points, name="address")
    m.d.comb += [port.address.eq(address) for port in site.ports.values()]
    members = site.window_members(m, window, Timing.even(site.period, op.type.chunks))
    _write(m, op, site, _checksum(m, op, site, members.bit_select(asked, 1)))
    return m


def _checksum(m: Module, op: DeclaredStage, site: Site, counts: Value) -> Value:
    """Sums this chunk's words so far, with the arriving one if it `counts`."""
    bits, reads, strobe = op.checksum_bits, op.rates.reads, site.ports["in0"].strobe
    word = counter(m, strobe, reads.count, "word")
    first = wire(m, word * reads.points, bits, "first")
    terms = [
        wire(m, _folded(m, port, token, bits) ^ (first + lane + i), bits, "term")
        for i, port in enumerate(site.ports.values())
        for lane, token in enumerate(port.lanes)
    ]
    added = Mux(counts, balanced(lambda a, b: wire(m, a + b, bits, "sum"), terms), 0)
    held = Signal(bits)
    checksum = wire(m, Mux(strobe, Mux(word == 0, 0, held) + added, held), bits, "checksum")
    m.d.sync += held.eq(checksum)
    return checksum


def _folded(m: Module, port: ReadPort, token: data.View, bits: int) -> Value:
    numbers = [number for name in port.fields for number in elements(token[name])]
    pieces = [n[start : start + bits] for n in numbers for start in range(0, len(n), bits)]
    return Mux(token[VALID], balanced(operator.xor, [C(1), *pieces]), 0)


def _writes_in_frame(m: Module, site: Site, ready: Timing, most: int) -> Value:
    """Counts the cycles of `ready` that this frame has had so far, up to `most`."""
    strobe = site.strobe(m, ready)
    counted = Signal(range(most + 1))
    opens = counter(m, strobe, ready.tokens // ready.lanes, "in_period") == 0
    if site.stage.operator.type.open_frames:
        opens &= site.marks.is_last(m, site.start + ready.at(0), [-1])[0]
    count = wire(m, Mux(opens, 0, counted), counted.shape())
    with m.If(strobe):
        m.d.sync += counted.eq(count + (count != most))
    return count


def _write(m: Module, op: DeclaredStage, site: Site, checksum: Value) -> None:
    """Writes each output with `checksum` as it is in the cycle after that output's last read."""
    checksum = _pipelined(m, wire(m, checksum, op.checksum_bits), op.rates.depth - 1)
    output = site.output
    m.d.comb += output.strobe.eq(site.strobe(m, site.schedule.write))
    word = counter(m, output.strobe, op.rates.writes.count, "written")
    first = wire(m, word * op.type.lanes, CHECKSUM_BITS, "number")
    for lane, token in enumerate(output.lanes):
        m.d.comb += token[VALID].eq(1)
        for name in output.fields:
            for i, element in enumerate(elements(token[name])):
                number = wire(m, first + lane + i, CHECKSUM_BITS).replicate(2)
                m.d.comb += element.eq(number ^ checksum if (name, i) == ("value", 0) else number)


def _pipelined(m: Module, value: Value, cycles: int) -> Value:
    for done in range(0, cycles, _CYCLES_IN_A_LINE):
        line = Signal(len(value) * min(cycles - done, _CYCLES_IN_A_LINE), reset_less=True)
        m.d.sync += line.eq(Cat(value, line))
        value = line[-len(value) :]
    return value
