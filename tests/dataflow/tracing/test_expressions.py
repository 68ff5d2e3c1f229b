import math
from fractions import Fraction
from math import floor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamgrid as sg
from streamgrid import Backend
from tests.dataflow.tracing.columns import computed

FORMATS = {"a": sg.fixed(7, 2, signed=True), "b": sg.fixed(5), "c": sg.fixed(6, 3, signed=True)}


def divided(a, b):
    return Fraction(floor(a / b * 256), 256) if b else Fraction(0)


# Each operation as traced code, and on exact fractions.
OPERATIONS = [
    (lambda a, b: a + b,) * 2,
    (lambda a, b: a - b,) * 2,
    (lambda a, b: a * b,) * 2,
    (lambda a, b: abs(a) - b * 3,) * 2,
    (lambda a, b: -a * a + b,) * 2,
    (lambda a, b: a / b, divided),
    (lambda a, b: a * 0.375 + b / 4, lambda a, b: a * Fraction(3, 8) + b / 4),
    (lambda a, b: a.floor() + b, lambda a, b: floor(a) + b),
    (sg.minimum, min),
    (sg.maximum, max),
    (lambda a, b: a.clip(-2, 5) - b, lambda a, b: min(max(a, -2), 5) - b),
    (lambda a, b: sg.where((a <= b) & ~(a == 1), a, b), lambda a, b: a if 1 != a <= b else b),
]
trees = st.recursive(
    st.sampled_from(list(FORMATS)),
    lambda smaller: st.tuples(st.sampled_from(OPERATIONS), smaller, smaller),
    max_leaves=3,
)


def apply(tree, side, token):
    if isinstance(tree, str):
        return token[tree]
    return tree[0][side](apply(tree[1], side, token), apply(tree[2], side, token))


def run(function, cloud, parameters=None, **options):
    graph = sg.Graph(out=sg.source(chunk=8, **options).map(function))
    return Backend().run(graph, [cloud], parameters)[0]["out"], graph


@given(trees, st.integers(0, 99))
def test_expressions_equal_exact_arithmetic_and_stay_in_their_inferred_range(tree, seed):
    rng = np.random.default_rng(seed)
    attributes = {
        name: rng.choice([f.low, f.high, 0, *rng.integers(f.low, f.high, 3)], 40)
        / 2**f.unit.fraction
        for name, f in FORMATS.items()
    }
    cloud = sg.PointCloud(np.zeros((40, 3)), attributes=attributes)
    got, graph = run(lambda token: apply(tree, 0, token), cloud, attributes=FORMATS)
    rows = [{name: Fraction(values[i]) for name, values in attributes.items()} for i in range(40)]
    assert got.tolist() == [apply(tree, 1, row) for row in rows]
    field = graph.outputs[0].fields["value"]
    raw = got * 2.0**field.unit.fraction
    assert field.low <= raw.min() <= raw.max() <= field.high


def test_results_and_constants_are_in_the_users_units():
    points = np.random.default_rng(0).uniform(-5, 5, (50, 3))
    cloud, fine = sg.PointCloud(points), {"resolution": 0.001}
    range2, _ = run(lambda p: p.x * p.x + p.y * p.y + p.z * p.z, cloud, **fine)
    np.testing.assert_allclose(range2, (points**2).sum(1), atol=0.03)
    above, _ = run(lambda p: p.z >= 1.5, cloud, **fine)
    np.testing.assert_array_equal(above, points[:, 2] >= 1.5)
    lift = sg.parameter("lift", unit="length")
    raised, _ = run(lambda p: p.xyz + [0, 0, lift], cloud, {"lift": 2.0}, **fine)  # noqa: RUF005
    np.testing.assert_allclose(raised, points + np.array([0, 0, 2]), atol=0.00051)


def test_a_frame_is_centred_on_its_own_mean():
    points = sg.source(chunk=8, chunks=4, resolution=0.001)
    centred = points.map(lambda p, c: p.xyz - c.xyz, points.reduce("mean", "frame").broadcast())
    frames = [np.random.default_rng(n).normal(n, 1, (n, 3)) for n in (32, 5, 19)]
    for frame, got in zip(frames, Backend().run(sg.Graph(out=centred), frames), strict=True):
        np.testing.assert_allclose(got["out"], frame - frame.mean(0), atol=0.001)


def test_a_filter_says_which_rows_it_kept():
    points = np.arange(30.0).reshape(10, 3)
    graph = sg.Graph(high=sg.source(chunk=4, resolution=1).filter(lambda p: p.x > 14))
    (got,) = Backend().run(graph, [points])
    assert got["high_valid"].tolist() == [False] * 5 + [True] * 5
    assert np.isnan(got["high"][:5]).all()
    np.testing.assert_array_equal(got["high"][5:], points[5:] + 0.5)


@pytest.mark.parametrize(
    ("values", "message"),
    [({}, "needs a value"), ({"gain": 300}, "holds 0 to 255"), ({"gain": 1, "gian": 1}, "gian")],
)
def test_a_parameter_is_never_guessed_or_wrapped(values, message):
    gain = sg.parameter("gain", sg.fixed(8))
    with pytest.raises(sg.InputError, match=message):
        run(lambda p: p.x.steps() * gain, np.eye(3), values)


@pytest.mark.parametrize("value", [[1, 2, 3], 1, ["a", "b"]])
def test_a_vector_parameter_takes_exactly_its_count_of_numbers(value):
    gains = sg.parameter("gains", sg.fixed(8, count=2))
    with pytest.raises(sg.InputError, match="'gains' takes 2 numbers"):
        run(lambda p: p.x.steps() * gains[0], np.eye(3), {"gains": value})


