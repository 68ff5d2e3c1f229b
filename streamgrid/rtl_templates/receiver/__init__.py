"""From a sensor's packets to its pixels: a parser, a judge of their order, and a FIFO."""
