from importlib.resources import files

import pytest

import streamgrid as sg
from streamgrid.sim.cost.technology import FIGURES, load_technology
from streamgrid.sim.dram.device import Accesses

BUNDLED = load_technology()


def changed(technology):
    return {n: v for n in FIGURES if (v := getattr(technology, n)) != getattr(BUNDLED, n)}


def test_a_file_replaces_only_its_own_figures_and_a_later_layer_wins(tmp_path):
    file = tmp_path / "mine.toml"
    file.write_text("format = 2\nclock_mhz = 250\nadd_bit_pj = 1\n[sram_bit_um2]\nvalue = 2\n")
    technology = load_technology([file, {"add_bit_pj": 3}])
    assert changed(technology) == {"clock_mhz": 250, "add_bit_pj": 3, "sram_bit_um2": 2}
    assert technology.name == "22 nm, mine, add_bit_pj=3"
    assert len({t.sha256 for t in (BUNDLED, technology, load_technology(file))}) == 3
    assert not technology.waits


def test_the_later_of_a_device_and_a_flat_price_prices_dram():
    row = Accesses(bits=512, reads=1, activations=1)
    assert load_technology([{"dram": "ddr4"}, {"dram_bit_pj": 2}]).dram_pj(row) == 1024
    named = load_technology([{"dram_bit_pj": 2}, {"dram": "ddr4"}])
    assert named.dram_pj(row) == named.dram.read_pj + named.dram.activation_pj
    assert named.waits


def test_a_table_finds_its_dram_beside_itself(tmp_path):
    text = (files("streamgrid.sim.dram") / "lpddr4.toml").read_text()
    (tmp_path / "one.toml").write_text(text.replace("channels = 4", "channels = 1"))
    (tmp_path / "tech.toml").write_text('format = 2\ndram = "one.toml"\n')
    narrow = load_technology(tmp_path / "tech.toml")
    assert narrow.dram_bandwidth == pytest.approx(BUNDLED.dram_bandwidth / 4)
    (tmp_path / "one.toml").write_text(text.replace("RAS = 68", ""))
    with pytest.raises(sg.InputError, match=r"one\.toml: \[clocks\] must have .*RAS"):
        load_technology(tmp_path / "tech.toml")


@pytest.mark.parametrize(
    ("tech", "message"),
    [
        ({"dram_pj": 1}, "dram_pj is not a figure"),
        ({"dram": "hbm"}, "dram=hbm is unknown"),
        ({"clock_mhz": 0}, "clock_mhz=0"),
        ({"sram_kib": [2, 4]}, "same length"),
        (7, "tech=7 is impossible"),
    ],
)
def test_wrong_figures_are_refused(tech, message):
    with pytest.raises(sg.InputError, match=message):
        load_technology(tech)


def test_a_users_baseline_can_still_price_a_bit_of_dram():
    dram = BUNDLED.dram
    burst = (dram.read_pj + dram.write_pj) / 2 + dram.activation_pj / 64
    assert BUNDLED.dram_bit_pj == pytest.approx(burst / 256)
