// Plays the frames in sent.txt into the system's PHY, and writes those that it sends to received.txt.
// A frame to play is its time in nanoseconds, its size and its bytes. A frame received is a line.
`timescale 1ns / 1ps
module bench;
  reg sys_clk = 0, eth_clk = 0, rst = 1;
  always #12.5 sys_clk = !sys_clk;
  always #4 eth_clk = !eth_clk;
  initial #100 rst = 0;

  reg rx_valid = 0, rx_last = 0, was_sending = 0;
  reg [7:0] rx_data = 0;
  wire tx_valid;
  wire [7:0] tx_data;
  system dut (
    .sys_clk(sys_clk), .sys_rst(rst),
    .eth_rx_clk(eth_clk), .eth_rx_rst(rst), .eth_tx_clk(eth_clk), .eth_tx_rst(rst),
    .rx_valid(rx_valid), .rx_last(rx_last), .rx_data(rx_data),
    .tx_valid(tx_valid), .tx_data(tx_data)
  );

  integer sent, received, size, at;
  reg [63:0] due, afterwards;
  reg [7:0] octet;
  initial begin
    sent = $fopen("sent.txt", "r");
    received = $fopen("received.txt", "w");
    if (!$value$plusargs("afterwards=%d", afterwards)) afterwards = 0;
    while ($fscanf(sent, "%d %d", due, size) == 2) begin
      if (due > $time) #(due - $time);
      for (at = 1; at <= size; at = at + 1) begin
        if ($fscanf(sent, "%h", octet) != 1) $fatal(1, "sent.txt is cut short.");
        @(negedge eth_clk) {rx_valid, rx_last, rx_data} = {1'b1, at == size, octet};
      end
      // The least gap between two frames.
      repeat (12) @(negedge eth_clk) rx_valid = 0;
    end
    #(afterwards) $fclose(received);
    $finish;
  end

  // As on the wire, a frame ends in the first cycle without a byte.
  always @(posedge eth_clk) if (!rst) begin
    if (tx_valid) $fwrite(received, "%h", tx_data);
    else if (was_sending) $fwrite(received, "\n");
    was_sending <= tx_valid;
  end
endmodule
