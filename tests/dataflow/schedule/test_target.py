"""Targets: the least folding, a latency bound, whole blocks and a time limit."""

import json
from dataclasses import dataclass
from itertools import product

import numpy as np
import pytest

import streamgrid as sg
from streamgrid import Target, declared
from streamgrid.cli import main
from streamgrid.dataflow.schedule.ilp import total_bits
from streamgrid.dataflow.schedule.plan import schedule

CLOUD = np.random.default_rng(0).normal(size=(256, 3))
SMALL = {"chunk": 64, "leaf": 8, "deadline": 32, "k": 4}


def knn(target=None, **settings):
    return sg.plan("knn", CLOUD, settings=SMALL | settings, target=target)


def units(result):
    return result.plans[0].activity(0)["distance_units"]


@pytest.mark.parametrize("cycles", [32, 9, 4, 2.5])
def test_it_takes_the_fewest_units_that_meet_the_rate(cycles):
    chosen = knn(Target(cycles_per_point=cycles))
    fewest = next(n for n in (1, 2, 4, 8, 16) if knn(units=n).report["period"] <= 64 * cycles)
    assert units(chosen) == fewest
    assert chosen.report["target"]["planned"]["cycles_per_point"] <= cycles


def test_lanes_grow_below_a_cycle_a_point_and_change_no_result():
    def scaled() -> sg.Graph:
        heights = sg.source(chunk=16).z.map(lambda z: z.steps() * 3)
        return sg.Graph(height=heights, top=heights.reduce("max"))

    plain = sg.run(scaled, CLOUD, backend="cycle")
    wide = sg.run(scaled, CLOUD, target=Target(cycles_per_point=0.3))
    assert (plain.report["period"], wide.report["period"], wide.report["mismatches"]) == (16, 4, 0)
    assert all(np.array_equal(plain.outputs[name], wide.outputs[name]) for name in plain.outputs)


def test_an_unreachable_rate_names_the_bottleneck_and_a_best_that_can_be_had():
    with pytest.raises(sg.CheckError, match=r"'knn.scan'.*fixed.*best is 244.1 frames"):
        knn(Target(fps=300, clock=1e6), units=2)
    assert knn(Target(fps=244.1, clock=1e6), units=2).report["period"] == 1024


def test_a_host_function_counts_every_call():
    @dataclass(frozen=True, kw_only=True)
    class Twice(sg.Pipeline):
        def graph(self):
            return sg.Graph(found=sg.knn(sg.source(chunk=64), k=4, leaf=8, deadline=32))

        def host(self, backend, frames, graph):
            backend.run(graph, frames)
            return backend.run(graph, frames)[0]

    assert units(sg.plan(Twice, CLOUD, target=Target(cycles_per_point=16))) == 4


@pytest.mark.parametrize("clock", ["1MHz", "1e6", "1", "1000 kHz"])
def test_the_folder_keeps_the_target_and_its_frame(tmp_path, clock):
    np.save(tmp_path / "cloud.npy", CLOUD)
    first, again = tmp_path / "first", tmp_path / "again"
    options = [f"--set={name}={value}" for name, value in SMALL.items()]
    options += ["--fps", "300", "--clock", clock]
    assert main(["plan", "knn", str(tmp_path / "cloud.npy"), "-o", str(first), *options]) == 0
    assert main(["plan", str(first), "-o", str(again)]) == 0
    reports = [json.loads((folder / "report.json").read_text()) for folder in (first, again)]
    assert reports[0]["period"] == 512 and reports[0]["buffers"] == reports[1]["buffers"]


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ("--fps 10", 2),
        ("--fps nan --clock 1", 2),
        ("--fps 1 --clock fast", 2),
        ("--fps 1 --clock 0", 2),
        ("--points 0", 2),
        ("--fps 1e6 --clock 100MHz", 1),
        ("--latency 10", 1),
    ],
)
def test_exit_status(tmp_path, options, status):
    assert main(["plan", "knn", "-o", str(tmp_path), *options.split()]) == status


def test_a_latency_bound_buys_units():
    loose, tight = knn(Target(latency=10**6)), knn(Target(latency=1500))
    assert units(loose) == 1 < units(tight) and tight.report["latency_cycles"] <= 1500


def zigzag():
    """The least memory starts `b` late, which delays its other, slow output."""
    a, b = declared.source("a", points=50), declared.source("b", points=50)
    joined = declared.stencil(declared.stencil(a, stage=30), b)
    return sg.Graph(joined=joined, slow=declared.stencil(b, name="long", stage=40))


def test_a_latency_bound_costs_memory():
    free = schedule(zigzag())
    bounded = schedule(zigzag(), latency=free.latency - 10)
    assert bounded.latency == free.latency - 10 and bounded.optimal
    assert bounded.memory_bits()["total"] == free.memory_bits()["total"] + 10 * 16
    with pytest.raises(sg.CheckError, match=r"'long'.*best is 94"):
        schedule(zigzag(), latency=93)


def test_depths_in_whole_blocks_equal_exhaustive_search():
    source = declared.source(points=100)
    short = declared.stencil(declared.stencil(source, name="a", bits=15), name="b", bits=17)
    join = declared.stencil(short, declared.stencil(source, name="slow", stage=70), name="join")
    plan = schedule(sg.Graph(out=join), block_words=48)
    least = min(
        total_bits(plan.buffers, {"source": 0, "slow": 1, "a": a, "b": b, "join": 72})
        for a, b in product(range(1, 71), repeat=2)
        if a + 2 <= b
    )
    assert plan.optimal and plan.memory_bits()["buffers"] == least < plan.earliest_bits
    assert all(depth <= 16 or depth % 48 == 0 for depth in plan.depths.values())


def test_out_of_time_it_gives_a_valid_plan_and_the_gap():
    report = sg.run(zigzag, backend="cycle", target=Target(solver_seconds=0)).report
    assert not report["optimal"] and 0 < report["gap"] < 1
    assert report["memory_bits"]["buffers"] <= report["earliest_start_buffer_bits"]
    assert report["cycles"]["simulated"] == report["cycles"]["predicted"]


def test_the_bottleneck_is_the_stage_that_cannot_fold_and_not_one_as_slow():
    points = sg.source(split="serial", chunk=64, deadline=32)
    graph = sg.Graph(near=sg.gather(sg.knn(points, k=4).index, points).z)
    with pytest.raises(sg.CheckError, match="bottleneck is stage 'gather"):
        sg.plan(graph, np.zeros((64, 3)), target=sg.Target(cycles_per_point=3))
