"""Dense layers against exact arithmetic, their rounding rule, and their foldings in RTL."""

import json
import math
from fractions import Fraction

import numpy as np
import pytest
from amaranth import Fragment
from amaranth.sim import Simulator
from hypothesis import given
from hypothesis import strategies as st

import streamgrid as sg
from streamgrid.dataflow.operators.rounding import multiplier_and_shift, requantise
from streamgrid.dataflow.schedule.plan import schedule
from streamgrid.driver.weight_image import weight_image
from streamgrid.rtl_templates.top import Top
from streamgrid.rtl_templates.verilog import emit
from streamgrid.sim.backend import Backend
from streamgrid.sim.rtl.backend import RtlBackend
from tests.conformance.cases.sampling import random_layer

SEEDS = st.integers(0, 2**16)


def source(inputs=3, bits=8, name="points"):
    formats = {"a": sg.fixed(bits, signed=True, count=inputs), "b": sg.fixed(8)}
    return sg.source(name, chunk=4, split="serial", resolution=1, bits=6, attributes=formats)


def frame(a, b):
    xyz = np.random.default_rng(0).integers(0, 60, (len(a), 3)).astype(float)
    return sg.PointCloud(xyz, attributes={"a": a, "b": b})


def run(stream, a, b):
    return Backend().run(sg.Graph(out=stream), [frame(a, b)])[0]["out"]


@given(SEEDS, st.sampled_from([8, 20, 50]), st.booleans())
def test_raw_sums_are_exact_at_any_width(seed, bits, relu):
    rng = np.random.default_rng(seed)
    a, b = rng.integers(-(2 ** (bits - 1)), 2 ** (bits - 1), (7, 3)), rng.integers(0, 256, 7)
    layer = random_layer(rng, 5, 4)
    sums = np.c_[b, a].astype(object) @ layer["weights"].T.astype(object) + layer["bias"]
    points = source(bits=bits)
    got = run(sg.dense([points.b, points.a], **layer, relu=relu), a, b)
    assert got.tolist() == (np.maximum(sums, 0) if relu else sums).tolist()


def test_a_leak_scales_negative_sums_alone():
    a = np.array([[-100], [-6], [0], [6], [100]])
    leaky = sg.dense(source(1).a, [[3]], multiplier=8, shift=4, leak=2, weight_bits=3)
    assert run(leaky, a, np.zeros(5, int)).ravel().tolist() == [-37, -2, 0, 9, 127]
    with pytest.raises(sg.GraphError, match="in place of relu"):
        sg.dense(source(1).a, [[3]], multiplier=8, shift=4, leak=2, relu=True)


def test_a_reused_weight_is_read_less_often():
    def reads(reuse):
        layer = sg.dense(source(4).a, np.ones((6, 4), int), multipliers=6, rows=3, reuse=reuse)
        return layer.producer.memories({"features"})[0].reads

    assert [reads(reuse) for reuse in (1, 2, 4)] == [16, 8, 4]
    with pytest.raises(sg.GraphError, match="must divide the 4 tokens"):
        reads(3)


def test_narrow_weights_take_less_memory_and_must_fit():
    def weight_bits(bits):
        layer = sg.dense(source(4).a, np.ones((4, 4), int), weight_bits=bits, multipliers=4)
        return layer.producer.tables()[0].width

    assert [weight_bits(bits) for bits in (2, 5, 8)] == [8, 20, 32]
    with pytest.raises(sg.GraphError, match="-2 to 1, but one is 2"):
        sg.dense(source(1).a, [[2]], weight_bits=2)


def test_the_largest_sum_of_1024_channels_is_exact():
    a = np.full((2, 1023), -128)
    weights = np.c_[np.full((1, 1023), -128), 127]
    assert run(sg.dense(source(1023)["a", "b"], weights), a, [255, 0]).tolist() == [
        [1023 * 2**14 + 127 * 255],
        [1023 * 2**14],
    ]


@given(SEEDS, st.sampled_from([4, 8]), st.booleans())
def test_requantisation_rounds_halves_up_and_saturates(seed, bits, relu):
    rng = np.random.default_rng(seed)
    a, b = rng.integers(-5, 6, (9, 3)), rng.integers(0, 6, 9)
    weights, (multiplier, shift) = rng.integers(-9, 10, (6, 4)), rng.integers(0, 4, (2, 6))
    layer = sg.dense(
        source()["a", "b"], weights, 1, multiplier=multiplier, shift=shift, bits=bits, relu=relu
    )
    low = 0 if relu else -(2 ** (bits - 1))

    def exactly(total, multiplier, shift):
        nearest = math.floor(Fraction(int(total * multiplier), 2 ** int(shift)) + Fraction(1, 2))
        return min(max(nearest, low), low + 2**bits - 1)

    sums = np.c_[a, b] @ weights.T + 1
    assert np.array_equal(run(layer, a, b), np.vectorize(exactly)(sums, multiplier, shift))


def test_the_rule_gives_the_same_in_torch():
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    arrays = rng.integers(-(2**20), 2**20, (50, 8)), *multiplier_and_shift(rng.random(8) / 2000)
    in_torch = requantise(*map(torch.from_numpy, arrays), relu=False)
    assert np.array_equal(in_torch.numpy(), requantise(*arrays, relu=False))


@given(st.floats(1e-9, 65535))
def test_a_scale_keeps_15_bits(scale):
    multiplier, shift = multiplier_and_shift(scale)
    assert multiplier / 2**shift == pytest.approx(scale, rel=2**-15)
    sg.dense(source().b, [[1]], multiplier=multiplier, shift=shift)


