import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamgrid as sg
from streamgrid.sim.backend import Backend

ATTRIBUTES = {"key": sg.fixed(12, signed=True), "tag": sg.fixed(12)}
seeds = st.integers(0, 2**32)


def cloud_of(keys):
    attributes = {"key": np.asarray(keys, int), "tag": np.arange(len(keys))}
    return sg.PointCloud(np.zeros((len(keys), 3)), attributes=attributes)


def source(chunk, **settings):
    return sg.source(chunk=chunk, split="serial", attributes=ATTRIBUTES, **settings)


def rows_in_order(keys, chunk, key="key", **options):
    graph = sg.Graph(out=sg.sort(source(chunk), key, index="row", **options))
    (out,) = Backend().run(graph, [cloud_of(keys)])
    assert (out["out_tag"] == out["out_row"]).all()
    return out["out_row"]


@given(seeds, st.integers(0, 70), st.booleans())
def test_one_chunk_is_numpys_stable_sort(seed, count, descending):
    keys = np.random.default_rng(seed).integers(-5, 5, count)
    expected = np.argsort(-keys if descending else keys, kind="stable")
    assert (rows_in_order(keys, 70, descending=descending) == expected).all()


@given(seeds, st.integers(1, 9))
def test_isolated_chunks_are_each_sorted(seed, chunk):
    keys = np.random.default_rng(seed).integers(-5, 5, 40)
    expected = np.lexsort((keys, np.arange(40) // chunk))
    assert (rows_in_order(keys, chunk, window=1) == expected).all()


@given(seeds, st.integers(1, 9), st.integers(2, 8), st.integers(0, 90))
def test_a_window_loses_nothing_is_stable_and_bounds_every_move(seed, chunk, window, count):
    keys = np.random.default_rng(seed).integers(-8, 8, count)
    rows = rows_in_order(keys, chunk, window=window)
    assert sorted(rows) == list(range(count))
    assert all((np.diff(rows[keys[rows] == key]) > 0).all() for key in keys)
    assert (abs(rows // chunk - np.arange(count) // chunk) <= window // 2).all()


@given(seeds, st.integers(2, 9), st.integers(2, 8))
def test_a_frame_is_fully_sorted_if_no_token_must_leave_its_window(seed, chunk, window):
    reach = (window - 1) * chunk // 2
    exact = np.argsort(np.arange(101) + np.random.default_rng(seed).uniform(0, reach, 101))
    assert (rows_in_order(exact, chunk, window=window) == np.argsort(exact)).all()


def test_keys_may_be_traced_compound_or_wide():
    keys = np.random.default_rng(0).integers(-2000, 2000, 64)
    compound = rows_in_order(keys, 64, lambda p: (p.key & 3, -p.key))
    assert (compound == np.lexsort((-keys, keys & 3))).all()
    wide = rows_in_order(keys, 64, lambda p: p.key**5)
    assert (wide == np.argsort(keys, kind="stable")).all()


def test_filtered_tokens_are_left_out_and_a_stream_can_be_the_key():
    keys = np.arange(50) ^ 3
    points = source(4)
    kept = points.filter(lambda p: (p.tag & 1) == 0)
    (out,) = Backend().run(sg.Graph(tags=sg.sort(kept.tag, points.key)), [cloud_of(keys)])
    assert list(out["tags"]) == [tag for tag in np.argsort(keys) if tag % 2 == 0]


def test_frames_never_mix():
    graph = sg.Graph(keys=sg.sort(source(4, chunks=2).key, "key", window=3))
    frames = [cloud_of(keys) for keys in ([9, 8, 7, 6, 5, 4, 3, 2], [], [1, 0])]
    outputs = Backend().run(graph, frames)
    assert [list(each["keys"]) for each in outputs] == [[2, 3, 4, 5, 6, 7, 8, 9], [], [0, 1]]


@pytest.mark.parametrize("window", [1, 2, 5])
def test_origins_and_neighbours_decode_to_rows_after_a_host_split(window):
    cloud = np.random.default_rng(1).normal(size=(150, 3))
    cloud[7] = np.nan
    found = sg.knn(sg.source(chunk=16, split="axis", leaf=4, deadline=None), k=40)
    ranked = sg.sort(found, lambda t: t.distance2[3], window=window, index="row")
    (out,) = Backend().run(sg.Graph(plain=found.index, ranked=ranked), [cloud])
    assert sorted(out["ranked_row"]) == [row for row in range(150) if row != 7]
    assert (out["plain"] == -1).any()
    assert (out["ranked_index"] == out["plain"][out["ranked_row"]]).all()


@pytest.mark.parametrize(
    ("key", "options", "message"),
    [
        ("size", {}, "no field 'size'"),
        (3, {}, "is no key"),
        (lambda p: (), {}, "one or more numbers"),
        (lambda p: (p.x, p.y, p.z, p.x), {}, "bits"),
        ("key", {"window": 0}, "window=0"),
        ("key", {"window": 9}, "limit of 8"),
        ("key", {"window": (0, 2)}, "Use window=3"),
        ("key", {"index": "tag"}, "already has a field 'tag'"),
    ],
)
def test_bad_settings_name_the_stage(key, options, message):
    with pytest.raises(sg.GraphError, match=f"^stage .*{message}"):
        sg.sort(source(8), key, **options)


def test_a_grid_window_and_a_key_of_another_rate_are_refused():
    with pytest.raises(sg.GraphError, match="window=1"):
        sg.sort(sg.source(split="grid", grid=(3, 3, 1), window=(2, 2), chunk=8), "x")
    points = source(8)
    with pytest.raises(sg.GraphError, match="rate mismatch"):
        sg.sort(points, points.key.reduce("max"))
