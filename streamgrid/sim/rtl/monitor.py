"""Watches a design's probes in simulation: occupancy, overflow, early reads and late writes."""

from __future__ import annotations

from amaranth import Cat, Elaboratable, EnableInserter, Module, Mux, Signal, Value, signed

from streamgrid.dataflow.schedule.buffers import Buffer, Edge
from streamgrid.dataflow.tracing.expressions import balanced
from streamgrid.rtl_templates.parts.basics import wire
from streamgrid.rtl_templates.parts.sequencer import strobe_at
from streamgrid.rtl_templates.top import Top
from streamgrid.sim.faults import early_read, overflow

COUNTS = ("peak", "reads", "writes")


class Monitor(Elaboratable):
    """Bit i of `faults` is set for good once `messages[i]` has come true.

    `counts` has a 64-bit word for each of `COUNTS` of each buffer, and then one for the
    cycles in which each port stalled the design.
    """

    def __init__(self, top: Top) -> None:
        self._top, self._m = top, Module()
        self.probes = Signal(len(top.watched), name="probes")
        self._seen = {id(signal): self.probes[i] for i, signal in enumerate(top.watched)}
        self.messages: list[str] = []
        self._faults: list[Signal] = []
        self._counts: list[Signal] = []
        for name, link in top.links.items():
            expected = strobe_at(self._m, top.plan.writes(name))
            message = f"stage {name!r} did not write in the cycles that it declares"
            self._check(self._seen[id(link.strobe)] != expected, message)
        for buffer in top.plan.buffers:
            self._watch(buffer)
        self._stalls = [Signal(64, name="stalls") for _ in top.stalling]
        self._counts += self._stalls
        self.faults = Signal(len(self._faults), name="faults")
        self.counts = Signal(64 * len(self._counts), name="counts")

    def _check(self, failing: Value, message: str) -> None:
        fault = Signal()
        self._m.d.sync += fault.eq(fault | failing)
        self._faults.append(fault)
        self.messages.append(message)

    def _watch(self, buffer: Buffer) -> None:
        m, top = self._m, self._top
        probes, depth = top.buffers[buffer.name], top.plan.depths[buffer.name]
        held = [self._held(buffer, e, f) for e, f in zip(buffer.edges, probes.frees, strict=True)]
        most = balanced(lambda a, b: wire(m, Mux(a > b, a, b)), held)
        peak, reads, writes = (Signal(64, name=name) for name in COUNTS)
        with m.If(most > peak[:32]):
            m.d.sync += peak.eq(most)
        for total, enables in ((reads, probes.reads), (writes, probes.writes)):
            m.d.sync += total.eq(
                total + balanced(lambda a, b: a + b, [self._seen[id(e)] for e in enables])
            )
        self._counts += [peak, reads, writes]
        self._check(most > depth, overflow(buffer.name, depth))

    def _held(self, buffer: Buffer, edge: Edge, frees: Value) -> Value:
        """Counts the tokens that the buffer holds for `edge` at the end of this cycle."""
        m, random = self._m, edge.read.random
        port = self._top.read_ports[edge.reader][edge.port]
        freeing = self._seen[id(frees)]
        needed = freed = len(port.lanes)
        held = Signal(signed(32))
        if random:
            # The first firings have fewer older blocks than their window spans.
            absent = Signal(range(random.before + 1), init=random.before)
            with m.If(freeing & (absent != 0)):
                m.d.sync += absent.eq(absent - 1)
            needed, freed = random.addresses - absent * random.block, random.block
            freeing = freeing & (absent == 0)
        written = Mux(self._seen[id(self._top.links[edge.writer].strobe)], edge.write.lanes, 0)
        after = wire(m, held + written - Mux(freeing, freed, 0), signed(32))
        m.d.sync += held.eq(after)
        message = early_read(edge.reader, buffer.name)
        self._check(self._seen[id(port.asking)] & (held < needed), message)
        return after

    def elaborate(self, platform: None) -> Module:
        m = Module()
        m.submodules.checks = EnableInserter(self._seen[id(self._top.enable)])(self._m)
        for total, stalling in zip(self._stalls, self._top.stalling.values(), strict=True):
            m.d.sync += total.eq(total + self._seen[id(stalling)])
        m.d.comb += [self.faults.eq(Cat(self._faults)), self.counts.eq(Cat(self._counts))]
        return m
