"""The top module: the core, and all that stands between its ports and the pins."""

from __future__ import annotations

from amaranth import (
    C,
    Cat,
    ClockDomain,
    DomainRenamer,
    Elaboratable,
    Module,
    ResetSignal,
    Signal,
    Value,
)
from amaranth.lib import stream

from streamgrid.dataflow.schedule.plan import Plan
from streamgrid.driver.beats import RawPort
from streamgrid.driver.interface import Interface
from streamgrid.driver.registers import RegisterMap
from streamgrid.rtl_templates.ports.axi import AxiPort, PacketPort
from streamgrid.rtl_templates.ports.control import Control
from streamgrid.rtl_templates.ports.crossing import BUS, CORE, crossed, synchronised
from streamgrid.rtl_templates.ports.widths import byte_stream, gathered, resized
from streamgrid.rtl_templates.top import Top, module_names

REGISTERS = "registers"
# For this many cycles after a sensor's last beat, the core's `room` may not yet know of it.
_SETTLING_CYCLES = 7


class Shell(Elaboratable):
    """Gives each port of `core` the pins that `interface` asks for, and holds them low in reset.

    `axi_ports` are the streams at the pins. `parts` are the submodules that get a file each, and
    `probes` the signals that a simulation watches.
    """

    def __init__(
        self, plan: Plan, name: str, interface: Interface, registers: RegisterMap | None
    ) -> None:
        self.core = core = Top(plan, name, has_registers=registers is not None)
        self.interface, self._domain = interface, BUS if interface.bus_clock else CORE
        self._m = Module()
        self._modules = {f"{port.name}_adapter": Module() for port in core.axi_ports}
        self.axi_ports = [self._outer(port) for port in core.axi_ports]
        pairs = list(zip(core.axi_ports, self.axi_ports, self._modules.values(), strict=True))
        ends = [self._send(m, inner, outer) for inner, outer, m in pairs if not inner.is_input]
        self._control = None
        if registers is not None:
            self._modules[REGISTERS] = m = Module()
            self._control = Control(m, core, registers, self._domain, ends)
        for inner, outer, m in pairs:
            if isinstance(inner, PacketPort) and isinstance(outer, PacketPort):
                self._take_packets(m, inner, outer)
            elif inner.is_input:
                self._take(m, inner, outer)

        self._domains = [ClockDomain(domain) for domain in dict.fromkeys((CORE, self._domain))]
        self.pins = [pin for domain in self._domains for pin in (domain.clk, domain.rst)]
        self.pins += [pin for port in self.axi_ports for pin in port.pins]
        self.pins += self._control.pins if self._control else []
        self.probes = [Signal(len(core.watched), name="probes"), Signal(name="waiting")]
        self._m.d.comb += Cat(self.probes).eq(Cat(core.watched, core.waiting))
        inside = ("queues", "inlets", *module_names(plan).values())
        self.parts: dict[tuple[str, ...], str] = {(name,): name for name in self._modules}
        self.parts[("core", "queues", "receiver")] = "receiver"
        self.parts |= {("core", name): name for name in inside}

    def _outer(self, inner: AxiPort) -> AxiPort:
        size = self.interface.bus_bytes(inner.name, inner.format.beat_bytes)
        if isinstance(inner, PacketPort):
            return PacketPort(size)
        return AxiPort(RawPort(inner.name, size), has_keep=bool(self.interface.bus_bits))

    def _runs(self) -> Value:
        return ~ResetSignal(self._domain)

    def _send(self, m: Module, inner: AxiPort, outer: AxiPort) -> Value:
        """Gives a bit that is set as a frame's last beat leaves the core's clock."""
        beats = resized(m, _beats_from(m, inner, C(1)), outer.format.beat_bytes)
        ends = Signal(name=f"{inner.name}_ends")
        m.d.comb += ends.eq(beats.valid & beats.ready & beats.payload.last)
        if self._domain == BUS:
            beats = crossed(m, beats, CORE, "crossing").sink
        _drive(self._m if self.interface.is_plain else m, outer, beats, self._runs())
        return ends

    def _take(self, m: Module, inner: AxiPort, outer: AxiPort) -> None:
        beats = _beats_from(self._m if self.interface.is_plain else m, outer, self._runs())
        size = inner.format.beat_bytes
        if self._domain == BUS:
            beats = crossed(m, beats, BUS, "crossing").sink
        elif size % outer.format.beat_bytes:
            # Whether a beat is being split for the last time must not reach `tready` from `tkeep`.
            beats = gathered(m, beats, outer.format.beat_bytes)
        beats = resized(m, beats, size)
        if self._control and inner is self.core.weights.axi:
            port, beats = beats, byte_stream(size, "table_beat")
            self._control.with_table_words(port, beats)
        _drive(m, inner, beats, C(1))

    def _take_packets(self, m: Module, inner: PacketPort, outer: PacketPort) -> None:
        """A flush, and the promise of room, wait until no beat is on its way to the core."""
        pins = self._m if self.interface.is_plain else m
        m.submodules.widening = DomainRenamer({CORE: self._domain})(widening := Module())
        beats = resized(widening, _beats_from(pins, outer, self._runs()), inner.format.beat_bytes)
        room, flush, is_empty = inner.room, outer.flush, C(1)
        if self._domain == BUS:
            crossing = crossed(m, beats, BUS, "crossing")
            beats, is_empty = crossing.sink, crossing.is_empty
            room = synchronised(m, room, BUS, "room")
        if self._domain == BUS or len(outer.tdata) < len(inner.tdata):
            quiet = Signal(range(_SETTLING_CYCLES + 1), name="quiet")
            gated = [Signal(name="may_send"), Signal(name="flushes")]
            is_settled = (quiet == _SETTLING_CYCLES) & ~outer.tvalid
            m.d[self._domain] += quiet.eq(quiet + (quiet != _SETTLING_CYCLES))
            with m.If(outer.tvalid | ~is_empty):
                m.d[self._domain] += quiet.eq(0)
            m.d[self._domain] += Cat(gated).eq(Cat(room & is_settled, flush & is_settled))
            room, flush = gated
        if self._domain == BUS:
            flush = synchronised(m, flush, CORE, "flush")
        if self._control:
            flush = flush | self._control.values["flush"]
        _drive(m, inner, beats, C(1))
        m.d.comb += [inner.flush.eq(flush), outer.room.eq(room)]
        m.d.comb += [outer.counters[name].eq(count) for name, count in inner.counters.items()]

    def elaborate(self, platform: object) -> Module:
        m = self._m
        m.domains += self._domains
        m.submodules.core = self.core
        for name, module in self._modules.items():
            m.submodules[name] = module
        return m


def _beats_from(m: Module, port: AxiPort, runs: Value) -> stream.Interface:
    """The beats that are sent on `port`, in which a byte that is not kept is 0."""
    beats = byte_stream(port.format.beat_bytes, port.name)
    keep, data = C(-1, port.format.beat_bytes) if port.tkeep is None else port.tkeep, port.tdata
    if port.tkeep is not None and not isinstance(port, PacketPort):
        data = data & Cat(kept.replicate(8) for kept in keep)
    m.d.comb += beats.payload.eq(Cat(data, keep, port.tlast))
    m.d.comb += [beats.valid.eq(port.tvalid), port.tready.eq(beats.ready & runs)]
    return beats


def _drive(m: Module, port: AxiPort, beats: stream.Interface, runs: Value) -> None:
    m.d.comb += [port.tdata.eq(beats.payload.data), port.tlast.eq(beats.payload.last)]
    m.d.comb += [port.tvalid.eq(beats.valid & runs), beats.ready.eq(port.tready)]
    if port.tkeep is not None:
        m.d.comb += port.tkeep.eq(beats.payload.keep)
