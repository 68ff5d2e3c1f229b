"""The options that shape the hardware, as given or as a folder stored them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from streamgrid.checks import positive
from streamgrid.commands.synth.devices import device_named
from streamgrid.dataflow.graph import Graph
from streamgrid.dataflow.multiplier import COMMON_MULTIPLIER, Multiplier
from streamgrid.dataflow.schedule.plan import Plan, schedule
from streamgrid.dataflow.schedule.target import Target
from streamgrid.driver.interface import Interface
from streamgrid.errors import InputError
from streamgrid.rtl_templates.names import TOP, check_top
from streamgrid.sim.dram.port_buffers import with_port_buffers


@dataclass(frozen=True)
class DesignOptions:
    """What shapes the hardware besides the pipeline's settings. A folder of results keeps them.

    `periods` are those that were chosen for `device`, so that another estimate cannot change them.
    """

    depths: Mapping[str, int] = field(default_factory=dict)
    top: str = TOP
    target: Target = Target()
    normalize: str | None = None
    as_written: bool = False
    device: str | None = None
    periods: Mapping[str, int] = field(default_factory=dict)
    multiplier: Multiplier = COMMON_MULTIPLIER
    control: str | None = None
    bus_bits: int | None = None
    bus_clock: float | None = None
    bandwidth: float | None = None

    def __post_init__(self) -> None:
        if self.bandwidth is not None:
            object.__setattr__(self, "bandwidth", positive("--bandwidth", self.bandwidth))
        check_top(self.top)
        self.interface()
        # A folder has it as a list.
        object.__setattr__(self, "multiplier", Multiplier(*self.multiplier))

    def interface(self) -> Interface:
        return Interface(self.control, self.bus_bits, self.bus_clock)

    def plan(self, graph: Graph, longest_period: int | None = None, prefix: str = "") -> Plan:
        """A forced depth may name its buffer with the graph's `prefix`, as reports do."""
        plan = schedule(
            graph,
            longest_period=longest_period,
            latency=self.target.latency,
            clock=self.target.clock,
            block_words=self.target.block_words,
            seconds=self.target.seconds,
            as_written=self.as_written,
            multiplier=self.multiplier,
        )
        if self.bandwidth:
            plan = with_port_buffers(plan, self.bandwidth)
        given = {
            name: self.depths.get(prefix + name, self.depths.get(name)) for name in plan.depths
        }
        return plan.with_depths({name: depth for name, depth in given.items() if depth is not None})


def design_options(stored: Mapping[str, Any], given: Mapping[str, Any]) -> DesignOptions:
    """What is given replaces what a folder stored; a target does so part by part."""
    # A folder that does not say so is from a version that built every graph as it was written.
    stored = {"as_written": True, **stored} if stored else {}
    chosen = {**stored, **{name: value for name, value in given.items() if value is not None}}
    new = given.get("target") or Target()
    if not isinstance(new, Target):
        raise InputError(f"target={new!r} is impossible. Give a streamgrid.Target.")
    if (name := given.get("device")) is not None:
        device = device_named(name)
        chosen |= {"device": device.name, "multiplier": device.fabric.multiplier}
    if new.given() or any(chosen[key] != stored.get(key) for key in chosen.keys() - {"target"}):
        chosen.pop("periods", None)
    no_rate = {"fps": None, "cycles_per_point": None} if new.has_rate else {}
    try:
        target = Target(**{**stored.get("target", {}), **no_rate, **new.given()})
        return DesignOptions(**{**chosen, "target": target})
    except TypeError as error:
        raise InputError(f"the folder's design options are damaged: {error}.") from error
