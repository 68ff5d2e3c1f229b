"""Each operator in Amaranth, and the line buffers, boundary and top level around them."""
