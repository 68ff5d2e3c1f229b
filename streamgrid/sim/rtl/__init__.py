"""The RTL bench: Verilator, cocotb and the monitor."""
