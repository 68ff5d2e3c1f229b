"""The bench's side of `s_axis_packets`: the packets that it sends and the counts that it checks."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from streamgrid.cloud.lidar.layout import LEAST_PACKET_BEATS
from streamgrid.cloud.lidar.sequencing import Count
from streamgrid.cloud.lidar.turns import Recording
from streamgrid.driver.packets import COUNTER_BITS, PACKETS, beats_of
from streamgrid.errors import CheckError

_PORT = f"s_axis_{PACKETS}"
# A record is as for any port, with `tkeep` above `tlast`. A line of due.txt is the cycle in which a
# packet begins, or -1 to wait for room. Each overrun's packet goes to overruns.txt.
SENDING = f"""\
  integer {_PORT}_file, due_file, overruns_file;
  reg signed [63:0] due = 0, elapsed = 0, ended = 0, last_long = 0;
  reg [31:0] beats = 0, overruns = 0;
  reg [63:0] packet_record;
  initial begin
    {_PORT}_file = $fopen("{_PORT}.bin", "rb");
    due_file = $fopen("due.txt", "r");
    overruns_file = $fopen("overruns.txt", "w");
    if ($fscanf(due_file, "%d", due) != 1) due = 0;
  end
  task {_PORT}_move; if (!{_PORT}_between || (due < 0 ? {PACKETS}_room : elapsed >= due)) begin
    if ($fread(packet_record, {_PORT}_file) > 0) begin
      {_PORT}_tvalid <= 1;
      {_PORT}_tdata <= packet_record[31:0];
      {{{_PORT}_tkeep, {_PORT}_tlast}} <= packet_record[63:32];
      {_PORT}_between <= packet_record[32];
      if (packet_record[32]) if ($fscanf(due_file, "%d", due) != 1) due = 0;
    end else {PACKETS}_flush <= 1;
  end endtask
  always @(posedge clk) if (!rst && !done) begin
    if (elapsed != 0 || {_PORT}_tvalid) elapsed <= elapsed + 1;
    if ({_PORT}_tvalid) beats <= {_PORT}_tlast ? 0 : beats + 1;
    if ({_PORT}_tvalid && {_PORT}_tlast) begin
      ended <= ended + 1;
      if (beats + 1 >= {LEAST_PACKET_BEATS}) last_long <= ended;
    end
    overruns <= {PACKETS}_overrun;
    if (overruns != {PACKETS}_overrun) $fwrite(overruns_file, "%0d\\n", last_long);
  end
  // The counters have settled this long after a flush.
  reg [6:0] flushed = 0;
  always @(posedge clk) if ({PACKETS}_flush && !flushed[6]) flushed <= flushed + 1;
"""
CLOSING = " ".join(
    [
        *(f'$fwrite(overruns_file, "%0d ", {PACKETS}_{name});' for name in Count),
        "$fclose(overruns_file);",
    ]
)


def write_packets(recording: Recording, due: np.ndarray | None, folder: Path) -> int:
    """Writes the packets, each `due` in a cycle or else when there is room. Gives their beats."""
    count, bus, beats = len(recording.arrivals.times), recording.lidar.layout.bus_bytes, 0
    with (folder / f"{_PORT}.bin").open("wb") as file:
        for number in range(count):
            data, keeps = beats_of(recording.datagrams[number][1], bus)
            records = np.zeros((len(data), 8), np.uint8)
            records[:, :bus], records[:, 4] = data, keeps << 1
            records[-1, 4] |= 1
            file.write(records[:, ::-1].tobytes())
            beats += len(data)
    np.savetxt(folder / "due.txt", np.full(count, -1) if due is None else due, "%d")
    return beats


def as_received(recording: Recording, folder: Path) -> Recording:
    """`recording` without the packets that overran. The RTL's counts must equal the kernel's."""
    *overrun, counted = (folder / "overruns.txt").read_text().split("\n")
    received = recording.without(set(map(int, overrun))) if overrun else recording
    for name, count in zip(Count, map(int, counted.split()), strict=True):
        if count != received.counts[name] % 2**COUNTER_BITS:
            raise CheckError(
                f"the RTL counts {count:,} {name} packets, the kernel {received.counts[name]:,}."
            )
    return received