def test_formats_and_shifts_take_numpy_integers():
    assert sg.fixed(np.int64(8), count=np.int64(2)).bits == 16
    halved, _ = run(lambda p: p.x.steps() >> np.int64(1), 6 * np.eye(3), resolution=1)
    assert halved.tolist() == [3, 0, 0]


def test_a_token_is_a_mapping():
    got, _ = run(lambda p: p.get("w", 7) + ("x" in p) + p.x.steps(), np.eye(3), resolution=1)
    assert got.tolist() == [9, 8, 8]


def test_an_attribute_that_does_not_fit_is_refused():
    cloud = sg.PointCloud(np.eye(3), attributes={"b": np.array([1, 32, 2])})
    with pytest.raises(sg.InputError, match="attribute 'b' is 32"):
        run(lambda p: p.b, cloud, attributes={"b": FORMATS["b"]})


@pytest.mark.parametrize("number", [1.7e9 + 1, 65_537.0, -(2.0**53) + 1, np.float32(16_777_215)])
def test_a_whole_float_is_exact(number):
    raw = int(number) + np.array([-1, 0, 1])
    column = {"a": (sg.fixed(56, signed=True), raw)}
    got = computed(lambda a: [a - number, a > number, sg.maximum(a, number) - a], **column)
    assert got.tolist() == [[-1, 0, 1], [0, 0, 0], [1, 1, 0]]
    product = computed(lambda a: a * number, a=(sg.fixed(2), [1, 3]))
    assert product.tolist() == [int(number), 3 * int(number)]


def test_a_large_float_keeps_its_fraction_in_sums_and_comparisons():
    raw = np.array([1_700_000_000, 1_700_000_001])
    got = computed(lambda a: [a - 1_700_000_000.25, a >= 1_700_000_000.1], a=(sg.fixed(32), raw))
    assert got.tolist() == [[-0.25, 0], [0.75, 1]]


def test_a_constants_parameter_keeps_its_released_name():
    assert [p.key for p in (sg.source().z > 1.5).producer.parameters] == ["constant_c6e13d3c"]


def test_casts_undo_steps_and_rounding_goes_to_the_nearest():
    points = np.random.default_rng(0).uniform(-5, 5, (20, 3))
    source = sg.source(resolution=0.01)
    graph = sg.Graph(
        given=source,
        again=source.map(lambda p: p.xyz.steps().position()),
        y=source.y.steps().position("y"),
        span=(source.x.steps() * 0 + 150).length(),
    )
    (got,) = Backend().run(graph, [points])
    np.testing.assert_array_equal(got["again"], got["given"])
    np.testing.assert_array_equal(got["y"], got["given"][:, 1])
    np.testing.assert_allclose(got["span"], 1.5)
    raw = np.arange(-32, 32)
    got = computed(lambda a: [a.round(n) for n in (-1, 0, 2, 5)], a=(FORMATS["c"], raw))
    steps = 2.0 ** np.array([1, 0, -2, -5])
    np.testing.assert_array_equal(got, np.floor(raw[:, None] / 8 / steps + 0.5) * steps)


def test_a_field_named_like_a_method_is_still_a_field():
    length = sg.source(attributes={"length": sg.fixed(4)}).length
    assert length.names == length.length.names == ("length",)


def without_end(a):
    return without_end(a)


LACKING = [
    *(np.tan, np.floor, np.isnan, np.add.reduce, np.isfinite),
    *(math.sqrt, math.floor, math.trunc, round, int, float),
    lambda a: round(a, 2),
    lambda a: np.add(a, 1, dtype=float),
    lambda a: a**2000,
    lambda a: (a > 1) ** 10**9,
    lambda a: a**1.5,
    lambda a: a**a,
    lambda a: 2**a,
    lambda a: pow(a, 2, 3),
    lambda a: 1 << a,
    lambda a: a << 10**12,
    lambda a: a >> 0.5,
    lambda a: a @ a,
    lambda a: a + "1",
    lambda a: a * None,
    lambda a: a - 1j,
    lambda a: a % 0,
    lambda a: a + 10**400,
    lambda a: a + 1e300,
    lambda a: a["x", 1.5],
    lambda a: a.floor("2"),
    lambda a: a.round(1, 2),
    lambda a: a.position("w"),
    lambda a: a.length().length(),
    lambda a: a.length() // a,
    lambda a: a.sqrt(),
    lambda a: sg.sqrt(a.length()),
    lambda a: sg.sin(a.length()),
    lambda a: sg.sin(a, 25),
    lambda a: sg.cos(a << 30),
    lambda a: sg.exp(a * 100),
    lambda a: sg.atan2(a, a.length()),
    lambda a: sg.from_float32(a << 30, 8, 16),
]


@pytest.mark.parametrize("function", LACKING)
def test_what_is_lacking_is_refused_with_the_stages_name(function):
    points = sg.source(attributes={"a": sg.fixed(4)})
    vectors = points.a.map(lambda a: [a, a])
    for stream in (points.a, vectors, points):
        with pytest.raises(sg.GraphError, match=r"^stage 'mine': "):
            stream.map(function, name="mine")
        with pytest.raises(sg.GraphError, match=r"^stage '\w+'"):
            function(stream)


@pytest.mark.parametrize(
    "function",
    [
        *(without_end, len, 3),
        lambda a: [1, 2][a],
        lambda a: np.arange(16)[a],
        lambda a: a == [1, 2],
        lambda a: [a << 59, -a],
    ],
)
def test_pythons_own_refusals_name_the_stage(function):
    with pytest.raises(sg.GraphError, match=r"^stage 'mine': "):
        sg.source(attributes={"a": sg.fixed(4)}).a.map(function, name="mine")
