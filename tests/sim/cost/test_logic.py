"""The model's logic against the netlist's, and what its clock depends on."""

from collections import Counter
from operator import and_, invert, or_, xor
from random import Random

import numpy as np
import pytest

import streamgrid as sg
from streamgrid.commands.synth.counting import Count
from streamgrid.commands.synth.fabrics import ECP5
from streamgrid.dataflow.logic import LEAST_GATED, total
from streamgrid.dataflow.operator import Operator, Read, Schedule, paced
from streamgrid.rtl_templates.verilog import emit
from streamgrid.sim.cost.logic import stage_logic
from tests.conformance.case import all_cases

CASES = all_cases()
GATES = {"~": invert, "&": and_, "|": or_, "^": xor, "choose": lambda s, a, b: s & a | ~s & b}
FRAME = np.random.default_rng(0).normal(size=(1024, 3))


def modelled_flip_flops(plan):
    built = total(stage_logic(plan, stage) for stage in plan.graph.stages.values())
    free = built.register_bits + built.control_bits
    return {"all": free + built.gated_bits + built.counter_bits, "free": free}


class Clocks(Count):
    """Sorts flip-flops by their enables, as clock gating does."""

    def flip_flops(self):
        """Each one's part, and whether it is clocked in every cycle in which the design runs."""
        # A value has a bit for each of 256 trials, in which the design runs and the rest is random.
        values, random = {0: 0, 1: -1}, Random(0)
        for signal in self._netlist.nets.signals:
            if signal.name in ("rst", "enable", "advance", "running") and len(signal) == 1:
                bit = self._bit(self._netlist.value_of(signal)[0])
                # A hold's enable is a flip-flop, unlike the others of its name.
                if signal.name != "running" or bit > 0:
                    values.setdefault(bit, -(signal.name != "rst"))

        def value(bit):
            if bit not in values and bit < 0:
                values[bit] = GATES[self._gates.kinds[bit]](*map(value, self._gates.inputs[bit]))
            return values.setdefault(bit, random.getrandbits(256))

        groups = Counter((part, enable) for part, _, enable, _ in self._flops)
        for (part, enable), size in groups.items():
            yield from [(part, ~value(enable) % 2**256 == 0 or size < LEAST_GATED)] * size


def counted_flip_flops(plan):
    """Those of the design's own netlist, with every memory as a black box."""
    netlists = emit(plan).netlists
    top, *units = (Clocks(each, ECP5, {}) for each in netlists.values())
    copies = [sum(held[name] for held in top.instances.values()) for name in netlists][1:]
    are_free = [is_free for _, is_free in top.flip_flops()]
    for unit, count in zip(units, copies, strict=True):
        are_free += [is_free for _, is_free in unit.flip_flops()] * count
    return {"all": len(are_free), "free": sum(are_free)}


def assert_as_in_the_netlist(plan):
    modelled, counted = modelled_flip_flops(plan), counted_flip_flops(plan)
    assert modelled["all"] == pytest.approx(counted["all"], rel=0.15)
    assert modelled["free"] == pytest.approx(counted["free"], rel=0.3)
    return counted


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
        "tiles",
    ],
)
def test_it_has_about_the_netlists_flip_flops(name):
    case = CASES[f"{name}-0"]()
    plan = sg.Backend().plan(case.graph, case.frames)
    assert_as_in_the_netlist(plan)


def wide_layers():
    """As in a network: wide vectors between layers that have few multipliers."""
    random = np.random.default_rng(0)
    features = sg.source(chunk=8, bits=8).map(lambda p: p.xyz.steps())
    for inputs, outputs, reuse in ((3, 64, 1), (64, 192, 4)):
        weights = random.integers(-128, 128, (outputs, inputs))
        scaling = {"multiplier": 2**15, "shift": 23, "relu": True}
        features = sg.dense(features, weights, **scaling, multipliers=32, reuse=reuse)
    return sg.Graph(out=features.map(lambda f: f >> 1).reduce("max"))


def test_few_of_a_networks_flip_flops_run_free():
    (plan,) = sg.plan(wide_layers, FRAME).plans
    counted = assert_as_in_the_netlist(plan)
    assert counted["free"] < 0.05 * counted["all"]


def test_the_image_engine_has_about_the_netlists_flip_flops():
    (plan,) = sg.plan("knn", settings={"lidar": "VLP-16", "engine": "image"}).plans
    assert_as_in_the_netlist(plan)


def lengths():
    points = sg.source(chunk=64, bits=12, split="serial")
    return sg.Graph(out=points.map(lambda p: sg.sqrt(p.xyz.steps().dot(p.xyz.steps()), 0)))


def test_an_expression_that_is_folded_in_time_is_smaller_but_takes_more_energy():
    fast, slow = (
        sg.run(lengths, FRAME, backend="cycle", target=sg.Target(cycles_per_point=pace))
        for pace in (1, 8)
    )
    for (plan,) in (fast.plans, slow.plans):
        assert_as_in_the_netlist(plan)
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
