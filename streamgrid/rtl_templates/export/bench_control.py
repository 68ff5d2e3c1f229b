"""The exported bench's AXI4-Lite master, which follows a script.

A line of the script is a digit for the step, an offset and a word, with underscores between them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from enum import IntEnum

from streamgrid.driver.beats import port_of
from streamgrid.driver.registers import PREFIX, RegisterMap
from streamgrid.rtl_templates.bench import port_clock
from streamgrid.rtl_templates.verilog import Rtl

_SCRIPT = f"bench/{PREFIX}.hex"


class _Step(IntEnum):
    WRITE = 0
    # Reads until the register holds the word.
    AWAIT = 1
    # Lets the streams send one more frame.
    RELEASE = 2
    END = 3


_MASTER = """\
  reg [67:0] script [0:{count}-1];
  reg [31:0] script_at = 0, released = 0;
  wire [67:0] step = script[script_at];
  wire [{address_bits}-1:0] {p}_awaddr = step[63:32], {p}_araddr = step[63:32];
  wire [31:0] {p}_wdata = step[31:0];
  wire [31:0] {p}_rdata;
  wire [3:0] {p}_wstrb = 15;
  wire [1:0] {p}_bresp, {p}_rresp;
  reg {p}_awvalid = 0, {p}_wvalid = 0, {p}_arvalid = 0, asking = 0;
  wire {p}_awready, {p}_wready, {p}_arready, {p}_bvalid, {p}_rvalid, irq;
  wire {p}_bready = 1, {p}_rready = 1, {p}_done = step[67:64] === {end:d};
  initial $readmemh("{script}", script);
  always @(posedge {clk}) if (!rst) begin
    if ({p}_awready) {p}_awvalid <= 0;
    if ({p}_wready) {p}_wvalid <= 0;
    if ({p}_arready) {p}_arvalid <= 0;
    if ({p}_bvalid || {p}_rvalid) begin
      if ({p}_bvalid ? {p}_bresp : {p}_rresp) $fatal(1, "FAIL: offset %h is refused.", step[63:32]);
      if ({p}_bvalid || {p}_rdata === step[31:0]) script_at <= script_at + 1;
      asking <= 0;
    end else if (!asking) case (step[67:64])
      {write:d}: {{{p}_awvalid, {p}_wvalid, asking}} <= 3'b111;
      {wait:d}: {{{p}_arvalid, asking}} <= 2'b11;
      {release:d}: {{released, script_at}} <= {{released + 32'd1, script_at + 32'd1}};
      default: ;
    endcase
  end
"""


def control_bench(
    rtl: Rtl, registers: RegisterMap, beats: Sequence[bytes], frames: int
) -> tuple[str, list[str]]:
    """Gives the master and its script. `beats` has each frame's parameters, if there are any."""
    steps = list(_steps(rtl, registers, beats, frames))
    master = _MASTER.format(
        p=PREFIX,
        clk=port_clock(rtl),
        count=len(steps),
        address_bits=registers.address_bits,
        script=_SCRIPT,
        write=_Step.WRITE,
        wait=_Step.AWAIT,
        release=_Step.RELEASE,
        end=_Step.END,
    )
    return master, [f"{step:d}_{offset:08x}_{word:08x}\n" for step, offset, word in steps]


def _steps(
    rtl: Rtl, registers: RegisterMap, beats: Sequence[bytes], frames: int
) -> Iterator[tuple[_Step, int, int]]:
    yield _Step.AWAIT, registers["identity"].offset, registers["identity"].reset
    sources = [stage for stage in rtl.top.plan.graph.sources if stage.operator.once_a_frame]
    for frame in range(frames):
        for source in sources:
            fields = port_of(source).unpack(beats[frame]).fields
            words = registers.parameter_words({key: int(raw[0]) for key, raw in fields.items()})
            yield from ((_Step.WRITE, offset, word) for offset, word in words)
            yield _Step.WRITE, registers["hold"].offset, 0
        yield _Step.RELEASE, 0, 0
        yield _Step.AWAIT, registers["frames_started"].offset, frame + 1
    yield _Step.AWAIT, registers["frames_done"].offset, frames
    yield _Step.END, 0, 0
