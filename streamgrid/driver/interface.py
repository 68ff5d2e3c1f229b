"""How a design meets the system around it: its registers, the width of its bus, and its clocks."""

from __future__ import annotations

import math
from dataclasses import dataclass

from streamgrid.checks import positive
from streamgrid.dataflow.graph import is_compact
from streamgrid.dataflow.schedule.plan import Plan
from streamgrid.driver.beats import port_of
from streamgrid.driver.packets import PACKETS
from streamgrid.errors import InputError

AXI_LITE = "axi-lite"
CONTROLS = ("stream", AXI_LITE)
# AXI's own widths of data, and so those of DMA engines.
BUS_BITS = (8, 16, 32, 64, 128, 256, 512, 1024)


@dataclass(frozen=True)
class Interface:
    """With `control` axi-lite, registers hold the parameters. With `bus_bits`, streams are that
    wide. With `bus_clock`, in Hz, the ports have a clock of their own.
    """

    control: str | None = None
    bus_bits: int | None = None
    bus_clock: float | None = None

    def __post_init__(self) -> None:
        if self.control not in (None, *CONTROLS):
            raise InputError(f"--control {self.control} is unknown. Use {' or '.join(CONTROLS)}.")
        is_whole = isinstance(self.bus_bits, int)
        if self.bus_bits is not None and not (is_whole and self.bus_bits in BUS_BITS):
            raise InputError(
                f"--bus-bits {self.bus_bits} is no width of AXI. Use a power of two from "
                f"{BUS_BITS[0]} to {BUS_BITS[-1]}."
            )
        if self.bus_clock is not None:
            positive("--bus-clock", self.bus_clock)

    @property
    def has_registers(self) -> bool:
        return self.control == AXI_LITE

    @property
    def is_plain(self) -> bool:
        """Whether the pins are the core's own ports, with nothing in between."""
        return not (self.has_registers or self.bus_bits or self.bus_clock)

    def bus_bytes(self, prefix: str, beat_bytes: int) -> int:
        """The bytes of a port's `tdata`. A sensor's is never widened, as it could not then wait."""
        if self.bus_bits is None:
            return beat_bytes
        size = self.bus_bits // 8
        return min(size, beat_bytes) if prefix == f"s_axis_{PACKETS}" else size


PLAIN = Interface()


def port_warnings(plan: Plan, interface: Interface, clock: float) -> list[str]:
    """Names each port that no DMA engine takes, or that is too slow for the core at `clock`."""
    warnings, graph = [], plan.graph
    for stage in (*graph.sources, *graph.outputs):
        port, given = port_of(stage), stage.operator.type
        if interface.has_registers and stage in graph.sources and stage.operator.once_a_frame:
            continue
        size = interface.bus_bytes(port.name, port.beat_bytes)
        if 8 * size > BUS_BITS[-1]:
            warnings.append(
                f"{port.name} has {8 * size:,} bits, and DMA engines take at most "
                f"{BUS_BITS[-1]:,}. Use --bus-bits N."
            )
        beats, piece = given.tokens // given.lanes, math.gcd(size, port.beat_bytes)
        if stage.operator is graph.packet_source:
            layout = graph.packet_source.lidar.layout
            beats = beats * layout.beats // layout.pixels
        words = beats * port.beat_bytes / size
        cycles = max(
            beats * port.beat_bytes / piece, words * clock / (interface.bus_clock or clock)
        )
        if cycles > plan.period and not interface.is_plain:
            warnings.append(
                f"{port.name} needs {'up to ' * is_compact(stage)}{cycles:,.0f} cycles for a "
                f"period of {plan.period:,}, and slows the design down by as much. Use more "
                "--bus-bits, or a faster --bus-clock."
            )
    return warnings
