"""`resident`, `thin` and `hand_over`, against scipy and plain Python."""

import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import KDTree

import streamgrid as sg
from streamgrid.dataflow.operators.cells import CellTable
from streamgrid.driver.beats import port_of
from streamgrid.driver.interface import Interface
from streamgrid.host.graphs import quick_plan
from streamgrid.kernels.cells import slots_and_tags
from streamgrid.rtl_templates.export.chip import chip_files
from streamgrid.rtl_templates.verilog import emit
from streamgrid.sim.rtl.backend import RtlBackend
from streamgrid.sim.stalls import Stalls
from streamgrid.tools import search_path
from tests.conformance.cases.resident import case_replay, cloud, handing, source
from tests.rtl_templates.designs import assert_passes_lint


def kept_by_hand(points, capacity, held):
    """Adds `points` to `held`, which has a cell and a point for each slot. Gives those lost."""
    cells, lost = np.floor(points).astype(int) // 4, 0
    slots = slots_and_tags(CellTable(6, 2, capacity), *cells.T)[0]
    for slot, cell, point in zip(slots, map(tuple, cells), np.floor(points), strict=True):
        lost += held.setdefault(slot, (cell, point))[0] != cell
    return lost


def searching(capacity, k):
    points = source(8)
    near = sg.resident(points.filter(lambda p: p.stores == 1), points, k, 4, capacity=capacity)
    return sg.Graph(near=near)


@settings(max_examples=15)
@given(st.integers(0, 99), st.sampled_from([64, 512, 4096]), st.integers(1, 9))
def test_it_finds_exactly_the_nearest_of_what_earlier_frames_left(seed, capacity, k):
    rng, graph, held = np.random.default_rng(seed), searching(capacity, k), {}
    backend = sg.Backend(planner=quick_plan)
    for replaces in (0, 0, 1, 0):
        stored, asking = cloud(rng, 150).points, cloud(rng, 40).points
        frames = [
            sg.PointCloud(points, attributes={"stores": np.full(len(points), flag)})
            for points, flag in ((stored, 1), (asking, 0))
        ]
        (loading,) = backend.run(graph, frames[:1], {"replace": replaces})
        (found,) = backend.run(graph, frames[1:])
        held = {} if replaces else held
        assert loading["resident_overflow"] == kept_by_hand(stored, capacity, held)

        tree = KDTree([point for _, point in held.values()])
        distances = tree.query(np.floor(asking), k, distance_upper_bound=6.001)[0].reshape(-1, k)
        query, rank = np.nonzero(np.isfinite(distances))
        assert found["near_rank"].tolist() == rank.tolist()
        assert np.allclose(found["near_distance2"], distances[query, rank] ** 2)
        offsets = np.stack([found[f"near_d{axis}"] for axis in "xyz"], 1)
        assert not tree.query(np.floor(asking)[query] + offsets)[0].any()


def test_a_slot_and_a_tag_name_one_cell_and_a_window_meets_no_slot_of_a_layer_twice():
    slots, tags = slots_and_tags(CellTable(8, 3, 256), *np.indices((32, 32, 32)))
    assert len(np.unique(slots + 256 * tags)) == 32**3 and slots.max() == 255
    assert len(np.unique(slots[5:9, 2:6, 7] >> 4)) == 16


def test_a_reset_empties_the_set():
    graph, backend, points = searching(512, 1), sg.Backend(), np.full((1, 3), 9.0)
    stored, asking = (sg.PointCloud(points, attributes={"stores": [flag]}) for flag in (1, 0))
    assert len(backend.run(graph, [stored, asking])[1]["near_rank"]) == 1
    backend.reset()
    assert len(backend.run(graph, [asking])[0]["near_rank"]) == 0


@pytest.mark.parametrize("capacity", [64, 4096])
def test_thin_keeps_the_first_point_of_each_slot_in_every_frame(capacity):
    frames = [cloud(np.random.default_rng(seed), 300) for seed in (0, 0, 1)]
    graph = sg.Graph(kept=sg.thin(source(8), 4, capacity=capacity))
    for frame, found in zip(frames, sg.Backend().run(graph, frames), strict=True):
        kept_by_hand(frame.points, capacity, held := {})
        kept = np.floor(frame.points[found["kept_valid"]])
        assert kept.tolist() == [point.tolist() for _, point in held.values()]


def test_frames_are_handed_over_in_order_with_no_host_and_no_dram():
    rng, backend, (first, second) = np.random.default_rng(0), sg.Backend(), handing(8)
    sent = backend.run(first, [cloud(rng, count) for count in (300, 9, 9)])
    steps = dict(backend.host_steps.bytes)
    for found in backend.run(second, [sent[0], sent[0]]):
        assert found["stores"].tolist() == sent[0]["sent_stores"][:32].tolist()
    assert sent[0]["sent_overflow"] == len(sent[0]["sent"]) - 32 > 0
    assert backend.host_steps.bytes == steps
    wired = backend.tallies[first].counted["sent"], backend.tallies[second].counted["handed"]
    assert not any(counts["dram_bits"] for counts in wired)
    with pytest.raises(sg.InputError, match=r"holds frame 0.*not frame 2"):
        backend.run(second, [sent[2]])
    with pytest.raises(sg.InputError, match="wired to another graph"):
        backend.run(second, [cloud(rng, 5)])


