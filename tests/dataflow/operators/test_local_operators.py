"""Filter, stencil, reduce and top-k on the kernels, against scipy and plain numpy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import streamgrid as sg
from streamgrid.dataflow.schedule.plan import schedule
from streamgrid.driver import encoding
from streamgrid.errors import InputError
from streamgrid.sim.backend import Backend
from streamgrid.sim.rtl.backend import RtlBackend

SEEDS = st.integers(0, 2**16)
FIELDS = {"value": sg.fixed(8, signed=True), "row": sg.fixed(16)}


def numbers(chunk=8, **settings):
    return sg.source(split="serial", chunk=chunk, attributes=FIELDS, **settings)


def frame(values):
    attributes = {"value": np.ravel(values).astype(int), "row": np.arange(np.size(values))}
    return sg.PointCloud(np.zeros((np.size(values), 3)), attributes=attributes)


def run(stream, values):
    return Backend().run(sg.Graph(out=stream), [frame(values)])[0]


def draw(seed, shape):
    return np.random.default_rng(seed).integers(-9, 10, shape)


@given(SEEDS, st.integers(0, 40))
def test_filter_keeps_rows_in_place_and_flags_them(seed, count):
    values = draw(seed, count)
    got = run(numbers().value.filter(lambda v: v > 2).filter(lambda v: v != 5), values)
    kept = (values > 2) & (values != 5)
    assert (got["out_valid"] == kept).all()
    assert (got["out"] == np.where(kept, values, 0)).all()


def test_filter_by_another_stream_and_by_a_broadcast():
    points, values = numbers(4), draw(0, 12)
    top = points.value.reduce("max").broadcast()
    got = run(points.row.filter(lambda _, value, best: value == best, points.value, top), values)
    assert (got["out_valid"] == (values == values.reshape(3, 4).max(1).repeat(4))).all()


def test_filter_changes_no_rate():
    points = numbers()
    plans = [schedule(sg.Graph(out=s)) for s in (points, points.filter(lambda p: p.value > 99))]
    assert plans[0].period == plans[1].period


@given(SEEDS, st.integers(1, 40), st.integers(1, 12), st.sampled_from(["nearest", "zero"]))
def test_a_line_stencil_equals_scipy(seed, count, size, border):
    values, weights = draw(seed, count), draw(seed + 1, size)
    got = run(numbers(3).value.stencil(lambda w: w.dot(weights), size, border=border), values)
    mode = {"zero": "constant"}.get(border, border)
    assert (got["out"] == ndimage.correlate1d(values, weights, mode=mode)).all()


@given(SEEDS, st.tuples(st.integers(1, 5), st.integers(1, 5)), st.sampled_from(["nearest", "zero"]))
def test_a_row_stencil_equals_scipy(seed, size, border):
    image, weights = draw(seed, (1 + seed % 6, 7)), draw(seed + 1, size)
    out = numbers(4).value.stencil(lambda w: w.dot(weights), size, width=7, border=border)
    expected = ndimage.correlate(image, weights, mode={"zero": "constant"}.get(border, border))
    assert (run(out, image)["out"] == expected.ravel()).all()


def test_an_invalid_border_needs_the_whole_window():
    image = draw(0, (8, 6))
    kept = numbers().filter(lambda p: p.value != 3)
    out = kept.stencil(
        lambda w: w.value[0, 2] - w.row[2, :].max(), (3, 3), width=6, border="invalid"
    )
    got, whole = run(out, image), ndimage.binary_erosion(image != 3, np.ones((3, 3))).ravel()
    assert (got["out_valid"] == whole).all()
    rows = np.flatnonzero(whole)
    assert (got["out"][rows] == image.ravel()[rows - 5] - (rows + 7)).all()


def test_a_filtered_neighbour_takes_the_value_nearer_the_centre():
    out = numbers().value.filter(lambda v: v != 0).stencil(lambda w: w, 5)
    assert run(out, [1, 0, 3, 4, 0])["out"][2].tolist() == [1, 3, 3, 4, 4]


@pytest.mark.parametrize("bursts", [False, True])
@pytest.mark.parametrize(("rows", "width"), [(3, 640), (5, 100)])
def test_a_stencil_holds_its_rows_once(rows, width, bursts):
    values = numbers(16).value
    values = values.top_k(8) if bursts else values
    plan = schedule(sg.Graph(out=values.stencil(lambda w: w.sum(), (rows, 3), width=width)))
    assert 0 < sum(plan.depths.values()) - (rows - 1) * width <= (16 if bursts else 3)


def test_joining_a_stencil_with_its_input_needs_no_more_rows():
    values = numbers(16).value
    plan = schedule(sg.Graph(out=values - values.stencil(lambda w: w.sum(), (3, 3), width=640)))
    assert max(plan.depths.values()) == 2 * 640 + 1
    assert sum(plan.depths.values()) < 2 * 640 + 8


@pytest.mark.parametrize("how", ["sum", "mean", "min", "max"])
@pytest.mark.parametrize(
    ("over", "chunks", "size"),
    [(4, None, 4), ("chunk", None, 8), ("frame", 6, 48), ("frame", None, 48)],
)
def test_reductions_equal_numpy(how, over, chunks, size):
    values = draw(1, 43)
    got = run(numbers(chunks=chunks).value.filter(lambda v: v < 3).reduce(how, over), values)
    runs = [each[each < 3] for each in np.split(values, range(size, 43, size))]
    expected = [np.floor(getattr(each, how)() * 256) / 256 for each in runs if len(each)]
    assert got["out"].tolist() == expected


def test_an_empty_frame_has_no_result():
    assert len(run(numbers().value.reduce("mean", "frame"), [])["out"]) == 0


def test_a_frame_beyond_the_accumulators_is_refused():
    total = numbers().value.reduce("sum", "frame", longest=16)
    assert run(total, [-128] * 16)["out"].tolist() == [-2048]
    with pytest.raises(InputError, match=r"stage 'sum'.*hold 16.*longest=24"):
        run(total, [1] * 17)


def test_hardware_gives_no_sum_for_a_frame_that_is_too_long(monkeypatch):
    monkeypatch.setattr(encoding, "_check_length", lambda graph, periods: None)
    graph = sg.Graph(out=numbers().value.reduce("sum", "frame", longest=16))
    got = RtlBackend().run(graph, [frame([127] * n) for n in (16, 17, 60, 3)])
    assert [each["out"].tolist() for each in got] == [[2032], [], [], [381]]


def test_wide_numbers_shorten_the_longest_frame():
    wide = sg.source(attributes={"wide": sg.fixed(50)}).wide
    assert wide.reduce("sum", "frame").producer.notes() == {"longest_frame": 2**13}
    assert numbers().value.reduce("sum", "frame").producer.notes() == {"longest_frame": 2**24}
    with pytest.raises(InputError, match="needs 64 bits"):
        wide.reduce("sum", "frame", longest=2**14)


@given(
    SEEDS,
    st.integers(0, 48),
    st.integers(1, 4),
    st.booleans(),
    st.sampled_from(
        [(4, None, 4), ("chunk", 6, 8), (16, 6, 16), ("frame", 6, 48), ("frame", None, 48)]
    ),
)
def test_top_k_equals_a_stable_sort(seed, count, k, largest, shape):
    values, (over, chunks, size) = draw(seed, count), shape
    kept = numbers(chunks=chunks)["value", "row"].filter(lambda p: p.value != 0)
    got = run(kept.top_k(k, lambda p: abs(p.value), over, largest=largest), values)
    runs = [
        each[values[each] != 0] for each in np.split(np.arange(count), range(size, count, size))
    ]
    expected = [
        row
        for rows in runs
        for row in sorted(rows, key=lambda r: abs(values[r]), reverse=largest)[:k]
    ]
    assert got["out_row"].tolist() == expected
    assert got["out_value"].tolist() == values[expected].tolist()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda p: p.stencil(lambda w: w.x[0], 0), "size=0"),
        (lambda p: p.stencil(lambda w: w.x[0], (3, 3)), "needs width="),
        (lambda p: p.stencil(lambda w: w.x[0], (3, 3), width=2), "width=2"),
        (lambda p: p.stencil(lambda w: w.x[0], (17, 17), width=20), "more than 256"),
        (lambda p: p.stencil(lambda w: w.x[0], 3, border="wrap"), "border=wrap"),
        (lambda p: p.stencil(lambda w: w.x[3, 0], (3, 3), width=8), "no element"),
        (lambda p: p.stencil(lambda w: w.x[3], 3), "no element"),
        (lambda p: p.value.stencil(lambda w: w.dot([[1, 2]] * 3), (2, 3), width=8), "3 numbers"),
        (lambda p: sg.knn(p, k=2, leaf=2).index.stencil(lambda w: w[0], 3), "index cannot leave"),
        (lambda p: sg.knn(p, k=1, leaf=2).top_k(1, p.x, "frame"), "index cannot leave"),
        (lambda p: p.top_k(0, "x"), "k=0"),
        (lambda p: p.top_k(9, "x"), "k=9"),
        (lambda p: p.top_k(2), "one number"),
        (lambda p: p.top_k(2, "colour"), "no field 'colour'"),
        (lambda p: p.top_k(2, p.x.reduce("max")), "one key for each"),
        (lambda p: p.top_k(2, "x", 3), "groups of 3"),
        (lambda p: p.reduce("median"), "not a reduction"),
        (lambda p: p.reduce("sum", "scan"), "over=scan"),
        (lambda p: p.reduce("sum", longest=5), "longest="),
        (lambda p: p.x - p.x.reduce("min", "frame").broadcast(), "Set chunks=N"),
        (lambda p: p.filter(lambda p: p.value), "must be a comparison"),
    ],
)
def test_bad_settings_are_refused_by_stage(build, message):
    with pytest.raises(InputError, match=f"^stage .*{message}"):
        build(numbers())


def test_a_result_over_a_frame_is_one_beat_however_long_the_frame():
    graph = sg.Graph(out=sg.source(chunk=4, resolution=1, bits=8).x.reduce("max", "frame"))
    frame = sg.encode(graph, np.arange(40.0)[:, None] * [1, 0, 0])
    assert sg.decode(frame, {"m_axis_out": bytes([39, 1])})["out"].tolist() == [39.5]
    with pytest.raises(sg.InputError, match="has 10 tokens; this frame gives 1"):
        sg.decode(frame, {"m_axis_out": bytes([39, 1]) * 10})
