"""`build` publishes no Verilog that Verilator cannot elaborate."""

import pytest

import streamgrid as sg
from streamgrid.extend import Verilog, block

BLOCK = """module first(input clk, rst, enable, in_strobe, input [15:0] in_x, in_y, in_z,
                       output out_strobe, output [15:0] out_x);
  assign out_strobe = in_strobe;
  {}
endmodule
module inner(input [15:0] a, output [15:0] b); assign b = a; endmodule
"""


def build(folder, line):
    (folder / "first.v").write_text(BLOCK.format(line))
    design, outputs = Verilog(folder / "first.v", "first"), {"x": sg.fixed(16)}
    first = block(design, sg.source(chunk=4), outputs=outputs, latency=1, model=lambda p: p["x"])
    sg.build(sg.Graph(first=first), output=folder / "out")


@pytest.mark.parametrize(
    ("line", "message"),
    [("inner i(.enable(1), .a(in_x));", "Pin not found: 'enable'"), ("assign ;", "syntax error")],
)
def test_invalid_verilog_is_refused(tmp_path, line, message):
    with pytest.raises(sg.CheckError, match=message):
        build(tmp_path, line)
    assert not (tmp_path / "out").exists()


def test_a_vendors_primitive_is_let_through(tmp_path):
    build(tmp_path, "VENDOR_BUFFER i(.a(in_x), .b(out_x));")
    assert (tmp_path / "out/rtl/streamgrid_top.v").exists()
