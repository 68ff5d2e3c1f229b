"""The bench as it is simulated: its ports stream files, under a monitor and a watchdog.

Python wakes only to show progress, which is some twenty times faster than driving each cycle.
Port `p` streams the file `p.bin`. A record is a beat's `tdata`, padded to whole 32-bit words, and
then a word with `tlast`; inputs are stored with their bytes reversed, as `$fread` wants them.
"""

from __future__ import annotations

from typing import IO

import numpy as np

from streamgrid.driver.beats import Port
from streamgrid.rtl_templates.bench import bench_module
from streamgrid.rtl_templates.names import HARNESS, MONITOR
from streamgrid.rtl_templates.ports.axi import AxiPort, PacketPort
from streamgrid.rtl_templates.verilog import Rtl, convert
from streamgrid.sim.rtl import sensor
from streamgrid.sim.rtl.monitor import Monitor
from streamgrid.sim.rtl.session import waiting_text

# The cocotb test that waits for a harness.
COCOTB_BENCH = "streamgrid.sim.rtl.cocotb_bench"
# After a design has drained, a rest has this many cycles for the harness's own steps.
_SPARE_CYCLES = 16

_READ = """\
  integer {p}_file;
  initial {p}_file = $fopen("{p}.bin", "rb");
  reg [{padded}+31:0] {p}_record;
  task {p}_move; begin
    if ($fread({p}_record, {p}_file) > 0) {p}_tvalid <= 1;
    {p}_tdata <= {p}_record[{bits}-1:0];
    {p}_tlast <= {p}_record[{padded}];
  end endtask
"""
_WRITE = """\
  integer {p}_file;
  initial {p}_file = $fopen("{p}.bin", "wb");
  wire [{padded}-1:0] {p}_padded = {p}_tdata;
  reg [63:0] {p}_frames = 0;
  task {p}_move; begin
    for (integer i = 0; i < {padded}; i = i + 32) $fwrite({p}_file, "%u", {p}_padded[i +: 32]);
    $fwrite({p}_file, "%u", {{31'b0, {p}_tlast}});
    {p}_frames <= {p}_frames + {p}_tlast;
  end endtask
"""
_ENDING = """
  wire [{faults}-1:0] faults;
  wire [{counts}*64-1:0] counts;
  {monitor} monitor (.clk(clk), .rst(rst), .probes(dut.probes), .faults(faults), .counts(counts));

  // Cycles count from the first beat in to the last beat out, less any wait for a sensor.
  // A design that keeps state is `resting` after its last beat, and then takes another call.
  reg [63:0] cycles = 0, resting = 0, frames, limit;
  reg dismissed = 0;
  integer results;
  initial begin
    if (!$value$plusargs("frames=%d", frames)) frames = 0;
    if (!$value$plusargs("limit=%d", limit)) limit = 0;
  end
  always @(posedge clk) if (resting != 0) begin
    resting <= resting - 1;
    cycles <= 0;
    done <= dismissed;
  end else if (!rst && !done) begin
    if (({finished} && {settled}) || |faults || clocks > limit) begin
      results = $fopen("results.txt", "w");
      $fwrite(results, "%0d\\n", cycles);
      for (integer i = 0; i < {faults}; i = i + 1) $fwrite(results, "%0d ", faults[i]);
      $fwrite(results, "\\n");
      for (integer i = 0; i < {counts}; i = i + 1) $fwrite(results, "%0d ", counts[i*64 +: 64]);
      $fclose(results);
      {close}
      if ({rest} == 0 || |faults || clocks > limit) done <= 1;
      else resting <= {rest};
    end else if (!({finished}) && ({counting})) cycles <= cycles + 1;
  end
"""


def watched_by_cocotb(module: str) -> dict[str, str]:
    """The Verilator file that lets `COCOTB_BENCH` see `done` and `cycles` of `module`."""
    lines = (f'public_flat_rd -module "{module}" -var "{name}"\n' for name in ("done", "cycles"))
    return {"public.vlt": "`verilator_config\n" + "".join(lines)}


def _padded_bytes(port: Port) -> int:
    return -(-port.beat_bytes // 4) * 4


def input_records(port: Port, packet: bytes) -> bytes:
    beats = np.frombuffer(packet, np.uint8).reshape(-1, port.beat_bytes)
    records = np.pad(beats, ((0, 0), (0, _padded_bytes(port) + 4 - port.beat_bytes)))
    records[-1:, -4] = 1
    return records[:, ::-1].tobytes()


def output_beats(port: Port, file: IO[bytes], count: int) -> tuple[np.ndarray, np.ndarray]:
    """The bytes and the `tlast` of up to `count` more beats of an open output file."""
    size = _padded_bytes(port) + 4
    records = np.fromfile(file, np.uint8, count * size).reshape(-1, size)
    return records[:, : port.beat_bytes], records[:, -4] == 1


def _moving(port: AxiPort) -> str:
    if isinstance(port, PacketPort):
        return sensor.SENDING
    text = _READ if port.is_input else _WRITE
    return text.format(p=port.name, bits=len(port.tdata), padded=8 * _padded_bytes(port.format))


def harness_files(rtl: Rtl, monitor: Monitor) -> dict[str, str]:
    inputs = [p.name for p in rtl.top.axi_ports if p.is_input and p is not rtl.top.weights.axi]
    loaded = f"!{rtl.top.weights.axi.name}_tready" if rtl.top.weights.axi else "1"
    outputs = [port.name for port in rtl.top.axi_ports if not port.is_input]
    taken = [f"{port}_tvalid" for port in inputs]
    has_sensor = rtl.top.plan.graph.packet_source is not None
    plan, weights = rtl.top.plan, rtl.top.weights.axi
    stays = plan.graph.keeps_state and not has_sensor
    ending = _ENDING.format(
        rest=(plan.drain_periods + 1) * plan.period + _SPARE_CYCLES if stays else 0,
        monitor=MONITOR,
        faults=len(monitor.faults),
        counts=len(monitor.counts) // 64,
        finished=" && ".join(f"{port}_frames >= frames" for port in outputs),
        settled="flushed[6]" if has_sensor else "1",
        counting="!dut.waiting || cycles == 0"
        if has_sensor
        else " || ".join(["cycles != 0", *taken]),
        close=" ".join(f"$fclose({port}_file);" for port in outputs) + sensor.CLOSING * has_sensor,
    )
    if stays:
        names = [port.name for port in rtl.top.axi_ports]
        ending += waiting_text(names, weights.name if weights else None)
    # The weights go first, so that loading them changes no count of cycles.
    body = bench_module(
        rtl, HARNESS, _moving, ending, half_period=1, waits=dict.fromkeys(inputs + outputs, loaded)
    )
    watching = convert(monitor, MONITOR, [monitor.probes, monitor.faults, monitor.counts])
    return watched_by_cocotb(HARNESS) | {f"{HARNESS}.sv": body, f"{MONITOR}.v": watching}
