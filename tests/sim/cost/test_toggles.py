"""The toggle counter of benchmarks/energy_check.py, on a netlist that can be counted on paper."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

LIBERTY = """
cell (NAND) { area : 2;
  pin(A) { direction : input; capacitance : 1; } pin(B) { direction : input; capacitance : 10; }
  pin(Y) { direction : output; function : "(!(A B))"; } }
cell (DFF) { area : 5; ff (S, SN) { next_state : "D"; clocked_on : "CLK"; }
  pin(CLK) { direction : input; capacitance : 3; } pin(D) { direction : input; capacitance : 1; }
  pin(Q) { direction : output; function : "S"; } }
cell (GATE) { area : 7; clock_gating_integrated_cell : "latch_posedge";
  pin(CLK) { direction : input; capacitance : 4; clock_gate_clock_pin : true; }
  pin(E) { direction : input; capacitance : 2; clock_gate_enable_pin : true; }
  pin(GCLK) { direction : output; clock_gate_out_pin : true; } }
"""
# The output is the input's complement, a cycle later.
BLIF = """
.inputs clk rst s_tdata s_tlast s_tvalid m_tready
.outputs s_tready m_tdata m_tlast m_tvalid
.names $true s_tready
.subckt NAND A=s_tdata B=$true Y=inverted
.cname gate
.subckt GATE CLK=clk E=s_tvalid GCLK=gated
.cname clock
.subckt DFF CLK=gated D=inverted Q=m_tdata
.cname data
.subckt DFF CLK=clk D=s_tlast Q=m_tlast
.cname last
.subckt DFF CLK=clk D=s_tvalid Q=m_tvalid
.cname valid
.end
"""
BEATS = np.array([[1, 0], [0, 0], [0, 0], [1, 1]])


@pytest.fixture
def streamed(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "benchmarks")
    toggles = import_module("toggles")
    (tmp_path / "cells.lib").write_text(LIBERTY)
    netlist, types = toggles.read_blif(BLIF), toggles.read_liberty(tmp_path / "cells.lib")

    def stream(expected):
        simulator = toggles.Simulator(netlist, types, {})
        simulator.reset()
        simulator.stream({"s": BEATS}, {"m": expected}, limit=20)
        return {cell.name: simulator.switched(cell, types[cell.kind]) for cell in netlist.cells}

    return stream


def test_toggles_are_weighted_by_their_pins(streamed):
    # Five cycles, each with two edges at a clock pin. The clock gate is open in four of them.
    expected = {
        "gate": (3, 0),
        "clock": (4, 40),
        "data": (3, 24),
        "last": (1, 30),
        "valid": (2, 30),
    }
    assert streamed(BEATS ^ [1, 0]) == expected


def test_a_wrong_output_is_refused(streamed):
    with pytest.raises(RuntimeError, match="beat 0 of m"):
        streamed(BEATS)