@pytest.mark.parametrize("scale", [-1, np.nan, 1e6])
def test_an_impossible_scale_is_refused(scale):
    with pytest.raises(sg.InputError, match="scale"):
        multiplier_and_shift([1, scale])


def test_foldings_give_identical_results_in_rtl():
    rng, points = np.random.default_rng(0), source(6)
    layer = random_layer(rng, 5, 7, shift=23)
    outputs = {f"dense{n}": sg.dense(points["a", "b"], **layer, multipliers=n) for n in (1, 4, 14)}
    outputs |= {f"sample{n}": sg.sample(points["x", "y", "z"], 3, units=n).index for n in (1, 4)}
    cycles = [stream.producer.busy_cycles() for stream in outputs.values()]
    assert cycles == [4 * 35, 4 * 10, 4 * 3, 3 * 10, 3 * 9]
    given = frame(rng.integers(-128, 128, (10, 6)), rng.integers(0, 256, 10))
    (got,) = RtlBackend().run(sg.Graph(**outputs), [given])
    assert len(np.unique(got["dense1"])) > 10
    assert got["dense1"].tolist() == got["dense4"].tolist() == got["dense14"].tolist()
    assert got["sample1"].tolist() == got["sample4"].tolist()


@pytest.mark.parametrize(("cycles_per_point", "multipliers"), [(48, 1), (24, 2), (6, 8), (2, 24)])
def test_a_target_takes_the_fewest_multipliers_that_meet_it(cycles_per_point, multipliers):
    graph = sg.Graph(out=sg.dense(source()["a", "b"], np.ones((12, 4), int)))
    given = frame(np.zeros((8, 3), int), np.zeros(8, int))
    (plan,) = sg.plan(graph, given, target=sg.Target(cycles_per_point=cycles_per_point)).plans
    assert plan.activity(1)["multipliers"] == multipliers


def loaded_plan(seed, name="points"):
    layer = random_layer(np.random.default_rng(seed), 3, 4, shift=10 + 10 * seed)
    return schedule(sg.Graph(out=sg.dense(source(name=name)["a", "b"], **layer, load=True)))


def test_a_loaded_design_does_not_depend_on_its_numbers():
    plans = [loaded_plan(seed) for seed in range(2)]
    first, second = map(emit, plans)
    assert first.sources == second.sources
    assert first.files["weights.hex"] != second.files["weights.hex"]
    beats = [int(line, 16).to_bytes(8, "little") for line in first.files["weights.hex"].split()]
    assert b"".join(beats) == weight_image(plans[0].graph)
    tables = json.loads(first.files["ports.json"])["weights"]["tables"]
    assert len(beats) == sum(table["words"] * table["beats_per_word"] for table in tables)


def test_no_frame_starts_before_the_weights_are_in():
    plan = loaded_plan(0)
    top = Top(plan, "top")
    _, tvalid, tready, _ = top.weights.axi.pins

    async def bench(context):
        context.set(top.inlets["points"].axi.tvalid, 1)
        for _ in range(len(weight_image(plan.graph)) // 8):
            await context.tick().repeat(3)
            assert context.get(tready) and not context.get(top.enable)
            context.set(tvalid, 1)
            await context.tick()
            context.set(tvalid, 0)
        await context.tick()
        assert context.get(top.enable) and not context.get(tready)

    # The rows are separate Verilog modules, which Amaranth warns of unless they are elaborated.
    for row in top.library.components.values():
        Fragment.get(row, None)
    simulator = Simulator(top)
    simulator.add_clock(1e-6)
    simulator.add_testbench(bench)
    simulator.run()


def test_a_source_cannot_take_the_name_of_the_weights_port():
    with pytest.raises(sg.GraphError, match="port that loads weights"):
        weight_image(loaded_plan(0, "weights").graph)


ONES = np.ones((2, 3), int)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda p: sg.dense(p.a, ONES.T), "take 2 inputs, but a token has 3"),
        (lambda p: sg.dense(p.a, ONES * 0.5), "integers, not float64"),
        (lambda p: sg.dense(p.a, ONES * 128), "-128 to 127, but one is 128"),
        (lambda p: sg.dense(p.a, ONES[0]), "outputs x inputs"),
        (lambda p: sg.dense(p.a, [[1, 2, 3], [1]]), "array of integers"),
        (lambda p: sg.dense(p.a, ONES, [1, 2, 3]), "bias has shape"),
        (lambda p: sg.dense(p.a, ONES, 2**31), "bias must lie"),
        (lambda p: sg.dense(p.a, ONES, multiplier=3), "both multiplier and shift"),
        (lambda p: sg.dense(p.a, ONES, multiplier=-3, shift=1), "multiplier must lie"),
        (lambda p: sg.dense(p.a, ONES, multiplier=3, shift=48), "shift must lie"),
        (lambda p: sg.dense(p.a, ONES, multipliers=0), "multipliers=0"),
        (lambda p: sg.dense(p.a, ONES, field="valid"), "reserved"),
        (lambda p: sg.dense(p["x", "y", "z"], ONES), "frame's origin"),
        (lambda p: sg.dense(sg.knn(p, k=3, leaf=2).index, ONES), "index is not a number"),
        (lambda p: sg.dense([p.b, p.b.reduce("max")], ONES), "rate mismatch"),
        (lambda p: sg.dense([], ONES), "not a stream"),
        (lambda p: sg.dense(p.a, np.ones((4096, 3), int)), "a token needs"),
        (lambda p: sg.dense(source(bits=60).a, ONES), "above the limit of 63"),
    ],
)
def test_bad_layers_are_refused_by_name(build, message):
    with pytest.raises(sg.GraphError, match=f"stage 'dense.*{message}"):
        build(source())
