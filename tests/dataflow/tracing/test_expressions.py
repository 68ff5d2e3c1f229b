from fractions import Fraction
from math import floor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamgrid as sg
from streamgrid import Backend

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
