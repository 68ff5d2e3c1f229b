"""The AXI4-Stream ports of a design."""
