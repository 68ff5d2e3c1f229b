"""Writes Amaranth's netlist as Verilog that people can read and that passes lint.

Amaranth's own way, through Yosys, leaves widths implicit, keeps dead wires and numbers its ports.
"""
