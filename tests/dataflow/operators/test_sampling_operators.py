"""Sample, gather and interpolate on the kernels, against plain numpy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamgrid as sg
from streamgrid.dataflow.operators.rounding import inverse_distance_weights, rounded_shift
from streamgrid.dataflow.types import Tokens
from streamgrid.driver.decoding import arrays_of
from streamgrid.driver.encoding import encode
from streamgrid.kernels.evaluate import evaluate

SEEDS = st.integers(0, 2**16)
ATTRIBUTES = {"row": sg.fixed(8), "features": sg.fixed(8, signed=True, count=5)}


def source(name="points", chunk=8, **settings):
    exact = {"split": "serial", "resolution": 1, "deadline": None, "leaf": 2, "bits": 8}
    return sg.source(name, chunk=chunk, attributes=ATTRIBUTES, **exact | settings)


def cloud(xyz, features=None):
    xyz = np.reshape(xyz, (-1, 3)).astype(float)
    features = np.zeros((len(xyz), 5), int) if features is None else features
    return sg.PointCloud(xyz, attributes={"row": np.arange(len(xyz)), "features": features})


def drawn(seed, count, extent=6):
    rng = np.random.default_rng(seed)
    return cloud(rng.integers(0, extent, (count, 3)), rng.integers(-128, 128, (count, 5)))


def run(frame, **outputs):
    graph = sg.Graph(**outputs)
    encoded = encode(graph, frame)
    return arrays_of(encoded, evaluate(graph, encoded.tokens))


def farthest_rows(xyz, count):
    distances2 = ((xyz[:, None] - xyz) ** 2).sum(-1)
    picks = [0]
    while len(picks) < min(count, len(xyz)):
        free = [row for row in range(len(xyz)) if row not in picks]
        picks.append(max(free, key=lambda row: distances2[row, picks].min()))
    return picks


def test_duplicates_never_repeat_an_index():
    frame = cloud([[0, 0, 0], [0, 0, 0], [5, 0, 0], [5, 0, 0]])
    assert run(frame, rows=sg.sample(source(chunk=4), 4).index)["rows"].tolist() == [0, 2, 1, 3]


@given(SEEDS, st.integers(0, 30), st.integers(1, 8), st.sampled_from([1, 3, 200]))
def test_sample_equals_plain_numpy_in_each_chunk(seed, points, count, extent):
    frame = drawn(seed, points, extent)
    got = run(frame, picks=sg.sample(source(), count))
    starts = range(0, points, 8)
    rows = [s + row for s in starts for row in farthest_rows(frame.points[s : s + 8], count)]
    assert got["picks_index"].tolist() == got["picks_row"].tolist() == rows
    assert np.array_equal(np.floor(got["picks"]), frame.points[rows])
    assert np.array_equal(got["picks_features"], frame["features"][rows])


def test_sample_passes_over_filtered_points():
    frame = drawn(0, 8)
    picks = sg.sample(source().filter(lambda p: p.row > 4), 6)
    expected = [5 + row for row in farthest_rows(frame.points[5:], 6)]
    assert run(frame, rows=picks.index)["rows"].tolist() == expected


def test_a_sample_of_a_sample_names_input_rows_after_a_split():
    picks = sg.sample(sg.sample(source(split="axis"), 4), 2)
    got = run(drawn(1, 32, 50), picks=picks["index", "row"])
    assert got["picks_index"].tolist() == got["picks_row"].tolist()
    assert len(set(got["picks_row"])) == 8


@given(SEEDS, st.integers(0, 30), st.sampled_from([1, 2, 3, (2, 0)]), st.sampled_from([1, 3]))
def test_gather_gives_the_neighbours_that_the_search_names(seed, count, window, k):
    points, frame = source(split="axis"), drawn(seed, count)
    found = sg.range_search(points, radius=2.5, k=k, window=window)
    neighbours = sg.gather(found.index, points)
    got = run(frame, index=found.index, top=neighbours.features.reduce("max", k), n=neighbours.row)
    filled = got["index"] >= 0
    assert sorted(got["n"]) == sorted(got["index"][filled])
    gathered = np.where(filled[:, :, None], frame["features"][got["index"]], -128)
    assert np.array_equal(got["top"], gathered.max(1))


def test_the_queries_own_fields_join_their_neighbours():
    points, frame = source(), drawn(2, 20, 40)
    found = sg.knn(points, k=3)
    offsets = sg.gather(found.index, points).map(lambda n, q: n.xyz - q.xyz, points.broadcast())
    got = run(frame, sums=offsets.map(lambda d: d.dot(d)).reduce("sum", 3), d2=found.distance2)
    assert np.array_equal(got["sums"], got["d2"].sum(1))


def test_a_gathered_index_still_names_its_row():
    points = source()
    index = sg.knn(points, k=2).index
    got = run(drawn(3, 25, 40), first=index, second=sg.gather(index, index))
    assert np.array_equal(got["second"], got["first"][got["first"].ravel()])


@given(SEEDS, st.integers(1, 8), st.sampled_from([1, 3, 4]), st.sampled_from([3, 200]))
def test_interpolate_is_the_shared_rule_and_near_the_real_formula(seed, count, k, extent):
    frame = {"points": drawn(seed, 8, extent), "known": drawn(seed + 1, count, extent)}
    known = source("known")
    found = sg.knn(source(), known, k=k)
    got = run(frame, found=found, blended=sg.interpolate(found, known.features))
    distance2, filled = got["found_distance2"], got["found_index"] >= 0
    values = frame["known"]["features"][got["found_index"]]

    weights = inverse_distance_weights(distance2, filled)
    assert np.array_equal(got["blended"], rounded_shift((weights[..., None] * values).sum(1), 12))
    real = 1 / (distance2 + 1e-12)
    expected = (real[..., None] * values).sum(1) / real.sum(1, keepdims=True)
    assert np.abs(got["blended"] - expected).max() < 0.5 + 3 * k * 128 / 2**12


def test_interpolate_keeps_a_wide_constant_and_leaves_out_invalid_neighbours():
    points = source()
    kept = points.filter(lambda p: p.row < 3)
    constant = kept.map(lambda p: sg.where(p.row < 3, 2**20 - 1, 0))
    found = sg.knn(points, k=3)
    got = run(drawn(4, 16, 100), blended=sg.interpolate(found, constant), index=found.index)
    reached = (got["index"] < 3).any(1)
    assert 3 < reached.sum() < 16
    assert np.array_equal(got["blended_valid"], reached)
    assert (got["blended"][reached] == 2**20 - 1).all()


def test_many_fixed_frames_at_once_equal_one_at_a_time():
    points = source(chunks=3)
    picks = sg.sample(points, 4)
    graph = sg.Graph(out=sg.interpolate(sg.knn(points, picks, k=3), picks.features))
    frames = [encode(graph, drawn(seed, 24, 50)).tokens["points"] for seed in range(3)]
    fields = {name: np.concatenate([f[name] for f in frames]) for name in frames[0].fields}
    together = evaluate(graph, {"points": Tokens(np.ones(72, bool), fields)})["out"]
    apart = [evaluate(graph, {"points": frame})["out"]["features"] for frame in frames]
    assert np.array_equal(together["features"], np.concatenate(apart))


def wide(points):
    return points.map(lambda p: {axis: p[axis].steps() << 30 for axis in "xyz"})


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda p: sg.sample(p, 9), "'sample'.*count=9 is more than the 8 points"),
        (lambda p: sg.sample(p, 0), "'sample'.*count=0"),
        (lambda p: sg.sample(p, 2, units=3), "units=3 must divide"),
        (lambda p: sg.sample(p.row, 2), "no field 'x'"),
        (lambda p: sg.sample(wide(p), 2), "too wide"),
        (lambda p: sg.sample(np.zeros((4, 3)), 2), "not a stream"),
        (lambda p: sg.gather(p.row, p), "'gather'.*one field of indices"),
        (lambda p: sg.gather(sg.knn(p, k=2).index, source("other")), "tokens of 'points'.*'other'"),
        (lambda p: sg.gather(sg.knn(p, k=2).index, sg.sample(p, 8)), "those of 'sample'"),
        (lambda p: sg.interpolate(sg.knn(p, k=2).index, p), "'interpolate'.*distance2"),
        (lambda p: sg.interpolate(sg.knn(p, k=2), p.row > 3), "flags cannot be interpolated"),
        (lambda p: sg.interpolate(sg.knn(p, k=2), sg.knn(p, k=2)), "empty slots"),
        (lambda p: sg.interpolate(sg.knn(p, k=2), p, fraction=0), "fraction=0"),
    ],
)
def test_bad_settings_are_refused_when_the_graph_is_built(build, message):
    with pytest.raises(sg.GraphError, match=message):
        build(source())
