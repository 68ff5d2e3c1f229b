import re
from importlib.resources import files

import numpy as np
import pytest

import streamgrid as sg
from streamgrid.dataflow.logic import total
from streamgrid.sim.cost.logic import stage_logic
from streamgrid.sim.cost.technology import load_technology

BUNDLED = (files("streamgrid.sim.cost") / "technology.toml").read_text()
FRAME = np.random.default_rng(0).normal(size=(1000, 3))


def table(folder, **values):
    text = BUNDLED
    for key, value in values.items():
        text = re.sub(rf"(\[{key}\]\nvalue = ).*", rf"\g<1>{value}", text)
    (folder / "tech.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    return folder / "tech.toml"


def product():
    return sg.Graph(out=sg.source(chunk=100, bits=8).map(lambda p: p.x.steps() * p.y.steps()))


def test_a_case_counted_on_paper(tmp_path):
    logic = {"multiply_bit_pair_pj": 1, "register_bit_pj": 0.5, "add_bit_pj": 3}
    tech = [table(tmp_path, **logic), {"dram_bit_pj": 2}]
    result = sg.run(product, FRAME, backend="cycle", tech=tech, settings={"split": "serial"})
    report, (plan,) = result.report, result.plans
    energy, cycles = report["energy_pj"], report["cycles"]["simulated"]
    # An 8 x 8 multiplier, and a register for its 16 bits and the valid bit. A beat of 18 bits is
    # written to three of the ports' six registers, and passes five multiplexers.
    written, selected = 1000 * (17 + 3 * 18), 1000 * 5 * 18
    built = total(stage_logic(plan, stage) for stage in plan.graph.stages.values())
    assert (built.gated_bits, built.register_bits) == (17 + 6 * 18, 0)
    control = built.control_bits * cycles + built.counter_bits * 1000
    registers = 0.9 * written + 0.95 * control + 1.35 * built.clock_gates * cycles
    assert energy["compute"] == pytest.approx(1000 * 64 + 0.5 * registers + 3 * 0.35 * selected)
    # Beats of 4 bytes in and 4 out.
    assert energy["dram"] == 2 * report["activity"]["dram_bits"] == 2 * 1000 * 64
    assert energy["total"] == pytest.approx(sum(v for k, v in energy.items() if k != "total"))
    assert energy["total"] == pytest.approx(sum(stage["energy"] for stage in report["stages"]))
    assert report["host_steps"] == [{"name": "quantise", "bytes": 16_000, "energy_pj": 256_000}]
    assert report["provenance"]["technology"] != load_technology().sha256


def test_leakage_goes_with_time(tmp_path):
    fast = sg.run(product, FRAME, backend="cycle").report["energy_pj"]
    slow = sg.run(product, FRAME, backend="cycle", tech=table(tmp_path, clock_mhz=250))
    assert slow.report["energy_pj"]["leakage"] == pytest.approx(4 * fast["leakage"])


def test_a_larger_memory_costs_more_and_the_tables_points_hold():
    technology = load_technology()
    costs = [technology.sram_pj(kib * 8192, 64, 0) for kib in (0.1, 2, 16, 32, 4096, 20_000)]
    assert (np.diff(costs) > 0).all()
    assert (costs[1], costs[3], costs[4]) == pytest.approx((0.65, 3.79, 43.9))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"add_bit_pj": -1}, "add_bit_pj=-1"),
        ({"sram_kib": [1, 2]}, "same length"),
        ({"sram_kib": 4}, "list"),
        ({"add_bit_pj": "eight"}, "line"),
    ],
)
def test_a_wrong_table_is_refused(tmp_path, values, message):
    with pytest.raises(sg.InputError, match=f"tech.toml: .*{message}"):
        load_technology(table(tmp_path, **values))
