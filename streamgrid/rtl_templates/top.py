"""A plan as one Amaranth design."""

from __future__ import annotations

from amaranth import C, Cat, Elaboratable, Module, Signal, Value

from streamgrid.dataflow.graph import Stage, identifier
from streamgrid.dataflow.holding import holders
from streamgrid.dataflow.operator import PARAMS
from streamgrid.dataflow.operators.output import Output
from streamgrid.dataflow.schedule.plan import Plan
from streamgrid.dataflow.types import VALID
from streamgrid.driver.beats import in_memory
from streamgrid.rtl_templates.buffers.buffering import BufferProbes, build_buffer
from streamgrid.rtl_templates.holding import Hold, grant
from streamgrid.rtl_templates.library import Gated, Library
from streamgrid.rtl_templates.parts.basics import strobe_after
from streamgrid.rtl_templates.parts.marks import FrameMarks
from streamgrid.rtl_templates.parts.sequencer import strobe_at
from streamgrid.rtl_templates.ports.boundary import Inlet, Outlet
from streamgrid.rtl_templates.ports.latched import ParameterLatch
from streamgrid.rtl_templates.ports.weights import WeightPort
from streamgrid.rtl_templates.site import Link, ReadPort, Site, hardware


def module_names(plan: Plan) -> dict[str, str]:
    """Names each stage's instance. A number separates names that differ only in punctuation."""
    return {name: f"s{i}_{identifier(name)}" for i, name in enumerate(plan.graph.stages)}


