"""A plan as self-contained Verilog files."""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Sequence
from functools import cached_property

from amaranth import ClockDomain, Elaboratable, EnableInserter, Module, Signal, Value
from amaranth.lib import wiring

from streamgrid.dataflow.dispatch import Registry
from streamgrid.dataflow.operators.output import Output
from streamgrid.dataflow.operators.source import Source
from streamgrid.dataflow.schedule.plan import Plan
from streamgrid.driver.description import describe_ports
from streamgrid.driver.interface import PLAIN, Interface
from streamgrid.driver.registers import describe_registers, register_map
from streamgrid.driver.weight_image import describe_weights, image_files
from streamgrid.errors import InputError
from streamgrid.rtl_templates.library import Gated, Library
from streamgrid.rtl_templates.names import ROM_IN_RAM, TOP, check_top
from streamgrid.rtl_templates.shell import Shell
from streamgrid.rtl_templates.site import hardware
from streamgrid.rtl_templates.writer.design import Design, Written
from streamgrid.rtl_templates.writer.netlist import ROOT, Netlist

# `@part_test(Op)` registers `f(operator)`, which simulates it alone and raises `CheckError`.
part_test = Registry("streamgrid.rtl_templates.operators", "test")


class Rtl:
    """An elaborated design, which writes its files when they are first asked for."""

    def __init__(self, plan: Plan, name: str, interface: Interface) -> None:
        self.name, self.interface, graph = name, interface, plan.graph
        self.ports = describe_ports(graph, name, interface) | describe_weights(graph, interface)
        self.registers = None
        if interface.has_registers:
            known = json.dumps([self.ports, plan.period, plan.starts, plan.depths], default=int)
            self.registers = register_map(graph, zlib.crc32(known.encode()))
            self.ports |= describe_registers(self.registers)
        self.shell = Shell(plan, name, interface, self.registers)
        self.top = self.shell.core
        self._design = Design(self.shell, name, self.shell.pins, self.shell.parts)
        self._unit_designs = {
            module: _component_design(module, component, self.top.library)
            for module, component in self.top.library.components.items()
        }

    @property
    def netlists(self) -> dict[str, Netlist]:
        """The top's, and then that of each module of which it holds copies."""
        designs = {self.name: self._design, **self._unit_designs}
        return {module: design.netlist for module, design in designs.items()}

    @property
    def input_pins(self) -> frozenset[str]:
        return self._design.inputs

    @property
    def unread_pins(self) -> list[str]:
        return sorted(self._delivered.unread)

    @cached_property
    def sources(self) -> dict[str, str]:
        """The Verilog, with a file for each module."""
        return self._with_library(self._delivered)

    @cached_property
    def probed_sources(self) -> dict[str, str]:
        """The same as it is simulated: with the wires that a monitor watches, and ROMs in RAM."""
        sources = self._with_library(self._written(self.shell.probes))
        return {"defines.v": f"`define {ROM_IN_RAM}\n"} | sources

    @cached_property
    def files(self) -> dict[str, str]:
        """The sources, the images of the tables, and `ports.json`."""
        images = self.top.library.images | image_files(self.top.plan.graph)
        return self.sources | images | {"ports.json": json.dumps(self.ports, indent=2) + "\n"}

    @cached_property
    def _delivered(self) -> Written:
        return self._written(())

    @cached_property
    def _units(self) -> dict[str, Written]:
        return {
            module: design.write(prefix=self.name, drop_inputs=self._design.is_plain)
            for module, design in self._unit_designs.items()
        }

    def _written(self, probes: Sequence[Signal]) -> Written:
        dropped = {module: unit.unread for module, unit in self._units.items()}
        return self._design.write(shown=probes, dropped=dropped)

    def _with_library(self, own: Written) -> dict[str, str]:
        library, name = self.top.library, self.name
        modules = {f"{name}_{part}" if part else name: text for part, text in own.modules.items()}
        modules |= {module: unit.modules[ROOT] for module, unit in self._units.items()}
        modules |= dict(sorted(library.srams.items())) | library.tables
        return {f"{module}.v": text for module, text in modules.items()} | library.verilog

    def test_parts(self) -> None:
        """Checks users' blocks one by one, so that a faulty one can be named."""
        for stage in self.top.plan.graph.stages.values():
            if test := part_test.get(stage.operator):
                test(stage.operator)


def emit(plan: Plan, name: str = TOP, interface: Interface = PLAIN) -> Rtl:
    check_top(name)
    if interface.has_registers and plan.graph.replay_source:
        raise InputError(
            "each beat of s_axis_params asks a graph that is handed its frames for a run, so "
            "registers cannot replace that port. Leave out --control."
        )
    for stage in plan.graph.stages.values():
        # Amaranth warns about every part of a design that is left half built.
        if not isinstance(stage.operator, Source | Output):
            hardware.of(stage.operator)
    rtl = Rtl(plan, name, interface)
    if any(re.search(rf"^\s*module\s+{name}\b", t, re.M) for t in rtl.top.library.verilog.values()):
        raise InputError(f"--top {name} is the name of a block's module. Use another.")
    return rtl


def convert(design: Elaboratable, name: str, ports: Sequence[Value]) -> str:
    """Gives one module, with `clk` and `rst` if it has registers."""
    return Design(design, name, ports).write().modules[ROOT]


def component_module(name: str, component: wiring.Component) -> str:
    """Gives a module that stands alone, with the component's ports, `clk`, `rst` and `enable`."""
    return _component_design(name, component, None).write().modules[ROOT]


def _component_design(name: str, component: wiring.Component, library: Library | None) -> Design:
    """The component's memories are modules of `library`, if there is one."""
    m, enable = Module(), Signal(name="enable")
    m.domains.sync = sync = ClockDomain("sync")
    m.submodules.unit = (
        Gated(component, enable, library) if library else EnableInserter(enable)(component)
    )
    pins = [Value.cast(getattr(component, port)) for port in component.signature.members]
    return Design(m, name, [sync.clk, sync.rst, enable, *pins])
