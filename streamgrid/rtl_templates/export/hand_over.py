"""The files by which other tools take the design: its list, constraints, waivers and core file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from streamgrid import __version__
from streamgrid.rtl_templates.export.datasheet import datasheet, verilog_standard
from streamgrid.rtl_templates.export.driver import driver_files
from streamgrid.rtl_templates.export.headers import headed_sources
from streamgrid.rtl_templates.export.rendering import rendered
from streamgrid.rtl_templates.names import ROM_IN_RAM
from streamgrid.rtl_templates.ports.axi import PacketPort
from streamgrid.rtl_templates.verilog import Rtl

# The share of a period that the constraints leave to the logic outside, before or after a pin.
_OUTSIDE_SHARE = 0.25


@dataclass(frozen=True)
class _Clock:
    """A clock with its period in nanoseconds, and the pins that it times."""

    name: str
    period: float
    inputs: list[str]
    outputs: list[str]


def lint_waivers(top: str, designs: Sequence[Rtl]) -> str:
    """The text of `lint.vlt`, for `designs` whose names start with `top`."""
    blocks = dict.fromkeys(name for rtl in designs for name in rtl.top.library.verilog)
    unread = [(rtl.name, pin) for rtl in designs for pin in rtl.unread_pins]
    return rendered("lint.vlt", top=top, unread=unread, blocks=blocks)


def hand_over_files(
    rtl: Rtl, clock: float, script: str | None, bench: Sequence[str], why_no_bench: str | None
) -> dict[str, str]:
    """All of `rtl/` but the files of the `bench`. `clock` is in Hz, and `script` as for `cited`."""
    top = rtl.name
    core = {"version": __version__, "standard": verilog_standard(rtl), "rom_in_ram": ROM_IN_RAM}
    files = {
        "files.f": "".join(f"{name}\n" for name in rtl.sources),
        "DATASHEET.md": datasheet(rtl, clock, script, why_no_bench),
        "lint.vlt": lint_waivers(top, [rtl]),
        f"{top}.sdc": rendered("design.sdc", clocks=_clocks(rtl, clock), share=_OUTSIDE_SHARE),
        f"{top}.core": rendered("design.core", top=top, sources=rtl.sources, bench=bench, **core),
    }
    if rtl.registers:
        files[f"{top}.rdl"] = rendered("registers.rdl", top=top, registers=rtl.registers)
    return rtl.files | headed_sources(rtl, script) | files | driver_files(rtl)


def _clocks(rtl: Rtl, hertz: float) -> list[_Clock]:
    rates = {"clk": hertz, "bus_clk": rtl.interface.bus_clock}
    clocks = [_Clock(name, 1e9 / rate, [], []) for name, rate in rates.items() if rate]
    sensors = (port for port in rtl.shell.axi_ports if isinstance(port, PacketPort))
    on_core = {"rst", *(pin.name for port in sensors for pin in port.counters.values())}
    for pin in (pin for pin in rtl.shell.pins if pin.name not in rates):
        clock = clocks[0 if pin.name in on_core else -1]
        bits = f"{pin.name}[*]" if len(pin) > 1 else pin.name
        (clock.inputs if pin.name in rtl.input_pins else clock.outputs).append(bits)
    return clocks