class Top(Elaboratable):
    """Holds the boundary, and a module for each stage and its buffers, which run on one `enable`.

    `watched` lists what a bench's monitor watches. With `has_registers`, the parameters come
    through `latch` and have no port.
    """

    def __init__(self, plan: Plan, name: str, *, has_registers: bool = False) -> None:
        self.plan, self.library = plan, Library(name)
        self.enable = Signal()
        # Set while a design that takes packets waits for its sensor.
        self.waiting = Signal(name="for_sensor")
        self._names = module_names(plan)
        self._ungated, self._on_advance = Module(), Module()
        self._stages = {stage: Module() for stage in plan.graph.stages}
        self._holds = {stage: Hold() for stage in holders(plan.graph)}
        self.links = {
            stage.name: Link(stage.fields, plan.writes(stage.name).lanes, self._names[stage.name])
            for stage in plan.graph.stages.values()
        }
        self.read_ports = {
            stage.name: self._read_ports(stage) for stage in plan.graph.stages.values()
        }
        self.weights = WeightPort(self._ungated, plan.graph)
        self.latch: ParameterLatch | None = None
        self.inlets = self._inlets(has_registers)
        sources = [
            inlet for name, inlet in self.inlets.items() if name in plan.graph.approximations
        ]
        self._marks = FrameMarks(sources[0].real, [inlet.ends for inlet in sources])
        self.outlets = {stage.name: self._outlet(stage) for stage in plan.graph.outputs}
        for stage in plan.graph.stages.values():
            if stage.name not in self.inlets and not isinstance(stage.operator, Output):
                self._operator(stage)
        self.buffers = self._buffers()
        self._advance = self._flow_control()
        self.starts_frame = self._advance & next(iter(self.inlets.values())).begins.value
        watched = [self.enable, *(link.strobe for link in self.links.values())]
        watched += [port.asking for ports in self.read_ports.values() for port in ports.values()]
        watched += [s for b in self.buffers.values() for s in (*b.frees, *b.reads, *b.writes)]
        # Set in the cycles for which a port holds the design up. A wait for a sensor is none.
        self.stalling = {
            name: inlet.takes & ~inlet.offered
            for name, inlet in self.inlets.items()
            if in_memory(plan.graph.stages[name])
        } | {name: ~outlet.has_room for name, outlet in self.outlets.items()}
        self.watched: list[Value] = [*watched, *self.stalling.values()]
        ends: list[Inlet | Outlet] = [*self.inlets.values(), *self.outlets.values()]
        self.axi_ports = [end.axi for end in (*ends, self.weights) if end.axi]

    def _read_ports(self, stage: Stage) -> dict[str, ReadPort]:
        m, ports = self._stages[stage.name], {}
        for name, read in self.plan.schedules[stage.name].reads.items():
            timing = read.accesses
            addresses = read.random.addresses if read.random else 1
            port = ports[name] = ReadPort(
                stage.needs[read.input],
                timing.lanes,
                addresses,
                f"{self._names[stage.name]}_{identifier(name)}",
            )
            m.d.comb += port.asking.eq(strobe_at(m, timing.delayed(self.plan.starts[stage.name])))
            m.d.comb += port.strobe.eq(strobe_after(m, port.asking))
        return ports

    def _inlets(self, has_registers: bool) -> dict[str, Inlet]:
        inlets: dict[str, Inlet] = {}
        for stage in self.plan.sources_in_turn():
            link, timing, latch = self.links[stage.name], self.plan.writes(stage.name), None
            if has_registers and stage.operator.once_a_frame:
                latch = self.latch = ParameterLatch(link)
                latch.follow(self._on_advance, next(iter(inlets.values())).begins, timing.at(0))
            buffer = self.plan.port_buffer(stage.name).depth
            inlets[stage.name] = Inlet(
                self._ungated, self._on_advance, stage, timing, link, latch, buffer
            )
        leader, *followers = inlets.values()
        if leader.replay and (params := inlets[PARAMS].axi):
            leader.replay.follow(params)
        offered = Cat(inlet.offered for inlet in inlets.values()).all()
        self._on_advance.d.comb += leader.start.eq(offered & self.weights.loaded)
        for inlet in followers:
            began = leader.begins.taps(self._on_advance, inlet.begins.cycle, [0])[0]
            self._on_advance.d.comb += inlet.start.eq(began)
        return inlets

    def _outlet(self, stage: Stage) -> Outlet:
        m, port = self._stages[stage.name], self.read_ports[stage.name].get("tokens")
        if port is None:
            written = self.links[stage.producers["tokens"]]
            port = ReadPort(stage.fields, len(written.lanes), 1, f"{self._names[stage.name]}_tap")
            m.d.comb += port.strobe.eq(written.strobe)
            for given, taken in zip(written.lanes, port.lanes, strict=True):
                m.d.comb += [taken[name].eq(given[name]) for name in (VALID, *stage.fields)]
        m.d.comb += self.links[stage.name].strobe.eq(port.strobe)
        timing, buffer = self.plan.writes(stage.name), self.plan.port_buffer(stage.name).depth
        return Outlet(self._ungated, m, stage, timing, port, self._marks, self.enable, buffer)

    def _operator(self, stage: Stage) -> None:
        name = stage.name
        site = Site(
            stage,
            self.plan.schedules[name],
            self.plan.starts[name],
            self.read_ports[name],
            self.links[name],
            self.enable,
            self._marks,
            self.library,
        )
        site.weights = self.weights
        if name in self._holds:
            site.hold = self._holds[name]
        self._stages[name].submodules.operator = hardware.of(stage.operator)(stage.operator, site)

    def _buffers(self) -> dict[str, BufferProbes]:
        probes = {}
        for i, buffer in enumerate(self.plan.buffers):
            self._stages[buffer.writer].submodules[f"buffer{i}"] = m = Module()
            ports = [self.read_ports[edge.reader][edge.port] for edge in buffer.edges]
            probes[buffer.name] = build_buffer(
                m, self.plan, buffer, self.links[buffer.writer], ports
            )
        return probes

    def _flow_control(self) -> Signal:
        """Between frames the design runs filler periods until it has drained, and then waits."""
        leader, drain = next(iter(self.inlets.values())), self.plan.drain_periods
        fillers = Signal(range(drain + 1), init=drain)
        idle = leader.between_frames & ~leader.start
        with self._on_advance.If(leader.begins.strobe):
            self._on_advance.d.sync += fillers.eq((fillers + 1) & idle.replicate(len(fillers)))
        starved = Cat(inlet.takes & ~inlet.offered for inlet in self.inlets.values()).any()
        has_room = Cat(outlet.has_room for outlet in self.outlets.values()).all()
        advance = Signal()
        held = grant(self._ungated, self._holds.values(), advance)
        if leader.receiver:
            # A filler period lasts a whole turn, so it waits for a flush, and not just for a pause.
            waiting = starved | (idle & ~leader.receiver.drained)
            self._ungated.d.comb += self.waiting.eq(waiting & ~held)
            starved = self.waiting
        drained = idle & (fillers == drain)
        self._ungated.d.comb += advance.eq(has_room & ~starved & ~held & ~drained)
        self._ungated.d.comb += [i.queue.pop.eq(advance & i.pops) for i in self.inlets.values()]
        self._ungated.d.sync += self.enable.eq(advance)
        return advance

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.queues = Gated(self._ungated, C(1), self.library)
        m.submodules.inlets = Gated(self._on_advance, self._advance, self.library)
        for name, stage in self._stages.items():
            gated = Gated(stage, self.enable, self.library)
            if hold := self._holds.get(name):
                both = Module()
                both.submodules.scheduled = gated
                both.submodules.holding = Gated(hold.logic, hold.enable, self.library)
                gated = both
            m.submodules[self._names[name]] = gated
        return m
