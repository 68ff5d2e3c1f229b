import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamgrid as sg
from streamgrid.dataflow.schedule.plan import schedule
from streamgrid.dataflow.timing import Timing
from streamgrid.driver.beats import port_of
from streamgrid.sim.cycle.backend import CycleBackend
from streamgrid.sim.dram.port_buffers import _Demand, with_port_buffers
from streamgrid.sim.rtl.backend import RtlBackend
from streamgrid.sim.stalls import Stalls
from tests import yosys

CLOUD = sg.PointCloud(np.random.default_rng(0).normal(size=(1000, 3)))
SMALL = {"chunk": 32, "leaf": 8, "deadline": 48, "split": "axis", "bits": 8}


def bursty(compact):
    found = sg.knn(sg.source(**SMALL), k=4).distance2
    close = found.filter(lambda d: d.max() < 0.3)
    return sg.Graph(near=found, close=close.compact() if compact else close)


def simulated(graph, plan, **options):
    backend = CycleBackend(planner=lambda _: plan, **options)
    backend.run(graph, [CLOUD])
    return backend.tallies[graph]


@pytest.mark.parametrize("spare", [1.01, 1.5, 2])
def test_above_the_mean_demand_buffers_end_the_stalls_and_none_is_much_too_deep(spare):
    graph = bursty(compact=False)
    plain = CycleBackend().plan(graph, [CLOUD])
    bandwidth = spare * mean_demand(plain)
    plan = with_port_buffers(plain, bandwidth)
    tally = simulated(graph, plan, bandwidth=bandwidth)
    assert tally.stalls["near"] == tally.stalls["close"] == 0
    assert tally.simulated - tally.predicted < plan.period
    assert simulated(graph, plain, bandwidth=bandwidth).simulated > 1.05 * tally.simulated
    halved = {n: replace(b, depth=max(b.depth // 2, 3)) for n, b in plan.port_buffers.items()}
    smaller = replace(plan, port_buffers=halved)
    assert simulated(graph, smaller, bandwidth=bandwidth).simulated > tally.simulated


def mean_demand(plan):
    ports = [*plan.graph.sources, *plan.graph.outputs]
    return sum(32 * port_of(stage).token_bytes for stage in ports) / plan.period


def test_buffers_in_rtl_hold_the_planned_bits_and_stall_as_the_cycle_model_does(tmp_path):
    def planner(graph):
        plan = schedule(graph)
        buffers = with_port_buffers(plan, 1.2 * mean_demand(plan)).port_buffers
        return replace(plan, port_buffers=buffers | {"points": replace(buffers["points"], depth=5)})

    graph, stalls = bursty(compact=True), Stalls(idle=0.85, stall=0.85, seed=1)
    rtl = RtlBackend(planner=planner, stalls=stalls)
    rtl.run(graph, [CLOUD])
    measured = rtl.tallies[graph]
    modelled = simulated(graph, measured.plan, stalls=stalls)
    assert all(measured.plan.port_buffer(name).depth > 3 for name in ("near", "close"))
    assert (measured.simulated, measured.stalls) == (modelled.simulated, modelled.stalls)
    assert measured.stalls["points"] > 0 < measured.stalls["near"]
    (design,) = rtl.designs()
    bits = yosys.memory_bits(design.sources, design.name, tmp_path)
    assert bits == measured.plan.memory_bits()["total"]


def test_a_folder_keeps_its_bandwidth_and_its_trace_shows_the_traffic(tmp_path):
    planned = sg.plan(
        "knn", CLOUD, tmp_path / "plan", settings=SMALL | {"k": 4}, bandwidth=6
    ).report
    plain = sg.plan("knn", CLOUD, settings=SMALL | {"k": 4}).report
    report = sg.run(tmp_path / "plan", CLOUD, tmp_path / "run", backend="cycle").report
    assert report["memory_bits"] == planned["memory_bits"] != plain["memory_bits"]
    assert any("port_buffer" in stage for stage in report["stages"])
    assert all("stall_cycles" in stage for stage in report["stages"])
    events = json.loads((tmp_path / "run/trace.json").read_text())["traceEvents"]
    rates = [event["args"]["value"] for event in events if event["name"] == "DRAM bytes a cycle"]
    mean = report["activity"]["dram_bits"] / 8 / report["cycles"]["simulated"]
    assert mean < max(rates) <= 6


@given(
    st.lists(st.tuples(st.integers(1, 5), st.integers(0, 9)), max_size=3),
    st.integers(0, 20),
    st.floats(1, 4),
)
def test_a_backlog_is_that_of_a_queue_followed_beat_by_beat(counts_and_gaps, rest, spare):
    loops, span = [], 0
    for count, gap in counts_and_gaps:
        loops.insert(0, (count, span + 1 + gap))
        span += (count - 1) * loops[0][1]
    timing = Timing(span + 1 + rest, tuple(loops))
    plan = SimpleNamespace(period=timing.period, writes=lambda name: timing)
    points = sg.source(chunk=8, split="serial", resolution=1)
    demand = _Demand(plan, sg.Graph(x=points.x).outputs[0])
    rate = min(spare * timing.tokens / timing.period, 1)
    waiting = most = 0
    for gap in np.diff(timing.at(np.arange(4 * timing.tokens))):
        waiting = max(waiting + 1 - rate * gap, 0)
        most = max(most, waiting)
    assert demand.backlog(spare * demand.mean) == pytest.approx(max(most + rate - 1, 0), abs=1e-9)
