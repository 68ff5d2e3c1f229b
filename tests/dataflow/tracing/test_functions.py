"""Each function's stated error, against numpy or exact integers, over its input's whole range."""

import math

import numpy as np
import pytest

import streamgrid as sg
from tests.dataflow.tracing.columns import computed, over_range, real


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def signed(bits, fraction=0):
    return sg.fixed(bits, fraction, signed=True)


@pytest.mark.parametrize(
    ("format", "fraction"),
    [(signed(12, 3), 8), (sg.fixed(62), 0), (sg.fixed(30, 20), 4), (sg.fixed(9, -3), 5)],
)
def test_a_root_is_the_exact_floor(format, fraction, rng):
    raw = over_range(format, rng)
    squares = (np.sqrt(np.maximum(raw, 0)).astype(np.int64) ** 2).clip(1, format.high)
    raw = np.r_[raw, squares, squares - 1]
    got = computed(lambda a: sg.sqrt(a, fraction), a=(format, raw))
    scaled = [max(int(n), 0) << 2 * fraction + 64 >> format.unit.fraction + 64 for n in raw]
    assert (got * 2**fraction).tolist() == [math.isqrt(n) for n in scaled]


def test_a_root_keeps_its_arguments_precision_or_what_fits():
    def fraction(format):
        root = sg.sqrt(sg.source(attributes={"a": format}).a)
        return root.type.fields["value"].unit.fraction

    assert [fraction(f) for f in (sg.fixed(8), sg.fixed(20, 14), sg.fixed(55))] == [8, 14, 4]


