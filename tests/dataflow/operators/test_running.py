"""Scans, keyed reductions and look-ups, against itertools, numpy and scipy."""

from itertools import accumulate

import numpy as np
import pytest
from scipy import ndimage, signal

import streamgrid as sg

COUNT, CHUNK = 96, 16
RANDOM = np.random.default_rng(0)
V, K = RANDOM.integers(-128, 128, COUNT), RANDOM.integers(0, 8, COUNT)
CLOUD = sg.PointCloud(RANDOM.integers(0, 50, (COUNT, 3)) * 1.0, attributes={"v": V, "k": K})
RUNS = [(4, None, 4), ("chunk", None, CHUNK), ("frame", None, COUNT), (32, 6, 32), ("frame", 6, 96)]


def points(chunks=None, name="points", chunk=CHUNK):
    attributes = {"v": sg.fixed(8, signed=True), "k": sg.fixed(3)}
    shape = {"chunk": chunk, "chunks": chunks, "split": "serial", "resolution": 0.5, "bits": 8}
    return sg.source(name, attributes=attributes, **shape)


def shuffled(stream):
    result = sg.knn(stream, k=8, leaf=2, deadline=8).map(lambda _, p: p, stream)
    assert result.type.shuffled
    return result


def run(cloud=CLOUD, **outputs):
    return sg.Backend().run(sg.Graph(**outputs), [cloud])[0]


def stage(stream, name):
    stages = sg.plan(sg.Graph(out=stream), CLOUD).report["stages"]
    return next(each for each in stages if each["name"] == name)


@pytest.mark.parametrize("over, chunks, size", RUNS)
def test_a_scan_accumulates_the_valid_tokens_of_each_run_in_their_first_order(over, chunks, size):
    kept = shuffled(points(chunks)).filter(lambda p: p.k > 1)
    found = run(s=sg.scan(kept.v, lambda s, v: (3 * s + v) % 101, 7, over))
    expected = np.zeros(COUNT)
    for rows in np.arange(COUNT).reshape(-1, size):
        rows = rows[K[rows] > 1]
        expected[rows] = [*accumulate(V[rows], lambda s, v: (3 * s + v) % 101, initial=7)][1:]
    assert found["s"].tolist() == expected.tolist()
    assert found["s_valid"].tolist() == (K > 1).tolist()


@pytest.mark.parametrize("extreme", [-128, 127])
def test_sums_get_the_bits_that_a_run_needs_and_no_more(extreme):
    sums = sg.scan(points(6).v, lambda s, v: s + v, 0, "frame")
    streaks = sg.scan(points(6).v, lambda s, v: sg.where(v == 0, -5, s - v), 0, "frame")
    assert (sums.type.fields["value"].low, sums.type.fields["value"].high) == (-128 * 96, 127 * 96)
    cloud = sg.PointCloud(CLOUD.points, attributes={"v": np.full(COUNT, extreme), "k": K})
    for stream, sign in ((sums, 1), (streaks, -1)):
        found, field = run(cloud, s=stream)["s"], stream.type.fields["value"]
        assert found.tolist() == np.cumsum(sign * cloud["v"]).tolist()
        assert field.low <= found.min() <= found.max() <= field.high < 2**14


def test_a_state_takes_its_unit_from_the_tokens():
    p = points()
    found = run(
        top=sg.scan(p.z, sg.maximum, lambda first: first, "frame"),
        walked=sg.scan(abs(p.x - p.y), lambda s, step: s + step, 2.5),
    )
    x, y, z = CLOUD.points.T
    assert found["top"].tolist() == (np.maximum.accumulate(z) + 0.25).tolist()
    assert found["walked"].tolist() == (2.5 + abs(x - y).reshape(6, -1).cumsum(1)).ravel().tolist()


def test_a_state_of_fields_and_vectors_is_a_filter():
    def step(state, v):
        mean = ((3 * state.mean + v + state.last[1]) / 4).floor(12)
        return {"mean": mean, "last": [v, state.last[0]]}

    found = run(s=sg.scan(points().v, step, {"mean": 0, "last": [0, 0]}, "frame")["mean"])
    assert found["s"] == pytest.approx(signal.lfilter([1, 0, 1], [4.0, -3], V), abs=4 * 2**-12)


@pytest.mark.parametrize(
    "function, cycles",
    [
        (lambda s, v: s + v * v, 1),
        (sg.maximum, 1),
        (lambda s, v: (s + v) % 2**20, 1),
        (lambda s, v: (s >> 1) + v, 1),
        (lambda s, v: sg.minimum(s + v, 1000), 2),
        (lambda s, v: sg.where(v > 0, s + 1, 0), 2),
        (lambda s, v: (s + (v - s) * 0.3).floor().clip(0, 255), 5),
    ],
)
def test_a_scan_takes_the_cycles_of_its_loop_for_each_token(function, cycles):
    scanned = sg.scan(points().v, function, 0)
    assert stage(scanned, "scan")["loop_cycles"] == cycles
    assert sg.plan(sg.Graph(s=scanned), CLOUD).plans[0].period == cycles * CHUNK


