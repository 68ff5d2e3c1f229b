"""The model's logic against the netlist's, and what its clock depends on."""

import numpy as np
import pytest

import streamgrid as sg
from streamgrid.commands.synth.counting import Count
from streamgrid.commands.synth.fabrics import ECP5
from streamgrid.dataflow.logic import total
from streamgrid.dataflow.operator import Operator, Read, Schedule, paced
from streamgrid.rtl_templates.verilog import emit
from streamgrid.sim.cost.logic import stage_logic
from tests.conformance.case import all_cases

CASES = all_cases()
FRAME = np.random.default_rng(0).normal(size=(1024, 3))


def modelled_flip_flops(plan):
    built = total(stage_logic(plan, stage) for stage in plan.graph.stages.values())
    return built.register_bits + built.control_bits


def counted_flip_flops(plan):
    """Those of the design's own netlist, with every memory as a black box."""
    top, *units = (netlists := emit(plan).netlists).values()
    counts = [Count(each, ECP5, {}) for each in (top, *units)]
    each = [sum(used["flip_flops"] for used in count.used.values()) for count in counts]
    copies = [sum(held[name] for held in counts[0].instances.values()) for name in netlists]
    return each[0] + np.dot(each[1:], copies[1:])


@pytest.mark.parametrize(
    "name",
    [
        "arithmetic",
        "row_stencils",
        "top_k",
        "sort",
        "voxelize",
        "sample",
        "interpolate",
        "kdtree",
        "window_search",
        "resident",
        "scans_and_tables_at_a_token_a_cycle",
        "compact_chunks_and_groups",
        "ouster_packets",
        "blend",
    ],
)
def test_it_has_about_the_netlists_flip_flops(name):
    case = CASES[f"{name}-0"]()
    plan = sg.Backend().plan(case.graph, case.frames)
    assert modelled_flip_flops(plan) == pytest.approx(counted_flip_flops(plan), rel=0.15)


def lengths():
    points = sg.source(chunk=64, bits=12, split="serial")
    return sg.Graph(out=points.map(lambda p: sg.sqrt(p.xyz.steps().dot(p.xyz.steps()), 0)))


def test_an_expression_that_is_folded_in_time_is_smaller_and_is_clocked_for_longer():
    fast, slow = (
        sg.run(lengths, FRAME, backend="cycle", target=sg.Target(cycles_per_point=pace))
        for pace in (1, 8)
    )
    for (plan,) in (fast.plans, slow.plans):
        assert modelled_flip_flops(plan) == pytest.approx(counted_flip_flops(plan), rel=0.15)
    assert slow.report["area_um2"] < 0.8 * fast.report["area_um2"]
    assert slow.report["energy_pj"]["compute"] > 1.5 * fast.report["energy_pj"]["compute"]


def test_a_stall_stops_the_clock():
    free, stalled = (sg.run(lengths, FRAME, backend="cycle", stall=p).report for p in (0, 0.5))
    assert stalled["cycles"]["simulated"] > 1.5 * free["cycles"]["simulated"]
    assert stalled["energy_pj"]["compute"] == free["energy_pj"]["compute"]


class OnlyActivity(Operator):
    def __init__(self, tokens):
        super().__init__("own", tokens=tokens)
        self.type = tokens.type

    def schedule(self, period, arriving):
        reads = paced(arriving["tokens"], lanes=1)
        return Schedule({"tokens": Read.in_order("tokens", reads)}, reads.delayed(2))

    def activity(self, live):
        return {"add_bits": 30 * self.type.tokens, "register_bits": 500 * self.type.tokens}


def test_an_operator_that_gives_only_its_activity_is_built_from_a_cycles_share():
    (plan,) = sg.plan(sg.Graph(out=OnlyActivity(sg.source(chunk=8).x).output), FRAME).plans
    built = stage_logic(plan, plan.graph.stages["own"])
    assert (built.add_bits, built.register_bits) == (30, 500)
