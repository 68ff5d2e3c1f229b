import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamgrid as sg
from streamgrid.sim.dram.device import BUNDLED, load_dram
from streamgrid.sim.dram.timing import Stream, controller, next_beat_at

FRAME = np.random.default_rng(0).normal(size=(4000, 3))


def copy_x():
    return sg.Graph(out=sg.source(chunk=100).map(lambda p: p.x))


def rows_opened(dram, addresses):
    opened, count = {}, 0
    for address in addresses:
        rest, channel = divmod(address // dram.burst_bytes, dram.channels)
        row, bank = divmod(rest // (dram.row_bytes // dram.burst_bytes), dram.banks)
        count += opened.get((channel, bank)) != row
        opened[channel, bank] = row
    return count


def test_the_figures_of_ddr4_worked_out_by_hand():
    dram = load_dram("ddr4")
    assert dram.read_pj == pytest.approx(4 * 1.2 * (302 - 56) * 2.5 + 512 * 3.3)
    assert dram.activation_pj == pytest.approx(4 * 1.2 * (95 * 46.25 - 56 * 32.5 - 37 * 13.75))
    assert dram.bytes_a_second == pytest.approx(25.6e9 * (1 - 350 / 7800))


@pytest.mark.parametrize("name", BUNDLED)
@given(addresses=st.lists(st.integers(0, 2**18), max_size=60), size=st.integers(0, 30_000))
def test_activations_equal_those_of_banks_followed_one_access_at_a_time(name, addresses, size):
    dram = load_dram(name)
    assert dram.scattered(np.array(addresses, int)).activations == rows_opened(dram, addresses)
    bursts, stream = range(0, size, dram.burst_bytes), dram.stream(8 * size, written=True)
    assert (stream.writes, stream.activations) == (len(bursts), rows_opened(dram, bursts))


def test_a_first_read_waits_for_its_row_and_the_next_row_for_a_precharge():
    dram = load_dram("ddr4")
    # At the DRAM's own clock, so that cycles are the data sheet's.
    state, now, ends = controller(dram, 1600, [Stream(0, 64, 200)]), 0, []
    for beat in range(200):
        ends.append(next_beat_at(state, 0, beat, now))
        now = int(ends[-1])
    burst = 4 / (1 - 560 / 12480)
    assert ends[0] == pytest.approx(22 + 22 + burst)
    gaps = np.diff(ends)
    assert gaps[127] == pytest.approx(22 + 22)
    assert np.delete(gaps, 127) == pytest.approx(burst)


@pytest.mark.parametrize("name", BUNDLED)
def test_a_design_faster_than_its_dram_runs_at_nearly_the_drams_rate(name):
    report = sg.run(copy_x, FRAME, backend="cycle", tech={"dram": name, "clock_mhz": 1e4}).report
    bytes_a_second = 12 * len(FRAME) / report["cycles"]["simulated"] * 1e10
    assert 0.8 < bytes_a_second / load_dram(name).bytes_a_second < 1.1


@pytest.mark.parametrize("name", BUNDLED)
def test_the_trace_has_the_bursts_and_rows_that_the_report_prices(name, tmp_path):
    file, dram = tmp_path / "dram.trace", load_dram(name)
    options = {"backend": "cycle", "tech": {"dram": name}, "dram_trace": file}
    report = sg.run(copy_x, [FRAME, FRAME[:300]], **options).report
    addresses, kinds = zip(*map(str.split, file.read_text().splitlines()), strict=True)
    reads, writes = kinds.count("R"), kinds.count("W")
    assert reads == sum(-(-8 * n // dram.burst_bytes) for n in (4000, 300))
    assert len(set(addresses)) == len(addresses) == reads + writes
    assert "W" in kinds[: len(kinds) // 10]
    opened = rows_opened(dram, [int(address, 16) for address in addresses])
    assert report["energy_pj"]["dram"] == pytest.approx(
        reads * dram.read_pj + writes * dram.write_pj + opened * dram.activation_pj
    )


def test_a_trace_never_replaces_a_file_of_the_users(tmp_path):
    (file := tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(sg.InputError, match=r"--dram-trace .* is in the way"):
        sg.run(copy_x, FRAME, backend="cycle", dram_trace=file)
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("notes.txt", "mine")]