def test_reciprocals_are_exact_floors(rng):
    format = signed(14, 6)
    raw = over_range(format, rng)
    got = computed(lambda a: [sg.reciprocal(a), sg.rsqrt(a)], a=(format, raw)) * 2**16
    assert got[:, 0].tolist() == [2**22 // n if n else 0 for n in raw.tolist()]
    assert got[:, 1].tolist() == [math.isqrt(2**38 // n) if n > 0 else 0 for n in raw.tolist()]


@pytest.mark.parametrize("fraction", [1, 2, 7, 12, 16, 17, 23, 24])
@pytest.mark.parametrize(
    ("format", "turns"),
    [
        (sg.fixed(10, 10), True),
        (signed(40, 32), True),
        (sg.fixed(4, -1), True),
        (signed(34, 30), False),
        (signed(33, 8), False),
        (sg.fixed(8), False),
    ],
)
def test_sine_and_cosine_are_within_their_stated_error(format, turns, fraction, rng):
    raw = over_range(format, rng)
    both = (sg.sin, sg.cos)
    got = computed(lambda a: [f(a, fraction, turns=turns) for f in both], a=(format, raw))
    angle = real(raw, format) % 1 * math.tau if turns else real(raw, format)
    error = np.abs(got - np.c_[np.sin(angle), np.cos(angle)]).max() * 2**fraction
    assert error < (1.3 if fraction % 2 else 1)
    assert np.abs(got).max() <= 1


@pytest.mark.parametrize("fraction", [16, 17])
def test_sine_and_cosine_of_one_angle_share_half_a_kib(fraction):
    angles = sg.source(attributes={"a": sg.fixed(24, 20)}).a
    stage = angles.map(lambda a: [sg.sin(a, fraction), sg.cos(a, fraction)]).producer
    (memory,) = stage.memories({"value"})
    assert memory.bits <= 4096


@pytest.mark.parametrize("turns", [False, True])
@pytest.mark.parametrize("fraction", [1, 9, 16, 24])
@pytest.mark.parametrize(
    "formats", [(signed(4), signed(4)), (signed(30, 4), signed(28)), (sg.fixed(12), sg.fixed(12))]
)
def test_atan2_is_within_its_stated_error(formats, fraction, turns, rng):
    y, x = (rng.choice(over_range(format, rng), 20_000) for format in formats)
    got = computed(
        lambda y, x: sg.atan2(y, x, fraction, turns=turns), a=(formats[0], y), b=(formats[1], x)
    )
    exact = np.arctan2(real(y, formats[0]), real(x, formats[1])) / (math.tau if turns else 1)
    assert np.abs(got - exact).max() * 2**fraction < 1


@pytest.mark.parametrize("fraction", [1, 8, 16, 23])
@pytest.mark.parametrize(
    ("format", "top"), [(signed(32, 24), 0), (signed(18, 12), 20), (signed(8), -3)]
)
def test_exp_is_within_its_stated_error(format, top, fraction, rng):
    raw = over_range(format, rng)
    got = computed(lambda a: sg.exp(sg.minimum(a, top), fraction), a=(format, raw))
    exact = np.exp(np.minimum(real(raw, format), top))
    assert (np.abs(got - exact) / np.maximum(exact, 1)).max() * 2**fraction < 1


@pytest.mark.parametrize("formats", [(signed(8, 2), signed(5, 1)), (sg.fixed(40), sg.fixed(13))])
def test_floor_division_and_remainder_are_pythons(formats, rng):
    a, b = (rng.choice(over_range(format, rng), 5000) for format in formats)
    got = computed(lambda a, b: list(divmod(a, b)), a=(formats[0], a), b=(formats[1], b))
    pairs = zip(real(a, formats[0]).tolist(), real(b, formats[1]).tolist(), strict=True)
    assert got.tolist() == [list(divmod(x, y)) if y else [0, 0] for x, y in pairs]


@pytest.mark.parametrize("constant", [1, 3, 8, -4, 0.25, 2.5, 1000])
def test_a_constant_divides_and_is_divided(constant):
    raw = np.r_[-128:0, 1:128]
    got = computed(lambda a: [*divmod(a, constant), *divmod(constant, a)], a=(signed(8, 1), raw))
    np.testing.assert_array_equal(got.T, [*divmod(raw / 2, constant), *divmod(constant, raw / 2)])


@pytest.mark.parametrize(("fraction", "width"), [(8, 20), (0, 1), (-3, 24), (20, 52), (64, 9)])
def test_float32_bits_give_the_floor_and_say_when_they_do_not_fit(fraction, width, rng):
    edge = np.float32(2.0 ** (width - 1 - fraction))
    special = [0, 1e-45, np.inf, np.nan, edge, *np.nextafter(edge, np.float32([0, np.inf]))]
    near = rng.normal(size=5000) * float(edge) / 2.0 ** rng.integers(0, width + 3, 5000)
    floats = np.float32(np.r_[special, np.negative(special), near])
    words = np.r_[floats.view(np.uint32), rng.integers(0, 2**32, 5000, np.uint32)]
    column = {"a": (sg.fixed(32), words)}
    with np.errstate(invalid="ignore"):
        exact = np.floor(words.view(np.float32).astype(np.float64) * 2.0**fraction)
    fits = (exact >= -(2 ** (width - 1))) & (exact < 2 ** (width - 1))
    flags = computed(lambda a: sg.float32_fits(a, fraction, width), **column)
    np.testing.assert_array_equal(flags, fits)
    got = computed(lambda a: sg.from_float32(a, fraction, width), **column)
    np.testing.assert_array_equal(got * 2.0**fraction, np.where(fits, exact, 0))


def test_functions_keep_the_users_units(rng):
    points = rng.uniform(-9, 9, (200, 3))

    def polar(p):
        return {
            "range": sg.sqrt(p.xyz.dot(p.xyz)),
            "bearing": sg.atan2(p.y, p.x),
            "cell": p.x // 0.25,
            "inside": p.x % 0.25,
        }

    graph = sg.Graph(out=sg.source(resolution=0.0004).map(polar))
    (got,) = sg.Backend().run(graph, [points])
    seen = np.floor(points / 0.0004) * 0.0004
    np.testing.assert_allclose(got["out_range"], np.linalg.norm(seen, axis=1), atol=0.0004 / 256)
    np.testing.assert_allclose(got["out_bearing"], np.arctan2(seen[:, 1], seen[:, 0]), atol=2**-16)
    np.testing.assert_array_equal(got["out_cell"], points[:, 0] // 0.25)
    np.testing.assert_allclose(got["out_inside"], points[:, 0] % 0.25, atol=0.0004)


def test_a_constant_divisor_need_not_be_whole_steps():
    points = np.c_[np.arange(0.025, 200, 0.05), np.zeros((4000, 2))]
    (got,) = sg.Backend().run(sg.Graph(cell=sg.source(resolution=0.004).x // 0.05), [points])
    assert got["cell"].tolist() == list(range(4000))


@pytest.mark.parametrize(
    "function",
    [
        np.sqrt,
        np.sin,
        np.cos,
        np.reciprocal,
        lambda a: np.exp(-a),
        lambda a: np.arctan2(a, 3),
        lambda a: np.float32(2) * np.square(a) - np.minimum(a, 5),
        lambda a: a**0.5 + a**-0.5 + a**-2 + a**0 + a**2.0,
        lambda a: +a % 3 + 40 // a,
    ],
)
def test_numpys_spelling_works_on_values_vectors_and_streams(function):
    numbers = np.arange(1.0, 16)
    cloud = sg.PointCloud(np.zeros((15, 3)), attributes={"a": numbers})
    a = sg.source(chunk=4, attributes={"a": sg.fixed(4)}).a
    graph = sg.Graph(
        value=a.map(function),
        stream=function(a),
        vector=function(a.map(lambda a: [a, a])).map(lambda v: v[1]),
    )
    (got,) = sg.Backend().run(graph, [cloud])
    for name in ("value", "stream", "vector"):
        np.testing.assert_allclose(got[name], function(numbers), atol=2**-7)


def test_the_root_of_an_empty_slot_is_empty():
    found = sg.knn(sg.source(chunk=16, resolution=0.5, deadline=None), k=3)
    (got,) = sg.Backend().run(
        sg.Graph(d=sg.sqrt(found.distance2)), [np.array([[0.0, 0, 0], [3, 4, 0]])]
    )
    assert got["d"].tolist() == [[0, 5, np.inf]] * 2