@pytest.mark.parametrize("over, chunks, size", RUNS)
@pytest.mark.parametrize("how", ["min", "max", "sum", "count"])
def test_a_table_has_each_keys_reduction(how, over, chunks, size):
    kept = shuffled(points(chunks)).filter(lambda p: p.v > -90)
    found = run(t=sg.reduce_by(kept["v", "k"], "k", how, over))
    labels = np.where(V > -90, np.arange(COUNT) // size * 8 + K, -1)
    index = np.arange(COUNT // size * 8) if how in ("sum", "count") else np.unique(labels)[1:]
    measure = {"min": ndimage.minimum, "max": ndimage.maximum}.get(how, ndimage.sum_labels)
    expected = measure(np.ones(COUNT) if how == "count" else V, labels + 1, index + 1)
    assert found["t_key"].tolist() == (index % 8).tolist()
    assert found["t_count" if how == "count" else "t_v"].tolist() == expected.tolist()


@pytest.mark.parametrize("over, chunks, size", [run for run in RUNS if run[:2] != ("frame", None)])
def test_each_token_looks_up_its_own_runs_entry(over, chunks, size):
    p = shuffled(points(chunks))
    counts, sums = (sg.reduce_by(p.v, p.k, how, over) for how in ("count", "sum"))
    both = counts.map(lambda c, s: 1000 * c["count"] + s.v, sums)
    ranks = sg.scan(counts["count"], lambda below, count: below + count, 0, 8)
    found = run(both=sg.look_up(both, p.k) - p.v, rank=sg.look_up(ranks, p.k))
    same_run = np.arange(COUNT)[:, None] // size == np.arange(COUNT) // size
    assert found["both"].tolist() == ((same_run & (K[:, None] == K)) @ (1000 + V) - V).tolist()
    assert found["rank"].tolist() == (same_run & (K[:, None] >= K)).sum(1).tolist()
    assert "both_valid" not in found


def test_a_slow_scan_keeps_step_with_the_chunks_of_a_long_frame():
    def bits(chunks):
        p = points(chunks)
        counts = sg.reduce_by(p, p.k % 5, "count")["count"]
        walked = sg.scan(counts, lambda s, count: sg.minimum(s + count, 9), 0)
        return sg.plan(sg.Graph(out=sg.look_up(walked, p.k % 5)), CLOUD).report["memory_bits"]

    assert bits(600) == bits(6)


def test_an_entry_that_no_token_made_is_marked_missing():
    p = points()
    found = run(next=sg.look_up(sg.reduce_by(p.v, p.k, "max", 4), (p.k + 1) % 8).v)
    groups = K.reshape(-1, 4)
    expected = ((groups[:, :, None] + 1) % 8 == groups[:, None]).any(2).ravel()
    assert found["next_valid"].tolist() == expected.tolist()


def test_a_frame_longer_than_its_counters_is_refused():
    with pytest.raises(sg.InputError, match="accumulators hold 32"):
        run(t=sg.reduce_by(points(), "k", "count", "frame", longest=32))


def table(p, key="k", over="chunk"):
    return sg.reduce_by(p.v, p[key] % 8 if key == "v" else p.k, "min", over)


@pytest.mark.parametrize(
    "build, says",
    [
        (lambda p: sg.scan(p.v, lambda s, v: s + v, 0, "frame"), "state grows"),
        (lambda p: sg.scan(p.v, lambda s, v: s * 0.3 + v, 0), "state grows"),
        (lambda p: sg.scan(p.v, lambda s, v: s * s + v, 0), "state grows"),
        (lambda p: sg.scan(p.v, lambda s, v: {"a": v}, 0), "starts as one number, but"),
        (lambda p: sg.scan(p.v, lambda s, v: max(s, v), 0), "no truth value"),
        (lambda p: sg.scan(p.v, sg.maximum, None), "None is not a finite number"),
        (lambda p: sg.scan(p.v, sg.maximum, 0, 5), "groups of 5 do not fit"),
        (lambda p: sg.scan(p.v, sg.maximum, 0) + p.v.top_k(16), "stand for other points"),
        (lambda p: sg.reduce_by(p, "v", "count"), "may be -128 to 127"),
        (lambda p: sg.reduce_by(p, lambda p: p.k << 10, "count"), "keys 0 to 1,023"),
        (lambda p: sg.reduce_by(p, "x", "count"), "plain whole number"),
        (lambda p: sg.reduce_by(p, "k", "mean"), "Use min, max, sum or count"),
        (lambda p: sg.reduce_by(p.v, p.k.top_k(16), "min"), "stand for other points"),
        (lambda p: table(p).v + table(p, "v").v, "stand for other points"),
        (lambda p: p.v + table(p).v.broadcast(), "stand for other points"),
        (lambda p: sg.look_up(p.v, p.k), "is no table"),
        (lambda p: sg.look_up(sg.sort(table(p), "v", window=1), p.k), "is no table"),
        (lambda p: sg.look_up(table(p), p.k + 1), "the table has keys 0 to 7"),
        (lambda p: sg.look_up(table(p, over="frame"), p.k), "Set chunks=N"),
        (lambda p: sg.look_up(table(p, over=4), p.k.top_k(16)), "stand for other points"),
    ],
)
def test_a_wrong_use_is_refused_by_name(build, says):
    with pytest.raises(sg.GraphError, match=f"^stage '.*{says}"):
        build(points())
