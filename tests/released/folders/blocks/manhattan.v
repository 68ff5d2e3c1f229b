// The sum of three coordinates, two cycles after they arrive. Every register takes `enable`.
module manhattan #(parameter BITS = 16) (
    input clk,
    input enable,
    input [BITS-1:0] in_x, in_y, in_z,
    output reg [BITS+1:0] out_length
);
  reg [BITS:0] xy;
  reg [BITS-1:0] z;
  always @(posedge clk) if (enable) begin
    xy <= in_x + in_y;
    z <= in_z;
    out_length <= xy + z;
  end
endmodule
