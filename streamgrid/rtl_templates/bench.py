"""The Verilog-2005 bench around a design: its clock and reset, and a handshake for each port.

Both the simulation and the bench in `rtl/` are this module. They differ in what they do with a
beat, and in how they end.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

from streamgrid.driver.packets import COUNTER_BITS
from streamgrid.rtl_templates.ports.axi import AxiPort, PacketPort
from streamgrid.rtl_templates.verilog import Rtl

# The pauses are those that `sim.stalls.Stalls` describes: by default one cycle in eight.
_PORT = """
  {sender} [{bits}-1:0] {p}_tdata{zero};
  {sender} {p}_tvalid{zero}, {p}_tlast{zero};
  wire {p}_tready;{keep}
  reg [31:0] {p}_state, {p}_threshold;
  wire [31:0] {p}_a = {p}_state ^ ({p}_state << 13), {p}_b = {p}_a ^ ({p}_a >> 17);
  wire {p}_paused = {p}_state < {p}_threshold;
  initial begin
    if (!$value$plusargs("{p}_state=%d", {p}_state)) {p}_state = 32'd{seed};
    if (!$value$plusargs("{p}_threshold=%d", {p}_threshold)) {p}_threshold = 1 << 29;
  end
  always @(posedge {clk}) if ({running}) {p}_state <= {p}_b ^ ({p}_b << 5);
"""
_INPUT = """\
  always @(posedge {clk}) if ({running} && (!{p}_tvalid || {p}_tready)) begin
    {p}_tvalid <= 0;
    if (!{p}_paused) {p}_move;
  end
"""
_OUTPUT = """\
  assign {p}_tready = !{p}_paused;
  always @(posedge {clk}) if (!rst && !done && {p}_tready && {p}_tvalid !== 1'b0) {p}_move;
"""
# A packet port's task also sets `tkeep`, `between` after a packet's last beat, and `flush`.
_PACKETS = """\
  reg {p}_between = 1, {flush} = 0;
  wire {room};
  wire [{counter_bits}-1:0] {counters};
"""
_MODULE = """\
module {name};
  reg clk = 0, rst = 1, done = 0;
  reg [63:0] clocks = 0;
  initial while (!done) #{half_period} clk = !clk;
  initial #(4 * {half_period}) rst = 0;
  always @(posedge clk) if (!rst) clocks <= clocks + 1;
{ports}
  {top} dut (
    {pins}
  );
{ending}endmodule
"""
_BUS_CLOCK = """\
  reg bus_clk = 0;
  wire bus_rst = rst;
  initial while (!done) #{half_period} bus_clk = !bus_clk;
"""
_GOLDEN_RATIO = 0x9E3779B9


def port_clock(rtl: Rtl) -> str:
    return "bus_clk" if rtl.interface.bus_clock else "clk"


def bench_module(
    rtl: Rtl,
    name: str,
    moving: Callable[[AxiPort], str],
    ending: str,
    *,
    half_period: int,
    waits: Mapping[str, str],
    declared: str = "",
) -> str:
    """`moving(port)` is Verilog that declares the task `PORT_move`.

    An input's task runs when the port may offer a beat, and sets `tvalid`, `tdata` and `tlast` if
    it has one. An output's runs when a beat leaves. `ending` may read `clocks` and set `done`,
    which stops the clock. A port in `waits` runs only while its condition there holds. Whatever
    pins the design has besides its streams must be `declared`.
    """
    ports, clock = [declared], port_clock(rtl)
    if rtl.interface.bus_clock:
        # The two clocks drift through every phase.
        ports.insert(0, _BUS_CLOCK.format(half_period=half_period + 2))
    for number, port in enumerate(rtl.shell.axi_ports, 1):
        sender, zero = ("reg", " = 0") if port.is_input else ("wire", "")
        keep = f"\n  {sender} [{port.format.beat_bytes}-1:0] {port.name}_tkeep{zero};"
        values = {
            "p": port.name,
            "clk": clock,
            "bits": len(port.tdata),
            "sender": sender,
            "zero": zero,
            "keep": "" if port.tkeep is None else keep,
            "seed": number * _GOLDEN_RATIO % 2**32,
            "running": f"!rst && {waits[port.name]}" if port.name in waits else "!rst",
        }
        ports.append(_PORT.format(**values))
        if isinstance(port, PacketPort):
            counters = ", ".join(counter.name for counter in port.counters.values())
            pins = {"flush": port.flush.name, "room": port.room.name, "counters": counters}
            ports.append(_PACKETS.format(p=port.name, counter_bits=COUNTER_BITS, **pins))
        ports += [(_INPUT if port.is_input else _OUTPUT).format(**values), moving(port)]
    return _MODULE.format(
        name=name,
        half_period=half_period,
        ports="".join(ports),
        top=rtl.name,
        pins=",\n    ".join(f".{pin.name}({pin.name})" for pin in rtl.shell.pins),
        ending=ending,
    )
