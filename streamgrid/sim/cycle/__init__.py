"""The cycle model, which needs no Verilator."""
