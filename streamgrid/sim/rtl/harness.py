"""The Verilog around a design in simulation: clock, file-driven AXI ports and a watchdog.

Python wakes only to show progress, which is some twenty times faster than driving each cycle.
Port `p` streams the file `p.bin`. A record is a beat's `tdata`, padded to whole 32-bit words, and
then a word with `tlast`; inputs are stored with their bytes reversed, as `$fread` wants them.
"""

from __future__ import annotations

from typing import IO

import numpy as np

from streamgrid.driver.beats import Port, port_of
from streamgrid.driver.weight_image import WEIGHTS_PORT
from streamgrid.rtl_templates.names import HARNESS, MONITOR
from streamgrid.rtl_templates.verilog import Rtl, convert
from streamgrid.sim.rtl.monitor import Monitor

# The cocotb test that waits for a harness.
COCOTB_BENCH = "streamgrid.sim.rtl.cocotb_bench"

_PORT = """
  reg [31:0] {p}_state, {p}_threshold;
  wire [31:0] {p}_a = {p}_state ^ ({p}_state << 13), {p}_b = {p}_a ^ ({p}_a >> 17);
  wire {p}_paused = {p}_state < {p}_threshold;
  integer {p}_file;
  initial begin
    if (!$value$plusargs("{p}_state=%d", {p}_state)) {p}_state = 1;
    if (!$value$plusargs("{p}_threshold=%d", {p}_threshold)) {p}_threshold = 0;
    {p}_file = $fopen("{p}.bin", "{mode}");
  end
  always @(posedge clk) if ({running}) {p}_state <= {p}_b ^ ({p}_b << 5);
"""
_INPUT = """
  reg [{bits}-1:0] {p}_tdata;
  reg [{padded}+31:0] {p}_record;
  reg {p}_tvalid = 0, {p}_tlast;
  wire {p}_tready;
  always @(posedge clk) if ({running} && (!{p}_tvalid || {p}_tready)) begin
    {p}_tvalid <= 0;
    if (!{p}_paused) begin
      if ($fread({p}_record, {p}_file) > 0) {p}_tvalid <= 1;
      {p}_tdata <= {p}_record[{bits}-1:0];
      {p}_tlast <= {p}_record[{padded}];
    end
  end
"""
_OUTPUT = """
  wire [{bits}-1:0] {p}_tdata;
  wire [{padded}-1:0] {p}_padded = {p}_tdata;
  wire {p}_tvalid, {p}_tlast, {p}_tready = !{p}_paused;
  reg [63:0] {p}_frames = 0;
  always @(posedge clk) if (!rst && !done && {p}_tvalid && {p}_tready) begin
    for (integer i = 0; i < {padded}; i = i + 32) $fwrite({p}_file, "%u", {p}_padded[i +: 32]);
    $fwrite({p}_file, "%u", {{31'b0, {p}_tlast}});
    {p}_frames <= {p}_frames + {p}_tlast;
  end
"""
_BODY = """
module {harness};
  reg clk = 0, rst = 1, done = 0;
  reg [63:0] cycles = 0, frames, limit;
  wire [{faults}-1:0] faults;
  wire [{counts}*64-1:0] counts;
  integer results;
  initial while (!done) #1 clk = !clk;
  initial begin
    if (!$value$plusargs("frames=%d", frames)) frames = 0;
    if (!$value$plusargs("limit=%d", limit)) limit = 0;
    #4 rst = 0;
  end
{ports}
  {top} dut (.clk(clk), .rst(rst), {pins});
  {monitor} monitor (.clk(clk), .rst(rst), .probes(dut.probes), .faults(faults), .counts(counts));

  // Cycles count from the first beat in to the last beat out.
  reg [63:0] clocks = 0;
  always @(posedge clk) if (!rst && !done) begin
    clocks <= clocks + 1;
    if (({finished}) || |faults || clocks > limit) begin
      results = $fopen("results.txt", "w");
      $fwrite(results, "%0d\\n", cycles);
      for (integer i = 0; i < {faults}; i = i + 1) $fwrite(results, "%0d ", faults[i]);
      $fwrite(results, "\\n");
      for (integer i = 0; i < {counts}; i = i + 1) $fwrite(results, "%0d ", counts[i*64 +: 64]);
      $fclose(results);
      {close}
      done <= 1;
    end else if (cycles != 0 || {taken}) cycles <= cycles + 1;
  end
endmodule
"""


def watched_by_cocotb(module: str) -> dict[str, str]:
    """The Verilator file that lets `COCOTB_BENCH` see `done` and `cycles` of `module`."""
    lines = (f'public_flat_rd -module "{module}" -var "{name}"\n' for name in ("done", "cycles"))
    return {"public.vlt": "`verilator_config\n" + "".join(lines)}


def _padded_bytes(port: Port) -> int:
    return max(port.beat_bytes, 4)


def input_records(port: Port, packet: bytes) -> bytes:
    beats = np.frombuffer(packet, np.uint8).reshape(-1, port.beat_bytes)
    records = np.pad(beats, ((0, 0), (0, _padded_bytes(port) + 4 - port.beat_bytes)))
    records[-1, -4] = 1
    return records[:, ::-1].tobytes()


def output_beats(port: Port, file: IO[bytes], count: int) -> tuple[np.ndarray, np.ndarray]:
    """The bytes and the `tlast` of up to `count` more beats of an open output file."""
    size = _padded_bytes(port) + 4
    records = np.fromfile(file, np.uint8, count * size).reshape(-1, size)
    return records[:, : port.beat_bytes], records[:, -4] == 1


def harness_files(rtl: Rtl, monitor: Monitor) -> dict[str, str]:
    graph = rtl.top.plan.graph
    inputs, outputs = ([port_of(s) for s in stages] for stages in (graph.sources, graph.outputs))
    sides = [(port, _INPUT, "rb") for port in inputs] + [(port, _OUTPUT, "wb") for port in outputs]
    running = "!rst"
    if rtl.top.weights.pins:
        # The other ports wait for the weights, so that loading changes no count of cycles.
        sides.insert(0, (WEIGHTS_PORT, _INPUT, "rb"))
        running += f" && !{WEIGHTS_PORT.name}_tready"
    ports = [
        (_PORT + side).format(
            p=p.name,
            mode=mode,
            bits=8 * p.beat_bytes,
            padded=8 * _padded_bytes(p),
            running="!rst" if p is WEIGHTS_PORT else running,
        )
        for p, side, mode in sides
    ]
    body = _BODY.format(
        harness=HARNESS,
        top=rtl.name,
        monitor=MONITOR,
        ports="".join(ports),
        pins=", ".join(f".{pin.name}({pin.name})" for pin in rtl.top.pins),
        faults=len(monitor.faults),
        counts=len(monitor.counts) // 64,
        finished=" && ".join(f"{port.name}_frames == frames" for port in outputs),
        taken=" || ".join(f"{port.name}_tvalid" for port in inputs),
        close=" ".join(f"$fclose({port.name}_file);" for port in outputs),
    )
    watching = convert(monitor, MONITOR, [monitor.probes, monitor.faults, monitor.counts])
    return watched_by_cocotb(HARNESS) | {f"{HARNESS}.sv": body, f"{MONITOR}.v": watching}