def test_rtl_keeps_its_state_from_call_to_call_under_pauses_and_loses_it_at_a_reset():
    """The backend raises unless each call equals the kernels, which the tests above pin down."""
    case, backend = case_replay(np.random.default_rng(0)), RtlBackend(stalls=Stalls(0.3, 0.3))
    first, again, *_ = [backend.run(case.graph, [frame])[0] for frame in case.frames]
    assert len(again["near"]) > len(first["near"])
    backend.reset()
    assert backend.run(case.graph, case.frames[:1])[0]["near"].tolist() == first["near"].tolist()
    backend.close()
    with pytest.raises(sg.InputError, match="simulation has ended"):
        backend.run(case.graph, case.frames[:1])


_CHIP_BENCH = """
module bench;
  reg clk = 0, rst = 1;
  always #1 clk = !clk;
  initial #6 rst = 0;
  initial #6000 $finish;
  reg [{bits}:0] beats [0:{count}];
  initial $readmemh("beats.hex", beats);
  integer n = 0, runs = 0;
  wire takes, asks, gives;
  wire [15:0] stores;
  always @(posedge clk) if (!rst) begin
    if (takes && n < {count}) n <= n + 1;
    if (asks && runs < 3) runs <= runs + 1;
    if (gives && stores[8]) $display("%0d", stores[0]);
  end
  streamgrid_top chip (.clk(clk), .rst(rst),
    .s_axis_points_tvalid(n < {count}), .s_axis_points_tready(takes),
    .s_axis_points_tdata(beats[n][{bits}-1:0]), .s_axis_points_tlast(beats[n][{bits}]),
    .s_axis_params_tvalid(runs < 3), .s_axis_params_tready(asks), .s_axis_params_tlast(1'b1),
    .s_axis_params_tdata(32'h10000 | (runs != 1)),
    .m_axis_stores_tvalid(gives), .m_axis_stores_tdata(stores), .m_axis_stores_tready(1'b1),
    .m_axis_near_tready(1'b1), .m_axis_sent_overflow_tready(1'b1),
    .m_axis_resident_overflow_tready(1'b1));
endmodule
"""


def test_the_joined_chip_passes_frames_from_one_graph_to_the_other(tmp_path):
    rng, backend, graphs = np.random.default_rng(1), sg.Backend(planner=quick_plan), handing(8)
    frames = [cloud(rng, count) for count in (30, 20)]
    sent = backend.run(graphs[0], frames)
    found = backend.run(graphs[1], [sent[0], sent[0], sent[1]])
    files = chip_files([emit(backend.plan(graph)) for graph in graphs])

    size, lines = port_of(graphs[0].stages["points"]).beat_bytes, []
    for frame in frames:
        packet = sg.encode(graphs[0], frame).packets["s_axis_points"]
        beats = [packet[start : start + size][::-1].hex() for start in range(0, len(packet), size)]
        lines += [*beats[:-1], "1" + beats[-1]]
    files["beats.hex"] = "\n".join([*lines, "0"])
    files["bench.v"] = _CHIP_BENCH.format(bits=8 * size, count=len(lines))
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert_passes_lint(tmp_path)
    script = "iverilog -g2005 -s bench -o bench.vvp bench.v -f files.f && vvp -n bench.vvp"
    options = {"cwd": tmp_path, "env": {"PATH": search_path()}, "capture_output": True}
    printed = subprocess.run(script, shell=True, check=True, text=True, **options).stdout.split()
    expected = np.concatenate([each["stores"] for each in found])
    assert [int(word) for word in printed if word in ("0", "1")] == expected.tolist()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda p: sg.thin(p, 5), "Use cell=4"),
        (lambda p: sg.thin(p, 4, capacity=100), "power of two"),
        (lambda p: sg.thin(p.x, 4), "positions x, y and z"),
        (lambda p: sg.thin(sg.source(resolution=1), 4), "Give source.. an origin"),
        (lambda p: sg.resident(p, p, 0, 4, capacity=64), "k=0"),
        (lambda p: sg.resident(p, p, 3, 4, capacity=64, units=3), "units=3"),
        (lambda p: sg.hand_over(p, 8), "capacity=8"),
        (lambda p: sg.Graph(a=sg.hand_over(p, 64)[1], b=source(16)), "no other source"),
        (
            lambda p: emit(quick_plan(handing(8)[1]), interface=Interface(control="axi-lite")),
            "Leave out --control",
        ),
    ],
)
def test_what_cannot_be_built_is_refused(make, message):
    with pytest.raises(sg.InputError, match=message):
        make(source(8))
